//! What the rest of the agent may ask about the VMs on its hosts.

use std::collections::BTreeMap;
use std::time::Duration;

use shoal_model::provider::Order;
use shoal_model::{Name, Phase, Reason, Uid, plural};

use super::VmController;
use super::desired::DesiredCopy;
use crate::controllers::hosts::local::{Backend, read_local_vm};
use crate::error::Result;

/// Where an admitted VM is and how it stands: all that it takes to ask its provider about its
/// guest.
#[derive(Debug)]
pub struct Tenancy {
    pub host: Name,
    pub provider: Name,
    pub order: Order,
    /// The guest has stopped or failed, and is about to be neither booted again nor removed.
    pub is_at_rest: bool,
    /// The host is removing the VM.
    pub is_leaving: bool,
    /// The guest may be worth dialling.
    pub is_up: bool,
}

/// A warning for `doctor`: one provider's reports about some VMs are not trusted, for one reason.
#[derive(Debug)]
pub struct Doubt {
    pub host: Name,
    pub provider: Name,
    pub message: String,
}

impl VmController {
    /// Looks up a VM's [`Tenancy`]. None unless one of this agent's hosts has admitted the VM.
    pub async fn tenancy(&self, uid: Uid) -> Result<Option<Tenancy>> {
        let Some(vm) = read_local_vm(&self.ledger, uid).await? else { return Ok(None) };
        let desired =
            DesiredCopy::read(&self.peers.view(), uid, &vm, false).unwrap_or_default().state;
        Ok(Some(Tenancy {
            order: vm.order(uid),
            is_at_rest: vm.is_at_rest(&desired, self.rt.both_clocks()),
            is_leaving: desired.is_removed(),
            is_up: matches!(vm.status.phase, Phase::Running | Phase::Unknown)
                || vm.status.reason == Reason::ScriptFailed,
            host: vm.host,
            provider: vm.status.provider,
        }))
    }

    /// The VMs that the ledger says a provider here is running.
    pub fn running(&self, host: &Name, provider: &Name) -> Vec<Uid> {
        let backend = Backend { host: host.clone(), provider: provider.clone() };
        self.local
            .live_copies(&backend, |copy| copy.has_run && !copy.ended && copy.yielded.is_none())
    }

    /// Each provider of this agent whose word about some of its VMs is not taken.
    pub fn doubts(&self) -> Vec<Doubt> {
        let (local, state) = (self.local.lock(), self.state.lock());
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (uid, (reason, name)) in &state.doubted {
            if let Some(backend) = local.admitted.get(uid) {
                names.entry((backend.clone(), reason)).or_default().push(name);
            }
        }
        let doubt = |((Backend { host, provider }, reason), names): ((_, &Reason), Vec<&Name>)| {
            let (count, first) = (plural(names.len(), "VM"), names[0]);
            let message = match reason {
                Reason::Missing => format!("its list lacks {count} that it had, such as {first}"),
                _ => format!("its steps and its list disagree about {count}, such as {first}"),
            };
            Doubt { host, provider, message }
        };
        names.into_iter().map(doubt).collect()
    }

    /// How long a host here has had the VM.
    pub(crate) async fn age(&self, uid: Uid) -> Result<Option<Duration>> {
        Ok(read_local_vm(&self.ledger, uid).await?.map(|vm| vm.age(self.rt.both_clocks())))
    }
}
