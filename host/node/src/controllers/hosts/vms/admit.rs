//! Answers a VM's assignment to a host here, with a claim or a refusal.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Assignment, Decision, Intent};
use shoal_cluster::{Body, Marks, PlacementState, Record, VmEntry, Write};
use shoal_lifecycle::LocalVm;
use shoal_model::provider::GROUPS_FEATURE;
use shoal_model::{Resources, Subject, Uid, VmSpec};

use super::VmController;
use super::desired::may_finish_elsewhere;
use super::worker::{LONGEST_RETRY, VmWorker};
use crate::controllers::hosts::holds::placed_elsewhere_rejection;
use crate::controllers::hosts::local::Backend;
use crate::error::Result;
use crate::runtime::instant;

/// A keeper sees an assignment before the VM surely has its name, so a host waits to be asked. If
/// the placer has died, the host answers by itself after this long.
const UNASKED_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a placer's call waits for the worker's answer. This is below the placer's own limit for
/// its call. The placer asks again if it was not enough.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

impl VmController {
    /// Has the VM's worker answer the assignment among these records, and returns the records that
    /// the placer lacks. Asking again is harmless.
    pub(crate) async fn answer_admit(
        self: &Arc<Self>,
        uid: Uid,
        records: Vec<Record>,
    ) -> Result<Vec<Record>> {
        let sent = records.iter().find(|record| record.kind == Assignment::KIND).cloned();
        let asked =
            sent.as_ref().and_then(Record::read).map(|assignment: Assignment| assignment.id);
        let is_known = |entry: &VmEntry| entry.head.is_some() && entry.assignment >= asked;
        if !self.ledger.index().vm(uid).is_some_and(is_known) {
            self.ledger.merge(records).await?;
        }
        self.review(uid);
        if self.queue.has_worker(&uid) {
            self.state.lock().asked.insert(uid);
        }
        self.ledger.wait_until(ANSWER_TIMEOUT, || !self.owes_answer(uid)).await;
        let mut bundle = self.ledger.vm_bundle(uid).await?;
        let was_sent = |record: &Record| {
            sent.as_ref().is_some_and(|sent| (&sent.kind, sent.rank) == (&record.kind, record.rank))
        };
        bundle.retain(|record| record.kind != Intent::KIND && !was_sent(record));
        Ok(bundle)
    }
}

impl VmWorker {
    /// Deals with a VM that no host here has admitted. Returns when to look again.
    pub(super) async fn answer_assignment(&mut self) -> Result<Option<Duration>> {
        let (vms, uid) = (&self.vms, self.uid);
        let removal = {
            let view = vms.peers.view();
            let Some(entry) = view.index.vm(uid) else { return Ok(None) };
            let Some(target) = entry.target.as_ref().filter(|to| to.agent == view.me) else {
                return Ok(None);
            };
            // After a refusal the placer may have sent the VM on, and a mark would end it there,
            // busy or not.
            if entry.may_finish && matches!(entry.placement_state(), PlacementState::Refused) {
                return Ok(None);
            }
            entry.deleting.then(|| {
                match entry.assignment.filter(|_| may_finish_elsewhere(&view, entry)) {
                    Some(id) => self.claim(&target.host, id, Answer::Released),
                    None => Marks::of(uid),
                }
            })
        };
        if let Some(removal) = removal {
            self.publish(Write::of([removal])).await?;
        } else if vms.owes_answer(uid) {
            let waited = instant() - *self.memory.unasked_since.get_or_insert_with(instant);
            if !vms.state.lock().asked.contains(&uid) && waited < UNASKED_TIMEOUT {
                return Ok(Some(UNASKED_TIMEOUT - waited));
            } else if vms.unconfirmed.may_be_twin(uid).await? {
                return Ok(Some(LONGEST_RETRY));
            }
            self.memory.saved = self.admit().await?.map(Box::new);
        }
        Ok(None)
    }

    /// Admits the VM or refuses it, and commits that before anything is started.
    async fn admit(&self) -> Result<Option<LocalVm>> {
        let (vms, uid) = (&self.vms, self.uid);
        let bundle = vms.ledger.vm_bundle(uid).await?;
        let (entry, intent) = (VmEntry::of(&bundle), Record::find(&bundle));
        // All is checked again, since a bundle from the disk may be ahead of the index.
        let (PlacementState::Unanswered(target), Some(id), Some(Intent { spec, boot, .. })) =
            (entry.placement_state(), entry.assignment, intent)
        else {
            return Ok(None);
        };
        if target.agent != vms.rt.me || entry.deleting {
            return Ok(None);
        }
        let host = target.host.clone();
        let rival =
            entry.claims.iter().find(|claim| entry.is_bound_by(claim, &vms.ledger.index().fleet));
        let room = match rival {
            Some(rival) => Err(placed_elsewhere_rejection(&host, &rival.host)),
            None => vms.holds.admit(&host, uid, &spec).await,
        };
        let grant = match room {
            Ok(grant) => grant,
            Err(rejection) => {
                return self.publish(self.refusal(&spec.name, id, rejection)).await.map(|()| None);
            }
        };
        let by = match Record::find(&bundle) {
            Some(Assignment { decision: Decision::Sent { policy: Some(policy), .. }, .. }) => {
                format!(" by policy {policy}")
            }
            _ => String::new(),
        };
        tracing::debug!(vm = %spec.name, %host, provider = %grant.provider, "admitted the VM");
        let event =
            vms.rt.event(Subject::vm(&spec.name, uid), "placed", format!("placed on {host}{by}"));
        let vm =
            self.new_local_vm(Backend { host, provider: grant.provider }, spec, boot, grant.size);
        let saved = self.publish(self.write_of(&vm, Some(id)).with_event(event)).await;
        saved.inspect_err(|_| vms.free_room(uid)).map(|()| Some(vm))
    }

    pub(super) fn new_local_vm(
        &self,
        Backend { host, provider }: Backend,
        spec: Arc<VmSpec>,
        boot: u32,
        size: Resources,
    ) -> LocalVm {
        let local = &self.vms.local;
        let settled = local.advert(&host).and_then(|advert| {
            let status = advert.providers.iter().find(|it| it.name == provider)?;
            let needs_group = spec.derived.group.is_some() && status.has(GROUPS_FEATURE);
            Some((status.options_key(&spec), advert.image_ref(status, &spec), needs_group))
        });
        let (options, image_ref, needs_group) = settled.unwrap_or_default();
        let is_simulated = local.survey_says(&host, &provider, |it| it.description.simulated);
        let key_seed = spec.needs_login().then(|| self.vms.seal.new_secret());
        let admission = shoal_lifecycle::NewVm {
            host,
            spec,
            boot,
            provider,
            is_simulated,
            size,
            options,
            image_ref,
            needs_group,
            key_seed,
        };
        LocalVm::new(admission, self.now())
    }
}
