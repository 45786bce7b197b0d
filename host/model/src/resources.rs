//! Amounts of everything that placement counts.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::document::{Invalid, typed};
use crate::text::is_slip_for;
use crate::{Count, Memory, Name, Size, plural};

/// CPUs, memory, disk and custom resources. In JSON they are one flat object.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct Resources {
    pub cpu: u64,
    pub memory_mib: u64,
    pub disk_mib: u64,
    #[serde(flatten)]
    pub custom: BTreeMap<String, u64>,
}

/// The room that a queued VM waits for: `size`, on any one of `hosts`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Want {
    pub size: Resources,
    pub hosts: Vec<Name>,
}

impl Want {
    /// Each host, with the size there.
    pub fn each(wants: &[Self]) -> impl Iterator<Item = (&Name, &Resources)> {
        wants.iter().flat_map(|want| want.hosts.iter().map(|host| (host, &want.size)))
    }
}

impl Resources {
    /// Words that a custom resource cannot have as its name.
    pub(crate) const RESERVED: [&str; 5] = ["cpu", "memory", "memory_mib", "disk", "disk_mib"];

    pub(crate) const SLIP: &str = "did you mean `cpu`, `memory` or `disk`?";

    /// Whether `key` looks like a misspelt `cpu`, `memory` or `disk`. Such a key would pass as a
    /// custom resource, and leave the real one at its default.
    pub(crate) fn is_misspelt(key: &str) -> bool {
        let is_known = ["cpu", "cpus", "mem", "disk"].contains(&&*key.to_lowercase());
        !Self::RESERVED.contains(&key) && (is_known || is_slip_for(key, "memory"))
    }

    pub fn get(&self, name: &str) -> u64 {
        match name {
            "cpu" => self.cpu,
            "memory_mib" => self.memory_mib,
            "disk_mib" => self.disk_mib,
            _ => self.custom.get(name).copied().unwrap_or(0),
        }
    }

    pub fn get_mut(&mut self, name: &str) -> &mut u64 {
        match name {
            "cpu" => &mut self.cpu,
            "memory_mib" => &mut self.memory_mib,
            "disk_mib" => &mut self.disk_mib,
            _ => self.custom.entry(name.to_owned()).or_default(),
        }
    }

    /// Each resource of which there is any.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        [("cpu", self.cpu), ("memory_mib", self.memory_mib), ("disk_mib", self.disk_mib)]
            .into_iter()
            .chain(self.custom.iter().map(|(name, count)| (name.as_str(), *count)))
            .filter(|(_, count)| *count > 0)
    }

    /// Combines in place, field by field, for speed: a placement does this for every host.
    fn combine(&mut self, other: &Self, with: impl Fn(u64, u64) -> u64) {
        self.cpu = with(self.cpu, other.cpu);
        self.memory_mib = with(self.memory_mib, other.memory_mib);
        self.disk_mib = with(self.disk_mib, other.disk_mib);
        for (name, count) in other.custom.iter().filter(|(_, count)| **count > 0) {
            *self.get_mut(name) = with(self.get(name), *count);
        }
    }

    /// The larger of the two amounts, for each resource.
    #[must_use]
    pub fn cover(&self, other: &Self) -> Self {
        let mut larger = self.clone();
        larger.combine(other, u64::max);
        larger
    }

    /// Whether this has at least as much of each resource as `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(name, count)| self.get(name) >= count)
    }

    /// Puts an amount of one resource into words, such as `2 CPUs`.
    pub fn describe(name: &str, count: u64) -> String {
        match name {
            "cpu" => plural(count, "CPU"),
            "memory_mib" => format!("{} of memory", Size { mib: count }),
            "disk_mib" => format!("{} of disk", Size { mib: count }),
            _ => format!("{count} of {name}"),
        }
    }
}

/// Reads a table such as a host's `capacity`, whose sizes have units.
pub fn read_amounts(
    table: &str,
    keys: Map<String, Value>,
) -> Result<BTreeMap<String, u64>, Invalid> {
    let amount = |(key, value): (String, Value)| {
        let amount = match &*key {
            // A bare number is fine here, since the key's name gives the unit.
            "memory_mib" if typed::<Count>(value.clone()).is_ok() => {
                typed(value).map(|Count(mib)| (key.clone(), mib))
            }
            "memory" | "memory_mib" => {
                typed(value).map(|Memory(size)| ("memory_mib".into(), size.mib))
            }
            "disk" => typed(value).map(|size: Size| ("disk_mib".into(), size.mib)),
            slip if Resources::is_misspelt(slip) => Err(Invalid::whole(Resources::SLIP)),
            _ => typed(value).map(|Count(count)| (key.clone(), count)),
        };
        amount.map_err(|fault| fault.under(&[table, &key]))
    };
    keys.into_iter().map(amount).collect()
}

impl<S: AsRef<str>> FromIterator<(S, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(amounts: I) -> Self {
        let mut sum = Self::default();
        for (name, count) in amounts {
            let slot = sum.get_mut(name.as_ref());
            *slot = slot.saturating_add(count);
        }
        sum
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
        self.custom.retain(|_, count| *count > 0);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.iter().map(|(name, count)| Self::describe(name, count)).collect();
        f.write_str(&if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") })
    }
}
