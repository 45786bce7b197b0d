//! Jobs that are a guest's own process on the agent's machine.

use std::time::Duration;

use super::{Command, Fault, Job};
use crate::imports;
use crate::provider::Vm;

/// A hypervisor's process. The guest in it is asked to shut down when its host does.
///
/// ```
/// # use shoal_sdk::agent::{Command, GuestJob, HostShutdown, Job, ShutdownRequest};
/// # let agent = shoal_sdk::testing::Agent::new();
/// # agent.allow_job("vmm");
/// # let vm = shoal_sdk::testing::vm("db").build();
/// let (job, run) = (Job::new("db.0"), Command::new("vmm").arg("run"));
/// job.start_guest(&GuestJob::new(&vm, run, ShutdownRequest::Sigusr2))?;
/// # agent.shut_down_host(HostShutdown::Clean);
/// if let Some(how) = job.ended_by_host()? {
///     let report = shoal_sdk::provider::Report::down_with_host(how);
/// #   assert_eq!(report.state, shoal_sdk::provider::State::Stopped);
/// }
/// # assert!(job.ended_by_host()?.is_some());
/// # Ok::<(), shoal_sdk::agent::Fault>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct GuestJob {
    /// The program. It ends when the guest does.
    pub command: Command,
    /// The VM's name, by which the system's own tools list the process.
    pub name: String,
    /// What is done when the host shuts down.
    pub shutdown: ShutdownRequest,
    /// How long the guest then has. SIGTERM follows, and SIGKILL 10 s after that.
    pub grace: Duration,
    /// None leaves the program unfiltered. A filtered one gains no rights from setuid.
    pub firewall: Option<HostAccess>,
}

/// How to ask a guest to shut down. The agent need not be running then.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShutdownRequest {
    /// Sends bytes once a second, since a guest that is still booting may miss them.
    Send {
        /// A Unix socket within the provider's folder.
        socket: String,
        /// What to send. The answer is not read.
        data: Vec<u8>,
    },
    /// Runs a granted program once a second, until it returns 0.
    Run(Command),
    /// Sends SIGUSR2 to the job's program once a second.
    Sigusr2,
}

/// What a program may reach of its host, by `connect` and `sendto`. That confines a guest whose
/// network is the program's own sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// No loopback or link-local address and no cloud's metadata service, but for name servers.
    Closed,
    /// Everything but the loopback ports on which copies of the same program listen.
    Open,
    /// As `Closed`, and no private address either, nor any in a subnet that the host is on.
    InternetOnly,
}

/// How a guest went down with its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostShutdown {
    /// Its program ended within the grace.
    Clean,
    /// Its program had to be signalled.
    Forced,
}

impl GuestJob {
    /// An unfiltered guest with a grace of one minute.
    pub fn new(vm: &Vm, command: Command, shutdown: ShutdownRequest) -> Self {
        let (name, grace) = (vm.name.clone(), Duration::from_secs(60));
        Self { command, name, shutdown, grace, firewall: None }
    }

    /// Gives the guest this long to shut down.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Filters the program's connections. Ask [`check_firewall`](Self::check_firewall) first.
    pub fn firewall(self, firewall: Option<HostAccess>) -> Self {
        Self { firewall, ..self }
    }

    /// Whether a firewall works on this host. The error says what the host lacks.
    pub fn check_firewall() -> Result<(), String> {
        imports::guest_jobs::check_firewall()
    }
}

impl Job {
    /// Starts a guest, unless a job has this key, running or ended.
    pub fn start_guest(&self, guest: &GuestJob) -> Result<(), Fault> {
        imports::guest_jobs::start(self.key(), guest)
    }

    /// False if the agent's process beside this running guest was killed. Its program can then open
    /// no connection through a firewall, and when its host shuts down it only gets SIGTERM.
    pub fn is_supervised(&self) -> Result<bool, Fault> {
        imports::guest_jobs::is_supervised(self.key())
    }

    /// Ends this guest as its host's shutdown would, and returns at once. False if the job is not
    /// a supervised guest that runs.
    pub fn shut_down(&self) -> Result<bool, Fault> {
        imports::guest_jobs::shut_down(self.key())
    }

    /// Starts a job whose output is all that is written to a new pseudo-terminal, unless a job has
    /// this key. Returns the terminal's path, for a guest's serial port. Once it is interrupted or
    /// terminated, the job ends when no program has the terminal open.
    pub fn start_terminal(&self) -> Result<String, Fault> {
        imports::guest_jobs::start_terminal(self.key())
    }

    /// None unless it was a guest, and has ended because its host shut down or after
    /// [`shut_down`](Self::shut_down).
    pub fn ended_by_host(&self) -> Result<Option<HostShutdown>, Fault> {
        imports::guest_jobs::ended_by_host(self.key())
    }
}
