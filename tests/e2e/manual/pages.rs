//! Blocks of shell, run as they stand against simulated hosts.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use super::commands;
use crate::converting::fixture;
use crate::harness::{Cluster, Lines, Port, SIM, assert_has, in_checkout, outputs, shoal};

/// A reader at a terminal on the host `mac-01`.
struct Reader(Cluster);

impl Reader {
    fn with(others: &[&str]) -> Self {
        let keys = format!("hooks.runner-token = ['true']\n{SIM}");
        let cluster = Cluster::of(&[&["mac-01"], others].concat(), &keys);
        symlink(in_checkout("examples"), cluster.path("examples")).unwrap();
        for file in ["ca.pem", "admin.token"] {
            symlink(cluster["mac-01"].dir.join(file), cluster.path(file)).unwrap();
        }
        Self(cluster)
    }

    /// Returns standard output.
    #[track_caller]
    fn run(&self, lines: &[String]) -> String {
        let [dir, config] = ["mac-01", "config"].map(|it| self.0.path(it).display().to_string());
        let shoal = shoal().with_toolchains().env("SHOAL_DIR", dir).env("XDG_CONFIG_HOME", config);
        let script = lines.join("\n").replace("https://host-1:7440", &self.0["mac-01"].url());
        run_script(&shoal.within(self.0.path("")).command(""), &script)
    }

    #[track_caller]
    fn follow(&self, page: &str, heading: &str) -> String {
        self.run(&commands(page, heading, 0))
    }
}

/// In the environment and the folder that `like` has, with the binary on the `PATH`.
#[track_caller]
fn run_script(like: &Command, script: &str) -> String {
    let folder = Path::new(like.get_program()).parent().unwrap().display();
    let mut sh = Command::new("sh");
    sh.args(["-exc", script]).current_dir(like.get_current_dir().unwrap()).env_clear();
    sh.envs(like.get_envs().filter_map(|(name, value)| Some((name, value?))));
    sh.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap())).env("no_proxy", "*");
    let [said, _] = outputs(&mut sh);
    said
}

#[test]
fn the_readme() {
    let (folder, ports) = (Cluster::empty(), Port::reserve_adjacent::<3>());
    let lines = commands("../README.md", "shoal", 1);
    let dev = format!("{} --port {}", lines[0].strip_prefix("shoal ").unwrap(), ports[0].number);
    let scratch = shoal().env("TMPDIR", folder.path("").to_str().unwrap());
    let mut dev = Lines::of(&mut scratch.command(&dev));
    dev.until("SHOAL_TOKEN");
    let script = [&dev.seen[..], &lines[1..]].concat().join("\n");
    let said = run_script(&shoal().with_toolchains().within(folder.path("")).command(""), &script);
    assert_has(said, "mine");
}

#[test]
fn accounts_and_the_api() {
    let reader = Reader::with(&[]);
    assert_has(reader.follow("api.md", "API"), r#""host":"mac-01""#);
    let login = format!(
        "export SHOAL_URL={} SHOAL_CA=ca.pem SHOAL_TOKEN=$(cat admin.token)",
        reader.0["mac-01"].url()
    );
    let lines = [vec![login], commands("accounts.md", "Accounts and contexts", 0)].concat();
    assert_has(reader.run(&lines), "orchard-bootstrap-token");
    reader.0.write("ci.token", reader.0.at("mac-01").ok("account create ci --role read"));
    let mut lines = commands("accounts.md", "Contexts", 0);
    lines.insert(0, lines[0].replace("add lab", "add office"));
    assert_has(reader.run(&lines), "builder");
    reader.run(&["shoal context delete lab".into()]);
    assert_has(reader.follow("hosts.md", "Work from another machine"), "builder");
}

#[test]
fn vms_pools_tasks_and_images() {
    let reader = Reader::with(&["edge-17"]);
    reader.follow("hosts.md", "Run a VM");
    // No script runs in a simulated VM, so these runners never get ready.
    let mut lines = commands("pools.md", "Pools", 0);
    lines.retain(|line| !line.ends_with("--for ready"));
    assert_has(reader.run(&lines), "pool runners deleted");
    assert_has(reader.follow("tasks.md", "Tasks"), "store-17");
    reader.run(&["shoal apply -f examples/image.toml".into()]);
    // The second line is for a host with tart.
    assert_has(reader.run(&commands("images.md", "Pulling ahead", 0)[..1]), "edge-17");
    assert_has(reader.follow("operating.md", "Taking a host out of service"), "mac-01");
    assert_has(reader.follow("guarantees.md", "Lost hosts"), "10m");
}

#[test]
fn trying_swapping_and_exporting_a_policy() {
    let reader = Reader::with(&[]);
    let mut lines = commands("writing-a-policy.md", "Start", 0);
    lines.iter_mut().for_each(|line| *line = line.replace("spare-gpus", "mine"));
    reader.run(&[&lines[..], &["cp mine.wasm ..".into(), "shoal run web".into()]].concat());
    reader.follow("policies.md", "Know beforehand");
    assert_has(reader.follow("policies.md", "Swap, and go back"), "binpack");
    assert_eq!(reader.0.at("mac-01").json("get policy")["name"], "binpack");
    let lines = ["shoal policy set mine.wasm", "shoal delete vm web", "shoal run web", "cd mine"];
    let lines = [&lines.map(String::from)[..], &commands("plugins.md", "Cases", 0)].concat();
    assert_has(reader.run(&lines), "ok       web at");
}

#[test]
fn converting_and_lending() {
    let (lender, borrower) = (Reader::with(&[]), Reader::with(&[]));
    fs::copy(fixture("offer"), lender.0.path("theirs.yaml")).unwrap();
    lender.run(&commands("converting.md", "Converting", 0)[..2]);
    assert_has(fs::read_to_string(lender.0.path("ours.toml")).unwrap(), "[[offer]]");

    fs::copy(fixture("offer"), lender.0.path("resourceoffer.yaml")).unwrap();
    symlink(lender.0.path("ticket"), borrower.0.path("ticket")).unwrap();
    for (page, heading, at_lender) in [("from-liqo.md", "From Liqo", 2), ("offers.md", "Offers", 1)]
    {
        let lines = commands(page, heading, 0);
        lender.run(&lines[..at_lender]);
        borrower.run(&lines[at_lender..]);
    }
    assert_eq!(borrower.0.at("mac-01").json("get host surplus")["status"]["remote"], true);
}
