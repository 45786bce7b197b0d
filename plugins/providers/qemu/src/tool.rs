//! Reads the output of one of QEMU's programs.

use shoal_sdk::agent::Output;

/// The program's standard output if it succeeded, or else its error. The error gets no prefix,
/// since these programs begin their errors with their own name.
pub(crate) fn answer(output: &Output) -> Result<String, String> {
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.exit {
        exit if exit.success() => Ok(text(&output.stdout)),
        exit if output.stderr.is_empty() => Err(format!("it {exit}")),
        _ => Err(text(&output.stderr)),
    }
}
