//! What is said to, and of, an agent whose release shares no protocol with this one.
//!
//! TLS settles the protocol, so such an agent never gets as far as sending a record. It is still
//! identified, so that it counts as alive.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::AlertDescription::NoApplicationProtocol;

/// The number in [`PEER_PROTOCOL`](crate::pki::PEER_PROTOCOL).
pub(crate) const SPOKEN: u32 = 2;
const WARNING_GAP: Duration = Duration::from_secs(60);

/// Keeps a warning from filling the log, since peers dial again and again, and anyone can dial.
#[derive(Default)]
pub(crate) struct ThrottledWarning(Mutex<Option<Instant>>);

impl ThrottledWarning {
    /// Logs the warning, unless it was logged within `WARNING_GAP`. Returns whether it was logged
    /// this time.
    pub(crate) fn log_if_due(&self, message: &str) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|at| at.elapsed() >= WARNING_GAP);
        if is_due {
            *last = Some(Instant::now());
            tracing::warn!("{message}");
        }
        is_due
    }
}

/// The protocol that an ALPN name stands for.
pub(crate) fn number_of(name: &[u8]) -> Option<u32> {
    std::str::from_utf8(name).ok()?.strip_prefix("shoal/")?.parse().ok()
}

/// Why an agent that speaks these is refused, if it is.
pub(crate) fn mismatch(offered: &[u32]) -> Option<String> {
    let oldest = offered.iter().min().filter(|_| !offered.contains(&SPOKEN))?;
    Some(format!(
        "speaks protocol {oldest}, and this member's release speaks {SPOKEN}; upgrade the older of \
         the two"
    ))
}

/// Whether a dialled agent ended the handshake for the protocol.
pub(crate) fn is_refusal(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
    cause == Some(&rustls::Error::AlertReceived(NoApplicationProtocol))
}
