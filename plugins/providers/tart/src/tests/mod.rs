//! The provider against a scripted tart, for what is hard to bring about with real processes.

mod life;
mod reaching;
mod specs;

use std::cell::Cell;
use std::rc::Rc;

use shoal_sdk::agent::{Command, Exit, Output};
use shoal_sdk::provider::{Goal, Report, State, Vm};
use shoal_sdk::testing::{Agent, VmBuilder, json, output, vm};

use crate::Tart;

const IMAGE: &str = "registry.example/macos:15";
const FQN: &str = "registry.example/macos@sha256:\
                   0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn mac(name: &str) -> VmBuilder {
    vm(name).image(IMAGE)
}

fn missing() -> Output {
    output(2, "", "the specified VM \"x\" does not exist")
}

fn key(vm: &Vm) -> String {
    format!("{}.{}", vm.uid, vm.boot)
}

/// A Mac that has the image, and at most one VM.
struct Host {
    agent: Agent,
    tart: Tart,
    /// What `tart get` says of that VM.
    state: Rc<Cell<Option<&'static str>>>,
}

impl Host {
    fn new() -> Self {
        let (agent, state) = (Agent::new(), Rc::new(Cell::new(None)));
        agent.allow_job("tart");
        for verb in ["set", "stop", "suspend", "delete"] {
            agent.program(["tart", verb], "");
        }
        agent.program(["tart", "--version"], "2.35.0");
        agent.program(["tart", "fqn"], FQN);
        agent.program(["tart", "ip"], "192.0.2.7\n");
        agent.program(["tart", "list"], "[]");
        let seen = state.clone();
        agent.program_with(["tart", "get"], move |_| {
            let local =
                |state: &str| json!({ "OS": "darwin", "CPU": 2, "Memory": 4096, "State": state });
            Ok(seen.get().map_or_else(missing, |state| output(0, local(state).to_string(), "")))
        });
        Self { tart: agent.load(json!({})).unwrap(), agent, state }
    }

    fn refuse(&self, verb: &str, complaint: &'static str) {
        self.agent.program_with(["tart", verb], move |_| Ok(output(1, "", complaint)));
    }

    #[track_caller]
    fn step(&self, vm: &mut Vm, goal: Goal) -> Report {
        self.agent.step(&self.tart, vm, goal).unwrap()
    }

    fn make_copy(&self, vm: &mut Vm) {
        assert_eq!(self.step(vm, Goal::Running).message, format!("cloning {IMAGE}"));
        self.agent.end_job(&format!("{}.clone", key(vm)), Exit::Code(0));
        self.state.set(Some("stopped"));
    }

    /// Leaves `tart run` holding its lock.
    fn launch(&self, vm: &mut Vm) {
        self.make_copy(vm);
        assert_eq!(self.step(vm, Goal::Running).message, "booting");
        self.state.set(Some("running"));
    }

    fn boot(&self, vm: VmBuilder) -> Vm {
        let mut vm = vm.build();
        self.launch(&mut vm);
        assert_eq!(self.step(&mut vm, Goal::Running).state, State::Running);
        vm
    }

    fn end_run(&self, vm: &Vm, words: &str, exit: Exit) {
        self.agent.print(&key(vm), words);
        self.agent.end_job(&key(vm), exit);
        self.state.set(Some("stopped"));
    }

    /// Every short run and job with this verb.
    fn calls(&self, verb: &str) -> Vec<Command> {
        let jobs = self.agent.jobs_started().into_iter().map(|(_, command)| command);
        self.agent.commands().into_iter().chain(jobs).filter(|call| call.args[0] == verb).collect()
    }
}
