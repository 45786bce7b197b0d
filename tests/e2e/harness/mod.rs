//! A cluster of agent processes in a temporary folder.

mod compiled;
mod fixtures;
mod help;
mod http;
mod lines;
mod network;
mod outage;
mod peer;
mod ports;
mod programs;
mod relay;
mod run;
mod sandbox;
mod sessions;
mod sites;
mod sshd;
mod terminal;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) use fixtures::{QUICK_BOOT, build_plugins, guest_folder, in_checkout, plugin};
pub(crate) use help::{help_pages, words_of};
pub(crate) use http::{Reply, serve_http};
pub(crate) use lines::Lines;
pub(crate) use network::Network;
pub(crate) use outage::as_launchd;
pub(crate) use peer::{PeerLink, connect};
pub(crate) use ports::Port;
pub(crate) use programs::{has, install_package, outputs};
pub(crate) use relay::slow_relay;
pub(crate) use run::{Run, Shoal, shoal};
pub(crate) use sandbox::{in_sandbox, sh};
pub(crate) use sessions::AWKWARD;
pub(crate) use sites::Sites;
pub(crate) use sshd::{PYTHON, Sshd};
pub(crate) use terminal::Terminal;

/// A host with room for sixteen VMs of the default size.
pub(crate) const SIM: &str = "capacity = { cpu = 64, memory = '128GiB' }\n[providers.sim]\n";

pub(crate) fn sim_with_cpus(cpus: u32) -> String {
    format!("capacity = {{ cpu = {cpus}, memory = '1TiB' }}\ndefaults.cpu = 1\n[providers.sim]\n")
}

/// Polls until `look` gives a value. The limit is only there so that a failure ends.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "this never happened: {what}");
        // Most looks start a process, so a long wait would take a core from what it waits for.
        let [least, most] = [40, 200].map(Duration::from_millis);
        std::thread::sleep((began.elapsed() / 10).clamp(least, most));
    }
}

#[track_caller]
pub(crate) fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

pub(crate) struct Agent {
    pub(crate) name: String,
    pub(crate) dir: PathBuf,
    pub(crate) port: Port,
    pub(crate) ip: String,
    /// The command that its process is run through.
    pub(crate) launcher: Vec<String>,
    process: Option<Child>,
}

pub(crate) struct Cluster {
    agents: Vec<Agent>,
    folder: TempDir,
}

impl Agent {
    pub(crate) fn url(&self) -> String {
        format!("https://{}:{}", self.ip, self.port.number)
    }

    /// Writes `agent.toml`: the name and address, then `keys`.
    pub(crate) fn configure(&self, keys: &str) {
        let text =
            format!("name = '{}'\nlisten = '{}:{}'\n{keys}", self.name, self.ip, self.port.number);
        fs::write(self.dir.join("agent.toml"), text).unwrap();
    }

    /// The binary, with this agent's `--dir`.
    pub(crate) fn locally(&self) -> Shoal {
        shoal().before(["--dir", self.dir.to_str().unwrap()])
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub(crate) fn memory_kib(&self) -> u64 {
        let pid = self.process.as_ref().unwrap().id().to_string();
        let output = std::process::Command::new("ps").args(["-o", "rss=", "-p", &pid]).output();
        String::from_utf8(output.unwrap().stdout).unwrap().trim().parse().unwrap()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.dir.with_extension("log")).unwrap_or_default()
    }

    pub(crate) fn sim_folder(&self) -> PathBuf {
        self.dir.join(format!("providers/{}/sim/files/vms", self.name))
    }

    /// The VMs that `sim` really has, from its own files.
    pub(crate) fn simulated(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.sim_folder());
        let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
        paths.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.')).collect()
    }

    /// The process group of each job that a provider has, running or not.
    pub(crate) fn jobs(&self) -> Vec<(PathBuf, Pid)> {
        let children = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let jobs = children(self.dir.join("providers"))
            .flat_map(children)
            .flat_map(|provider| children(provider.join("jobs")));
        jobs.filter_map(|job| {
            Some((
                job.clone(),
                Pid::from_raw(fs::read_to_string(job.join("pid")).ok()?.parse().ok()?)?,
            ))
        })
        .collect()
    }
}

impl Cluster {
    pub(crate) fn empty() -> Self {
        Self { agents: Vec::new(), folder: tempfile::tempdir().unwrap() }
    }

    /// Running agents with these names, all configured alike.
    pub(crate) fn of(names: &[&str], keys: &str) -> Self {
        let mut cluster = Self::empty();
        names.iter().for_each(|name| cluster.add(name, keys));
        cluster
    }

    /// A directory with an `agent.toml`, which is no member yet.
    pub(crate) fn prepare(&mut self, name: &str, keys: &str) -> &Agent {
        let (dir, port, ip) = (self.path(name), Port::reserve(), "127.0.0.1".into());
        let agent = Agent { name: name.into(), dir, port, ip, launcher: Vec::new(), process: None };
        fs::create_dir_all(&agent.dir).unwrap();
        agent.configure(keys);
        self.agents.push(agent);
        &self[name]
    }

    /// Founds the cluster or joins it, and starts the agent.
    pub(crate) fn add(&mut self, name: &str, keys: &str) {
        self.prepare(name, keys);
        self.enrol(name);
    }

    /// Makes a prepared directory a member, and starts its agent.
    pub(crate) fn enrol(&mut self, name: &str) {
        let member = self.agents.iter().find(|agent| agent.process.is_some());
        let is_founder = member.is_none();
        match member {
            None => self[name].locally().ok("init"),
            Some(member) => {
                self[name].locally().ok(&format!("join {}", member.locally().ok("invite")))
            }
        };
        compiled::hand_to(&self[name].dir);
        self.start(name);
        // A later member may have a policy that its test has set.
        if is_founder {
            compiled::keep(&self[name].dir);
        }
    }

    pub(crate) fn spawn(&mut self, name: &str) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self[name].dir.with_extension("log"))
            .unwrap();
        let process = self[name]
            .locally()
            .through(&self[name].launcher)
            .command("agent --attached")
            .stdin(Stdio::piped())
            .stderr(log)
            .spawn();
        self.agent_mut(name).process = Some(process.unwrap());
    }

    /// Waits for an agent that stops by itself, and returns its log.
    pub(crate) fn await_exit(&mut self, name: &str) -> String {
        let process = self.agent_mut(name).process.as_mut().unwrap();
        assert_eq!(eventually("the agent exits", || process.try_wait().unwrap()).code(), Some(1));
        self.agent_mut(name).process = None;
        self[name].log()
    }

    /// Asks an agent to stop, and checks that it does so cleanly.
    pub(crate) fn terminate(&mut self, name: &str) {
        self[name].signal(Signal::TERM);
        let process = self.agent_mut(name).process.as_mut().unwrap();
        let status = eventually("the agent exits", || process.try_wait().unwrap());
        self.agent_mut(name).process = None;
        assert!(status.success(), "{status}: {}", self[name].log());
    }

    /// Returns once this agent and every other that runs see each other.
    pub(crate) fn start(&mut self, name: &str) {
        self.spawn(name);
        for other in self.agents.iter().filter(|agent| agent.process.is_some()) {
            self.at(name).ok(&format!("wait host {} --for up --timeout 2m", other.name));
            self.at(&other.name).ok(&format!("wait host {name} --for up --timeout 2m"));
        }
    }

    pub(crate) fn kill(&mut self, name: &str) {
        let mut process = self.agent_mut(name).process.take().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    pub(crate) fn restart(&mut self, name: &str) {
        self.kill(name);
        self.start(name);
    }

    /// The binary, calling only this agent.
    pub(crate) fn at(&self, name: &str) -> Shoal {
        self.through(&self[name].url())
    }

    pub(crate) fn through(&self, urls: &str) -> Shoal {
        shoal().env("SHOAL_URL", urls).env("SHOAL_TOKEN", self.token()).env("SHOAL_CA", self.ca())
    }

    pub(crate) fn token(&self) -> String {
        fs::read_to_string(self.agents[0].dir.join("admin.token")).unwrap().trim().to_owned()
    }

    pub(crate) fn ca(&self) -> String {
        self.agents[0].dir.join("ca.pem").to_str().unwrap().to_owned()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// Writes a file, and returns its path.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).to_str().unwrap().to_owned()
    }

    pub(crate) fn agent_mut(&mut self, name: &str) -> &mut Agent {
        self.agents.iter_mut().find(|agent| agent.name == name).unwrap()
    }
}

impl std::ops::Index<&str> for Cluster {
    type Output = Agent;

    fn index(&self, name: &str) -> &Agent {
        self.agents.iter().find(|agent| agent.name == name).unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for agent in &mut self.agents {
            if let Some(mut process) = agent.process.take() {
                process.kill().and_then(|()| process.wait()).ok();
            }
            // A held lock shows that the group is still the job's.
            let is_alive =
                |job: &PathBuf| shoal_os::files::is_locked(&job.join("input")).unwrap_or(false);
            for (_, group) in agent.jobs().iter().filter(|(job, _)| is_alive(job)) {
                kill_process_group(*group, Signal::KILL).ok();
            }
        }
        if std::thread::panicking() {
            self.agents.iter().for_each(|agent| eprintln!("--- {}\n{}", agent.name, agent.log()));
        } else {
            self.agents.iter().for_each(|agent| {
                assert!(!agent.log().contains("panicked at host/"), "{}", agent.log())
            });
        }
    }
}
