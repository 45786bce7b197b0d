//! The part of a VM's entry that changes at a boot, on the same disk.

use serde::{Deserialize, Serialize};

use crate::document::Invalid;
use crate::{Count, Memory, Size, VmSpec};

/// The fields that a resize changes. They are not among those that change in place, since a change
/// to them in a pool's template replaces its members.
pub const RESIZABLE: [&str; 3] = ["cpu", "memory", "disk"];

/// A VM's size as its entry gives it, before any host's defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizing {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Count>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
}

impl Sizing {
    /// Each field that `new` changes, with its new value in words.
    fn changes(self, new: Self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let values = |Self { cpu, memory, disk }| {
            let sizes = [memory.map(|memory| memory.0), disk];
            let [memory, disk] = sizes.map(|size| size.map(|size| size.to_string()));
            [cpu.map(|cpu| cpu.0.to_string()), memory, disk]
        };
        let fields = RESIZABLE.into_iter().zip(values(self)).zip(values(new));
        fields.filter_map(|((field, old), new)| (old != new).then_some((field, new)))
    }

    /// The first field that `new` changes.
    pub fn changed_field(self, new: Self) -> Option<&'static str> {
        self.changes(new).next().map(|(field, _)| field)
    }

    /// What `new` changes, as in `cpu = 4, memory = 8GiB`.
    pub fn describe_change(self, new: Self) -> String {
        let describe = |(field, value)| match value {
            Some(value) => format!("{field} = {value}"),
            None => format!("the default {field}"),
        };
        Vec::from_iter(self.changes(new).map(describe)).join(", ")
    }

    /// Refuses a smaller disk. Leaving `disk` out asks for the image's size, which is the smallest.
    pub fn check_disk(self, new: Self) -> Result<(), Invalid> {
        match self.disk.filter(|_| new.disk < self.disk) {
            None => Ok(()),
            Some(disk) => Err(Invalid::at(
                ["disk"],
                format!("a disk cannot shrink, and this one has {disk}; give at least that"),
            )),
        }
    }
}

impl VmSpec {
    pub fn sizing(&self) -> Sizing {
        Sizing { cpu: self.cpu, memory: self.memory, disk: self.disk }
    }

    #[must_use]
    pub fn resized(&self, Sizing { cpu, memory, disk }: Sizing) -> Self {
        Self { cpu, memory, disk, ..self.clone() }
    }

    /// Refuses a user's resize of a VM whose size is set by its pool, its task or its borrower.
    pub(crate) fn check_free_to_resize(&self, new: Sizing) -> Result<(), Invalid> {
        let Some(field) = self.sizing().changed_field(new) else { return Ok(()) };
        let next = match (&self.derived.owner, &self.derived.loan) {
            (Some(owner), _) if owner.is_task => {
                format!("belongs to the task {}; change it in the task", owner.name)
            }
            (Some(owner), _) => format!(
                "is a member of the pool {}; change the pool's template, which replaces its members",
                owner.name
            ),
            (None, Some(_)) => "is lent, and keeps the size that its borrower asked for".into(),
            (None, None) => return Ok(()),
        };
        Err(Invalid::at([field], format!("{} {next}", self.name)))
    }
}
