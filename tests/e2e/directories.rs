//! Directories that are damaged, emptied, restored or copied.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, SIM, assert_has, sh};

/// Two agents, with a VM on birch. Returns its `started_at` too.
fn with_a_vm() -> (Cluster, Value) {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.at("birch").place("precious --host birch");
    let started_at = cluster.at("ash").wait("precious", "running")["started_at"].take();
    (cluster, started_at)
}

fn database(cluster: &Cluster) -> [PathBuf; 2] {
    ["shoal.db", "shoal.db-wal"].map(|file| cluster["birch"].dir.join(file))
}

fn rejoin_and_find_the_vm(mut cluster: Cluster, started_at: Value) {
    let before = fs::read(&cluster["birch"].simulated()[0]).unwrap();
    cluster["birch"].locally().ok(&format!("join --replace {}", cluster.at("ash").ok("invite")));
    cluster.start("birch");
    for agent in ["ash", "birch"] {
        assert_eq!(cluster.at(agent).wait("precious", "running")["started_at"], started_at);
        assert_eq!(cluster.at(agent).list("hosts").len(), 2);
    }
    assert_eq!(fs::read(&cluster["birch"].simulated()[0]).unwrap(), before);
    cluster.at("ash").remove("precious");
    assert_eq!(cluster["birch"].simulated().len(), 0);
}

#[test]
fn a_damaged_database_is_left_as_it_is_and_the_agent_says_how_to_rejoin() {
    let (mut cluster, started_at) = with_a_vm();
    cluster.kill("birch");
    let [path, log] = database(&cluster);
    let last_writes = fs::read(&log).unwrap();
    // Closing it folds the log into the file.
    drop(shoal_cluster::Database::open(&path).unwrap());
    let sound = fs::read(&path).unwrap();
    let altered = String::from_utf8_lossy(&sound).contains("has_run").then(|| {
        let mut bytes = sound.clone();
        let places = sound.windows(10).enumerate().filter(|(_, word)| *word == br#""boot":0,""#);
        places.for_each(|(at, _)| bytes[at + 7] = b'1');
        bytes
    });
    let damages = [
        (Vec::new(), last_writes),
        (b"not a database, by any stretch of the imagination".repeat(99), Vec::new()),
        (sound[..sound.len() / 2].into(), Vec::new()),
        ([&sound[..8192], &vec![0xa5; sound.len() - 8192]].concat(), Vec::new()),
        (altered.unwrap(), Vec::new()),
    ];
    for (bytes, log_bytes) in &damages {
        fs::write(&path, bytes).and(fs::write(&log, log_bytes)).unwrap();
        let run = cluster["birch"].locally().run("agent");
        assert_eq!(run.code, Some(1));
        assert_has(&run.stderr, "database is damaged");
        assert_has(&run.stderr, "shoal join --replace");
        assert!(
            fs::read(&path).unwrap() == *bytes && fs::read(&log).unwrap_or_default() == *log_bytes
        );
    }

    let kept = cluster["birch"].dir.join("replaced-1/shoal.db");
    cluster["birch"].locally().fails("join --replace shoal-join-nonsense", "invitation");
    assert!(path.exists() && !kept.exists());
    cluster["birch"].locally().ok(&format!("join --replace {}", cluster.at("ash").ok("invite")));
    assert!(fs::read(kept).unwrap() == damages[4].0);
    rejoin_and_find_the_vm(cluster, started_at);
}

#[test]
fn an_emptied_directory_joins_as_a_new_member() {
    let (mut cluster, started_at) = with_a_vm();
    let (birch, join) =
        (cluster["birch"].locally(), format!("join {}", cluster.at("ash").ok("invite")));
    cluster.prepare("other", SIM);
    let config = fs::read_to_string(cluster["other"].dir.join("agent.toml")).unwrap();
    fs::write(cluster["other"].dir.join("agent.toml"), config.replace("other", "birch")).unwrap();
    cluster["other"].locally().fails(&join.replace("join ", "join --replace "), "birch is running");

    cluster.kill("birch");
    database(&cluster).iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_has(birch.run("agent").stderr, "shoal.db is missing");
    assert_has(birch.run("init").stderr, "has lost its database");
    birch.fails(&join, "give --replace");
    rejoin_and_find_the_vm(cluster, started_at);
}

#[test]
fn a_restored_directory_stops_and_says_why() {
    let (mut cluster, started_at) = with_a_vm();
    cluster.kill("birch");
    let backup = database(&cluster).map(|file| (fs::read(&file).unwrap(), file));
    cluster.start("birch");
    cluster.at("ash").place("later --host birch");
    cluster.at("ash").wait("later", "running");
    cluster.kill("birch");
    backup.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());

    cluster.spawn("birch");
    assert_has(cluster.await_exit("birch"), "restored from an older copy");
    assert_eq!(cluster["birch"].simulated().len(), 2);
    cluster["birch"].locally().ok(&format!("join --replace {}", cluster.at("ash").ok("invite")));
    cluster.start("birch");
    cluster.at("ash").wait("later", "running");
    cluster.at("ash").remove("later");
    cluster.kill("birch");
    rejoin_and_find_the_vm(cluster, started_at);
}

#[test]
fn a_copied_directory_stops_and_the_original_goes_on() {
    let (mut cluster, _) = with_a_vm();
    cluster.prepare("copy", SIM);
    let (original, copy) = (cluster["birch"].dir.clone(), cluster["copy"].dir.clone());
    let config = fs::read_to_string(copy.join("agent.toml")).unwrap().replace("copy", "birch");
    cluster["birch"].signal(Signal::STOP);
    sh(&format!("cp -R '{}/.' '{}'", original.display(), copy.display()));
    cluster["birch"].signal(Signal::CONT);
    fs::write(copy.join("agent.toml"), config).unwrap();

    cluster["copy"].locally().fails("agent", "so this directory is a copy");
    // Only a machine with an identity leaves this file.
    if copy.join("machine").exists() {
        fs::write(copy.join("machine"), "that of another machine").unwrap();
        cluster["copy"].locally().fails("agent", "was copied from another machine");
    }
    cluster.at("ash").ok("wait host birch --for up");
    assert_eq!(cluster.at("ash").place("next --host birch"), "birch");
}
