//! The words for how a VM is doing, and for why a host did not take it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

/// The stage of its life that a VM is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// No host has admitted the VM.
    #[default]
    Pending,
    Starting,
    Running,
    Stopped,
    Succeeded,
    Failed,
    Deleting,
    /// The VM's host or provider is silent.
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::Starting,
        Self::Running,
        Self::Stopped,
        Self::Succeeded,
        Self::Failed,
        Self::Unknown,
        Self::Deleting,
    ];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One true-or-false fact about an object, with its reason and when it last changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: bool,
    pub reason: String,
    pub message: String,
    pub changed_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Why a host did not take a VM, from the furthest miss to the nearest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    WrongHost,
    /// Another host has a copy that the VM must stay with.
    PlacedElsewhere,
    NoProvider,
    WrongArch,
    /// The catalogue has no reference for any of the host's providers.
    NoImage,
    MissingLabel,
    NoStorageClass,
    NoControlPlane,
    NoHostDir,
    NoHook,
    /// The VM is a borrower's, and the host is itself borrowed.
    Borrowed,
    Draining,
    Cordoned,
    TooLarge,
    Invalid,
    ProviderNotReady,
    /// The host's agent cannot write, so it could not record the VM.
    AgentDiskFull,
    HostUnreachable,
    PolicyRejected,
    /// The VM's server group must stay on another host, or has a member on this one.
    ServerGroup,
    NoRoom,
    /// A rule of a later release.
    #[serde(other)]
    Refused,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why one host did not take a VM. It gives no free amounts, so that it is not rewritten as they
/// change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    pub host: Name,
    pub reason: Rule,
    pub message: String,
}

impl Rejection {
    pub fn new(host: &Name, reason: Rule, message: impl Into<String>) -> Self {
        Self { host: host.clone(), reason, message: message.into() }
    }
}
