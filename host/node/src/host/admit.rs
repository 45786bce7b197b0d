//! Holds, and a host's answer to an assignment.
//!
//! The host checks every rule itself and works out the VM's size itself, whatever the placer said.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Assignment, AssignmentId, Claim, Decision, Intent};
use shoal_cluster::{Body, Record, Standing, VmEntry, Write};
use shoal_model::provider::{GROUPS_FEATURE, Order, ProviderError};
use shoal_model::upkeep::Service;
use shoal_model::{HostAdvert, Name, Rejection, Resources, Rule, Subject, Uid, VmSpec};
use shoal_placement::{Grant, check_rules, must_be_alone};

use super::holding::Holding;
use super::{Place, Survey};
use crate::Node;
use crate::error::Result;
use crate::node::{State, instant};

/// Under the placer's own limit for the call. It asks again if this was not enough.
const ANSWER_PATIENCE: Duration = Duration::from_secs(20);

/// A host's "no" to a hold.
pub(crate) struct Declined {
    pub(crate) rejection: Rejection,
    /// What the VM would take, where only other VMs are in its way.
    pub(crate) size: Option<Resources>,
}

impl From<Rejection> for Declined {
    fn from(rejection: Rejection) -> Self {
        Self { rejection, size: None }
    }
}

pub(super) fn placed_elsewhere(host: &Name, holder: &Name) -> Rejection {
    Rejection::new(host, Rule::PlacedElsewhere, format!("{holder} has this VM already"))
}

impl Node {
    pub(crate) async fn hold(
        self: &Arc<Self>,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
        dry_run: bool,
    ) -> std::result::Result<Grant, Declined> {
        let not_here =
            || Rejection::new(host, Rule::WrongHost, "is no longer fronted by that agent");
        let advert = self.state.lock().hosts.local.get(host).ok_or_else(not_here)?.advert.clone();
        let grant = self.validate(&advert, uid, spec).await?;
        if let Some(group) = spec.derived.group.as_ref().filter(|_| grant.is_alone)
            && self.may_have_inherited(host, group).await
        {
            let message = "has a VM from before it rejoined, which may be of the same group";
            return Err(Rejection::new(host, Rule::ServerGroup, message).into());
        }
        let mut state = self.state.lock();
        if !self.fronts(&state, host) {
            return Err(not_here().into());
        }
        if let Some(closure) = state.index.fleet.service(host).closure() {
            return Err(closure.rejection(host).into());
        }
        if let Some(other) = Self::may_find_elsewhere(&state, uid, host) {
            return Err(placed_elsewhere(host, other).into());
        }
        if let Some(fault) = &state.disk_fault {
            return Err(Rejection::new(host, Rule::AgentDiskFull, fault.to_string()).into());
        }
        // A reload may have come while the provider was asked.
        let local = state.hosts.local.get_mut(host);
        let local = local.filter(|local| local.providers.contains_key(&grant.provider));
        let local = local.ok_or_else(not_here)?;
        check_rules(&local.advert, spec, &grant.size)?;
        let unknown = local.unknown_size();
        let held = local.book.hold(&local.advert, &unknown, uid, grant.clone(), instant());
        held.map_err(|rejection| {
            let size = (rejection.reason == Rule::NoRoom).then(|| grant.size.clone());
            Declined { rejection, size }
        })?;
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

    /// If the host has more than `most` other VMs, returns those and their size, and holds nothing.
    pub(crate) fn load_past(&self, host: &Name, uid: Uid, most: u32) -> Option<(u32, Resources)> {
        let mut state = self.state.lock();
        let local =
            state.hosts.local.get_mut(host).filter(|it| it.book.count_beside(uid) > most)?;
        local.book.drop_hold(uid);
        let mut used = local.book.used();
        used += &local.unknown_size();
        Some((local.book.count_beside(uid), used))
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
        let mut order = Order::new(uid, spec.clone(), size);
        // A VM that a real provider refuses must not be pretended by a simulated one beside it.
        let serving = || host.serving(spec);
        let any_real =
            serving().any(|status| self.read_survey(&host.name, &status.name, |one| one.is_real));
        let mut rejection =
            Rejection::new(&host.name, Rule::ProviderNotReady, "has no provider that is ready");
        for status in serving().filter(|status| status.ready && status.simulated != any_real) {
            let Some(provider) = self.provider_of(&host.name, &status.name) else { continue };
            order.options = status.options_key(spec);
            order.image = host.image_ref(status, spec);
            let outcome = match status.misspelt_in(spec) {
                Some(key) => Err(ProviderError::Invalid(format!(
                    "`options.{key}` would be ignored; did you mean `options.{}`?",
                    status.plugin
                ))),
                None => match status.check_stop(spec) {
                    Ok(()) => provider.validate(&order).await,
                    Err(fault) => Err(ProviderError::Invalid(fault.to_string())),
                },
            };
            let (rule, cause) = match outcome {
                Ok(mut size) => {
                    size += &order.size;
                    let group = spec.derived.group.as_ref().map(|group| group.name.clone());
                    let is_alone = must_be_alone(spec, status.has(GROUPS_FEATURE));
                    let (provider, sizing) = (status.name.clone(), spec.sizing());
                    return Ok(Grant { provider, size, sizing, group, is_alone });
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
        let sent = records.iter().find(|record| record.kind == Assignment::KIND).cloned();
        let asked =
            sent.as_ref().and_then(Record::read).map(|assignment: Assignment| assignment.id);
        let is_known = |state: &State| {
            state
                .index
                .vm(uid)
                .is_some_and(|entry| entry.head.is_some() && entry.assignment >= asked)
        };
        if !is_known(&self.state.lock()) {
            self.absorb(records, Vec::new()).await?;
        }
        self.urge(uid);
        self.await_state(ANSWER_PATIENCE, |state| !self.owes_answer(state, uid)).await;
        let mut bundle = self.vm_bundle(uid).await?;
        let is_sent = |record: &Record| {
            sent.as_ref().is_some_and(|sent| (&sent.kind, sent.rank) == (&record.kind, record.rank))
        };
        bundle.retain(|record| record.kind != Intent::KIND && !is_sent(record));
        Ok(bundle)
    }

    pub(super) fn owes_answer(&self, state: &State, uid: Uid) -> bool {
        let standing = state.index.vm(uid).map(VmEntry::standing);
        matches!(standing, Some(Standing::Unanswered(target)) if target.agent == self.me)
    }

    /// Admits or refuses the VM's assignment, and commits that before anything is started.
    pub(super) async fn admit(self: &Arc<Self>, uid: Uid) -> Result<Option<Holding>> {
        let bundle = self.vm_bundle(uid).await?;
        let (entry, intent) = (VmEntry::of(&bundle), Record::find(&bundle));
        // A bundle that was read from disk may be ahead of the index, by which this was called.
        let (Standing::Unanswered(target), Some(id), Some(Intent { spec, boot, .. })) =
            (entry.standing(), entry.assignment, intent)
        else {
            return Ok(None);
        };
        if target.agent != self.me || entry.deleting {
            return Ok(None);
        }
        let (host, subject) = (target.host.clone(), Subject::vm(&spec.name, uid));
        let rival = {
            let fleet = &self.state.lock().index.fleet;
            entry.claims.iter().find(|claim| entry.is_bound_by(claim, fleet))
        };
        let room = match rival {
            Some(rival) => Err(placed_elsewhere(&host, &rival.host)),
            None => self.take_room(&host, uid, &spec).await,
        };
        let grant = match room {
            Ok(grant) => grant,
            Err(rejection) => {
                return self
                    .publish(self.refusal(subject, uid, id, rejection))
                    .await
                    .map(|()| None);
            }
        };
        let by = match Record::find(&bundle) {
            Some(Assignment { decision: Decision::Sent { policy: Some(policy), .. }, .. }) => {
                format!(" by policy {policy}")
            }
            _ => String::new(),
        };
        let event = self.event(subject, "placed", format!("placed on {host}{by}"));
        let holding = self.new_holding(host, spec, boot, grant.provider, grant.size);
        let saved =
            self.publish(self.holding_write(uid, &holding, Some(id)).with_event(event)).await;
        saved.inspect_err(|_| self.free_room(uid)).map(|()| Some(holding))
    }

    pub(super) fn refusal(
        &self,
        subject: Subject,
        uid: Uid,
        answers: AssignmentId,
        rejection: Rejection,
    ) -> Write {
        let host = rejection.host.clone();
        let event = self.warning(subject, "refused", format!("{host}: {}", rejection.message));
        Write::of([self.claim(uid, &host, answers, Answer::Refused(rejection))]).with_event(event)
    }

    /// Turns the VM's hold into an admission, taking a new hold if that one has lapsed.
    async fn take_room(
        self: &Arc<Self>,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
    ) -> std::result::Result<Grant, Rejection> {
        loop {
            {
                let State { hosts, index, .. } = &mut *self.state.lock();
                // A hold from before a cordon counts for nothing.
                let is_open = index.fleet.service(host) == Service::Open;
                let local = hosts.local.get_mut(host).filter(|_| is_open);
                if let Some(grant) =
                    local.and_then(|local| local.book.admit(uid, spec.sizing(), instant()))
                {
                    hosts.held.insert(
                        uid,
                        Place { host: host.clone(), provider: grant.provider.clone() },
                    );
                    return Ok(grant);
                }
            }
            self.hold(host, uid, spec, false).await.map_err(|declined| declined.rejection)?;
        }
    }

    pub(super) fn free_room(self: &Arc<Self>, uid: Uid) {
        let mut state = self.state.lock();
        let hosts = &mut state.hosts;
        if let Some(local) =
            hosts.held.remove(&uid).and_then(|place| hosts.local.get_mut(&place.host))
        {
            local.book.release(uid);
        }
        hosts.given_up.remove(&uid);
        if hosts.orphans.remove(&uid) {
            self.advert_changed.notify_one();
        }
        hosts.wanting_room.remove(&uid);
        hosts.doubted.remove(&uid);
        self.review_resizes(&mut state);
    }

    pub(super) fn read_survey(
        &self,
        host: &Name,
        provider: &Name,
        flag: fn(&Survey) -> bool,
    ) -> bool {
        let state = self.state.lock();
        let survey = state.hosts.local.get(host).and_then(|local| local.providers.get(provider));
        survey.is_some_and(flag)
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
