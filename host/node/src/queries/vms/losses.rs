//! Which of one VM's copies are about to go, with their disks.

use shoal_cluster::kinds::Yielded;
use shoal_cluster::{ClaimHead, VmCopy, VmEntry};
use shoal_model::loss::Loss;
use shoal_model::{Name, OnHostLost};

use crate::rules::{is_busy, is_destroyed_by_drain, is_never_copied};
use crate::view::ClusterView;

pub(super) fn doomed_copies(view: &ClusterView<'_>, entry: &VmEntry, name: &Name) -> Vec<Loss> {
    let (index, Some(head)) = (&view.index, &entry.head) else { return Vec::new() };
    let is_disposable = head.on_host_lost == OnHostLost::Replace;
    let reason = |claim: &ClaimHead, copy: &VmCopy| {
        let host = index.fleet.hosts().get(&claim.host).map(|advertised| &advertised.host);
        let closure = host.and_then(|host| host.closure.as_ref()).filter(|it| it.is_draining());
        let is_assigned = entry.target.as_ref().is_some_and(|target| claim.is_at(target));
        if entry.deleting {
            Some("it is deleted")
        } else if !is_assigned || copy.yielded == Some(Yielded::Leaving) {
            is_disposable.then_some("it starts afresh on another host")
        } else if let Some(closure) = closure {
            let leaves = closure.deadline.is_some()
                || (is_disposable && is_destroyed_by_drain(index, entry));
            leaves.then_some("its host is being drained")
        } else {
            let moves = !view.sees(claim.agent)
                && entry.moves_if_lost(claim, &index.fleet)
                && !is_never_copied(index, head);
            moves.then_some("it starts afresh elsewhere once its silent host is lost")
        }
    };
    let loss = |(claim, copy): (&ClaimHead, &VmCopy)| {
        let busy = (!entry.deleting || entry.may_finish) && is_busy(index, head, copy);
        let (vm, host) = (name.clone(), claim.host.clone());
        Some(Loss { vm, host, reason: reason(claim, copy)?.into(), busy })
    };
    let copies = entry.copies().filter(|(claim, _)| !index.fleet.has_departed(claim.agent));
    copies.filter_map(loss).collect()
}
