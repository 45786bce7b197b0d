//! A test's handle on the stand-in for the agent.

mod guests;
mod jobs;
mod scripts;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::imports::{self, World};
use crate::agent::context::Machine;
use crate::provider::{self, Delay, Goal, Provider, Report, State, Vm};
pub use scripts::{output, response};

/// Enough for an hour's boot that is watched every second.
const MAX_STEPS: usize = 10_000;
/// The agent's pauses between steps.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Stands in for everything in [`agent`](crate::agent), in memory, on this thread.
///
/// It is strict: a program, job, request, socket, secret or image that the test has not provided
/// is denied, and keys, paths and sizes follow the real agent's rules. Files, notes and the cache
/// just work, and a test reads and writes them with the same functions as the provider.
///
/// ```
/// use shoal_sdk::agent::{Command, Exit, Fault, Job, Status};
/// use shoal_sdk::testing::Agent;
///
/// let agent = Agent::new();
/// let (job, command) = (Job::new("db"), Command::new("sleep").arg("60"));
/// assert!(matches!(job.start(&command), Err(Fault::Denied(_))));
///
/// agent.allow_job("sleep");
/// job.start(&command)?;
/// agent.end_job("db", Exit::Code(1));
/// assert_eq!(job.poll()?, Status::Ended(Exit::Code(1)));
/// # Ok::<(), Fault>(())
/// ```
#[must_use = "the provider's calls reach it only while it is kept"]
pub struct Agent {
    world: Rc<RefCell<World>>,
}

impl Agent {
    /// An empty agent on the host `ash`, an x86 Linux machine with hardware virtualisation. It
    /// answers this thread's calls until it is dropped, or until another is made.
    #[expect(clippy::new_without_default, reason = "making one changes the thread's state")]
    pub fn new() -> Self {
        Self { world: imports::install() }
    }

    /// Makes a provider from its settings, as each real call does.
    pub fn load<P: Provider>(&self, settings: Value) -> provider::Result<P> {
        provider::load(&settings)
    }

    /// Takes one step, and does what the agent would with the report: sets [`Vm::has_run`] once
    /// the VM runs or shuts itself down, and forgets its notes once it is deleted.
    pub fn step(
        &self,
        provider: &impl Provider,
        vm: &mut Vm,
        goal: Goal,
    ) -> provider::Result<Report> {
        self.world.borrow_mut().jobs.deliver_signals();
        let report = provider.step(vm, goal)?;
        vm.has_run |= matches!(
            (goal, report.state),
            (Goal::Running | Goal::Stopped, State::Running) | (Goal::Running, State::Stopped)
        );
        if (goal, report.state) == (Goal::Deleted, State::Absent) {
            self.world.borrow_mut().notes.retain(|(uid, _), _| *uid != vm.uid);
        }
        Ok(report)
    }

    /// Steps as the agent would, until the VM is at its goal or has ended, or until an error. It
    /// moves the clock as each report asks, or else by the agent's back-off.
    ///
    /// # Panics
    ///
    /// If 10,000 steps do not settle it.
    #[track_caller]
    pub fn settle(
        &self,
        provider: &impl Provider,
        vm: &mut Vm,
        goal: Goal,
    ) -> provider::Result<Report> {
        let mut retry = FIRST_RETRY;
        for _ in 0..MAX_STEPS {
            let report = self.step(provider, vm, goal)?;
            let is_settled = match (goal, report.state) {
                (Goal::Deleted, state) => state == State::Absent,
                (_, State::Starting | State::Stopping) | (Goal::Stopped, State::Running) => false,
                // One that has run has vanished, and any other is yet to be made.
                (Goal::Running, State::Absent) => vm.has_run,
                _ => true,
            };
            if is_settled {
                return Ok(report);
            }
            self.advance(report.again_in.unwrap_or(retry).max(SHORTEST_PAUSE));
            retry = report.again_in.map_or(LONGEST_RETRY.min(retry * 2), |_| FIRST_RETRY);
        }
        panic!("{} has not settled in {MAX_STEPS} steps; does it wait for `end_job`?", vm.name)
    }

    /// The delay that the provider last asked for with a `try-again`, which is then forgotten.
    pub fn take_delay(&self) -> Option<Delay> {
        self.world.borrow_mut().delay.take()
    }

    /// Moves the clock, which otherwise stands still, and lets signalled jobs end.
    pub fn advance(&self, time: Duration) {
        let mut world = self.world.borrow_mut();
        world.now += time;
        world.jobs.deliver_signals();
    }

    /// Restarts the agent: the cache is emptied, and all else stays.
    pub fn restart(&self) {
        self.world.borrow_mut().cache.clear();
    }

    /// Sets what [`context::machine`](crate::agent::context::machine) says.
    pub fn machine(&self, os: &str, arch: &str, virtualization: bool) {
        self.world.borrow_mut().machine =
            Machine { os: os.to_owned(), arch: arch.to_owned(), virtualization };
    }

    /// Sets the cluster's id and the host's name, which are `test-cluster` and `ash` at first.
    pub fn identity(&self, cluster_id: &str, host_name: &str) {
        let mut world = self.world.borrow_mut();
        (world.cluster_id, world.host_name) = (cluster_id.to_owned(), host_name.to_owned());
    }

    /// Gives the provider a secret.
    pub fn secret(&self, name: &str, value: impl Into<Vec<u8>>) {
        self.world.borrow_mut().secrets.insert(name.to_owned(), value.into());
    }

    /// Puts a file in `/images`, which becomes the provider's image folder.
    pub fn image(&self, name: &str) {
        self.image_with(name, [0; 512]);
    }

    /// Like [`image`](Self::image), for a file whose content matters.
    pub fn image_with(&self, name: &str, content: impl Into<Vec<u8>>) {
        self.world.borrow_mut().images.insert(name.to_owned(), content.into());
    }

    /// The lines logged since the agent was made.
    pub fn log(&self) -> Vec<String> {
        imports::LOG.with_borrow(Vec::clone)
    }
}
