//! Agents whose wall clocks are moved while they run.

use std::path::PathBuf;
use std::process::Command;

use super::{Checkup, outputs};
use crate::harness::{Cluster, Port, assert_has};

const DAY: i64 = 24 * 3600;

pub(crate) struct Clock {
    file: PathBuf,
    /// Runs a program by this clock.
    launcher: Vec<String>,
}

impl Clock {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let (library, file) = (cluster.path("clock.so"), cluster.path("shift"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stand-ins/clock.c");
        // This is C23, by the name that the GCC 13 of Ubuntu 24.04 also knows.
        let flags = ["-std=gnu2x", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-o"];
        outputs(Command::new("cc").args(flags).arg(&library));
        let preload = format!("LD_PRELOAD={}", library.display());
        Self {
            launcher: vec!["env".into(), preload, format!("SHIFT_FILE={}", file.display())],
            file,
        }
    }

    pub(crate) fn add(&self, cluster: &mut Cluster, name: &str, keys: &str) {
        cluster.prepare(name, keys);
        cluster.agent_mut(name).launcher.clone_from(&self.launcher);
        cluster.enrol(name);
    }

    pub(crate) fn shift(&self, seconds: i64) {
        shoal_os::files::write_atomically(&self.file, seconds.to_string().as_bytes()).unwrap();
    }
}

#[test]
fn a_running_agent_renews_its_certificate_for_clients_and_for_peers() {
    let mut cluster = Cluster::empty();
    let (clock, closed) = (Clock::new(&cluster), Port::reserve());
    clock.add(&mut cluster, "ash", "");
    // Only birch can dial, so a new link needs the certificate that birch shows as a client.
    clock.add(&mut cluster, "birch", &format!("advertise = '127.0.0.1:{}'", closed.number));
    let birch = cluster.at("birch").through(&clock.launcher);
    assert!(!cluster["birch"].log().contains("renewed"));

    // Past the end of the certificate that it began with.
    clock.shift(1000 * DAY);
    birch.ok("get hosts");
    cluster.at("birch").fails("get hosts", "not valid yet");
    assert_has(cluster["birch"].log(), "renewed this agent's certificate");
    cluster.kill("ash");
    birch.ok("wait host ash --for unreachable --timeout 2m");
    cluster.spawn("ash");
    birch.ok("wait host ash --for up --timeout 2m");
    Checkup::by(&birch).expect("certificates", "ok", &["this agent's is good until"]);

    // A clock that was wrong is put right.
    clock.shift(0);
    cluster.at("birch").ok("get hosts");
    assert_eq!(cluster["birch"].log().matches("renewed").count(), 2);
}

#[test]
fn doctor_says_whose_clock_is_off() {
    let mut cluster = Cluster::of(&["ash", "birch"], "");
    let clock = Clock::new(&cluster);
    clock.add(&mut cluster, "cedar", "");
    let [ash, cedar] = ["ash", "cedar"].map(|name| cluster[name].locally());
    let cedar = cedar.through(&clock.launcher);

    clock.shift(-DAY);
    let parts = ["behind this host's", "set-ntp"];
    Checkup::by(&ash).expect_faults(&["clock cedar"]).expect("clock cedar", "fault", &parts);
    let parts = ["this host's clock is 2", "behind its peers'"];
    Checkup::by(&cedar).expect_faults(&["clock"]).expect("clock", "fault", &parts);
    cluster.kill("cedar");
    Checkup::by(&cedar).expect_faults(&["agent", "clock"]).expect("clock", "fault", &parts);

    // As when a machine has lost its time altogether.
    clock.shift(-3650 * DAY);
    Checkup::by(&cedar).expect("certificates", "fault", &["this host's clock says", "set-ntp"]);
}
