//! The limits of one call, and the words for a call that broke them.

use std::time::Duration;

use shoal_model::{Name, clip};
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use crate::Runtime;

/// All of an instance's memories and tables together.
const MEMORY_BYTES: usize = 256 << 20;
/// What one call may pass to the host.
const TRANSFER_BYTES: usize = 32 << 20;
const RESOURCES: usize = 1024;
const LOG_LINES: usize = 100;
/// For any text from a plugin that the cluster stores.
pub(crate) const MESSAGE_BYTES: usize = 1024;

/// A store's data: the limits, and `T` for the imports of the plugin's kind.
pub(crate) struct Sandbox<T> {
    pub(crate) imports: T,
    pub(crate) table: ResourceTable,
    wasi: WasiCtx,
    plugin: Name,
    allocated_bytes: usize,
    log_lines: usize,
    last_error: Option<String>,
}

/// WASI with no files, network, arguments or variables, so that any toolchain's output loads.
pub(crate) fn bare_wasi() -> WasiCtxBuilder {
    let mut wasi = WasiCtxBuilder::new();
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(64 << 10);
    wasi
}

impl Runtime {
    /// Runs one call in a fresh store. The error reads as the rest of a sentence about the plugin.
    pub(crate) async fn confine<T: Send + 'static, R>(
        &self,
        plugin: &Name,
        (wasi, imports): (WasiCtx, T),
        deadline: Duration,
        call: impl AsyncFnOnce(&mut Store<Sandbox<T>>) -> wasmtime::Result<R>,
    ) -> Result<R, String> {
        let mut table = ResourceTable::new();
        table.set_max_capacity(RESOURCES);
        let sandbox = Sandbox {
            imports,
            table,
            wasi,
            plugin: plugin.clone(),
            allocated_bytes: 0,
            log_lines: 0,
            last_error: None,
        };
        let mut store = Store::new(&self.engine, sandbox);
        store.limiter(|sandbox| sandbox);
        store.set_hostcall_fuel(TRANSFER_BYTES);
        // Ticks only yield. The deadline is a timeout, which also ends a wait in a host call.
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        let _ticking = self.tick();
        let cause = match tokio::time::timeout(deadline, call(&mut store)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => store.data().explain(&error),
            Err(_) => format!("ran past its deadline of {deadline:?}"),
        };
        Err(clip(cause, MESSAGE_BYTES))
    }
}

impl<T> Sandbox<T> {
    fn explain(&self, error: &wasmtime::Error) -> String {
        match (error.downcast_ref::<Trap>(), &self.last_error) {
            _ if self.allocated_bytes > MEMORY_BYTES => {
                format!("asked for more than {}MiB of memory", MEMORY_BYTES >> 20)
            }
            (Some(_), Some(line)) => format!("crashed: {line}"),
            _ => format!("crashed: {}", error.root_cause()),
        }
    }

    pub(crate) fn log(&mut self, level: tracing::Level, message: String) {
        let line = clip(message, MESSAGE_BYTES).replace(char::is_control, " ");
        self.log_lines += 1;
        match level {
            _ if self.log_lines > LOG_LINES => {}
            tracing::Level::DEBUG => tracing::debug!("{}: {line}", self.plugin),
            tracing::Level::INFO => tracing::info!("{}: {line}", self.plugin),
            _ => tracing::warn!("{}: {line}", self.plugin),
        }
        if level == tracing::Level::ERROR {
            self.last_error = Some(line);
        }
    }

    fn allocate(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
        wasmtime::ensure!(self.allocated_bytes <= MEMORY_BYTES, "out of memory");
        Ok(true)
    }
}

impl<T: Send> ResourceLimiter for Sandbox<T> {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.allocate(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.allocate(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        256
    }

    /// Each reserves gigabytes of address space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}

impl<T: Send> WasiView for Sandbox<T> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
