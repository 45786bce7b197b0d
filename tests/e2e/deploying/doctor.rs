//! `shoal doctor`, with the agent up and down.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::Checkup;
use crate::harness::{Cluster, Port, SIM, assert_has, in_sandbox, sh, shoal};

#[test]
fn peers_are_checked_both_ways() {
    let mut cluster = Cluster::of(&["ash"], SIM);
    let ash = cluster["ash"].locally();
    Checkup::by(&ash).expect_faults(&[]).expect("peer", "ok", &["none yet"]);
    cluster.add("birch", "");
    cluster.add("edge", "outbound_only = true");
    cluster.at("ash").place("web");
    cluster.at("ash").wait("web", "running");

    Checkup::by(&ash)
        .expect_faults(&[])
        .expect("peer birch", "ok", &["each can dial the other"])
        .expect("peer edge", "ok", &["outbound only, and can dial this host"])
        .expect("clock", "ok", &["2 peers"])
        .expect("provider ash/sim", "ok", &["1 VM"]);
    // From another machine, it is about the agent that answers.
    Checkup::by(&cluster.at("birch")).expect("agent", "ok", &["birch is running"]).expect(
        "provider",
        "warning",
        &["runs no VMs"],
    );
    let reply = cluster.http("edge", "GET doctor", "");
    Checkup(reply.body).expect_faults(&[]).expect("peer ash", "ok", &["this host can dial it"]);
    assert_eq!(cluster.http_with("ash", "GET doctor", &[], "").status, 401);

    // The link that birch dials carries everything, and hides that it cannot be dialled.
    let closed = Port::reserve();
    let address = format!("127.0.0.1:{}", closed.number);
    cluster["birch"].configure(&format!("advertise = '{address}'"));
    Checkup::by(&cluster["birch"].locally()).expect("configuration", "warning", &["restart"]);
    cluster.restart("birch");
    crate::harness::eventually("ash has the new address", || {
        ash.ok("describe host birch").contains(&address).then_some(())
    });
    Checkup::by(&ash).expect_faults(&["peer birch"]).expect(
        "peer birch",
        "fault",
        &["in touch, but this host cannot dial it", &address, "advertise"],
    );
    Checkup::by(&cluster["birch"].locally()).expect_faults(&["peer ash"]).expect(
        "peer ash",
        "fault",
        &["it cannot dial this host", &address, "advertise"],
    );

    cluster.kill("birch");
    cluster.kill("edge");
    Checkup::by(&ash)
        .expect("peer birch", "fault", &["start its agent", "shoal host forget birch"])
        .expect("peer edge", "warning", &["out of touch"]);
    Checkup::by(&cluster["birch"].locally())
        .expect_faults(&["agent"])
        .expect("peer ash", "ok", &["this host can dial it"])
        .expect("clock", "ok", &["1 peer"]);
}

#[test]
fn a_running_agents_faults_are_named_with_their_mends() {
    let broken = "[providers.lost]\nplugin = 'lost.wasm'\n";
    let cluster = Cluster::of(&["ash"], &format!("{SIM}{broken}"));
    let (ash, agent) = (cluster["ash"].locally(), &cluster["ash"]);
    let run = ash.run("doctor");
    assert_eq!((run.code, &*run.stderr), (Some(1), "error: found 1 fault\n"));
    let mut lines = run.stdout.lines().skip_while(|line| !line.starts_with("FAULT"));
    assert_has(lines.next().unwrap(), "provider ash/lost  it does not load: cannot read");
    assert_has(lines.next().unwrap(), "mend: mend `plugin` under [providers.lost] in agent.toml");

    agent.configure(SIM);
    Checkup::by(&ash).expect("configuration", "warning", &["lost", "shoal reload"]);
    ash.ok("reload");
    Checkup::by(&ash).expect_faults(&[]).expect("configuration", "ok", &[]);

    // A mistake in the file keeps no command from the running agent.
    agent.configure("capacty = { cpu = 1 }");
    Checkup::by(&ash).expect_faults(&["configuration"]);
    ash.ok("get hosts");
    Checkup::by(&cluster.at("ash")).expect("configuration", "fault", &["capacty", "edit "]);

    let moved = format!("name = 'ash'\nlisten = '127.0.0.1:{}'\n{SIM}", Port::reserve().number);
    fs::write(agent.dir.join("agent.toml"), moved).unwrap();
    Checkup::by(&ash).expect("configuration", "warning", &["`listen` has changed", "restart"]);

    agent.configure(&format!("hooks.mint = ['./mint']\n{SIM}"));
    fs::set_permissions(agent.dir.join("ca.key"), Permissions::from_mode(0o644)).unwrap();
    Checkup::by(&ash).expect("configuration", "fault", &["the hook mint"]).expect(
        "certificates",
        "fault",
        &["chmod 600 ca.key"],
    );
}

#[test]
fn a_stopped_agents_directory_is_checked_and_not_mended() {
    Checkup::by(&shoal()).expect("agent", "fault", &["not part of a cluster", "shoal init"]);
    let mut cluster = Cluster::empty();
    let absent = "[providers.qemu]\nallow.programs = ['/nonexistent/qemu-system-x86_64']\n";
    let agent = cluster.prepare("ash", &format!("{SIM}{absent}"));
    let ash = agent.locally();
    ash.ok("init");
    Checkup::by(&ash)
        .expect_faults(&["agent", "provider ash/qemu"])
        .expect("agent", "fault", &["not running", "shoal service install"])
        .expect("provider ash/qemu", "fault", &["not ready", "[providers.qemu]"])
        .expect("provider ash/sim", "ok", &["0 VMs"]);

    agent.configure("");
    let squatter = agent.port.occupy();
    Checkup::by(&ash).expect("agent", "fault", &["cannot listen", "stop what listens there"]);
    drop(squatter);

    let other_key = fs::read_to_string(agent.dir.join("agent.key")).unwrap();
    for (file, damage, topic, parts) in [
        ("ca.key", &*other_key, "certificates", ["not the key of ca.pem", "another member"]),
        ("ca.pem", "junk", "certificates", ["damaged", "another member"]),
        ("agent.key", "junk", "certificates", ["damaged", "join --replace"]),
        ("local.token", "", "certificates", ["one token", "new secret"]),
        ("shoal.db", "junk", "disk", ["damaged", "join --replace"]),
        ("agent.toml", "name = 'elm'\nlisten = '", "configuration", ["agent.toml", "edit "]),
    ] {
        let path = agent.dir.join(file);
        let sound = fs::read(&path).unwrap();
        fs::write(&path, damage).unwrap();
        Checkup::by(&ash).expect_faults(&["agent", topic]).expect(topic, "fault", &parts);
        assert_eq!(fs::read_to_string(&path).unwrap(), damage);
        fs::write(&path, sound).unwrap();
    }
    cluster.start("ash");
    Checkup::by(&ash).expect_faults(&[]);
}

#[test]
fn a_disk_that_is_small_full_or_read_only_is_found() {
    in_sandbox("mount -t tmpfs none /mnt", || {
        let mut cluster = Cluster::empty();
        let dir = cluster.path("ash").display().to_string();
        sh(&format!("mkdir '{dir}'; mount -t tmpfs -o size=100m none '{dir}'"));
        let ash = cluster.prepare("ash", "").locally();
        ash.ok("init");
        Checkup::by(&ash).expect("disk", "warning", &["MiB is free"]);
        // Its present options name a user that the sandbox lacks, unless that is root.
        sh(&format!("mount --options-mode ignore -o remount,ro '{dir}'"));
        Checkup::by(&ash).expect("disk", "fault", &["Read-only", "mounted for writing"]);
        sh(&format!("mount --options-mode ignore -o remount,rw,size=8m '{dir}'"));
        Checkup::by(&ash).expect("disk", "fault", &["free some space"]);
        sh(&format!("umount '{dir}'"));
    });
}

#[test]
fn a_hook_that_cannot_run_is_told_why() {
    let cluster = Cluster::of(&["ash"], SIM);
    let path = cluster.write("mint", "#!/bin/sh\r\necho A=b\r\n");
    cluster["ash"].configure(&format!("hooks.mint = ['{path}']\n{SIM}"));
    let said = || cluster["ash"].locally().run("doctor").stdout;
    assert_has(said(), "chmod +x");
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert_has(said(), "was saved for Windows");
}
