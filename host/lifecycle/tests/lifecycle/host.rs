//! A host with one VM, which calls [`LocalVm`] in the documented order.

use std::time::Duration;

use serde_json::{Value, json};
use shoal_lifecycle::{Action, DesiredState, LocalVm, NewVm, Now, StepError};
use shoal_model::life::{Reach, Secret};
use shoal_model::provider::{Goal, Report, State};
use shoal_model::{Phase, Reason, Resources, Severity, Timestamp, Uid, Uptime, VmSpec};

pub(crate) const UID: Uid = Uid { origin: 1, counter: 1 };
pub(crate) const RUN: Action = Action::Step(Goal::Running);
pub(crate) const STOP: Action = Action::Step(Goal::Stopped);
pub(crate) const DELETE: Action = Action::Step(Goal::Deleted);
pub(crate) const REST: Action = Action::Wait(None);

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

pub(crate) fn cpus(cpu: u64) -> Resources {
    Resources { cpu, ..Resources::default() }
}

pub(crate) fn report(state: State) -> Report {
    let (message, details) = Default::default();
    Report { state, message, ip: None, image_fqn: None, details, again: None }
}

pub(crate) fn report_with(state: State, detail: &str) -> Report {
    Report { details: [(detail.into(), "true".into())].into(), ..report(state) }
}

/// The entry of a VM that has a script.
pub(crate) fn script(then: &str) -> Value {
    json!({ "startup": { "script": "make", "then": then } })
}

pub(crate) struct Host {
    pub(crate) vm: LocalVm,
    pub(crate) desired: DesiredState,
    pub(crate) now: Now,
}

impl Host {
    /// The host `ash` has just admitted the VM `db`, with two CPUs and these other fields.
    pub(crate) fn admit(mut entry: Value) -> Self {
        (entry["name"], entry["cpu"]) = (json!("db"), json!(2));
        let spec: VmSpec = serde_json::from_value(entry).unwrap();
        let admission = NewVm {
            host: "ash".parse().unwrap(),
            spec: spec.into(),
            boot: 0,
            provider: "sim".parse().unwrap(),
            is_simulated: true,
            size: cpus(2),
            options: None,
            image_ref: None,
            needs_group: false,
            key_seed: Some(Secret("seed".into())),
        };
        let wall = Timestamp(1_800_000_000_000);
        Self::with(LocalVm::new(admission, Self::clock_at(wall)), wall)
    }

    /// The ledger asks for just what the VM's entry says.
    pub(crate) fn with(vm: LocalVm, wall: Timestamp) -> Self {
        let desired = DesiredState {
            power: Some(vm.spec.power),
            restart: vm.spec.restart,
            ttl: vm.spec.ttl,
            is_assigned_here: true,
            ..DesiredState::default()
        };
        Self { vm, desired, now: Self::clock_at(wall) }
    }

    fn clock_at(wall: Timestamp) -> Now {
        Now { wall, uptime: Uptime { boot: 1, millis: 5000 } }
    }

    pub(crate) fn running(entry: Value) -> Self {
        let mut host = Self::admit(entry);
        host.step(State::Running);
        host
    }

    pub(crate) fn advance(&mut self, time: Duration) {
        self.now.wall = self.now.wall.plus(time);
        self.now.uptime.millis += u64::try_from(time.as_millis()).unwrap();
    }

    pub(crate) fn restart_agent(&mut self) {
        self.vm = serde_json::from_str(&serde_json::to_string(&self.vm).unwrap()).unwrap();
    }

    pub(crate) fn reboot(&mut self, time_off: Duration) {
        self.restart_agent();
        self.now.wall = self.now.wall.plus(time_off);
        self.now.uptime = Uptime { boot: self.now.uptime.boot + 1, millis: 0 };
    }

    /// Runs a round up to the point where the provider would be called.
    pub(crate) fn plan(&mut self) -> Action {
        self.vm.refresh_age(self.now);
        self.vm.mark_if_outlived(&self.desired, self.now);
        self.vm.handle_desired(&self.desired, self.now);
        self.vm.restart_if_due(&self.desired, self.now);
        self.vm.next_action(&self.desired, self.now)
    }

    fn goal(&mut self) -> Goal {
        match self.plan() {
            Action::Step(goal) => goal,
            wait => panic!("the provider is not to be called: {wait:?}"),
        }
    }

    /// Runs a round in which the provider reports this state.
    pub(crate) fn step(&mut self, state: State) {
        self.step_with(report(state));
    }

    pub(crate) fn step_with(&mut self, report: Report) {
        let goal = self.goal();
        self.vm.handle_report(goal, report, self.now);
    }

    pub(crate) fn fail_step(&mut self, error: impl Into<StepError>) {
        let goal = self.goal();
        self.vm.handle_error(goal, error.into(), self.now);
    }

    pub(crate) fn reach(&mut self, reach: Reach) {
        self.vm.handle_reach(reach, self.now);
    }

    pub(crate) fn end_script(&mut self, code: Option<i32>) {
        self.reach(Reach::ScriptEnded { code, message: String::new() });
    }

    pub(crate) fn status(&self) -> (Phase, Reason) {
        (self.vm.status.phase, self.vm.status.reason.clone())
    }

    /// The events that a change makes, each as `reason: message`, with `!` before a warning.
    pub(crate) fn events<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> Vec<String> {
        let saved = self.vm.clone();
        change(self);
        let events = self.vm.events_since(&saved).map(|event| {
            let mark = if event.severity == Severity::Warning { "!" } else { "" };
            format!("{mark}{}: {}", event.reason, event.message)
        });
        events.collect()
    }
}
