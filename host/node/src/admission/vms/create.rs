//! Creates a VM: finds it a host, takes its name, and leaves the rest to the placer controller.

use std::sync::Arc;

use shoal_cluster::kinds::{Assignment, AssignmentId, Intent};
use shoal_cluster::{Attempt, AttemptState, Body, CreateKey, Record, Write};
use shoal_model::api::{Vm, VmStatus};
use shoal_model::derived::Derived;
use shoal_model::document::Invalid;
use shoal_model::{Name, Phase, Reason, Subject, VmSpec};

use super::{Create, VmAdmission};
use crate::actor::Actor;
use crate::admission::Stored;
use crate::error::{NodeError, Result};
use crate::replication::NameConflict;
use crate::rules::with_image_refs;
use crate::scheduler::PlacementOptions;

impl VmAdmission {
    /// Creates a VM, unless another has its name.
    #[tracing::instrument(level = "debug", name = "create", skip_all, fields(vm = %spec.name))]
    pub(crate) async fn try_create(
        &self,
        actor: &Actor,
        spec: &Arc<VmSpec>,
        how: Create,
    ) -> Result<Result<Stored<Vm>, NameConflict>> {
        if let Some(taken) = self.check_name(&spec.name).await? {
            return Ok(Err(taken));
        }
        let spec = &with_image_refs(&self.ledger.index(), spec, &[])?;
        self.ledger.check_disk().await?;

        let uid = if how.dry_run { self.rt.scratch_uid() } else { self.rt.new_uid() };
        let mut guard = self.scheduler.guard(uid);
        let options = PlacementOptions { dry_run: how.dry_run, ..PlacementOptions::default() };
        let (choice, decision_record) = self.scheduler.choose(uid, spec, options).await;
        tracing::debug!(%uid, host = decision_record.host.as_deref(), dry_run = how.dry_run, "chose a host");
        if let Err(refusal) = self.scheduler.check_may_queue(spec, &choice) {
            if !how.dry_run {
                self.names.discard(uid).await;
            }
            return Err(refusal);
        }
        guard.retry_after(spec, &choice);

        let (now, me, decision) = (self.rt.now(), self.rt.me, choice.decision());
        let queued = self.scheduler.queued_event(uid, spec, &decision);
        // A VM of a pool or a task gets no such event, since nobody asked for it by name.
        let created = actor.account().map(|account| {
            self.rt
                .event(Subject::vm(&spec.name, uid), "created", "created".into())
                .by(Some(account))
        });
        let request = how.request;
        let intent = Intent {
            spec: spec.clone(),
            generation: 1,
            boot: 0,
            writer: me,
            created_at: now,
            request,
        };
        let id = AssignmentId { term: 0, placer: me, attempt: 0 };
        let records = vec![
            Record::new(uid, &intent),
            Record::new(uid, &Assignment { id, at: now, decision }),
        ];
        let first_view =
            || self.queries.render(&records).ok_or_else(|| self.queries.not_found(&spec.name));
        if how.dry_run {
            return Ok(Ok(Stored { value: first_view()?, copies: 0 }));
        }
        let outcome = self.names.register(records.clone()).await;
        if !matches!(outcome, Ok(Ok(_))) {
            self.scheduler.release_hold(uid, &choice);
        }
        let copies = match outcome? {
            Ok(copies) => copies,
            Err(taken) => return Ok(Err(taken)),
        };
        tracing::debug!(%uid, copies, "took the name");

        self.scheduler.log_decision(decision_record, false);
        if let Some(created) = created {
            // The event is written in the background, so that it shares a sync with the host's
            // claim.
            let (replicator, write) =
                (self.replicator.clone(), Write { can_wait: true, ..Write::default() });
            self.rt.spawn(async move { _ = replicator.publish(write.with_event(created)).await });
        }
        if let Some(queued) = queued {
            self.replicator.publish_event(queued).await;
        }
        // This lets the placer controller send the assignment to its host.
        guard.finish_create();
        let value = match how.wait_placed {
            // If the VM has been deleted meanwhile, the create still succeeded.
            true => self.reply_view(uid, how).await.or_else(|_| first_view())?,
            false => first_view()?,
        };
        Ok(Ok(Stored { value, copies }))
    }

    /// Creates a VM, unless an earlier try of the same request has. Either counts as a success.
    pub(super) async fn create_once(
        &self,
        actor: &Actor,
        spec: &Arc<VmSpec>,
        how: Create,
    ) -> Result<Result<Stored<Vm>, NameConflict>> {
        let Some(request) = how.request.filter(|_| !how.dry_run) else {
            return self.try_create(actor, spec, how).await;
        };
        let key = CreateKey::new(Intent::KIND, &spec.name, request);
        if let Some(earlier) = self.earlier_attempt(spec, &key).await? {
            return self.repeat_create(spec, earlier, how).await.map(Ok);
        }
        let taken = match self.try_create(actor, spec, how).await? {
            Ok(created) => return Ok(Ok(created)),
            Err(taken) => taken,
        };
        // Most often the name belongs to a VM that `apply` is about to update. The keepers were
        // just asked about that VM, so they are not asked again.
        let earlier = match self.queries.live_uid(&spec.name) == Some(taken.by) {
            true => self.replicator.known_attempt(&key).await?,
            false => self.replicator.find_attempt(&key).await?,
        };
        match earlier {
            Some(earlier) => self.repeat_create(spec, earlier, how).await.map(Ok),
            None if self
                .ledger
                .intent(taken.by)
                .await?
                .is_some_and(|it| it.request == how.request) =>
            {
                let cause = "met another try of the same request, which failed too; try again";
                Err(NodeError::Unavailable(format!("the create of {} {cause}", spec.name)))
            }
            None => Ok(Err(taken)),
        }
    }

    /// What an earlier try made. Peers are asked only if this agent knows that there was one.
    async fn earlier_attempt(&self, spec: &VmSpec, key: &CreateKey) -> Result<Option<Attempt>> {
        let mut known = self.ledger.attempts(key).await?;
        if !known.standing.is_empty() {
            if let Some(earlier) = self.replicator.find_attempt(key).await? {
                return Ok(Some(earlier));
            }
            // A keeper has just told of the try's withdrawal.
            known = self.ledger.attempts(key).await?;
        }
        // A borrower cannot choose another key, so its VM would wait as long as any member is away.
        let must_ask_all = known.has_withdrawn && spec.derived.loan.is_none();
        match must_ask_all && self.check_name(&spec.name).await?.is_none() {
            true => self.replicator.find_withdrawn_attempt(key).await,
            false => Ok(None),
        }
    }

    /// Finds a rival for the name that this agent already knows of, before any host is asked.
    async fn check_name(&self, name: &Name) -> Result<Option<NameConflict>> {
        let is_alias = name.stem_of_alias().is_some();
        if is_alias || self.queries.live_uid(name).is_some() {
            // The rival may just have been deleted or updated through another agent.
            self.queries.refresh(name).await?;
            if let Some(rival) = self.queries.live_uid(name) {
                return Ok(Some(NameConflict::by(rival)));
            }
        }
        if is_alias {
            let cause = "has the suffix that marks a name conflict, and no VM here has it; choose another name";
            return Err(Invalid::at(["name"], cause).into());
        }
        Ok(None)
    }

    /// Replies with what an earlier try made, as it is now.
    async fn repeat_create(
        &self,
        spec: &Arc<VmSpec>,
        Attempt { uid, created_at, state }: Attempt,
        how: Create,
    ) -> Result<Stored<Vm>> {
        let records = self.ledger.bundle(uid).await?;
        let (copies, value) = match state {
            AttemptState::Gone => {
                (self.replicator.acknowledge(&spec.name, uid).await?, self.queries.render(&records))
            }
            // The first try may have got no further than this agent's disk.
            _ => {
                (self.vouch(&spec.name, uid, &records).await?, self.reply_view(uid, how).await.ok())
            }
        };
        let value = match value {
            None => self.ended.by_uid(uid).await,
            shown => shown,
        };
        let value = value.unwrap_or_else(|| {
            let (reason, message) =
                (Reason::Deleted, "this request made it, and it is gone".into());
            let status =
                VmStatus { phase: Phase::Deleting, reason, message, ..VmStatus::default() };
            let spec = VmSpec { derived: Derived::default(), ..VmSpec::clone(spec) };
            Vm { kind: Intent::KIND.into(), spec, uid, generation: 1, created_at, status }
        });
        Ok(Stored { value, copies })
    }
}
