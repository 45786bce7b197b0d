//! Shows that a long wait is alive: a spinner on a terminal, else a line for each change.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::{note, plain};

pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// The first message is for terminals only, so that a quick command stays quiet in scripts.
    pub(crate) fn start(message: &str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style).with_message(plain(message));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self(bar)
    }

    /// Shows a message on the spinner or, with no terminal, prints it if it has changed.
    pub(crate) fn report(&self, message: &str) {
        if self.0.is_hidden() && self.0.message() != plain(message) {
            note(message);
        }
        self.show(message);
    }

    /// Prints a message only if there is no terminal.
    pub(crate) fn log(&self, message: &str) {
        if self.0.is_hidden() {
            note(message);
        }
    }

    /// Shows a message on the spinner, which only a terminal has.
    pub(crate) fn show(&self, message: &str) {
        self.0.set_message(plain(message));
    }

    /// Takes the spinner out of the way of other output.
    pub(crate) fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
