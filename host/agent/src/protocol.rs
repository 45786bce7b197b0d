//! What is said to, and of, an agent whose release shares no protocol with this one.
//!
//! TLS settles the protocol, so such an agent never gets as far as sending a record.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::AlertDescription::NoApplicationProtocol;

/// The number in [`PEER_PROTOCOL`](crate::pki::PEER_PROTOCOL).
pub(crate) const SPOKEN: u32 = 1;
const WARNING_GAP: Duration = Duration::from_secs(60);

/// Keeps a warning from filling the log, since peers dial again and again, and anyone can dial.
#[derive(Default)]
pub(crate) struct Warning(Mutex<Option<Instant>>);

impl Warning {
    pub(crate) fn give(&self, message: &str) {
        let mut last = self.0.lock();
        if last.is_none_or(|at| at.elapsed() >= WARNING_GAP) {
            *last = Some(Instant::now());
            tracing::warn!("{message}");
        }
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
         the two, one release at a time"
    ))
}

/// Why a dialled agent ended the handshake, if that was for the protocol.
pub(crate) fn refusal(error: &std::io::Error) -> Option<String> {
    let cause = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    (*cause == rustls::Error::AlertReceived(NoApplicationProtocol)).then(|| {
        format!("does not speak protocol {SPOKEN}, so it has a later release; upgrade this host")
    })
}
