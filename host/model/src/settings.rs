//! What `cluster set` changes.

use std::time::Duration;

use serde_json::Value;

use crate::document::Invalid;
use crate::{Size, nearest, parse_duration};

/// `lost_after` cannot be shorter, since an agent checks which peers are in sight once a second.
const SHORTEST_LOST_AFTER: Duration = Duration::from_secs(1);

/// The settings that all agents of a cluster share.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    pub lost_after: Duration,
    /// How many VMs one agent may have queued.
    pub queue_limit: usize,
    /// How long the record and the logs of a VM stay once it is gone.
    pub keep_ended: Duration,
    /// How much of each agent's disk the records and logs of ended VMs may take.
    pub keep_ended_size: Size,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            lost_after: Duration::from_secs(180),
            queue_limit: 50_000,
            // What failed on a Friday evening can be read on Monday.
            keep_ended: Duration::from_secs(72 * 3600),
            keep_ended_size: Size { mib: 1024 },
        }
    }
}

impl ClusterSettings {
    pub const KEYS: [&str; 4] = ["lost_after", "queue_limit", "keep_ended", "keep_ended_size"];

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
            "keep_ended" => self.keep_ended = parse_duration(&text).map_err(invalid)?,
            "keep_ended_size" => self.keep_ended_size = text.parse().map_err(invalid)?,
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
