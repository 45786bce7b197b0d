//! Hands a VM back to its placer.
//!
//! The host removes an evicted VM with its disk, and only then refuses its assignment. The placer
//! then chooses another host, so there are never two copies.

use shoal_cluster::kinds::Yielded;
use shoal_model::provider::ProviderError;
use shoal_model::{Closure, Phase, Reason};

use crate::desired::DesiredState;
use crate::vm::{LocalVm, Now};

/// Why a host evicts a VM.
#[derive(Clone, Debug)]
pub enum Eviction {
    /// The provider turned out to have no room, for this cause.
    ProviderFull(String),
    /// The host is being drained, as this message explains.
    Drain(String),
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
        let (cause, message) = match eviction {
            Eviction::ProviderFull(cause) => {
                (cause.clone(), ProviderError::NoRoom(cause).to_string())
            }
            Eviction::Drain(message) => (message.clone(), message),
        };
        self.eviction = Some(cause);
        self.enter(Phase::Starting, Reason::Moving, message, now);
    }

    /// Writes the VM off at a drain's deadline, with no word from a provider whose back end may
    /// be gone.
    pub fn abandon(
        &mut self,
        closure: &Closure,
        at_most_once: bool,
        desired: &mut DesiredState,
        now: Now,
    ) {
        // Nobody has confirmed that this copy is gone, so it must not be placed again.
        if at_most_once && self.eviction.take().is_some() {
            desired.yielded = None;
        }
        (self.is_abandoned, self.held.ended, self.held.ip) = (true, true, None);
        self.held.yielded = desired.yielded;
        if self.held.phase != Phase::Succeeded {
            let message =
                format!("{}, so the VM is gone; delete it, and create it again", closure.message);
            self.enter(Phase::Failed, Reason::from(&*closure.reason), message, now);
        }
    }
}
