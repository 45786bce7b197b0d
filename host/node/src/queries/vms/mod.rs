//! Finds and lists VMs.

mod conditions;
mod losses;
mod status;

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Claim, Intent};
use shoal_cluster::{Body, ClaimHead, Database, PlacementState, Record, VmEntry};
use shoal_model::api::Vm;
use shoal_model::image::ImageSpec;
use shoal_model::{Name, Uid, VmSpec};

use super::PAGE_BYTES;
use crate::error::{NodeError, Result};
use crate::ledger::{Ledger, check_readable};
use crate::replication::Replicator;
use crate::rpc::{Peers, Request, Response};
use crate::rules::with_image_refs;
use crate::runtime::Runtime;
use crate::scheduler::Scheduler;
use crate::services::Services;
use crate::world::Contact;
use status::render_vm;
pub(crate) use status::with_claim;

/// How long a read waits for a host's answer that is on its way.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct VmQueries {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    scheduler: Arc<Scheduler>,
}

impl VmQueries {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            scheduler: services.scheduler.clone(),
        })
    }

    /// Finds a VM by name. A miss asks the name's keepers, so a VM that was made through another
    /// agent is found at once.
    pub async fn get(&self, name: &Name) -> Result<Vm> {
        if self.live_uid(name).is_none() {
            self.refresh(name).await?;
        }
        let records = self.ledger.vm_bundle(self.uid(name)?).await?;
        check_readable(&records)?;
        self.render(&records).ok_or_else(|| self.not_found(name))
    }

    /// Like [`get`](Self::get), but waits a moment for a host's answer that is on its way.
    pub async fn get_placed(&self, name: &Name) -> Result<Vm> {
        let vm = self.get(name).await?;
        if vm.status.host.is_some() {
            return Ok(vm);
        }
        self.wait_until_placed(vm.uid, ANSWER_TIMEOUT).await;
        self.get(name).await
    }

    /// The live VM of this name, as far as this agent knows without asking.
    pub async fn get_known(&self, name: &Name) -> Result<Option<Vm>> {
        match self.live_uid(name) {
            Some(uid) => self.by_uid(uid).await,
            None => Ok(None),
        }
    }

    /// A VM in the ledger, as far as this agent knows without asking.
    pub async fn by_uid(&self, uid: Uid) -> Result<Option<Vm>> {
        Ok(self.render(&self.ledger.vm_bundle(uid).await?))
    }

    /// A page of VMs in order of name, and the cursor of the next. Only the page's records are
    /// read.
    pub async fn list(
        &self,
        cursor: Option<(Name, Uid)>,
        limit: usize,
    ) -> Result<(Vec<Vm>, Option<(Name, Uid)>)> {
        let keys: Vec<_> = self.ledger.index().vms_after(cursor).take(limit + 1).cloned().collect();
        let uids: Vec<_> = keys.iter().take(limit).map(|(_, uid)| *uid).collect();
        let read = move |database: &mut Database| {
            let (mut bundles, mut bytes) = (Vec::new(), 0);
            for uid in uids {
                let bundle = database.bundle(uid)?;
                bytes += bundle.iter().map(Record::weight).sum::<usize>();
                bundles.push(bundle);
                if bytes > PAGE_BYTES {
                    break;
                }
            }
            Ok(bundles)
        };
        let bundles = self.ledger.with_database(read).await?;
        let next = keys[..bundles.len()].last().filter(|_| keys.len() > bundles.len()).cloned();
        Ok((bundles.iter().filter_map(|records| self.render(records)).collect(), next))
    }

    /// The agent through which a VM's guest is reached. None if that is this agent.
    pub fn agent_of(&self, vm: &Vm) -> Result<Option<Contact>> {
        let (name, view) = (&vm.spec.name, self.peers.view());
        let unplaced =
            || NodeError::Conflict(format!("{name} has no host yet ({})", vm.status.message));
        let host = vm.status.host.as_ref().ok_or_else(unplaced)?;
        let target = view.index.vm(vm.uid).and_then(|entry| entry.target.as_ref());
        let agent = target.ok_or_else(unplaced)?.agent;
        if view.index.fleet.has_departed(agent) {
            return Err(NodeError::Conflict(format!("{name} is gone: {}", vm.status.message)));
        } else if agent == view.me {
            return Ok(None);
        }
        self.peers.contact(agent).filter(|_| view.sees(agent)).map(Some).ok_or_else(|| {
            NodeError::Unavailable(format!(
                "{name} is on {host}, which is unreachable; try again when it is back"
            ))
        })
    }

    /// How much of a `ttl` a VM has used up. None if no host is known to have it.
    ///
    /// The VM's host is asked. If that is silent, this is an estimate from the two wall clocks.
    pub async fn age(&self, uid: Uid) -> Result<Option<Duration>> {
        let records = self.ledger.bundle(uid).await?;
        let entry = VmEntry::of(&records);
        let Some(oldest) = copy_that_ages(&entry) else { return Ok(None) };
        let answer = self.peers.call_if_in_sight(oldest.agent, Request::Age { uid }).await;
        if let Some(Response::Age(Some(age))) = answer {
            return Ok(Some(age));
        }
        let mut claims = records.iter().filter_map(Record::read::<Claim>);
        let claim = claims.find(|claim| (&claim.host, claim.agent) == (&oldest.host, oldest.agent));
        Ok(claim.and_then(|claim| match claim.answer {
            Answer::Admitted(copy) => Some(self.rt.now().since(copy.scheduled_at)),
            _ => None,
        }))
    }

    /// A new VM's spec, with the references that the catalogue would give for its image if it also
    /// had the `assumed` entries.
    pub fn with_image_refs(
        &self,
        spec: &Arc<VmSpec>,
        assumed: &[ImageSpec],
    ) -> Result<Arc<VmSpec>> {
        with_image_refs(&self.ledger.index(), spec, assumed)
    }

    /// Learns what the keepers know of a name, or of the name that an alias stands for.
    pub(crate) async fn refresh(&self, name: &Name) -> Result<()> {
        self.replicator.refresh(Intent::KIND, &self.given_name(name), Vec::new()).await
    }

    /// The name that keepers know, where this one is an alias.
    pub(crate) fn given_name(&self, name: &Name) -> Name {
        let index = self.ledger.index();
        let head = index.vm_named(name).and_then(|(_, entry)| entry.head.as_ref());
        head.map(|head| head.name.clone()).or_else(|| name.stem_of_alias()).unwrap_or(name.clone())
    }

    /// The VM of this name, even if it is being deleted.
    pub(crate) fn uid(&self, name: &Name) -> Result<Uid> {
        self.ledger.index().vm_named(name).map(|(uid, _)| uid).ok_or_else(|| self.not_found(name))
    }

    pub(crate) fn live_uid(&self, name: &Name) -> Option<Uid> {
        self.ledger.index().vm_named(name).filter(|(_, entry)| entry.is_live()).map(|(uid, _)| uid)
    }

    pub(crate) fn not_found(&self, name: &Name) -> NodeError {
        NodeError::no_vm(&self.ledger.index(), name)
    }

    /// Waits until a host has admitted the VM, or it is queued or deleted.
    pub(crate) async fn wait_until_placed(&self, uid: Uid, limit: Duration) {
        let is_settled = |entry: &VmEntry| {
            !entry.is_live()
                || matches!(
                    entry.placement_state(),
                    PlacementState::Admitted(..) | PlacementState::Queued
                )
        };
        self.ledger.wait_until(limit, || self.ledger.index().vm(uid).is_none_or(is_settled)).await;
    }

    /// What users see of the VM with these records. None for a create that was withdrawn.
    pub(crate) fn render(&self, records: &[Record]) -> Option<Vm> {
        render_vm(&self.peers.view(), &self.scheduler, records)
    }
}

/// The copy whose age counts as the VM's. Until a replacement has run, the VM may go back to an
/// older copy, and to that copy's age.
fn copy_that_ages(entry: &VmEntry) -> Option<&ClaimHead> {
    match entry.placement_state() {
        PlacementState::Admitted(claim, copy) if copy.has_run => Some(claim),
        _ => {
            let kept = entry.copies().filter(|(_, copy)| copy.yielded.is_none());
            kept.min_by_key(|(claim, _)| claim.answers).map(|(claim, _)| claim)
        }
    }
}
