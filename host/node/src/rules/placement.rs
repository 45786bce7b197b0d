//! What the index shows, and cannot show, of where a VM is.

use shoal_cluster::{Fleet, VmEntry};
use shoal_model::{HostAdvert, MemberId, Name, ProviderStatus, Uid};

use super::busy::is_allowed_to_finish;
use crate::runtime::instant;
use crate::view::ClusterView;

/// An advert lists at most this many of the VMs that its host has yet to adopt.
pub(crate) const LISTED_UNKNOWN_VMS: usize = 1000;

/// Whether a host may have a VM that reads as queued here. Only the VM's first placer knows that
/// none has, and only while no other agent can have taken the VM over.
pub(crate) fn may_have_been_sent(view: &ClusterView<'_>, entry: &VmEntry) -> bool {
    entry.assignment.is_none_or(|id| id.placer != view.me || id.term > 0)
        || entry.has_copy(&view.index.fleet)
        || !view.membership.is_caught_up_with_majority(instant())
}

/// Whether a deleted VM that may finish its work could be at work on a host that has not said so.
pub(crate) fn may_be_busy_unseen(view: &ClusterView<'_>, entry: &VmEntry) -> bool {
    is_allowed_to_finish(&view.index, entry)
        && (may_have_been_sent(view, entry)
            || rejoined_hosts(&view.index.fleet, entry).next().is_some())
}

pub(crate) fn is_surely_queued(view: &ClusterView<'_>, entry: &VmEntry) -> bool {
    entry.target.is_none() && !may_have_been_sent(view, entry)
}

/// Whether some agent would place the VM again at once, if its host evicted it.
pub(crate) fn has_placer(view: &ClusterView<'_>, entry: &VmEntry) -> bool {
    let Some((id, head)) = entry.assignment.zip(entry.head.as_ref()) else { return false };
    let can_be_taken_over =
        view.is_gone(id.placer) && (!head.at_most_once || view.index.fleet.is_forgotten(id.placer));
    view.is_caught_up() && (view.membership.is_placing(id.placer) || can_be_taken_over)
}

/// Each host that has a copy of the VM or was sent it, with that host's agent at the time.
pub(crate) fn locations(entry: &VmEntry) -> impl Iterator<Item = (&Name, MemberId)> {
    let sent_to = entry.target.iter().map(|target| (&target.host, target.agent));
    sent_to.chain(entry.copies().map(|(claim, _)| (&claim.host, claim.agent)))
}

/// The hosts that had the VM or were sent it, and whose agent has since joined as a new member.
pub(crate) fn rejoined_hosts<'a>(
    fleet: &'a Fleet,
    entry: &'a VmEntry,
) -> impl Iterator<Item = &'a Name> {
    let has_rejoined = |agent| fleet.has_departed(agent) && !fleet.is_forgotten(agent);
    locations(entry).filter(move |(_, agent)| has_rejoined(*agent)).map(|(host, _)| host)
}

/// Whether a host's advert shows that a provider has listed its VMs, and that this uid is not among
/// those which the host has yet to adopt.
pub(crate) fn is_known_to_lack(host: &HostAdvert, provider: &ProviderStatus, uid: Uid) -> bool {
    provider.ready
        && host.unknown_vms.len() < LISTED_UNKNOWN_VMS
        && !host.unknown_vms.contains(&uid.to_string())
}
