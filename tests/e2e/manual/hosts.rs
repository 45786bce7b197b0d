//! Three hosts in network namespaces are set up, upgraded and restored by the manual's own commands.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{TryRecvError, channel};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::commands;
use crate::harness::{
    Network, Shoal, eventually, in_sandbox, install_package, outputs, plugin, shoal, sim_with_cpus,
    text,
};

/// As the manual calls them.
const HOSTS: [&str; 3] = ["host-1", "host-2", "host-3"];
/// The manual's ways to start an agent, or start it again. There is no service manager here.
const STARTS: [&str; 3] = ["shoal agent", "shoal service install", "systemctl restart shoal"];
const FLEET: &str = "
    image = [{ name = 'debian', version = '12', refs.sim = 'pretend-debian' }]
    pool = [{ name = 'web', replicas = 6, template.image = 'debian:12' }]
    task = [{ name = 'site', host = 'host-3', vm = [{ name = 'till' }] }]
    vm = [{ name = 'db', host = 'host-2' }]";

/// Where the packages are, for a host that has this root.
fn packages(root: &Path) -> PathBuf {
    root.with_file_name("packages")
}

struct Host {
    number: usize,
    root: PathBuf,
    launcher: Vec<String>,
    agent: Option<Child>,
}

impl Host {
    fn dir(&self) -> PathBuf {
        self.root.join("shoal")
    }

    fn configure(&self) {
        fs::create_dir_all(self.dir()).unwrap();
        let (name, ip) = (HOSTS[self.number], Network::ip(self.number));
        let keys = format!("name = '{name}'\nadvertise = '{ip}:7440'\n{}", sim_with_cpus(16));
        fs::write(self.dir().join("agent.toml"), keys).unwrap();
    }

    /// All hosts work in one folder, which stands for copying files between them.
    fn shell(&self, line: &str) -> Command {
        let path = format!("{}/bin:{}", self.root.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).args(["sh", "-ec", line]);
        command.env_clear().env("PATH", path).env("SHOAL_DIR", self.dir());
        command
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
            .env("XDG_CONFIG_HOME", &self.root);
        command.current_dir(self.root.parent().unwrap());
        command
    }

    fn follow(&mut self, page: &str, heading: &str, number: usize) {
        for line in commands(page, heading, number) {
            if STARTS.iter().any(|start| line.starts_with(start)) {
                self.restart();
            } else {
                let output =
                    self.shell(&line.replace("NAME", HOSTS[self.number])).output().unwrap();
                assert!(output.status.success(), "{line}: {output:?}");
            }
        }
    }

    fn restart(&mut self) {
        self.stop();
        let log = File::options().create(true).append(true).open(self.root.join("log")).unwrap();
        let mut agent = self.shell("exec shoal agent --attached");
        self.agent = Some(agent.stdin(Stdio::piped()).stderr(log).spawn().unwrap());
        let ready = format!("shoal wait host {} --for up --timeout 2m", HOSTS[self.number]);
        outputs(&mut self.shell(&ready));
    }

    fn stop(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            kill_process(Pid::from_child(&agent), Signal::TERM).unwrap();
            agent.wait().unwrap();
        }
    }

    /// The provider's own file for each VM, which says when it booted and whether it is stopped.
    fn machines(&self) -> BTreeMap<String, String> {
        let folder = self.dir().join(format!("providers/{}/sim/files/vms", HOSTS[self.number]));
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let read = |file: fs::DirEntry| {
            Some((file.file_name().into_string().ok()?, fs::read_to_string(file.path()).ok()?))
        };
        files.filter_map(read).filter(|(name, _)| !name.starts_with('.')).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.root.join("log")).unwrap_or_default();
            eprintln!("--- {}\n{log}", HOSTS[self.number]);
        }
    }
}

fn let_the_others_join(hosts: &mut [Host], client: &Shoal) {
    hosts[0].follow("hosts.md", "Join the others", 0);
    hosts[1..].iter_mut().for_each(|host| host.follow("hosts.md", "Join the others", 1));
    HOSTS.iter().for_each(|name| _ = client.ok(&format!("wait host {name} --for up --timeout 2m")));
}

/// Each VM that was acknowledged, before or during an upgrade, runs on with the boot that it had.
fn upgrade_under_load(hosts: &mut [Host], client: &Shoal) {
    let machines = |hosts: &[Host]| BTreeMap::from_iter(hosts.iter().flat_map(Host::machines));
    let (before, made, (running, stop)) = (machines(hosts), &AtomicUsize::new(0), channel::<()>());
    std::thread::scope(|scope| {
        let load = scope.spawn(move || {
            while stop.try_recv() == Err(TryRecvError::Empty) {
                let name = format!("load-{}", made.load(Relaxed));
                client.ok(&format!("run {name}"));
                assert_eq!(client.wait(&name, "running")["restart_count"], 0);
                // The hosts never fill, and the last few show that none was lost.
                if let Some(old) = made.fetch_add(1, Relaxed).checked_sub(3) {
                    client.ok(&format!("delete vm load-{old}"));
                }
            }
        });
        for host in &mut *hosts {
            install_package(&packages(&host.root), &host.root);
            host.follow("operating.md", "Upgrading", 0);
            let so_far = made.load(Relaxed);
            eventually("the load goes on", || {
                (made.load(Relaxed) > so_far || load.is_finished()).then_some(())
            });
        }
        drop(running);
    });
    for number in (0..made.load(Relaxed)).rev().take(3) {
        client.wait(&format!("load-{number}"), "running");
        client.remove(&format!("load-{number}"));
    }
    eventually("only the first VMs are left", || {
        (machines(hosts).len() == before.len()).then_some(())
    });
    assert_eq!(machines(hosts), before);
}

/// All that users have told the cluster.
fn intent(client: &Shoal) -> Value {
    let mut objects =
        ["accounts", "images", "pools", "tasks", "plugins"].map(|kind| client.list(kind)).concat();
    objects.extend(["policy", "cluster"].map(|kind| client.json(&format!("get {kind}"))));
    objects.iter_mut().for_each(|object| _ = object["status"].take());
    json!(objects)
}

#[test]
fn three_hosts_are_installed_upgraded_and_restored_as_the_manual_says() {
    in_sandbox(Network::NEEDS, || {
        let (folder, network) = (tempfile::tempdir().unwrap(), Network::new(HOSTS.len()));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/package");
        let made = folder.path().join("packages");
        outputs(Command::new(script).arg(env!("CARGO_BIN_EXE_shoal")).arg(made));
        let mut hosts = [0, 1, 2].map(|number| {
            let (root, launcher) = (folder.path().join(HOSTS[number]), network.launcher(number));
            let host = Host { number, root, launcher, agent: None };
            install_package(&packages(&host.root), &host.root);
            host.configure();
            host
        });
        hosts[0].follow("hosts.md", "Found the cluster", 0);
        let ca = folder.path().join("ca.pem");
        fs::copy(hosts[0].dir().join("ca.pem"), &ca).unwrap();
        let client = shoal()
            .within(folder.path().into())
            .env("SHOAL_URL", [0, 1, 2].map(Network::ip).join(","))
            .env("SHOAL_CA", ca.to_str().unwrap())
            .env("SHOAL_TOKEN", fs::read_to_string(hosts[0].dir().join("admin.token")).unwrap());
        let_the_others_join(&mut hosts, &client);

        fs::write(folder.path().join("moody.wasm"), plugin("moody")).unwrap();
        client.ok("cluster set lost_after=10m queue_limit=99");
        client.apply(FLEET);
        let await_fleet = || {
            client.ok("wait pool web --for ready --timeout 2m");
            client.ok("wait task site --for available --timeout 2m");
        };
        await_fleet();
        client.wait("db", "running");
        upgrade_under_load(&mut hosts, &client);

        client.ok("plugin push moody.wasm");
        client.ok("policy set moody --set favourite=host-2");
        let ci = client.clone().env("SHOAL_TOKEN", client.ok("account create ci --role write"));
        let before = intent(&client);
        hosts[1].follow("operating.md", "Backing up", 0);
        fs::remove_file(folder.path().join("moody.wasm")).unwrap();
        for host in &mut hosts {
            host.stop();
            fs::remove_dir_all(host.dir()).unwrap();
            host.configure();
        }

        hosts[0].follow("operating.md", "Restoring", 0);
        let_the_others_join(&mut hosts, &client);
        assert_eq!(intent(&client), before);
        await_fleet();
        assert_eq!(hosts.iter().map(|host| host.machines().len()).sum::<usize>(), 7);
        client.wait_for_reason("db", "host-rejoined");
        let placed = ci.create("after");
        assert_eq!([text(&placed["policy"]), text(&placed["host"])], ["moody", "host-2"]);
    });
}
