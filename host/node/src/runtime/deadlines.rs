//! Counts down to the dates that agents share, such as the end of an offer.
//!
//! The wall clock is read once for each date, when this agent first meets it. From then on the
//! boot clock counts, so that a jump of the date neither ends a VM early nor keeps it late.
//! Just after a boot the date may not have been set yet, so then the wall clock is followed.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_lifecycle::Now;
use shoal_model::Timestamp;

/// How long a date is remembered after it was last asked about.
const RETENTION_MILLIS: u64 = 24 * 3600 * 1000;
/// How long after a boot a machine may take to set its date.
const SETTLING_MILLIS: u64 = 600 * 1000;

#[derive(Default)]
pub(crate) struct Deadlines(Mutex<BTreeMap<Timestamp, Countdown>>);

/// The countdown to one date. Both fields are in milliseconds of uptime.
struct Countdown {
    due: u64,
    asked: u64,
}

impl Deadlines {
    /// The time left until a date. Zero once the date has passed.
    pub(crate) fn time_until(&self, date: Timestamp, now: Now) -> Duration {
        let (mut countdowns, asked) = (self.0.lock(), now.uptime.millis);
        if !countdowns.contains_key(&date) {
            countdowns.retain(|_, other| asked.saturating_sub(other.asked) < RETENTION_MILLIS);
        }
        let due = asked.saturating_add(date.0.saturating_sub(now.wall.0).try_into().unwrap_or(0));
        let countdown = countdowns.entry(date).or_insert(Countdown { due, asked });
        if countdown.asked < SETTLING_MILLIS {
            countdown.due = due;
        }
        countdown.asked = asked;
        Duration::from_millis(countdown.due.saturating_sub(asked))
    }
}

#[cfg(test)]
mod tests {
    use shoal_model::Uptime;

    use super::*;

    fn at(wall: i64, millis: u64) -> Now {
        Now { wall: Timestamp(wall), uptime: Uptime { boot: 1, millis } }
    }

    #[test]
    fn a_jump_of_the_date_does_not_move_a_deadline() {
        let (deadlines, date) = (Deadlines::default(), Timestamp(9_030_000));
        let left =
            |wall, millis| deadlines.time_until(date, at(wall, SETTLING_MILLIS + millis)).as_secs();
        assert_eq!(left(9_000_000, 5000), 30);
        assert_eq!(left(16_000_000, 15_000), 20);
        assert_eq!(left(2_000_000, 25_000), 10);
        assert_eq!(left(2_010_000, 35_000), 0);
    }

    #[test]
    fn a_date_that_was_wrong_just_after_a_boot_does_not_fix_a_deadline() {
        let (deadlines, date) = (Deadlines::default(), Timestamp(9_000_000));
        let left = |wall, millis| deadlines.time_until(date, at(wall, millis)).as_secs();
        assert_eq!(left(8_000_000, 5000), 1000);
        assert_eq!(left(1_000_000, 15_000), 8000);
    }
}
