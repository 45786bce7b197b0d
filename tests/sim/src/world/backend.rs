//! What really runs on one host, behind a provider that keeps to `wit/provider.wit`.
//!
//! A VM's image says how it behaves: `broken` fails to boot, `job` shuts down by itself,
//! and `blink` does so at once. No host can pull or boot `mistyped`. The script `sleep N`
//! takes N seconds from when it is started, and any other ends a minute after the boot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use shoal_model::derived::Group;
use shoal_model::life::Reach;
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report, State};
use shoal_model::pull::{PullProgress, PullState};
use shoal_model::{Name, Resources, Uid};
use shoal_node::Provider;

use crate::judge::{BackendAction, Judge};
use crate::{HostPlan, chance, seconds, sleep_up_to_ms, trace};

pub(crate) const MISTYPED_IMAGE: &str = "mistyped";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BackendHealth {
    #[default]
    Well,
    Slow,
    /// A removal takes a minute.
    SlowToRemove,
    /// Calls fail, with or without their effect, and so do some boots.
    Failing,
    /// Every call fails, with no effect.
    Down,
    /// The back end has no room for new VMs, and may notice only after making part of a VM.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SimVmState {
    /// Made, but not yet booted.
    Partial,
    Booted {
        up_at: Duration,
        ends_at: Option<Duration>,
        fails: bool,
    },
    Stopped,
    Leaving {
        gone_at: Duration,
    },
}

/// One copy of a VM, as it really is on a back end.
#[derive(Clone, Debug)]
pub(crate) struct SimVm {
    pub(crate) size: Resources,
    pub(crate) boots: u32,
    pub(crate) group: Option<String>,
    /// Whether the agent has been told that the VM runs. `is_seen` covers only the current boot.
    pub(crate) was_seen: bool,
    is_seen: bool,
    /// When it first came up, or will.
    first_up_at: Option<Duration>,
    /// When this boot's script ends, once that has been started.
    script_ends_at: Option<Duration>,
    boot: u32,
    state: SimVmState,
}

pub(crate) struct Backend {
    pub(crate) agent: Name,
    pub(crate) host: Name,
    pub(crate) plan: Mutex<HostPlan>,
    pub(crate) health: Mutex<BackendHealth>,
    pub(crate) machines: Mutex<BTreeMap<Uid, SimVm>>,
    /// The names of the server groups, which also serve as their ids.
    pub(crate) groups: Mutex<BTreeSet<String>>,
    pub(crate) steps: Mutex<u64>,
    pub(crate) lists: Mutex<u64>,
    judge: Arc<Judge>,
}

impl SimVm {
    /// The VM's state now, and how long until that state changes by itself.
    fn current_state(&self) -> (State, Option<Duration>) {
        let now = trace::now();
        match self.state {
            SimVmState::Booted { up_at, .. } if now < up_at => (State::Starting, Some(up_at - now)),
            SimVmState::Booted { fails: true, .. } => (State::Failed, None),
            SimVmState::Booted { ends_at, .. } if ends_at.is_none_or(|at| now < at) => {
                (State::Running, ends_at.map(|at| at - now))
            }
            SimVmState::Leaving { gone_at } if now < gone_at => {
                (State::Stopping, Some(gone_at - now))
            }
            SimVmState::Leaving { .. } => (State::Absent, None),
            _ => (State::Stopped, None),
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        matches!(self.current_state().0, State::Starting | State::Running)
    }

    /// Whether the VM has ever come up, so that its disk may hold a user's data.
    pub(crate) fn has_run(&self) -> bool {
        self.first_up_at.is_some_and(|at| at <= trace::now())
    }

    pub(crate) fn is_seen_running(&self) -> bool {
        self.is_on() && self.is_seen
    }

    pub(crate) fn has_begun_script(&self) -> bool {
        self.is_on() && self.script_ends_at.is_some()
    }

    pub(crate) fn runs_script(&self) -> bool {
        self.is_on() && self.script_ends_at.is_some_and(|at| trace::now() < at)
    }

    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.state, SimVmState::Leaving { .. })
    }
}

impl Backend {
    pub(crate) fn new(agent: &Name, host: Name, plan: HostPlan, judge: &Arc<Judge>) -> Arc<Self> {
        let (health, machines, groups, steps, lists) = Default::default();
        let (agent, judge) = (agent.clone(), judge.clone());
        Arc::new(Self {
            agent,
            host,
            plan: plan.into(),
            health,
            machines,
            groups,
            steps,
            lists,
            judge,
        })
    }

    /// Whether the back end has server groups of its own. Only a remote does, as a cloud would.
    pub(crate) fn keeps_groups(&self) -> bool {
        self.host != self.agent
    }

    pub(crate) fn machine(&self, uid: Uid) -> Option<SimVm> {
        self.machines.lock().get(&uid).filter(|one| one.current_state().0 != State::Absent).cloned()
    }

    pub(crate) fn inventory(&self) -> Vec<(Uid, SimVm)> {
        let mut machines = self.machines.lock();
        machines.retain(|_, machine| machine.current_state().0 != State::Absent);
        machines.iter().map(|(uid, machine)| (*uid, machine.clone())).collect()
    }

    /// Fails every running VM, as when the machine loses power.
    pub(crate) fn lose_guests(&self) {
        for (uid, machine) in self.machines.lock().iter_mut().filter(|(_, one)| one.is_on()) {
            machine.state =
                SimVmState::Booted { up_at: Duration::ZERO, ends_at: None, fails: true };
            self.judge.note_end(*uid, trace::now());
        }
    }

    /// Starts this boot's script unless it has begun, and returns when it ends.
    fn start_script(&self, order: &Order, up_at: Duration) -> Duration {
        let script = &order.spec.startup.as_ref().unwrap().script;
        let sleep = script.strip_prefix("sleep ").map(|count| seconds(count.parse().unwrap()));
        let end = sleep.map_or(up_at + seconds(60), |sleep| trace::now() + sleep);
        let end =
            *self.machines.lock().get_mut(&order.uid).unwrap().script_ends_at.get_or_insert(end);
        self.judge.note_script(order.uid, end);
        end
    }

    async fn call<T>(
        &self,
        act: impl FnOnce(BackendHealth) -> Result<T, ProviderError>,
    ) -> Result<T, ProviderError> {
        let health = *self.health.lock();
        let (latency, silence) = (if health == BackendHealth::Slow { 4000 } else { 2 }, || {
            Err(ProviderError::TryAgain("the back end did not answer".into()))
        });
        sleep_up_to_ms(latency).await;
        if health == BackendHealth::Down || (health == BackendHealth::Failing && chance(30)) {
            return silence();
        }
        let outcome = act(health);
        sleep_up_to_ms(latency).await;
        if health == BackendHealth::Failing && chance(30) { silence() } else { outcome }
    }

    fn act(&self, order: &Order, goal: Goal, health: BackendHealth) -> Result<(), ProviderError> {
        let (now, known) = (trace::now(), self.machine(order.uid));
        let later = |longest| now + Duration::from_millis(fastrand::u64(..longest));
        let no_room = Err(ProviderError::NoRoom("the back end is full".into()));
        let mut machine = match (known, goal) {
            (Some(machine), _) => machine,
            (None, Goal::Stopped | Goal::Deleted) => return Ok(()),
            (None, _) if order.has_run => return Ok(()),
            (None, _) if health == BackendHealth::Full && chance(50) => return no_room,
            (None, _) => {
                self.judge.note_action(self, order, BackendAction::Make);
                let group = order.spec.derived.group.as_ref().map(|group| group.name.to_string());
                let (boots, was_seen, is_seen, first_up_at, script_ends_at, boot) =
                    Default::default();
                let (size, state) = (order.size.clone(), SimVmState::Partial);
                SimVm {
                    size,
                    boots,
                    group,
                    was_seen,
                    is_seen,
                    first_up_at,
                    script_ends_at,
                    boot,
                    state,
                }
            }
        };
        let mut outcome = Ok(());
        match goal {
            _ if machine.is_leaving() => {}
            Goal::Running if machine.boots == 0 && health == BackendHealth::Full => {
                outcome = no_room
            }
            Goal::Running if machine.boots == 0 || order.boot > machine.boot => {
                self.judge.note_action(self, order, BackendAction::Boot);
                let image = order.spec.image.as_deref();
                let up_at = later(if health == BackendHealth::Slow { 20_000 } else { 500 });
                let lasts = seconds(if image == Some("blink") { 0 } else { fastrand::u64(2..40) });
                let ends_at = matches!(image, Some("job" | "blink")).then_some(up_at + lasts);
                let fails = matches!(image, Some("broken" | MISTYPED_IMAGE))
                    || (health == BackendHealth::Failing && chance(20));
                if let Some(at) = fails.then_some(up_at).or(ends_at) {
                    self.judge.note_end(order.uid, at);
                }
                machine.first_up_at =
                    machine.first_up_at.filter(|at| *at <= now).or((!fails).then_some(up_at));
                (machine.is_seen, machine.script_ends_at) = (false, None);
                (machine.boots, machine.boot) = (machine.boots + 1, order.boot);
                machine.state = SimVmState::Booted { up_at, ends_at, fails };
                machine.size = order.size.clone();
            }
            Goal::Running => {}
            Goal::Stopped => {
                if machine.is_on() {
                    self.judge.note_action(self, order, BackendAction::Stop);
                }
                machine.first_up_at.take_if(|at| *at > now);
                machine.state = SimVmState::Stopped;
            }
            Goal::Deleted => {
                self.judge.note_action(self, order, BackendAction::Destroy);
                let gone_at = match health {
                    BackendHealth::SlowToRemove => now + seconds(60),
                    BackendHealth::Slow => later(10_000),
                    _ => later(300),
                };
                machine.state = SimVmState::Leaving { gone_at };
            }
        }
        let is_leaving = machine.is_leaving();
        if self.machines.lock().insert(order.uid, machine).is_none() || is_leaving {
            self.judge.note_load(self);
        }
        outcome
    }
}

#[async_trait]
impl Provider for Backend {
    async fn describe(&self) -> Result<Description, ProviderError> {
        let features =
            ["stop", "resize", "images"].into_iter().chain(self.keeps_groups().then_some("groups"));
        let features = features.map(String::from).collect();
        self.call(|_| Ok(Description { features, ..Description::default() })).await
    }

    /// Charges a `macos` VM one slot that it did not ask for, as a Mac does.
    async fn validate(&self, order: &Order) -> Result<Resources, ProviderError> {
        self.judge.note_inquiry(self, order);
        let slots = u64::from(order.spec.image.as_deref() == Some("macos"));
        self.call(|_| Ok([("slots", slots)].into_iter().filter(|_| slots > 0).collect())).await
    }

    async fn step(&self, order: &Order, goal: Goal) -> Result<Report, ProviderError> {
        *self.steps.lock() += 1;
        self.judge.note_order(self, order);
        self.call(|health| {
            self.act(order, goal, health)?;
            let (state, again) =
                self.machine(order.uid).map_or((State::Absent, None), |one| one.current_state());
            let (message, ip, image_fqn, details) = Default::default();
            Ok(Report { state, message, ip, image_fqn, details, again })
        })
        .await
        .inspect(|report| {
            let mut machines = self.machines.lock();
            if let Some(machine) =
                machines.get_mut(&order.uid).filter(|_| report.state == State::Running)
            {
                (machine.was_seen, machine.is_seen) = (true, true);
            }
        })
    }

    async fn visit(&self, order: &Order, _: &Reach) -> Reach {
        if order.spec.image.as_deref() == Some("mute") {
            tokio::time::sleep(seconds(20)).await;
            return Reach::Waiting("it does not answer".into());
        }
        let is_sluggish = order.spec.image.as_deref() == Some("sluggish");
        match self.machine(order.uid).map(|machine| machine.state) {
            Some(SimVmState::Booted { up_at, .. })
                if is_sluggish && trace::now() < up_at + seconds(600) =>
            {
                Reach::Waiting("it does not answer".into())
            }
            _ if order.spec.startup.is_none() => Reach::Unwatched,
            Some(SimVmState::Booted { up_at, .. })
                if trace::now() < self.start_script(order, up_at) =>
            {
                Reach::ScriptRuns
            }
            _ => Reach::ScriptEnded { code: Some(0), message: String::new() },
        }
    }

    async fn list(&self) -> Result<Vec<Owned>, ProviderError> {
        *self.lists.lock() += 1;
        let owned =
            |(uid, machine): (Uid, SimVm)| Owned { uid: uid.to_string(), size: machine.size };
        self.call(|_| Ok(self.inventory().into_iter().map(owned).collect())).await
    }

    async fn pull(&self, _: &str, image: &str) -> Result<(PullProgress, Duration), ProviderError> {
        let progress = match image {
            MISTYPED_IMAGE => PullProgress::new(PullState::Failed, "there is no such image"),
            _ => PullProgress::new(PullState::Done, "it has every other image"),
        };
        Ok((progress, Duration::ZERO))
    }

    async fn ensure_group(&self, group: &Group) -> Result<String, ProviderError> {
        self.call(|_| Ok(self.groups.lock().insert(group.name.to_string()))).await?;
        Ok(group.name.to_string())
    }

    async fn remove_group(&self, name: &str) -> Result<(), ProviderError> {
        self.call(|_| {
            match self.inventory().iter().any(|(_, one)| one.group.as_deref() == Some(name)) {
                true => Err(ProviderError::TryAgain("it has members".into())),
                false => Ok(_ = self.groups.lock().remove(name)),
            }
        })
        .await
    }

    async fn list_groups(&self) -> Result<Vec<String>, ProviderError> {
        self.call(|_| Ok(self.groups.lock().iter().cloned().collect())).await
    }
}
