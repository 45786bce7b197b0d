//! Counts how long a member has been silent, and decides when it is lost.
//!
//! Silence counts only while this agent runs and sees at least half of the listeners. So an agent
//! that was frozen or cut off blames nobody when it returns.

use std::time::{Duration, Instant};

/// A member that speaks another protocol counts as alive for this long after each contact. That
/// spans several probes, and several dials by a member that is outbound only.
const OTHER_PROTOCOL_TIMEOUT: Duration = Duration::from_secs(30);
/// An absence is reported only after this many ticks, so that a restart makes no event.
const TICKS_BEFORE_REPORT: u32 = 5;

/// A member's count of its starts, and of its gossip rounds since. It rises while the member lives.
pub type Heartbeat = (u64, u64);

/// A change in a member's state that is worth an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Unreachable,
    Lost,
    Returned,
}

/// One member's time out of sight.
#[derive(Default)]
pub(crate) struct Absence {
    ticks: u32,
    /// The silence that counts toward `lost_after`.
    silence: Option<Duration>,
    heartbeat: Heartbeat,
    pub(crate) is_lost: bool,
    /// When the member last showed that it runs, though with another protocol.
    other_protocol_at: Option<Instant>,
}

/// What one tick shows of a member.
pub(crate) struct Observation {
    pub(crate) in_sight: bool,
    pub(crate) speaks_other_protocol: bool,
    pub(crate) heartbeat: Option<Heartbeat>,
    /// The time since the last tick. None while this agent is in a minority, since it is then
    /// this agent that is away.
    pub(crate) elapsed: Option<Duration>,
}

impl Absence {
    /// Ends the silence, because the member has answered, however briefly.
    pub(crate) fn end(&mut self) {
        (self.silence, self.is_lost) = (None, false);
    }

    pub(crate) fn note_other_protocol(&mut self, now: Instant) {
        self.end();
        self.other_protocol_at = Some(now);
    }

    pub(crate) fn speaks_other_protocol(&self, now: Instant) -> bool {
        self.other_protocol_at.is_some_and(|at| now < at + OTHER_PROTOCOL_TIMEOUT)
    }

    pub(crate) fn tick(&mut self, seen: Observation, lost_after: Duration) -> Option<Transition> {
        let (was_lost, was_reported) = (self.is_lost, self.ticks >= TICKS_BEFORE_REPORT);
        // A heartbeat that comes by way of others shows that only this agent's own path is cut.
        let has_beaten = seen.heartbeat.is_some_and(|heartbeat| heartbeat > self.heartbeat);
        self.heartbeat = self.heartbeat.max(seen.heartbeat.unwrap_or_default());
        if has_beaten || seen.in_sight || seen.speaks_other_protocol {
            self.silence = None;
        } else if let Some(elapsed) = seen.elapsed {
            self.silence = Some(self.silence.map_or(Duration::ZERO, |time| time + elapsed));
        }
        self.ticks = match seen.in_sight {
            true => 0,
            false => self.ticks.saturating_add(seen.elapsed.is_some().into()),
        };
        self.is_lost = self.silence.is_some_and(|time| time >= lost_after);
        match (self.is_lost, self.ticks) {
            (true, _) if !was_lost => {
                // A lost member is not reported as unreachable afterwards, and its return is.
                self.ticks += TICKS_BEFORE_REPORT;
                Some(Transition::Lost)
            }
            (false, TICKS_BEFORE_REPORT) if !was_reported => Some(Transition::Unreachable),
            (false, 0) if was_reported => Some(Transition::Returned),
            _ => None,
        }
    }
}
