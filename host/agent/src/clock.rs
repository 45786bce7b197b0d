//! This machine's wall clock and its boot clock.

use std::time::SystemTime;

use shoal_model::{Digest, Timestamp, Uptime};
use shoal_node::Clock;
use shoal_os::machine;

pub(crate) struct SystemClock {
    boot: u64,
}

impl SystemClock {
    /// Makes the clock, and identifies this boot. Where the system does not name its boots, each
    /// start of the agent counts as a new one.
    pub(crate) fn new() -> Self {
        let boot = machine::boot_id().unwrap_or_else(|| format!("{:?}", SystemTime::now()));
        Self { boot: (Digest::of(boot).short() >> 64) as u64 }
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn uptime(&self) -> Uptime {
        let millis = machine::uptime().as_millis().try_into().unwrap_or(u64::MAX);
        Uptime { boot: self.boot, millis }
    }
}
