//! `logs -f` gets every byte, and ends when the VM does.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use super::{Scene, await_file, numbers};
use crate::access::{guest, qemu};
use crate::harness::{Cluster, Lines, SIM, Shoal, assert_has, eventually};

fn follow(shoal: &Shoal, vm: &str) -> Lines {
    Lines::of(shoal.command(&format!("logs -f {vm}")).stderr(Stdio::null()))
}

#[test]
fn a_real_guest_s_last_output_is_read_before_and_after_it_ends() {
    let mut cluster = Cluster::of(&["ash"], &qemu(""));
    cluster.add("birch", "");
    let shoal = cluster.at("birch");
    // The guest holds back its last line until well after the script has exited.
    let stall = "sleep 99 &\nseq 20000\nsleep 1\nkill -STOP $(pidof cat)\n(sleep 4; kill -CONT $(pidof cat)) &\necho the-result";
    let jobs = [("job", "echo the-result", "delete"), ("stalls", stall, "stop")];
    shoal.apply(
        &jobs
            .map(|(name, script, then)| {
                guest(
                    name,
                    "ssh=yes",
                    &format!("startup = {{ script = {}, then = '{then}' }}", json!(script)),
                )
            })
            .concat(),
    );

    assert_eq!(shoal.ok("logs -f --only script job"), "the-result\n");
    shoal.ok("wait vm job --for deleted --timeout 2m");
    assert_eq!(shoal.ok("logs -f --only script job"), "the-result\n");
    assert_eq!(shoal.ok("logs job --only console").matches("SSH is listening").count(), 1);

    let output = shoal.ok("logs -f --only script stalls");
    assert!(output == numbers(20_000) + "the-result\n", "it ends with {:?}", output.lines().last());
    shoal.remove("stalls");
    assert_has(shoal.ok("logs stalls --only console"), "the power button was pressed");
}

#[test]
fn a_follower_waits_for_a_host_and_goes_on_through_restarts() {
    let scene = Scene::new();
    let shoal = scene.cluster.at("birch");
    shoal.ok("host cordon ash");
    let script = "echo >>boots\nboot=$(($(wc -l <boots)))\necho boot $boot\n[ $boot = 3 ]";
    scene.run("job", script, "delete", "restart = 'on-failure'");
    scene.run("unplaced", "true", "delete", "");
    let (mut job, mut unplaced) = (follow(&shoal, "job"), follow(&shoal, "unplaced"));
    shoal.fails("logs job", "has no host yet");
    shoal.remove("unplaced");
    assert_eq!(unplaced.exit_code(), Some(0));

    shoal.ok("host uncordon ash");
    job.until("boot 3");
    assert_eq!(job.exit_code(), Some(0));
    assert_eq!(job.seen, ["boot 1", "boot 2", "boot 3"]);
    assert_eq!(shoal.ok("logs job"), "boot 3\n");
}

#[test]
fn a_follower_that_is_slow_gets_more_than_the_host_keeps() {
    const COUNT: u32 = 3_500_000;
    let scene = Scene::new();
    let shoal = scene.cluster.at("birch");
    // In parts, since a single burst of over 16 MiB can outrun the host itself.
    let parts = [(2, 1_200_000), (1_200_001, 2_400_000), (2_400_001, COUNT)];
    let print = |(from, to)| format!("{}\nseq {from} {to}\n", await_file(&format!("go-{to}")));
    scene.run(
        "job",
        &format!("echo 1\n{}{}", parts.map(print).concat(), await_file("go")),
        "delete",
        "",
    );
    let mut follower = shoal.command("logs -f job").stdout(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(follower.stdout.as_mut().unwrap(), &mut [0; 2]).unwrap();
    for (_, to) in parts {
        scene.cluster.write(&format!("go-{to}"), "");
        let has_all = || shoal.ok("logs job").ends_with(&format!("\n{to}\n")).then_some(());
        eventually(&format!("the host has the output up to {to}"), has_all);
    }
    scene.cluster.write("go", "");
    shoal.ok("wait vm job --for deleted --timeout 2m");

    let (output, all) = (follower.wait_with_output().unwrap(), numbers(COUNT));
    assert!(all.len() > 24 << 20 && output.status.success());
    assert!(output.stdout == all.as_bytes()[2..], "{} bytes came", output.stdout.len());
}

#[test]
fn a_follower_goes_with_its_vm_to_another_host() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let shoal = cluster.at("ash");
    let host = shoal.place("web --on-host-lost replace");
    shoal.wait("web", "running");
    let mut log = follow(&shoal, "web");
    log.until("simulated");
    assert_eq!(cluster.http("ash", &format!("POST hosts/{host}/drain"), "").status, 200);
    log.until("simulated");
    shoal.remove("web");
    assert_eq!(log.exit_code(), Some(0));
}

#[test]
fn a_follower_fails_when_an_agent_on_its_way_dies_stops_or_freezes() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let shoal = cluster.at("birch");
    shoal.place("web --host ash");
    for (agent, signal) in [("ash", Signal::KILL), ("birch", Signal::TERM), ("birch", Signal::STOP)]
    {
        shoal.wait("web", "running");
        let mut log = follow(&shoal, "web");
        log.until("simulated");
        cluster[agent].signal(signal);
        assert_eq!(log.exit_code(), Some(1), "{agent}, {signal:?}");
        cluster.restart(agent);
    }
}

#[test]
fn a_console_that_goes_with_its_guest_is_copied_before_a_stop_with_its_gap_marked() {
    let scene = Scene::new();
    let shoal = scene.cluster.at("birch");
    shoal.apply("[[vm]]\nname = 'quiet'\nimage = 'disk'\noptions.tunnel.console = 'login:'\n");
    shoal.ok("wait vm quiet --for running");
    shoal.ok("stop quiet");
    shoal.ok("wait vm quiet --for stopped");
    let kept = "\nshoal: output is missing here: only its end is kept\nlogin:";
    assert_eq!(shoal.ok("logs quiet"), kept);
}
