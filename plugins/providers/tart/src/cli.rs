//! Short runs of `tart`, and what its answers mean.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Command, Fault, cache};
use shoal_sdk::provider::{Error, Result};

/// The timeout for one run of tart, short enough that two runs fit in one step.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
/// The oldest supported tart. It is the first whose `delete` says that a VM does not exist, and it
/// has every flag that this provider always passes.
const OLDEST: [u32; 3] = [2, 18, 5];
const VERSION_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Os {
    #[default]
    Darwin,
    Linux,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Power {
    /// A `tart run` holds the VM's lock, which it takes before the guest boots.
    Running,
    Suspended,
    Stopped,
}

/// What `tart get` says of a local VM.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Local {
    #[serde(rename = "OS")]
    pub(crate) os: Os,
    #[serde(rename = "CPU")]
    pub(crate) cpu: u64,
    #[serde(rename = "Memory")]
    pub(crate) memory_mib: u64,
    /// Rounded down.
    #[serde(default, rename = "Disk")]
    pub(crate) disk_gb: u64,
    pub(crate) state: Power,
}

/// A local VM or a cached image.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Entry {
    pub(crate) source: String,
    pub(crate) name: String,
    /// What it takes of the disk, rounded down.
    #[serde(default, rename = "Size")]
    pub(crate) size_gb: u64,
}

pub(crate) fn tart<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    Command::new("tart").args(args).timeout(COMMAND_TIMEOUT)
}

/// What `tart --version` prints.
#[derive(Deserialize, Serialize)]
pub(crate) struct Version(String);

impl Version {
    /// Refuses a tart that is missing or too old.
    pub(crate) fn installed() -> Result<Self> {
        let version = tart(["--version"]).text().map(Self).map_err(|fault| match fault {
            Fault::NotFound(cause) => Error::try_again(format!(
                "tart is not installed ({cause}); install it, and give its whole path in \
                 `allow.programs`"
            )),
            fault => fault.into(),
        })?;
        if let Some(oldest) = version.lacks(OLDEST) {
            let why = format!("tart {version} is too old; install {oldest} or later");
            return Err(Error::try_again(why));
        }
        cache::set("version", &version, VERSION_LIFE);
        Ok(version)
    }

    /// Like `installed`, but cached, so that tart is not run at every placement.
    pub(crate) fn recent() -> Result<Self> {
        cache::get("version").map_or_else(Self::installed, Ok)
    }

    /// `release` as text, if this version is older. A build from source has no number, and passes.
    pub(crate) fn lacks(&self, release: [u32; 3]) -> Option<String> {
        let numbers: Vec<u32> =
            self.0.split('.').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        (numbers[..] < release[..]).then(|| release.map(|number| number.to_string()).join("."))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether tart refused with these words. Its exit codes have several meanings each.
pub(crate) fn says(fault: &Fault, words: &str) -> bool {
    matches!(fault, Fault::Unsuccessful(complaint) if complaint.contains(words))
}

pub(crate) fn is_missing(fault: &Fault) -> bool {
    says(fault, "the specified VM") && says(fault, "does not exist")
}

/// Describes a local VM. Returns `None` only if tart says that there is no such VM.
pub(crate) fn get(name: &str) -> Result<Option<Local>> {
    get_within(name, COMMAND_TIMEOUT)
}

/// Whether tart has the VM. Any complaint but "does not exist" means that tart found it.
pub(crate) fn has(name: &str) -> Result<bool> {
    match tart(["get", name, "--format", "json"]).text() {
        Err(fault @ Fault::Unsuccessful(_)) => Ok(!is_missing(&fault)),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

pub(crate) fn get_within(name: &str, patience: Duration) -> Result<Option<Local>> {
    match tart(["get", name, "--format", "json"]).timeout(patience).json() {
        Err(fault) if is_missing(&fault) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

pub(crate) fn list() -> Result<Vec<Entry>> {
    Ok(tart(["list", "--format", "json"]).json()?)
}

/// Cuts the power of a VM that no job runs, or discards its saved state.
pub(crate) fn stop(name: &str) -> Result<()> {
    match cut_power(name) {
        Err(fault) if !says(&fault, "is not running") => Err(fault.into()),
        _ => Ok(()),
    }
}

/// Stops a VM that tart did not delete. Returns false if nothing is left that could run. Unlike
/// `get`, this works whatever the disk's format.
pub(crate) fn stop_if_there(name: &str) -> Result<bool> {
    match cut_power(name) {
        Ok(_) => Ok(true),
        Err(fault) if is_missing(&fault) || says(&fault, "VM is missing") => Ok(false),
        Err(fault) => Err(Error::try_again(format!("tart did not delete {name} ({fault})"))),
    }
}

fn cut_power(name: &str) -> Result<String, Fault> {
    tart(["stop", name, "--timeout", "10"]).text()
}
