//! Taking a host out of service.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::loss::Loss;
use crate::{HostClosure, Name};

/// Whether a host is open, cordoned or draining, as an operator last set it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    #[default]
    Open,
    Draining,
    /// The host admits no new VMs. A state that only a later release knows is read as this.
    #[serde(other)]
    Cordoned,
}

impl Service {
    /// How this state closes the host to new VMs. `None` if the host is open.
    pub fn closure(self) -> Option<HostClosure> {
        let (reason, message) = match self {
            Self::Open => return None,
            Self::Cordoned => ("host-cordoned", "the host is cordoned"),
            Self::Draining => ("host-draining", "the host is being drained"),
        };
        let (reason, message, is_drained) = (reason.into(), message.into(), self == Self::Draining);
        Some(HostClosure { reason, message, deadline: None, is_drained })
    }
}

/// How far a host's drain has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    pub host: Name,
    /// Whether the host is being drained. If it is not, `vms` says what a drain would do.
    pub draining: bool,
    /// The VMs that are still on the host, by name.
    pub vms: Vec<Remaining>,
    /// The VMs that the drain removes, to start afresh elsewhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

/// A VM that is still on a draining host, and what the drain does with it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Remaining {
    pub name: Name,
    pub fate: Fate,
    pub message: String,
}

/// What a drain does with a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// The VM moves when its turn comes.
    Moving,
    /// The VM is left to finish.
    Busy,
    /// The VM may move, but cannot now.
    Blocked,
    #[serde(other)]
    Staying,
}

impl std::fmt::Display for Fate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
