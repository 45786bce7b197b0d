//! Why a VM is in its phase.

use std::fmt;

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// The `reason` of a VM's status. It is stored and shown as a word in kebab case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    // No host has the VM yet.
    Assigned,
    Refused,
    NoMajority,
    PlacerUnreachable,
    PolicyFailed,

    // The VM's host reports these.
    Admitted,
    Starting,
    Retrying,
    BackOff,
    Running,
    Stopping,
    /// It was asked to stop.
    Stopped,
    /// The guest powered itself off.
    ShutDown,
    HostShutDown,
    Succeeded,
    Failed,
    ScriptFailed,
    Invalid,
    /// The provider has shown that the VM's disk is gone.
    Vanished,
    /// The provider does not list the VM, but may be looking in the wrong place.
    Missing,
    ProviderInconsistent,
    ProviderUnavailable,
    /// Its host is removing it, so that it can be placed again.
    Moving,
    DeleteFailed,

    // The VM is running, and these say how far its guest has got.
    GuestNotReady,
    GuestOverdue,
    ScriptRunning,

    // The VM's host cannot report.
    HostUnreachable,
    HostLost,
    HostForgotten,
    HostRejoined,

    // The VM is being removed, or is gone.
    Withdrawn,
    Finishing,
    Deleting,
    Deleted,

    /// A reason that no agent acts on: the rule that keeps the VM queued, the end of an offer, or
    /// a word from a later release.
    #[serde(untagged)]
    Other(String),
}

impl Default for Reason {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl From<&str> for Reason {
    fn from(word: &str) -> Self {
        Self::deserialize(StrDeserializer::<Error>::new(word)).expect("any word is a reason")
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_reads_as_its_variant_and_an_unknown_one_is_kept() {
        assert_eq!(Reason::from("host-shut-down"), Reason::HostShutDown);
        assert_eq!(Reason::BackOff.to_string(), "back-off");
        let later: Reason = serde_json::from_str(r#""hibernating""#).unwrap();
        assert_eq!(serde_json::to_string(&later).unwrap(), r#""hibernating""#);
    }
}
