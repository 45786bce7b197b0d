//! Takes a member off the list for good.

use std::collections::BTreeSet;
use std::sync::Arc;

use shoal_cluster::kinds::Member;
use shoal_cluster::{Body, Index};
use shoal_model::api::Forgotten;
use shoal_model::loss::{Loss, sort_by_name};
use shoal_model::{MemberId, Name, OnHostLost, plural};

use super::{MemberAdmission, Removal};
use crate::actor::Actor;
use crate::admission::Stored;
use crate::error::{NodeError, Result};

impl MemberAdmission {
    /// Removes an agent with its hosts, on the operator's word that their VMs are gone. Without
    /// `force`, an agent that still answers and has VMs is refused.
    pub async fn forget(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        force: bool,
        dry_run: bool,
    ) -> Result<Stored<Forgotten>> {
        let this = self.clone();
        let change = async move {
            this.replicator.refresh(Member::KIND, &name, Vec::new()).await?;
            let member = this.find_forgettable(&name)?;
            let value = effects_of_forgetting(&this.ledger.index(), member, &name);
            let vms = value.replaced_vms + value.failed_vms;
            if !force && vms > 0 && this.peers.answers(member).await {
                return Err(NodeError::Conflict(format!(
                    "{name} is up and has {}, which would go on running outside the cluster; \
                     delete them first, or give --force",
                    plural(vms, "VM")
                )));
            }
            let copies =
                if dry_run { 0 } else { this.remove(member, Removal::Forgotten(&actor)).await? };
            Ok(Stored { value, copies })
        };
        self.gate.run(change).await
    }

    fn find_forgettable(&self, name: &Name) -> Result<MemberId> {
        let fleet = &self.ledger.index().fleet;
        let (id, member) = fleet.owner_of(name).ok_or_else(|| NodeError::no_host(fleet, name))?;
        Err(NodeError::Conflict(if member.name != *name {
            format!(
                "{name} is a remote of agent {0}; take it out of that agent's agent.toml, or forget {0}",
                member.name
            )
        } else if id == self.rt.me {
            format!("{name} is the agent that was asked, and cannot forget itself; ask another")
        } else if self.peers.is_outbound_only() && fleet.listeners().eq([id]) {
            format!(
                "{name} is the only member that listens; first make another one listen, by taking \
                 `outbound_only` out of its agent.toml"
            )
        } else {
            return Ok(id);
        }))
    }
}

fn effects_of_forgetting(index: &Index, member: MemberId, name: &Name) -> Forgotten {
    let hosts = index.fleet.advert(member).into_iter().flat_map(|advert| &advert.hosts);
    let remotes = hosts.filter(|host| host.remote).map(|host| host.name.clone()).collect();
    let (replaced_vms, failed_vms, destroys) = Default::default();
    let mut effects = Forgotten { name: name.clone(), remotes, replaced_vms, failed_vms, destroys };
    // The operator's word covers the earlier members of this name too.
    let is_covered =
        |agent| index.fleet.name_of(agent) == Some(name) && !index.fleet.is_forgotten(agent);
    for (uid, entry) in index.vm_uids().filter_map(|uid| Some((uid, index.vm(uid)?))) {
        let Some(head) = entry.head.as_ref().filter(|_| entry.is_live()) else { continue };
        let is_there = entry.target.as_ref().is_some_and(|target| is_covered(target.agent));
        let moves = entry.copies().next().is_none()
            || (head.on_host_lost == OnHostLost::Replace && entry.should_run());
        let count = if moves { &mut effects.replaced_vms } else { &mut effects.failed_vms };
        *count += usize::from(is_there);
        let is_pooled = head.owner.as_ref().is_some_and(|owner| !owner.is_task);
        let reason = match (is_there, moves || is_pooled) {
            (false, _) => "its host is forgotten, and another has the VM",
            (true, true) => "its host is forgotten, so it starts afresh",
            (true, false) => "its host is forgotten, so it is left as failed",
        };
        let copies = entry.copies().filter(|(claim, _)| is_covered(claim.agent));
        for host in BTreeSet::from_iter(copies.map(|(claim, _)| claim.host.clone())) {
            let loss = |vm| Loss { vm, host, reason: reason.into(), busy: false };
            effects.destroys.extend(index.shown_name(uid).map(loss));
        }
    }
    sort_by_name(&mut effects.destroys);
    effects
}
