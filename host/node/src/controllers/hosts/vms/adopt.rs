//! Takes on the VMs that an earlier member left on this machine, as far as the ledger knows them.
//!
//! An adopted VM then goes on, gives way or is removed, as any other copy does.

use std::sync::Arc;

use shoal_cluster::kinds::{Answer, AssignmentId, Claim, Intent};
use shoal_cluster::{Body, Marks, Record, VmEntry};
use shoal_lifecycle::LocalVm;
use shoal_model::{Name, Resources, Subject, Uid, VmSpec};

use super::worker::VmWorker;
use crate::controllers::hosts::local::{Backend, HostsState};
use crate::error::Result;
use crate::rules::locations;
use crate::view::ClusterView;

impl VmWorker {
    /// Adopts the VM. None unless a provider here lists the VM, and the ledger says that it may be
    /// adopted.
    pub(super) async fn adopt(&self) -> Result<Option<LocalVm>> {
        let (vms, uid) = (&self.vms, self.uid);
        let Some((backend, listed)) = find_unknown(&vms.local.lock(), uid) else { return Ok(None) };
        // The peer that let this member in may know less than the former member did, and an old
        // `stop` or `ttl` must not be obeyed. A VM that was sent to this member came with its spec.
        if !vms.peers.view().is_caught_up() && vms.assigned_agent(uid) != Some(vms.rt.me) {
            return Ok(None);
        }
        let bundle = vms.ledger.bundle(uid).await?;
        if !is_free_to_adopt(&vms.peers.view(), &backend.host, &VmEntry::of(&bundle)) {
            return Ok(None);
        }
        let claims = bundle.iter().filter_map(Record::read::<Claim>);
        let last =
            claims.filter(|claim| claim.host == backend.host).max_by_key(|claim| claim.answers);
        let (spec, boot, answers) = match Record::find::<Intent>(&bundle) {
            Some(Intent { spec, boot, .. }) => {
                (spec, boot, Some(last.as_ref().map_or(AssignmentId::NONE, |claim| claim.answers)))
            }
            // Only the VM's uid is left, which is all that a provider needs in order to remove it.
            None if bundle.iter().any(|record| record.kind == Marks::KIND) => {
                (Arc::new(VmSpec::named(uid.to_name())), 0, None)
            }
            None => return Ok(None),
        };
        let message = format!("found on {}", backend.host);
        let event = answers.map(|_| vms.rt.event(Subject::vm(&spec.name, uid), "adopted", message));
        // Few back ends list a disk's size, so that comes from the spec.
        let disk = Resources::from_iter(spec.disk.map(|disk| ("disk_mib", disk.mib)));
        let mut vm = self.new_local_vm(backend.clone(), spec, boot, listed.cover(&disk));
        let status = last.and_then(|claim| match claim.answer {
            Answer::Admitted(status) => Some(*status),
            _ => None,
        });
        let can_resize = vms.local.provider_status(&vm).is_some_and(|status| status.can_resize());
        vm.adopt(status, &listed, can_resize);
        let mut write = self.write_of(&vm, answers);
        write.events.extend(event);
        self.publish(write).await?;

        vms.local.lock().admitted.insert(uid, backend);
        vms.local.with_host(&vm.host, |host| {
            host.book.restore(uid, vm.status.size.clone(), vm.group());
            let lists = host.surveys.values_mut().filter_map(|survey| survey.unknown.as_mut());
            lists.for_each(|list| list.retain(|owned| owned.uid.parse() != Ok(uid)));
        });
        vms.local.mark_advert_stale();
        Ok(Some(vm))
    }
}

/// The provider that lists a VM which this agent has not admitted, and the size that it gives.
fn find_unknown(state: &HostsState, uid: Uid) -> Option<(Backend, Resources)> {
    state.hosts.iter().find_map(|(host, local)| {
        local.surveys.iter().find_map(|(provider, survey)| {
            let owned = survey.unknown.iter().flatten().find(|it| it.uid.parse() == Ok(uid))?;
            Some((Backend { host: host.clone(), provider: provider.clone() }, owned.size.clone()))
        })
    })
}

/// Whether a listed VM is this agent's to adopt. Two agents may front one back end under one name,
/// and then each lists the other's VMs.
fn is_free_to_adopt(view: &ClusterView<'_>, host: &Name, entry: &VmEntry) -> bool {
    let is_another = |agent| agent != view.me && !view.index.fleet.has_departed(agent);
    view.fronts(host) && !locations(entry).any(|(at, agent)| at == host && is_another(agent))
}
