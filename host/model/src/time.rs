//! Instants and durations as users read and write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::text::serde_as_text;

/// Milliseconds since the Unix epoch, written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    /// The time from `earlier` to this, or zero if a clock was off.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<std::time::SystemTime> for Timestamp {
    fn from(time: std::time::SystemTime) -> Self {
        Self(0).plus(time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.3}",
            jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
        )
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|time: jiff::Timestamp| Self(time.as_millisecond()))
    }
}

serde_as_text!(Timestamp);

/// Reads `90s`, `1h 30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Past this, adding it to an instant could overflow.
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let span = text.trim().to_lowercase().parse::<jiff::Span>();
    span.and_then(|span| Duration::try_from(span.to_duration(days)?))
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| {
            format!(
                "{text:?} is not a duration; write it with a unit, like 30s, 5m, 2h or 7d, up to 100 years"
            )
        })
}

/// Writes a duration as [`parse_duration`] reads it.
pub fn format_duration(duration: Duration) -> String {
    jiff::SignedDuration::try_from(duration)
        .map_or_else(|_| format!("{}s", duration.as_secs()), |signed| format!("{signed:#}"))
}

/// Reads and writes a duration as text, for `#[serde(with)]`.
pub(crate) mod duration_as_text {
    use serde::{Deserializer, Serializer};

    use super::{Duration, format_duration, parse_duration};

    pub(crate) fn serialize<S: Serializer>(value: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&format_duration(*value))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        parse_duration(&crate::quantity::lenient::<D, String>(from)?)
            .map_err(serde::de::Error::custom)
    }
}

/// The delay before a retry. It doubles from `first` with each failure, up to `longest`.
pub fn backoff(first: Duration, failures: u64, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.min(20)).min(longest)
}
