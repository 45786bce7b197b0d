//! Messages for people. In native tests they go to standard error.

use crate::bindings::provider::shoal::plugin::log as import;
pub use import::Level;

/// Writes one line.
pub fn write(level: Level, message: &str) {
    if cfg!(target_family = "wasm") {
        import::write(level, message);
    } else {
        eprintln!("{level:?}: {message}");
    }
}

/// A panic is a bare trap in WebAssembly, so its text is logged first for the agent to quote.
pub(crate) fn report_panics() {
    std::panic::set_hook(Box::new(|panic| write(Level::Error, &panic.to_string())));
}
