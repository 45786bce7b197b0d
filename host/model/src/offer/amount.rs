//! How much is lent.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value, json};

use crate::quantity::lenient;
use crate::{Resources, Size, read_amounts};

/// A percentage of a cluster's capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Share(u8);

/// A fixed amount to lend, written like a host's `capacity`. A disk of zero means no limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota(pub Resources);

impl Share {
    pub fn percent(self) -> u64 {
        self.0.into()
    }

    /// This share of `capacity`. Pass the sum over all hosts, since a share of each small host
    /// would round down to nothing.
    pub fn of(self, capacity: &Resources) -> Resources {
        let part = |count: u64| count.saturating_mul(self.percent()) / 100;
        capacity.iter().map(|(name, count)| (name, part(count))).collect()
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_end_matches('%').trim_end();
        match (digits.parse::<u8>(), digits.parse::<f64>()) {
            (Ok(percent @ 1..=100), _) => Ok(Self(percent)),
            (_, Ok(percent)) if percent > 100.0 => {
                Err(format!("{digits}% is more than the cluster has; give 1 to 100"))
            }
            _ => Err(format!("{text:?} is not a share; give a whole percentage from 1 to 100")),
        }
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        lenient(deserializer)
    }
}

impl Quota {
    /// The part of a size that counts. What a provider adds is free unless the quota names it.
    pub fn counted(&self, size: &Resources) -> Resources {
        let mut size = size.clone();
        size.custom.retain(|name, _| self.0.custom.contains_key(name));
        size
    }

    /// The first resource of which `size` takes more than `used` leaves.
    pub fn lacking(&self, used: &Resources, size: &Resources) -> Option<String> {
        let size = self.counted(size);
        let mut limited =
            size.iter().filter(|(name, _)| *name != "disk_mib" || self.0.disk_mib > 0);
        limited
            .find(|(name, count)| used.get(name).saturating_add(*count) > self.0.get(name))
            .map(|(name, count)| Resources::describe(name, count))
    }
}

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Resources { cpu, memory_mib, disk_mib, custom } = &self.0;
        let sizes = [("cpu", json!(cpu)), ("memory", json!(Size { mib: *memory_mib }))];
        let disk = (*disk_mib > 0).then(|| ("disk", json!(Size { mib: *disk_mib })));
        let custom = custom.iter().map(|(name, count)| (&**name, json!(count)));
        serializer.collect_map(sizes.into_iter().chain(disk).chain(custom))
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amounts = read_amounts("quota", Map::<String, Value>::deserialize(deserializer)?);
        Ok(Self(amounts.map_err(de::Error::custom)?.into_iter().collect()))
    }
}
