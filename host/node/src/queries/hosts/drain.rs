//! What is left on a host that drains, and why. Any agent can work that out.

use std::collections::BTreeMap;

use shoal_cluster::kinds::Yielded;
use shoal_cluster::{Index, PlacementState, VmEntry};
use shoal_model::loss::{Loss, sort_by_name};
use shoal_model::upkeep::{Drain, Fate, Remaining, Service};
use shoal_model::{Name, Uid};

use super::HostQueries;
use crate::error::{NodeError, Result};
use crate::rules::{drain_fate, has_placer, is_destroyed_by_drain};
use crate::scheduler::Destination;
use crate::view::ClusterView;

/// A VM that leaves only if another host would take it.
#[derive(Clone, Copy)]
struct NeedsHost {
    uid: Uid,
    pool: Option<Uid>,
}

impl HostQueries {
    /// The progress of a host's drain, or what a drain would do.
    pub async fn drain_progress(&self, host: &Name) -> Result<Drain> {
        let (mut drain, found) = survey_drain(&self.peers.view(), host)?;
        // Each search asks hosts, so one search stands for a whole pool. VMs with no pool leave one
        // at a time, so once one of them can go, the others count as waiting behind it.
        let mut searched = BTreeMap::<_, Option<String>>::new();
        for (mut vm, needs_host) in found {
            if let Some(NeedsHost { uid, pool }) = needs_host {
                let obstacle = match searched.get(&pool) {
                    Some(known) if pool.is_some() || known.is_none() => known.clone(),
                    _ => {
                        let Some(intent) = self.ledger.intent(uid).await? else { continue };
                        // A dry run changes nothing, and a pool gets its new VM's image by itself.
                        let may_pull = drain.draining && pool.is_none();
                        match self.scheduler.find_destination(uid, &intent.spec, may_pull).await {
                            Destination::None(obstacle) => Some(obstacle),
                            Destination::Ready | Destination::Pulling => None,
                        }
                    }
                };
                if let Some(obstacle) = &obstacle {
                    let message = format!("no other host takes it now ({obstacle})");
                    (vm.fate, vm.message) = (Fate::Blocked, message);
                }
                searched.insert(pool, obstacle);
            }
            drain.vms.push(vm);
        }
        drain.vms.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(drain)
    }
}

/// A VM that is left on a host that drains, and its search for another host, if it needs one.
type RemainingVm = (Remaining, Option<NeedsHost>);

/// All that the index alone shows. The VMs are returned beside the drain, for the searches.
fn survey_drain(view: &ClusterView<'_>, host: &Name) -> Result<(Drain, Vec<RemainingVm>)> {
    let (index, fleet) = (&view.index, &view.index.fleet);
    let agent = fleet.hosts().get(host).ok_or_else(|| NodeError::no_host(fleet, host))?.agent;
    let (mut found, mut destroys) = (Vec::new(), Vec::new());
    for (uid, entry) in index.vm_uids().filter_map(|uid| Some((uid, index.vm(uid)?))) {
        let Some((mut vm, mut needs_host)) = describe_remaining(view, host, uid, entry) else {
            continue;
        };
        let is_earlier_copy = entry.target.as_ref().is_none_or(|to| to.host != *host);
        if vm.fate != Fate::Staying && (is_earlier_copy || is_destroyed_by_drain(index, entry)) {
            let (reason, busy) = ("its host is drained".into(), vm.fate == Fate::Busy);
            destroys.push(Loss { vm: vm.name.clone(), host: host.clone(), reason, busy });
        }
        if vm.fate != Fate::Staying && !view.sees(agent) {
            let message = format!("{host} is {}", view.membership.state_of(agent));
            (vm.fate, vm.message, needs_host) = (Fate::Blocked, message, None);
        }
        found.push((vm, needs_host));
    }
    sort_by_name(&mut destroys);
    let draining = fleet.service(host) == Service::Draining;
    Ok((Drain { host: host.clone(), draining, vms: Vec::new(), destroys }, found))
}

/// Describes a VM that a drain has yet to deal with. None for a VM that is not on the host.
fn describe_remaining(
    view: &ClusterView<'_>,
    host: &Name,
    uid: Uid,
    entry: &VmEntry,
) -> Option<RemainingVm> {
    let index = &view.index;
    let is_here = |place: &Name, agent| place == host && !index.fleet.has_departed(agent);
    // An evicted VM counts until its placer, which may be this very host, has sent it on.
    let is_assigned = entry.target.as_ref().is_some_and(|to| is_here(&to.host, to.agent));
    let copy = entry.copies().find(|(claim, _)| is_here(&claim.host, claim.agent));
    let (mut fate, message) = match copy.map(|(_, copy)| copy.yielded) {
        None if !is_assigned || entry.is_withdrawn() => return None,
        _ if is_assigned => drain_fate(index, entry),
        Some(Some(Yielded::Kept)) => (Fate::Staying, "this is the disk of an earlier copy"),
        _ => (Fate::Moving, "this copy goes once the one on another host has run"),
    };
    let (mut message, mut needs_host) = (message.to_owned(), None);
    let awaits_turn = fate == Fate::Moving
        && is_assigned
        && entry.moves_when_drained()
        && matches!(entry.placement_state(), PlacementState::Admitted(_, copy) if copy.yielded.is_none());
    match entry.owner().map(|owner| owner.uid) {
        _ if !awaits_turn => {}
        Some(pool) if has_surge(index, pool) => {}
        None if !has_placer(view, entry) => {
            let placer = view.name_of(entry.assignment?.placer);
            let why = "is away, or sees fewer than half of the members";
            (fate, message) = (Fate::Blocked, format!("its placer, {placer}, {why}"));
        }
        pool => needs_host = Some(NeedsHost { uid, pool }),
    }
    Some((Remaining { name: index.shown_name(uid)?, fate, message }, needs_host))
}

/// Whether a pool has placed a VM above its count, so that a replacement has its room already.
fn has_surge(index: &Index, pool: Uid) -> bool {
    let placed = index.replicas(pool).filter(|(_, vm)| vm.is_live() && vm.target.is_some());
    index.pools.get(pool).is_some_and(|pool| placed.count() as u64 > pool.spec.replicas.0)
}
