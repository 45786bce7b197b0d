//! What a plugin writes for people: through `log`, or to its standard output and error.

use std::time::{Duration, Instant};

use shoal_model::policy::{Level, LogLine};
use shoal_model::{Name, clip, plural};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;

use crate::provider::bindings::shoal::plugin::log;
use crate::sandbox::{MESSAGE_BYTES, Sandbox};

const KEPT_LINES: usize = 100;
/// A call that logs more lines than this fails. It allows a few for each of a thousand hosts.
const FLOOD_LINES: usize = 10_000;
const PRINTED_BYTES: usize = 1 << 20;
/// What one provider may add to the agent's log in a minute.
const LINES_A_MINUTE: usize = 300;

/// One call's lines.
pub(crate) struct Log {
    lines: Vec<LogLine>,
    written: usize,
    last_error: Option<String>,
    stdout: MemoryOutputPipe,
    stderr: MemoryOutputPipe,
}

fn to_one_line(text: String) -> String {
    clip(text, MESSAGE_BYTES).replace(char::is_control, " ")
}

impl Log {
    pub(crate) fn attach(wasi: &mut WasiCtxBuilder) -> Self {
        let [stdout, stderr] = [PRINTED_BYTES; 2].map(MemoryOutputPipe::new);
        wasi.stdout(stdout.clone()).stderr(stderr.clone());
        Self { lines: Vec::new(), written: 0, last_error: None, stdout, stderr }
    }

    fn keep(&mut self, level: Level, message: impl FnOnce() -> String) {
        self.written += 1;
        if self.written <= KEPT_LINES {
            self.lines.push(LogLine { level, message: to_one_line(message()) });
        }
    }

    /// Describes the log limit that the call has broken, if any.
    pub(crate) fn flood(&self) -> Option<String> {
        let is_full = |pipe: &MemoryOutputPipe| pipe.contents().len() >= PRINTED_BYTES;
        if self.written > FLOOD_LINES {
            Some(format!("flooded the log with more than {FLOOD_LINES} lines in one call"))
        } else if is_full(&self.stdout) || is_full(&self.stderr) {
            Some(format!("flooded the log with more than {}MiB in one call", PRINTED_BYTES >> 20))
        } else {
            None
        }
    }

    /// The likely text of a panic. A panic arrives as a bare trap, so this takes the last logged
    /// error, or else standard error.
    pub(crate) fn last_words(&self) -> Option<String> {
        self.last_error.clone().or_else(|| {
            let printed = String::from_utf8_lossy(&self.stderr.contents()).trim().to_owned();
            (!printed.is_empty()).then(|| to_one_line(printed))
        })
    }

    pub(crate) fn take_lines(&mut self) -> Vec<LogLine> {
        for (level, bytes) in
            [(Level::Info, self.stdout.contents()), (Level::Warn, self.stderr.contents())]
        {
            String::from_utf8_lossy(&bytes)
                .lines()
                .for_each(|line| self.keep(level, || line.into()));
        }
        if let dropped @ 1.. = self.written.saturating_sub(KEPT_LINES) {
            let message = format!("({} not kept)", plural(dropped, "more line"));
            self.lines.push(LogLine { level: Level::Warn, message });
        }
        std::mem::take(&mut self.lines)
    }
}

impl<T> log::Host for Sandbox<T> {
    fn write(&mut self, level: log::Level, message: String) -> wasmtime::Result<()> {
        let level = match level {
            log::Level::Debug => Level::Debug,
            log::Level::Info => Level::Info,
            log::Level::Warn => Level::Warn,
            log::Level::Error => Level::Error,
        };
        if level == Level::Error {
            self.log.last_error = Some(to_one_line(message.clone()));
        }
        self.log.keep(level, || message);
        wasmtime::ensure!(self.log.written <= FLOOD_LINES, "too many lines");
        Ok(())
    }
}

/// Passes a provider's lines to the agent's log, up to a rate.
#[derive(Default)]
pub(crate) struct LogRateLimiter {
    minute_began: Option<Instant>,
    passed: usize,
}

impl LogRateLimiter {
    pub(crate) fn pass(&mut self, plugin: &Name, lines: Vec<LogLine>) {
        for LogLine { level, message } in lines {
            if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
                continue;
            }
            if self.minute_began.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
                (self.minute_began, self.passed) = (Some(Instant::now()), 0);
            }
            self.passed += 1;
            match level {
                _ if self.passed == LINES_A_MINUTE + 1 => tracing::warn!(
                    "the plugin {plugin} logs more than {LINES_A_MINUTE} lines a minute, so the rest are dropped"
                ),
                _ if self.passed > LINES_A_MINUTE => {}
                Level::Debug => tracing::debug!("{plugin}: {message}"),
                Level::Info => tracing::info!("{plugin}: {message}"),
                Level::Warn | Level::Error => tracing::warn!("{plugin}: {message}"),
            }
        }
    }
}
