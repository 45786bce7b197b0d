//! The server groups that a back end keeps: made for a first VM, and removed after the last.
//!
//! Nothing is stored of them. A group is found by its name, which follows from its pool.

use std::sync::Arc;

use shoal_lifecycle::LocalVm;
use shoal_model::derived::Group;
use shoal_model::provider::{GROUPS_FEATURE, ProviderError};
use shoal_model::{MemberId, Name, Uid};
use tokio::sync::OwnedMutexGuard;

use super::local::{LocalHosts, read_local_vm};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rpc::{Peers, Request, Response};
use crate::runtime::instant;
use crate::services::Services;
use crate::world::{Provider, ProviderSetup};

pub(super) struct ServerGroups {
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    local: Arc<LocalHosts>,
}

impl ServerGroups {
    pub(super) fn new(services: &Services, local: &Arc<LocalHosts>) -> Arc<Self> {
        Arc::new(Self {
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            local: local.clone(),
        })
    }

    /// Gets the id of the VM's group, before the VM is made.
    pub(super) async fn join(
        &self,
        vm: &mut LocalVm,
        provider: &dyn Provider,
    ) -> Result<(), ProviderError> {
        let is_due = vm.needs_group && vm.status.group_id.is_none();
        if let Some(group) = vm.spec.derived.group.as_ref().filter(|_| is_due) {
            let _turn = self.lock(&vm.host).await;
            vm.status.group_id = Some(provider.ensure_group(group).await?);
        }
        Ok(())
    }

    /// Removes a group, unless a VM here is in it or is about to be.
    pub(super) async fn remove_if_unused(&self, host: &Name, provider: &Name, group: &Name) {
        let _turn = self.lock(host).await;
        let is_used = self.local.with_host(host, |host| host.book.has_group(group, instant()));
        if let Some(provider) =
            self.local.provider(host, provider).filter(|_| is_used == Some(false))
            && let Err(error) = provider.remove_group(group).await
        {
            tracing::debug!("{host}: the server group {group} stays for now: {error}");
        }
    }

    /// Removes the groups that a crash or a fault left behind.
    pub(super) async fn sweep(&self, host: &Name, setup: &ProviderSetup) {
        let keeps_groups = self.local.survey_says(host, &setup.name, |survey| {
            let mut features = survey.description.features.iter();
            survey.fault.is_none() && features.any(|feature| feature == GROUPS_FEATURE)
        });
        if keeps_groups && let Ok(groups) = setup.provider.list_groups().await {
            for group in groups.iter().filter_map(|name| name.parse().ok()) {
                self.remove_if_unused(host, &setup.name, &group).await;
            }
        }
    }

    /// Whether a VM that an earlier member left on a host may be in a group. The host's book has
    /// the group of no such VM until it is adopted, and never that of a VM whose records are gone.
    pub(super) async fn may_have_inherited(&self, host: &Name, group: &Group) -> bool {
        let mut unrecorded = Vec::new();
        let marked: Vec<_> = {
            let (view, state) = (self.peers.view(), self.local.lock());
            let unknown = state.hosts.get(host).into_iter().flat_map(|local| local.unknown_vms());
            for uid in unknown.filter_map(|owned| owned.uid.parse::<Uid>().ok()) {
                match view.index.vm(uid).and_then(|entry| entry.head.as_ref()) {
                    Some(head) if head.labels.contains(&group.label()) => return true,
                    Some(_) => {}
                    // The VM's records may be with peers that this agent has yet to catch up with.
                    None if !view.is_caught_up() => return true,
                    None => unrecorded.push(uid),
                }
            }
            state.admitted_on(host).filter(|uid| view.index.vm(*uid).is_none()).collect()
        };
        for uid in &unrecorded {
            if self.ledger.is_marked(*uid).await.unwrap_or(true) {
                return true;
            }
        }
        if !unrecorded.is_empty() && self.may_be_known_to_a_peer(unrecorded).await {
            return true;
        }
        for uid in marked {
            // A VM that was adopted after its delete mark has only its uid for a name, and no
            // record of its group. So it may be in this group, as may a VM that cannot be read.
            let is_nameless = |vm: LocalVm| vm.spec.name == uid.to_name();
            if read_local_vm(&self.ledger, uid).await.map_or(true, |vm| vm.is_some_and(is_nameless))
            {
                return true;
            }
        }
        false
    }

    /// Whether a peer has records of these VMs, or has not answered and so may have. Catching up
    /// takes only half of the members, and a record may be with any one of the rest.
    async fn may_be_known_to_a_peer(&self, uids: Vec<Uid>) -> bool {
        let answers = self.peers.call_everyone(Request::Fetch { uids }).await;
        let has_records = |answer: &Response| matches!(answer, Response::Fetched { records, .. } if !records.is_empty());
        let view = self.peers.view();
        let is_silent = |member: &MemberId| {
            !view.is_gone(*member) && answers.iter().all(|(answered, _)| answered != member)
        };
        answers.iter().any(|(_, answer)| has_records(answer))
            || view.other_members().iter().any(is_silent)
    }

    async fn lock(&self, host: &Name) -> Option<OwnedMutexGuard<()>> {
        let lock = self.local.with_host(host, |host| host.group_lock.clone())?;
        Some(lock.lock_owned().await)
    }
}
