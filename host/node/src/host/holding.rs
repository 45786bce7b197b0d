//! What a host keeps about a VM that it admitted, and how a provider's reports change it.
//!
//! It is stored apart from the ledger, so that it outlives a delete mark until the VM is gone.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_cluster::StoreError;
use shoal_cluster::kinds::{Held, Yielded};
use shoal_model::life::{Reach, Then};
use shoal_model::provider::{GROUPS_FEATURE, Goal, Order, ProviderError, Report, State};
use shoal_model::{
    Digest, Name, Phase, Power, Resources, Stopwatch, Timestamp, Uid, VmSpec, is_default,
};

use super::Place;
use super::adopt::Adoption;
use super::verify::StepError;
use super::wish::Wish;
use crate::Node;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Holding {
    pub(super) host: Name,
    pub(super) spec: Arc<VmSpec>,
    pub(super) options: Option<Name>,
    pub(super) held: Held,
    pub(super) power: Power,
    /// Its provider keeps server groups, and must have this VM's before it makes the VM.
    pub(super) needs_group: bool,
    /// The provider had no room after all, so the VM is being removed in order to be refused.
    pub(super) giving_up: Option<String>,
    /// Its script has begun in some boot.
    pub(super) has_scripted: bool,
    /// A drain's deadline has passed, so its provider is not asked about it again.
    pub(super) is_given_up: bool,
    /// How many boots in a row have ended early.
    pub(super) setbacks: u64,
    /// The age at which its back-off ends.
    pub(super) boot_age: Option<Duration>,
    /// The age at which this boot was first seen to run.
    pub(super) start_age: Option<Duration>,
    pub(super) adoption: Option<Adoption>,
    /// An earlier member made it, so it may have run with no word of that in the ledger.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) is_adopted: bool,
    /// Its provider's list has had it, so a list that lacks it means something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) was_listed: bool,
    /// The provider's code that last saw it run, while other code says that it has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) ran_under: Option<Digest>,
    /// It was allowed to finish, and has. So it is not busy, whatever is seen of it from here on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) has_finished: bool,
}

impl Holding {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let damaged = |error| StoreError::Damaged(format!("a VM's entry cannot be read: {error}"));
        Ok(serde_json::from_str(text).map_err(damaged)?)
    }

    pub(super) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("it has only text keys")
    }

    /// The number by which its provider knows this boot.
    pub(super) fn boot(&self) -> u32 {
        let Held { boot, restart_count, skipped_boots, .. } = self.held;
        boot.saturating_add(restart_count).saturating_add(skipped_boots)
    }

    pub(super) fn order(&self, uid: Uid) -> Order {
        let (spec, size) = (self.spec.clone(), self.held.current_size().clone());
        Order {
            uid,
            spec,
            size,
            options: self.options.clone(),
            boot: self.boot(),
            has_run: self.held.has_run,
            has_booted: self.held.started_at.is_some(),
            image: self.held.image_ref.clone(),
            group: self.held.group_id.clone(),
            key_seed: self.held.key_seed.clone(),
        }
    }

    pub(super) fn place(&self) -> Place {
        Place { host: self.host.clone(), provider: self.held.provider.clone() }
    }

    pub(super) fn group(&self) -> Option<Name> {
        self.spec.derived.group.as_ref().map(|group| group.name.clone())
    }

    /// Takes in what the ledger wants.
    pub(super) fn heed(&mut self, wish: &Wish, now: Timestamp) {
        self.has_finished |= wish.has_finished;
        let Some(power) = wish.power else { return };
        if std::mem::replace(&mut self.held.yielded, wish.yielded) != wish.yielded {
            self.held.ended = false;
        }
        match wish.yielded {
            None => self.switch(power, wish.boot, now),
            Some(Yielded::Kept) => self.switch(Power::Stopped, wish.boot, now),
            Some(Yielded::Leaving) => {}
        }
    }

    fn switch(&mut self, power: Power, boot: u32, now: Timestamp) {
        let was = std::mem::replace(&mut self.power, power);
        // Of concurrent updates, the one that survives may be one that did not raise the count.
        if power == Power::Running && (boot > self.held.boot || was == Power::Stopped) {
            (self.held.boot, self.setbacks) = (boot.max(self.held.boot + 1), 0);
            self.begin_boot();
            self.enter(Phase::Starting, "starting", String::new(), now);
        } else if power != was {
            self.held.ended = false;
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, reason: &str, message: String, now: Timestamp) {
        if (phase == Phase::Running) != (self.held.phase == Phase::Running) {
            self.held.ready_changed_at = now;
        }
        (self.held.phase, self.held.reason, self.held.message) = (phase, reason.into(), message);
    }

    pub(super) fn note_report(&mut self, goal: Goal, report: Report, now: Timestamp) {
        let (phase, reason) = match (goal, report.state) {
            (Goal::Deleted, _) => return,
            (_, State::Starting) => (Phase::Starting, "starting"),
            (_, State::Running) => (Phase::Running, "running"),
            (_, State::Stopping) => (self.held.phase, "stopping"),
            // Its work is done, however the guest then ended.
            (Goal::Stopped, _) if self.sequel() == Then::Stop => (Phase::Succeeded, "succeeded"),
            (_, State::Failed) => (Phase::Failed, "failed"),
            (_, State::Absent) if self.held.has_run => (Phase::Failed, Held::VANISHED),
            (Goal::Stopped, State::Stopped | State::Absent) => (Phase::Stopped, Held::STOPPED),
            (Goal::Running, State::Stopped) if report.went_down_with_host() => {
                let has_work_left = self.spec.startup.is_some() && self.awaits_guest();
                (if has_work_left { Phase::Failed } else { Phase::Stopped }, Held::HOST_SHUT_DOWN)
            }
            (Goal::Running, State::Stopped) => (Phase::Stopped, "shut-down"),
            (Goal::Running, State::Absent) => (Phase::Starting, "starting"),
        };
        self.enter(phase, reason, report.message, now);
        self.held.ended = report.state != State::Stopping
            && matches!(phase, Phase::Stopped | Phase::Succeeded | Phase::Failed);
        if report.state == State::Running || ["shut-down", Held::HOST_SHUT_DOWN].contains(&reason) {
            self.held.has_run = true;
            self.held.started_at.get_or_insert(now);
            // A guest that is being stopped may be that of an earlier boot.
            if goal == Goal::Running {
                self.finish_resize();
            }
        }
        self.held.ip = report.ip;
        self.held.image_fqn = report.image_fqn.or(self.held.image_fqn.take());
        self.held.details = report.details;
    }

    pub(super) fn note_error(&mut self, goal: Goal, error: StepError, now: Timestamp) {
        let (provider, name) = (&self.held.provider, &self.spec.name);
        let (reason, message) = match error {
            StepError::Provider(error) => return self.note_fault(goal, error, now),
            StepError::Inconsistent(claim) => (
                Held::INCONSISTENT,
                format!(
                    "{provider} says that it {claim}, and still lists it; mend the provider and run \
                     `shoal reload` on its host"
                ),
            ),
            StepError::Missing => (
                Held::MISSING,
                format!(
                    "{provider} does not list it, and may lead to another back end or folder than \
                     before; put that back, or if the VM is gone, run `shoal delete vm {name}`"
                ),
            ),
        };
        self.held.ended = false;
        self.enter(Phase::Unknown, reason, message, now);
    }

    fn note_fault(&mut self, goal: Goal, error: ProviderError, now: Timestamp) {
        let (phase, reason) = match (goal, &error) {
            (Goal::Deleted, _) => (self.held.phase, "delete-failed"),
            (Goal::Running, ProviderError::NoRoom(cause))
                if !(self.held.has_run || self.is_adopted) =>
            {
                (self.giving_up, self.held.yielded) = (Some(cause.clone()), Some(Yielded::Leaving));
                (Phase::Starting, "moving")
            }
            (Goal::Running, ProviderError::Invalid(_)) => (Phase::Failed, "invalid"),
            (Goal::Running, ProviderError::Failed(_)) => (Phase::Failed, "failed"),
            _ if self.held.phase == Phase::Starting => (Phase::Starting, "retrying"),
            // A silent provider may still be running the VM.
            _ => (Phase::Unknown, "provider-unavailable"),
        };
        self.held.ended = phase == Phase::Failed;
        self.enter(phase, reason, error.to_string(), now);
    }
}

impl Node {
    pub(super) fn new_holding(
        &self,
        host: Name,
        spec: Arc<VmSpec>,
        boot: u32,
        provider: Name,
        size: Resources,
    ) -> Holding {
        let now = self.now();
        let advert = self.state.lock().hosts.local.get(&host).map(|local| local.advert.clone());
        let (options, image_ref, needs_group) = advert
            .and_then(|advert| {
                let status = advert.providers.iter().find(|one| one.name == provider)?;
                let needs_group = spec.derived.group.is_some() && status.has(GROUPS_FEATURE);
                Some((status.options_key(&spec), advert.image_ref(status, &spec), needs_group))
            })
            .unwrap_or_default();
        let held = Held {
            simulated: self.read_survey(&host, &provider, |one| one.description.simulated),
            provider,
            size,
            sizing: Some(spec.sizing()),
            resize: None,
            image_ref,
            group_id: None,
            key_seed: spec.needs_login().then(|| self.world.seal.new_secret()),
            boot,
            skipped_boots: 0,
            restart_count: 0,
            restarted_at: None,
            reach: Reach::Unwatched,
            is_overdue: false,
            outlived: None,
            exit_code: None,
            has_run: false,
            ended: false,
            yielded: None,
            phase: Phase::Starting,
            reason: "admitted".into(),
            message: String::new(),
            ip: None,
            image_fqn: None,
            details: Default::default(),
            scheduled_at: now,
            age: Some(Stopwatch::showing(Duration::ZERO, self.uptime())),
            started_at: None,
            ready_changed_at: now,
        };
        let (power, (giving_up, has_scripted, setbacks)) = (spec.power, Default::default());
        let mut holding = Holding {
            host,
            power,
            needs_group,
            spec,
            options,
            held,
            giving_up,
            has_scripted,
            is_given_up: false,
            setbacks,
            boot_age: None,
            start_age: None,
            adoption: None,
            is_adopted: false,
            was_listed: false,
            ran_under: None,
            has_finished: false,
        };
        holding.begin_boot();
        holding
    }

    pub(super) async fn read_holding(&self, uid: Uid) -> Result<Option<Holding>> {
        let text = self.store(move |database| database.holding(uid)).await?;
        text.as_deref().map(Holding::parse).transpose()
    }
}
