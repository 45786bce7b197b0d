//! Compares this host's clock with its peers'. No merge depends on one, but expiry does.

use std::time::{Duration, SystemTime};

use shoal_model::checkup::Check;
use shoal_model::{Name, Timestamp, format_duration, plural};

const CLOCK: &str = "clock";
pub(super) const SET_THE_CLOCK: &str = "have its clock set from the network: \
    `timedatectl set-ntp true`, or on macOS `systemsetup -setusingnetworktime on`";

const NOTICEABLE_MS: u64 = 5_000;
const HARMFUL_MS: u64 = 60_000;

/// How far a peer's clock is ahead, at the least. Below zero, it is behind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ClockOffset(i64);

impl ClockOffset {
    /// Measures a peer's offset. `theirs` was read between `asked_at` and now, so a slow answer is
    /// not taken for an offset.
    pub(super) fn of(theirs: Timestamp, asked_at: Timestamp) -> Self {
        let nearest = theirs.min(SystemTime::now().into()).max(asked_at);
        Self(theirs.0.saturating_sub(nearest.0))
    }

    fn is_noticeable(self) -> bool {
        self.0.unsigned_abs() > NOTICEABLE_MS
    }

    fn report(self, whose: &str, other: &str, mend: String) -> Check {
        let gap = format_duration(Duration::from_secs(self.0.unsigned_abs() / 1000));
        let way = if self.0 > 0 { "ahead of" } else { "behind" };
        let make = if self.0.unsigned_abs() > HARMFUL_MS { Check::fault } else { Check::warning };
        make(CLOCK, format!("{whose} clock is {gap} {way} {other}"), mend)
    }
}

pub(super) fn check(mut offsets: Vec<(ClockOffset, Name)>) -> Vec<Check> {
    offsets.sort();
    let off = Vec::from_iter(offsets.iter().filter(|(offset, _)| offset.is_noticeable()));
    if offsets.is_empty() {
        return vec![Check::ok(CLOCK, "there is no peer's to compare it with")];
    }
    if off.is_empty() {
        return vec![Check::ok(CLOCK, format!("it agrees with {}", plural(offsets.len(), "peer")))];
    }
    if off.len() == offsets.len() && off.len() > 1 {
        let own = ClockOffset(off[off.len() / 2].0.0.saturating_neg());
        return vec![own.report("this host's", "its peers'", SET_THE_CLOCK.into())];
    }
    let report = |(offset, name): &(ClockOffset, Name)| {
        let mend = format!("on whichever is wrong, {SET_THE_CLOCK}");
        offset.report("its", "this host's", mend).about(name)
    };
    off.into_iter().map(report).collect()
}
