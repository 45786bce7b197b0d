//! Taking a host out of service.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::loss::Loss;
use crate::{HostClosure, Name};

/// What an operator last said of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    #[default]
    Open,
    Draining,
    /// So is any state of a later release.
    #[serde(other)]
    Cordoned,
}

impl Service {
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
    /// False if it is not being drained, and `vms` then says what a drain would do.
    pub draining: bool,
    /// Those that are still there, by name.
    pub vms: Vec<Remaining>,
    /// Those of them that the drain removes, to start afresh elsewhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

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
    /// It goes when its turn comes.
    Moving,
    /// It is left to finish.
    Busy,
    /// It may move, and cannot now.
    Blocked,
    #[serde(other)]
    Staying,
}

impl std::fmt::Display for Fate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
