//! Hands a VM back to its placer.
//!
//! The host removes an evicted VM with its disk, and only then refuses its assignment. The placer
//! then chooses another host, so there are never two copies.

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::Yielded;
use shoal_model::provider::ProviderError;
use shoal_model::{HostClosure, Name, Phase, Reason, Rejection, Rule};

use crate::desired::DesiredState;
use crate::vm::{LocalVm, Now};

/// Why a host evicts a VM. It is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Eviction {
    /// The host is being drained, as this message explains.
    Drain(String),
    /// The provider turned out to have no room, for this cause. It is stored as bare text.
    #[serde(untagged)]
    ProviderFull(String),
}

impl Eviction {
    /// What the VM's status says while the host removes it.
    fn message(&self) -> String {
        match self {
            Self::Drain(message) => message.clone(),
            Self::ProviderFull(cause) => ProviderError::NoRoom(cause.clone()).to_string(),
        }
    }

    /// What the host tells the VM's placer, once it has removed the VM.
    pub fn rejection(&self, host: &Name, provider: &Name) -> Rejection {
        match self {
            Self::Drain(message) => Rejection::new(host, Rule::Draining, message),
            Self::ProviderFull(cause) => {
                Rejection::new(host, Rule::NoRoom, format!("{provider}: {cause}"))
            }
        }
    }
}

impl LocalVm {
    /// Evicts a VM that is still wanted. From here on, `desired` asks for its removal.
    pub fn handle_eviction(&mut self, eviction: Eviction, desired: &mut DesiredState, now: Now) {
        if desired.yielded.is_none() {
            desired.yielded = Some(Yielded::Leaving);
            self.evict(eviction, now);
        }
    }

    pub(crate) fn evict(&mut self, eviction: Eviction, now: Now) {
        self.enter(Phase::Starting, Reason::Moving, eviction.message(), now);
        self.eviction = Some(eviction);
    }

    /// Writes the VM off at a drain's deadline, with no word from a provider whose back end may
    /// be gone.
    pub fn abandon(
        &mut self,
        closure: &HostClosure,
        at_most_once: bool,
        desired: &mut DesiredState,
        now: Now,
    ) {
        // Nobody has confirmed that this copy is gone, so it must not be placed again.
        if at_most_once && self.eviction.take().is_some() {
            desired.yielded = None;
        }
        (self.is_abandoned, self.status.ended, self.status.ip) = (true, true, None);
        self.status.yielded = desired.yielded;
        if self.status.phase != Phase::Succeeded {
            let message =
                format!("{}, so the VM is gone; delete it, and create it again", closure.message);
            self.enter(Phase::Failed, Reason::from(&*closure.reason), message, now);
        }
    }
}
