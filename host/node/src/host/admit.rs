//! Holds, and a host's answer to an assignment.
//!
//! The host checks every rule itself and works out the VM's size itself, whatever the placer said.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Assignment, AssignmentId, Claim, Decision, Held, Intent};
use shoal_cluster::{Body, Index, Record, Standing, Write};
use shoal_model::provider::{Order, ProviderError};
use shoal_model::{HostAdvert, Name, Phase, Rejection, Rule, Subject, Uid, VmSpec};
use shoal_placement::{Grant, check_rules};

use super::holding::Holding;
use crate::Node;
use crate::error::Result;
use crate::node::instant;

/// Under the placer's own limit for the call. It asks again if this was not enough.
const ANSWER_PATIENCE: Duration = Duration::from_secs(20);

impl Node {
    pub(crate) async fn hold(
        &self,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
        dry_run: bool,
    ) -> std::result::Result<Grant, Rejection> {
        let not_here =
            || Rejection::new(host, Rule::WrongHost, "is no longer fronted by that agent");
        let advert = self.state.lock().hosts.local.get(host).ok_or_else(not_here)?.advert.clone();
        let grant = self.validate(&advert, uid, spec).await?;
        let mut state = self.state.lock();
        if state.index.fleet.hosts().get(host).is_none_or(|fronted| fronted.agent != self.me) {
            return Err(not_here());
        }
        let local = state.hosts.local.get_mut(host).ok_or_else(not_here)?;
        check_rules(&local.advert, spec, &grant.size)?;
        let unknown = local.unknown_size();
        local.book.hold(&local.advert, &unknown, uid, grant.clone(), instant())?;
        if dry_run {
            local.book.drop_hold(uid);
        }
        Ok(grant)
    }

    pub(crate) fn drop_hold(&self, host: &Name, uid: Uid) {
        if let Some(local) = self.state.lock().hosts.local.get_mut(host) {
            local.book.drop_hold(uid);
        }
    }

    /// Finds the first of the host's providers that accepts the spec.
    async fn validate(
        &self,
        host: &HostAdvert,
        uid: Uid,
        spec: &Arc<VmSpec>,
    ) -> std::result::Result<Grant, Rejection> {
        let size = host.settings.size_of(spec);
        check_rules(host, spec, &size)?;
        let order = Order { uid, spec: spec.clone(), size, boot: 0, has_run: false };
        // A VM that a real provider refuses must not be pretended by a simulated one beside it.
        let serving = || host.providers.iter().filter(|status| status.serves(spec));
        let any_real = serving().any(|status| !status.simulated);
        let mut rejection =
            Rejection::new(&host.name, Rule::ProviderNotReady, "has no provider that is ready");
        for status in serving().filter(|status| status.ready && status.simulated != any_real) {
            let Some(setup) = self.provider_of(&host.name, &status.name) else { continue };
            let (rule, cause) = match setup.provider.validate(&order).await {
                Ok(mut size) => {
                    size += &order.size;
                    return Ok(Grant { provider: status.name.clone(), size });
                }
                Err(ProviderError::Invalid(cause) | ProviderError::Failed(cause)) => {
                    (Rule::Invalid, cause)
                }
                Err(ProviderError::NoRoom(cause)) => (Rule::NoRoom, cause),
                Err(ProviderError::TryAgain(cause)) => (Rule::ProviderNotReady, cause),
            };
            rejection = Rejection::new(&host.name, rule, format!("{}: {cause}", status.name));
        }
        Err(rejection)
    }

    /// Has the VM's tender answer the assignment, and returns the answer. Asking again is harmless.
    pub(crate) async fn answer_assignment(
        self: &Arc<Self>,
        uid: Uid,
        records: Vec<Record>,
    ) -> Result<Vec<Record>> {
        let asked = Record::find::<Assignment>(&records).map(|assignment| assignment.id);
        let is_known = |index: &Index| {
            index.vm(uid).is_some_and(|entry| entry.head.is_some() && entry.assignment >= asked)
        };
        if !is_known(&self.state.lock().index) {
            self.absorb(records, Vec::new()).await?;
        }
        self.urge(uid);
        self.await_index(ANSWER_PATIENCE, move |index| {
            !index.vm(uid).is_some_and(|entry| matches!(entry.standing(), Standing::Unanswered(target) if target.agent == self.me))
        })
        .await;
        let mut bundle = self.bundle(uid).await?;
        bundle.retain(|record| record.kind != Intent::KIND);
        Ok(bundle)
    }

    /// Admits or refuses the VM's assignment, and commits that before anything is started.
    pub(super) async fn admit(self: &Arc<Self>, uid: Uid) -> Result<Option<Holding>> {
        let bundle = self.bundle(uid).await?;
        let (
            Some(Intent { spec, boot, .. }),
            Some(Assignment { id, decision: Decision::Sent { target, policy }, .. }),
        ) = (Record::find(&bundle), Record::find(&bundle))
        else {
            return Ok(None);
        };
        let (host, subject) = (target.host, Subject::vm(&spec.name, uid));
        let Grant { provider, size } = match self.take_room(&host, uid, &spec).await {
            Ok(grant) => grant,
            Err(rejection) => {
                let event =
                    self.warning(subject, "refused", format!("{host}: {}", rejection.message));
                let claim = self.claim(uid, &host, id, Answer::Refused(rejection));
                return self.publish(Write::of([claim]).with_event(event)).await.map(|()| None);
            }
        };
        let now = self.now();
        let event = self.event(subject, "placed", format!("placed on {host} by policy {policy}"));
        let held = Held {
            simulated: self.is_simulated(&host, &provider),
            provider,
            size,
            phase: Phase::Starting,
            reason: "admitted".into(),
            message: String::new(),
            ip: None,
            image_fqn: None,
            details: Default::default(),
            scheduled_at: now,
            started_at: None,
            ready_changed_at: now,
        };
        let power = spec.power;
        let holding = Holding {
            host,
            spec,
            held,
            power,
            boot,
            has_run: false,
            ended: false,
            giving_up: None,
        };
        let saved =
            self.publish(self.holding_write(uid, &holding, Some(id)).with_event(event)).await;
        saved.inspect_err(|_| self.free_room(uid)).map(|()| Some(holding))
    }

    /// Turns the VM's hold into an admission, taking a new hold if that one has lapsed.
    async fn take_room(
        &self,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
    ) -> std::result::Result<Grant, Rejection> {
        loop {
            {
                let hosts = &mut self.state.lock().hosts;
                if let Some(grant) =
                    hosts.local.get_mut(host).and_then(|local| local.book.admit(uid, instant()))
                {
                    hosts.held.insert(uid, host.clone());
                    return Ok(grant);
                }
            }
            self.hold(host, uid, spec, false).await?;
        }
    }

    pub(super) fn free_room(&self, uid: Uid) {
        let hosts = &mut self.state.lock().hosts;
        if let Some(local) = hosts.held.remove(&uid).and_then(|host| hosts.local.get_mut(&host)) {
            local.book.release(uid);
        }
        if hosts.orphans.remove(&uid) {
            self.advert_changed.notify_one();
        }
    }

    fn is_simulated(&self, host: &Name, provider: &Name) -> bool {
        let state = self.state.lock();
        let survey = state.hosts.local.get(host).and_then(|local| local.providers.get(provider));
        survey.is_some_and(|survey| survey.description.simulated)
    }

    /// The host's next claim on a VM. Only the VM's tender may call this.
    pub(super) fn claim(
        &self,
        uid: Uid,
        host: &Name,
        answers: AssignmentId,
        answer: Answer,
    ) -> Record {
        let state = self.state.lock();
        let last = state.index.vm(uid).and_then(|entry| entry.claim_of(host, self.me));
        let sequence = last.map_or(0, |claim| claim.sequence) + 1;
        Record::new(
            uid,
            &Claim {
                host: host.clone(),
                agent: self.me,
                answers,
                sequence,
                at: self.now(),
                answer,
            },
        )
    }

    /// Saves a holding together with its claim, unless a mark has removed that.
    pub(super) fn holding_write(
        &self,
        uid: Uid,
        holding: &Holding,
        answers: Option<AssignmentId>,
    ) -> Write {
        let answer = || Answer::Held(Box::new(holding.held.clone()));
        let claim = answers.map(|id| self.claim(uid, &holding.host, id, answer()));
        Write { holding: Some((uid, Some(holding.to_text()))), ..Write::of(claim) }
    }
}
