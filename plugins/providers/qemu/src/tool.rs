//! Reads what one of QEMU's programs left.

use shoal_sdk::agent::Output;

/// Its standard output if it succeeded, else its complaint. That is quoted bare, since these
/// programs begin one with their own name.
pub(crate) fn answer(output: &Output) -> Result<String, String> {
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.exit {
        exit if exit.success() => Ok(text(&output.stdout)),
        exit if output.stderr.is_empty() => Err(format!("it {exit}")),
        _ => Err(text(&output.stderr)),
    }
}
