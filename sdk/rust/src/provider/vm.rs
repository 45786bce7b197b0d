//! What the agent asks of a provider.

use std::fmt;

use serde::de::DeserializeOwned;

use super::{Error, Result};
use crate::parse;

/// A VM, as its host hands it to a provider.
#[derive(Clone)]
#[non_exhaustive]
pub struct Vm {
    /// Unique for all time, at most 33 characters of `0-9 a-f -`. Name things after it.
    pub uid: String,
    /// The user's name for it, which a later VM may reuse.
    pub name: String,
    /// Virtual CPUs, after the host's defaults.
    pub cpu: u64,
    /// Memory in MiB, after the host's defaults.
    pub memory_mib: u64,
    /// Disk in MiB; none leaves the image's own size.
    pub disk_mib: Option<u64>,
    /// The id that [`Groups::ensure`](super::Groups::ensure) gave for its server group.
    pub group: Option<String>,
    /// Counts from 0 the times that it was asked to start. Boot once for each value, and on the
    /// same disk. Only with the feature `resize` can the size differ from one boot to the next.
    pub boot: u32,
    /// Whether any earlier step reported it running, or stopped when it was meant to run. Such a VM
    /// must never be made anew.
    pub has_run: bool,
    pub(crate) spec: String,
    pub(crate) options: String,
}

impl Vm {
    /// Its options for this plugin. Deny unknown fields, so that a typo is refused.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        read("options", &self.options)
    }

    /// The fields of its manifest entry that `T` names.
    pub fn spec<T: DeserializeOwned>(&self) -> Result<T> {
        read("vm", &self.spec)
    }

    /// Whether it is another cluster's, by an offer. Keep such a guest off the host's own network,
    /// unless its options say otherwise.
    pub fn is_lent(&self) -> bool {
        parse::value("vm", self.spec.as_bytes()).is_ok_and(|spec| spec["lent"] == true)
    }

    /// The image as this provider names it: the catalogue's reference, or else the VM's own text.
    pub fn image(&self) -> Option<String> {
        Some(parse::value("vm", self.spec.as_bytes()).ok()?["image"].as_str()?.to_owned())
    }
}

fn read<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    let value = parse::value(what, json.as_bytes());
    value.and_then(|value| parse::typed(what, parse::Lenient::file(&value))).map_err(Error::Invalid)
}

/// Leaves out the options and the spec, which may be secret.
impl fmt::Debug for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vm")
            .field("uid", &self.uid)
            .field("name", &self.name)
            .field("cpu", &self.cpu)
            .field("memory_mib", &self.memory_mib)
            .field("disk_mib", &self.disk_mib)
            .field("group", &self.group)
            .field("boot", &self.boot)
            .field("has_run", &self.has_run)
            .finish_non_exhaustive()
    }
}

/// What a VM should become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Booted for the current value of [`Vm::boot`].
    Running,
    /// Not running, with its disk kept.
    Stopped,
    /// Gone, with all that it had.
    Deleted,
}
