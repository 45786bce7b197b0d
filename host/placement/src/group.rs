//! Places server groups across hosts. A hard group policy filters the hosts and a soft one reorders
//! them, so both apply under any policy plugin.

use std::cmp::Reverse;

use shoal_model::policy::{Candidate, Load};
use shoal_model::pool::GroupPolicy;
use shoal_model::{HostAdvert, Name, Rejection, Rule, VmSpec};

use crate::HostCandidate;

fn count_members(vm: &VmSpec, load: &Load) -> u32 {
    vm.derived.group.as_ref().map_or(0, |group| load.tenants.with_label(&group.label()))
}

fn group_policy(vm: &VmSpec) -> Option<GroupPolicy> {
    vm.derived.group.as_ref().map(|group| group.policy)
}

/// The host that an affinity group must stay on. A lost or draining host does not count.
pub(crate) fn home(vm: &VmSpec, prospects: &[HostCandidate<'_>]) -> Option<Name> {
    group_policy(vm).filter(|policy| *policy == GroupPolicy::Affinity)?;
    let homes = prospects
        .iter()
        .filter(|one| !one.lost && !one.host.is_draining() && count_members(vm, &one.load) > 0);
    let home = homes.max_by_key(|one| {
        (one.reachable, one.host.closure.is_none(), count_members(vm, &one.load), &one.host.name)
    });
    home.map(|one| one.host.name.clone())
}

pub(crate) fn check(
    vm: &VmSpec,
    host: &HostAdvert,
    load: &Load,
    home: Option<&Name>,
) -> Result<(), Rejection> {
    match home.filter(|home| **home != host.name) {
        Some(home) => {
            let message = format!("is not {home}, where its affinity group is");
            Err(Rejection::new(&host.name, Rule::ServerGroup, message))
        }
        None if count_members(vm, load) > 0 && must_be_alone(vm, host.keeps_groups(vm)) => {
            Err(anti_affinity_rejection(&host.name))
        }
        None => Ok(()),
    }
}

/// Whether the VM must be its group's only member on a host. A back end that keeps groups is
/// exempt, because it spreads the members over machines of its own.
pub fn must_be_alone(vm: &VmSpec, keeps_groups: bool) -> bool {
    group_policy(vm) == Some(GroupPolicy::AntiAffinity) && !keeps_groups
}

pub(crate) fn anti_affinity_rejection(host: &Name) -> Rejection {
    Rejection::new(host, Rule::ServerGroup, "has a member of its anti-affinity group already")
}

/// Sorts hosts by a soft group's preference. Hosts that tie keep the policy's order.
pub fn heed_group(vm: &VmSpec, line: &mut [&Candidate]) {
    match group_policy(vm) {
        Some(GroupPolicy::SoftAffinity) => {
            line.sort_by_key(|one| Reverse(count_members(vm, &one.load)))
        }
        Some(GroupPolicy::SoftAntiAffinity) => line.sort_by_key(|one| {
            if one.host.keeps_groups(vm) { 0 } else { count_members(vm, &one.load) }
        }),
        _ => {}
    }
}
