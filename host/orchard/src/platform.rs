//! Orchard's `os`, `arch`, `runtime` and `headless`. Their defaults describe a Mac, so they apply
//! only in a cluster that has a tart host.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shoal_model::api::{Host, Vm};
use shoal_model::document::Invalid;
use shoal_model::{Arch, Name};

use crate::Fields;

pub(crate) const TART: &str = "tart";
/// The annotation that stores the platform as the client sent it, so that it reads back the same.
pub(crate) const ANNOTATION: &str = "orchard/platform";
pub(crate) const SLOTS: &str = "org.cirruslabs.tart-vms";
pub(crate) const CORES: &str = "org.cirruslabs.logical-cores";
pub(crate) const MEMORY: &str = "org.cirruslabs.memory-mib";
/// The label by which later releases of Orchard pin a VM to a worker.
pub(crate) const WORKER_LABEL: &str = "org.cirruslabs.orchard.worker-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Os {
    Darwin,
    Linux,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Runtime {
    Tart,
    /// Any other provider.
    Vetu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Platform {
    pub(crate) os: Os,
    /// `None` only for a VM that was not made through Orchard's API and names no architecture.
    pub(crate) arch: Option<Arch>,
    pub(crate) runtime: Runtime,
    pub(crate) headless: bool,
}

pub(crate) fn tart_name() -> Name {
    TART.parse().expect("a valid name")
}

pub fn has_tart(host: &Host) -> bool {
    host.status.providers.iter().any(|provider| *provider.plugin == *TART)
}

/// Takes a key whose value must be one of two words. The first word is the default.
fn take_one_of<T: Copy>(
    fields: &mut Fields,
    key: &str,
    words: [(&str, T); 2],
) -> Result<T, Invalid> {
    let given: String = fields.take(key)?;
    let found = words.iter().find(|(word, _)| given.is_empty() || *word == given);
    let [(first, _), (second, _)] = words;
    let odd = || Invalid::at([key], format!("is {first} or {second}, not {given:?}"));
    found.map(|(_, value)| *value).ok_or_else(odd)
}

impl Platform {
    pub(crate) const KEYS: [&str; 4] = ["os", "arch", "runtime", "headless"];

    pub(crate) fn read(fields: &mut Fields) -> Result<Self, Invalid> {
        Ok(Self {
            os: take_one_of(fields, "os", [("darwin", Os::Darwin), ("linux", Os::Linux)])?,
            arch: Some(take_one_of(
                fields,
                "arch",
                [("arm64", Arch::Arm64), ("amd64", Arch::Amd64)],
            )?),
            runtime: take_one_of(
                fields,
                "runtime",
                [(TART, Runtime::Tart), ("vetu", Runtime::Vetu)],
            )?,
            headless: fields.take("headless")?,
        })
    }

    /// The platform that the VM's client sent, or else one inferred from its provider and options.
    pub(crate) fn of(Vm { spec, status, .. }: &Vm) -> Self {
        let said = spec.annotations.get(ANNOTATION).and_then(|it| serde_json::from_str(it).ok());
        let option = |key| spec.options.get(TART).and_then(|options| options.get(key));
        let provider = status.provider.as_deref().or(spec.provider.as_deref());
        let is_tart = provider.map_or(spec.options.contains_key(TART), |name| name == TART);
        said.unwrap_or_else(|| match is_tart {
            true => Self {
                os: if option("os").is_some_and(|os| os == "linux") {
                    Os::Linux
                } else {
                    Os::Darwin
                },
                arch: Some(Arch::Arm64),
                runtime: Runtime::Tart,
                headless: option("headless").and_then(Value::as_bool).unwrap_or(true),
            },
            false => {
                Self { os: Os::Linux, arch: spec.arch, runtime: Runtime::Vetu, headless: true }
            }
        })
    }

    pub(crate) fn takes_slot(self) -> bool {
        (self.os, self.runtime) == (Os::Darwin, Runtime::Tart)
    }
}
