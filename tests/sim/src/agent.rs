//! One machine: its directory, its hosts, and the process that runs there now.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use shoal_cluster::Record;
use shoal_model::{Digest, HostSettings, MemberId, Name, Timestamp, Uptime};
use shoal_node::{Clock, Config, Halt, HostSetup, JoinRequest, Node, ProviderSetup, Seal, World};

use crate::judge::Judge;
use crate::world::backend::Backend;
use crate::world::disk::Disk;
use crate::world::network::{NetworkPort, SimNetwork};
use crate::world::policy::{Loader, PolicyFaults};
use crate::world::process::{Process, ProcessState, Spawner};
use crate::{BackendHealth, trace};

/// The wall clock when a run begins.
pub(crate) const EPOCH: Timestamp = Timestamp(1_800_000_000_000);
/// Each host's CPUs: enough that ordinary VMs run out of slots first.
pub(crate) const CPUS: u64 = 500;

#[derive(Clone, Debug)]
pub struct HostPlan {
    pub slots: u64,
    /// The host's label `rack`.
    pub rack: &'static str,
}

/// An agent's directory, as `shoal init` or `shoal join` leaves it.
#[derive(Clone)]
pub struct Directory {
    pub(crate) key: Digest,
    pub(crate) disk: Arc<Disk>,
}

pub struct Agent {
    pub name: Name,
    /// The back ends of the agent's own machine and then of any remote.
    pub(crate) backends: Vec<Arc<Backend>>,
    pub(crate) directory: Mutex<Directory>,
    pub(crate) policy_faults: Arc<Mutex<PolicyFaults>>,
    /// Milliseconds that its wall clock is ahead.
    skew: Arc<AtomicI64>,
    /// The id of the machine's current boot, and when that boot began.
    boot: Mutex<(u64, Duration)>,
    pub(crate) process: Mutex<Option<Arc<Process>>>,
    /// Why its last process stopped by itself.
    pub(crate) halt: Mutex<Option<Halt>>,
    /// Set while an operator works on the agent, so that nothing else starts it.
    pub(crate) is_in_repair: Mutex<bool>,
    pub(crate) address: Mutex<String>,
    is_outbound_only: AtomicBool,
    network: Arc<SimNetwork>,
    judge: Arc<Judge>,
}

struct MachineClock {
    skew: Arc<AtomicI64>,
    boot: (u64, Duration),
}

impl Clock for MachineClock {
    fn now(&self) -> Timestamp {
        Timestamp(EPOCH.0 + self.skew.load(Relaxed)).plus(trace::now())
    }

    fn uptime(&self) -> Uptime {
        let (boot, began) = self.boot;
        Uptime { boot, millis: (trace::now() - began).as_millis().try_into().unwrap() }
    }
}

/// Stands in for a signature, which nobody here tries to forge.
struct PlainSeal(Digest);

impl Seal for PlainSeal {
    fn new_secret(&self) -> shoal_model::life::Secret {
        shoal_model::life::Secret("no simulated guest has keys".into())
    }

    fn sign(&self, text: &[u8]) -> String {
        format!("{} {}", self.0, Digest::of(text))
    }

    fn signer(&self, seal: &str, text: &[u8]) -> Option<Digest> {
        seal.strip_suffix(&format!(" {}", Digest::of(text)))?.parse().ok()
    }
}

impl HostPlan {
    pub fn slots(slots: u64) -> Self {
        Self { slots, rack: "a" }
    }
}

impl Directory {
    pub(crate) fn new(key: Digest, records: Vec<Record>) -> Self {
        Self { key, disk: Disk::with(records) }
    }
}

impl Agent {
    /// Makes an agent that has an empty directory, and is not yet a member.
    pub(crate) fn new(
        name: &str,
        plans: Vec<HostPlan>,
        network: &Arc<SimNetwork>,
        judge: &Arc<Judge>,
    ) -> Arc<Self> {
        let own: Name = name.parse().unwrap();
        let hosts = [own.clone(), format!("{name}-far").parse().unwrap()].into_iter().zip(plans);
        let backends = hosts.map(|(host, plan)| Backend::new(&own, host, plan, judge)).collect();
        let (policy_faults, skew, process, halt, is_in_repair) = Default::default();
        Arc::new(Self {
            name: own,
            backends,
            directory: Directory::new(Digest::of(name), Vec::new()).into(),
            policy_faults,
            skew,
            boot: (fastrand::u64(..), Duration::ZERO).into(),
            process,
            halt,
            is_in_repair,
            address: name.to_owned().into(),
            is_outbound_only: false.into(),
            network: network.clone(),
            judge: judge.clone(),
        })
    }

    /// Makes a request to join the cluster, with a new key.
    pub(crate) fn join_request(&self, replace: bool) -> JoinRequest {
        JoinRequest {
            name: self.name.clone(),
            key: Digest::of(fastrand::u64(..).to_be_bytes()),
            address: self.advertised_address(),
            remotes: self.backends[1..].iter().map(|remote| remote.host.clone()).collect(),
            replace,
        }
    }

    fn advertised_address(&self) -> Option<String> {
        (!self.is_outbound_only()).then(|| self.address.lock().clone())
    }

    pub(crate) fn is_outbound_only(&self) -> bool {
        self.is_outbound_only.load(Relaxed)
    }

    /// Sets whether the agent is outbound only. Call this while no process runs.
    pub fn set_outbound_only(&self, is_on: bool) {
        self.is_outbound_only.store(is_on, Relaxed);
    }

    pub fn member(&self) -> MemberId {
        MemberId::of_key(&self.directory.lock().key)
    }

    pub(crate) fn disk(&self) -> Arc<Disk> {
        self.directory.lock().disk.clone()
    }

    /// The agent's process, unless that is dead.
    pub(crate) fn living(&self) -> Option<Arc<Process>> {
        self.process.lock().clone().filter(|process| !process.is_dead())
    }

    /// The agent's process and node, if they take requests.
    pub(crate) fn serving(&self) -> Option<(Arc<Process>, Arc<Node>)> {
        let process = self.living()?;
        let node = process.node.get().filter(|node| node.is_ready())?.clone();
        Some((process, node))
    }

    pub fn node(&self) -> Arc<Node> {
        self.serving().unwrap_or_else(|| panic!("{} is not serving", self.name)).1
    }

    /// Starts a process, unless one runs.
    pub fn spawn(self: &Arc<Self>) {
        if self.living().is_some() {
            return;
        }
        trace::say(&self.name, "process: Starting");
        let Directory { key, disk } = self.directory.lock().clone();
        let process =
            Process::new(self.name.clone(), key, self.is_outbound_only(), self.judge.clone());
        let world = World {
            clock: Arc::new(MachineClock { skew: self.skew.clone(), boot: *self.boot.lock() }),
            network: Arc::new(NetworkPort {
                network: self.network.clone(),
                process: process.clone(),
            }),
            store: disk.attach(&process),
            policies: Arc::new(Loader(self.policy_faults.clone())),
            seal: Arc::new(PlainSeal(key)),
            tasks: Arc::new(Spawner(process.clone())),
        };
        self.judge.note_role(&process);
        self.network.listen(&self.address.lock(), &process);
        (*self.process.lock(), *self.halt.lock()) = (Some(process.clone()), None);
        let (agent, this) = (self.clone(), process.clone());
        tokio::spawn(process.clone().run(async move {
            let node = Node::open(agent.config(), world).await.unwrap();
            let node = this.node.get_or_init(|| node);
            let start = async {
                if let Err(error) = node.start(agent.hosts()).await {
                    assert!(node.halted().now_or_never().is_some(), "it cannot start: {error}");
                }
                std::future::pending().await
            };
            let cause =
                tokio::select! { biased; cause = node.halted() => cause, never = start => never };
            agent.judge.note_halt(&agent.name, &cause);
            *agent.halt.lock() = Some(cause);
            this.set_state(ProcessState::Killed);
        }));
        let network = self.network.clone();
        tokio::spawn(async move {
            process.await_death().await;
            if process.state() == ProcessState::Killed {
                network.hang_up(&process);
            }
        });
    }

    /// Starts the agent and waits until it serves. Fails with the cause if it halts instead.
    pub async fn start(self: &Arc<Self>) -> Result<(), Halt> {
        self.spawn();
        while self.serving().is_none() && self.living().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.halted().map_or(Ok(()), Err)
    }

    /// Builds the setup of each of the agent's hosts from its current plan.
    pub(crate) fn hosts(&self) -> Vec<HostSetup> {
        let host = |backend: &Arc<Backend>| {
            let HostPlan { slots, rack } = *backend.plan.lock();
            let capacity = [("cpu", CPUS), ("memory_mib", 1 << 30), ("slots", slots)];
            let name: Name = "stand-in".parse().unwrap();
            HostSetup {
                name: backend.host.clone(),
                remote: backend.host != self.name,
                settings: HostSettings {
                    labels: [("rack".into(), rack.into())].into(),
                    ..HostSettings::default()
                },
                capacity: capacity.map(|(name, count)| (name.into(), count)).into(),
                providers: vec![ProviderSetup {
                    plugin: name.clone(),
                    name,
                    digest: None,
                    provider: backend.clone(),
                }],
            }
        };
        self.backends.iter().map(host).collect()
    }

    fn config(&self) -> Config {
        Config {
            cluster_id: "simulated".into(),
            member: self.member(),
            name: self.name.clone(),
            address: self.advertised_address(),
            version: String::new(),
            seed: fastrand::u64(..),
        }
    }

    /// Why the agent's last process stopped by itself, if it did.
    pub fn halted(&self) -> Option<Halt> {
        self.halt.lock().clone()
    }

    pub(crate) fn set_state(&self, state: ProcessState) {
        self.living().into_iter().for_each(|process| process.set_state(state));
    }

    pub fn kill(&self) {
        self.set_state(ProcessState::Killed);
    }

    /// Kills the agent once its tasks have been polled `polls` more times.
    pub fn kill_after(&self, polls: u32) {
        self.living()
            .into_iter()
            .for_each(|process| process.set_state_after(polls, ProcessState::Killed));
    }

    pub fn freeze(&self) {
        self.set_state(ProcessState::Frozen);
    }

    pub fn freeze_after(&self, polls: u32) {
        self.living()
            .into_iter()
            .for_each(|process| process.set_state_after(polls, ProcessState::Frozen));
    }

    pub fn thaw(&self) {
        self.set_state(ProcessState::Running);
    }

    /// Sets the agent's wall clock `millis` milliseconds ahead of the true time.
    pub fn set_skew(&self, millis: i64) {
        trace::say(&self.name, format_args!("clock: {millis:+} ms"));
        self.judge.note_time_in_doubt();
        self.skew.store(millis, Relaxed);
    }

    /// Reboots the agent's machine, which loses its guests. Call this while no process runs.
    pub fn reboot(&self) {
        trace::say(&self.name, "machine: reboots");
        self.judge.note_time_in_doubt();
        *self.boot.lock() = (fastrand::u64(..), trace::now());
        self.backends[0].lose_guests();
    }

    /// Sets the longest that each job waits for the agent's disk, in milliseconds.
    pub fn set_disk_latency(&self, millis: u64) {
        self.disk().latency.store(millis, Relaxed);
    }

    pub fn set_disk_full(&self, is_full: bool) {
        trace::say(&self.name, if is_full { "disk: full" } else { "disk: has room" });
        self.disk().set_full(is_full);
    }

    /// Makes the disk drop writes silently. That breaks the guarantees, to show the judge notices.
    pub fn drop_writes(&self) {
        self.disk().drop_writes();
    }

    pub fn set_health(&self, health: BackendHealth) {
        trace::say(&self.name, format_args!("provider: {health:?}"));
        self.backends.iter().for_each(|backend| *backend.health.lock() = health);
    }

    /// Sets the health of the agent's own back end, and leaves its remote's as it is.
    pub fn set_own_health(&self, health: BackendHealth) {
        *self.backends[0].health.lock() = health;
    }

    /// Sets the slots of the agent's own host, from the next start or reload.
    pub fn set_slots(&self, slots: u64) {
        self.backends[0].plan.lock().slots = slots;
    }

    /// Makes this agent run `policy` whichever is asked for, as if its release differed.
    pub fn run_policy_instead(&self, policy: Option<&'static str>) {
        self.policy_faults.lock().runs_instead = policy;
    }

    pub fn back_up(&self) -> Directory {
        let Directory { key, disk } = self.directory.lock().clone();
        Directory { key, disk: disk.copy() }
    }

    /// Puts an older directory back, while no process runs.
    pub fn restore(&self, backup: Directory) {
        self.judge.note_restore(&self.name);
        *self.directory.lock() = backup;
    }

    pub fn lose_events(&self) {
        self.disk().clear_events();
    }

    /// Every record on the agent's disk, as text.
    pub fn ledger(&self) -> Vec<String> {
        self.disk().ledger()
    }
}
