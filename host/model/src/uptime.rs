//! Time by a machine's boot clock, which nobody can set and which outlasts the agent's process.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A reading of the boot clock. Only readings from one boot can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uptime {
    /// An id that differs for each boot of each machine.
    pub boot: u64,
    pub millis: u64,
}

/// Measures how long something has lasted, across restarts of the agent and of its machine.
///
/// Invariant: it never shows more than has really passed. Only the wall clock could say how long a
/// machine was off, and that is most often wrong just after a boot. So the time from the last lap
/// of one boot to the first of the next is left out. A lap is a new stopwatch that shows the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopwatch {
    /// What it showed at its last lap, and when that was.
    millis: u64,
    at: Uptime,
}

impl Stopwatch {
    /// Makes a stopwatch that shows `elapsed` at the time `now`.
    pub fn showing(elapsed: Duration, now: Uptime) -> Self {
        Self { millis: elapsed.as_millis().try_into().unwrap_or(u64::MAX), at: now }
    }

    /// The time since the last lap, or `None` if the machine has rebooted since. After a reboot,
    /// the stopwatch stands still until its next lap.
    pub fn since_lap(&self, now: Uptime) -> Option<Duration> {
        let millis = now.millis.saturating_sub(self.at.millis);
        (now.boot == self.at.boot).then(|| Duration::from_millis(millis))
    }

    pub fn elapsed(&self, now: Uptime) -> Duration {
        Duration::from_millis(self.millis) + self.since_lap(now).unwrap_or_default()
    }
}
