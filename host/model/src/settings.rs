//! What `cluster set` changes.

use std::time::Duration;

use serde_json::Value;

use crate::document::Invalid;
use crate::{nearest, parse_duration};

/// Sight is checked once a second.
const SHORTEST_LOST_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    pub lost_after: Duration,
    /// How many VMs one agent may have queued.
    pub queue_limit: usize,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self { lost_after: Duration::from_secs(180), queue_limit: 50_000 }
    }
}

impl ClusterSettings {
    pub const KEYS: [&str; 2] = ["lost_after", "queue_limit"];

    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), Invalid> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let invalid = |cause: String| Invalid::at([key], cause);
        match key {
            "lost_after" => match parse_duration(&text).map_err(invalid)? {
                time if time >= SHORTEST_LOST_AFTER => self.lost_after = time,
                _ => return Err(invalid("must be at least 1s".into())),
            },
            "queue_limit" => {
                let count = text.trim().parse();
                self.queue_limit =
                    count.map_err(|_| invalid(format!("{value} is not a whole number of VMs")))?;
            }
            _ => {
                return Err(invalid(match nearest(key, Self::KEYS) {
                    Some(known) => format!("unknown key; did you mean `{known}`?"),
                    None => format!("unknown key; the settings are {}", Self::KEYS.join(", ")),
                }));
            }
        }
        Ok(())
    }
}
