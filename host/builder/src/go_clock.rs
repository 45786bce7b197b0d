//! Gives a Go module a fixed clock of its own, in place of the agent's.
//!
//! Go will not start if the monotonic clock reads zero. Its collector also reads both clocks, and
//! may run inside `cabi_realloc`, where a component that calls out is trapped.

use anyhow::Result;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ExportKind, ExportSection, Function, FunctionSection, ImportSection, MemArg,
    MemArgTarget, MemoryType, Module, RawSection, TypeSection, ValType,
};
use wasmparser::{Parser, Payload};

pub(crate) const ADAPTER_NAME: &str = "fixed_clock";
const FUNCTION: &str = "clock_time_get";

/// Rewrites a module to import the time from [`adapter`].
pub(crate) fn redirect(module: &[u8]) -> Result<Vec<u8>> {
    let mut output = Module::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(section) => {
                let mut imports = ImportSection::new();
                for import in section.into_imports() {
                    let import = import?;
                    let from = if import.name == FUNCTION { ADAPTER_NAME } else { import.module };
                    imports.import(from, import.name, RoundtripReencoder.entity_type(import.ty)?);
                }
                output.section(&imports);
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    let range = usize::try_from(range.start)?..usize::try_from(range.end)?;
                    output.section(&RawSection { id, data: &module[range] });
                }
            }
        }
    }
    Ok(output.finish())
}

/// A module whose `clock_time_get(clock, precision, result)` stores the clock's number as the time:
/// 0 for the wall clock, which is 1970, and 1 for the monotonic one.
pub(crate) fn adapter() -> Vec<u8> {
    let mut types = TypeSection::new();
    types.ty().function([ValType::I32, ValType::I64, ValType::I32], [ValType::I32]);
    let memory = MemoryType {
        minimum: 0,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    };
    let (clock, result, success) = (0, 2, 0);
    let mut body = Function::new([]);
    body.instructions()
        .local_get(result)
        .local_get(clock)
        .i64_extend_i32_u()
        .i64_store(MemArg { offset: 0, align: 3, target: MemArgTarget::Memory(0), ordering: None })
        .i32_const(success)
        .end();

    let mut module = Module::new();
    module
        .section(&types)
        .section(ImportSection::new().import("env", "memory", memory))
        .section(FunctionSection::new().function(0))
        .section(ExportSection::new().export(FUNCTION, ExportKind::Func, 0))
        .section(CodeSection::new().function(&body));
    module.finish()
}
