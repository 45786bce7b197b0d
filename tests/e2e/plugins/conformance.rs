//! `plugin test` on a provider.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{failed_checks, in_checkout};
use crate::harness::{Cluster, assert_has, eventually, guest_folder, plugin, shoal};

const FAILING: &str = "[failing_vm]\noptions.sloppy.fail = 'told to'";

fn qemu_plan(cluster: &Cluster) -> String {
    cluster.write("not-a-kernel", "");
    let vm = |kernel| {
        format!(
            "cpu = 1\nmemory = '128MiB'\noptions.qemu = {{ kernel = '{kernel}', initrd = 'initrd', isolated = true }}"
        )
    };
    let (folders, runs, fails) =
        (format!("['{}', '.']", guest_folder()), vm("vmlinuz"), vm("not-a-kernel"));
    cluster.write(
        "qemu.toml",
        format!("provider.settings.image_dirs = {folders}\n[vm]\n{runs}\n[failing_vm]\n{fails}"),
    )
}

#[test]
fn sim_and_qemu_pass_every_check() {
    let cluster = Cluster::empty();
    let folders: Vec<_> = in_checkout("plugins/providers").read_dir().unwrap().flatten().collect();
    // These need a back end, so their own tests run the suite.
    let elsewhere = ["flintlock", "openstack", "peer", "tart"];
    assert_eq!(folders.len(), elsewhere.len() + 2);
    for folder in
        folders.iter().filter(|folder| elsewhere.iter().all(|name| folder.file_name() != *name))
    {
        let name = folder.file_name().into_string().unwrap();
        let plan = if name == "qemu" { qemu_plan(&cluster) } else { "conformance.toml".into() };
        let report = shoal().within(folder.path()).ok(&format!("plugin test {name} -f {plan}"));
        // Neither has server groups, these plans name no port, and a kernel is no image to pull.
        let (passed, skipped) = if name == "qemu" { (18, 3) } else { (19, 2) };
        assert_has(report, &format!("{passed} passed, 0 failed, {skipped} skipped"));
    }
}

#[test]
fn the_suite_finds_each_flaw() {
    let cluster = Cluster::empty();
    let test =
        format!("plugin test {} -f - -o json", cluster.write("sloppy-v2.wasm", plugin("sloppy")));
    assert_eq!(failed_checks(&shoal().input(FAILING).ok(&test)), [""; 0]);
    for (flaw, check, cause) in [
        ("twins", "makes no twin when a step is repeated", "a repeated step made a twin"),
        (
            "forgetful",
            "adopts a VM after a restart",
            "after a restart, `list` no longer has the VM",
        ),
        ("stuck", "deletes a stopping VM", "a stopped VM cannot be deleted"),
        ("silent", "starts a VM, and lists it with its size", "`list` does not have it"),
        ("boastful", "deletes a starting VM", "absent, and `list` still has it"),
        ("lax", "refuses an unknown option", "a user's typo would be ignored"),
        ("rigid", "gives a VM another size at its next boot", "after a boot with a larger size"),
        ("reborn", "never makes a VM anew once it has run", "so it should fail"),
    ] {
        let run = shoal().input(FAILING).run(&format!("{test} --set flaw={flaw}"));
        assert_eq!(
            (run.code, failed_checks(&run.stdout).first().map(|name| &**name)),
            (Some(1), Some(check))
        );
        assert_has(run.stdout, cause);
        assert_eq!(
            run.stderr.contains("did not remove these VMs"),
            flaw == "stuck",
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_provider_that_lacks_a_grant_or_a_vm_is_told_so_once() {
    for (plan, cause) in [
        (
            "provider.allow = {}",
            "give [provider] in standard input this line: allow = { programs = [\"qemu-system-",
        ),
        ("", "there is nothing to boot"),
    ] {
        let run = shoal().input(format!("{plan}\n[vm]")).run("plugin test qemu -f - -o json");
        assert_eq!((run.code, failed_checks(&run.stdout).len()), (Some(1), 1), "{run:#?}");
        assert_has(run.stdout.replace("\\\"", "\""), cause);
    }
    shoal()
        .input("[provider]\nalow = {}")
        .fails("plugin test sim -f -", ":2: provider.alow: unknown key");
}

#[test]
fn an_interrupted_suite_leaves_no_vm() {
    let cluster = Cluster::empty();
    let scratch = cluster.path("scratch");
    std::fs::create_dir(&scratch).unwrap();
    let plan = cluster.write("plan.toml", "vm.options.sim.boot_ms = 600000");
    let mut command = shoal()
        .env("TMPDIR", scratch.to_str().unwrap())
        .command(&format!("plugin test sim -f {plan}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    assert!(lines.any(|line| line.contains("accepts the VM")));
    let own = scratch.read_dir().unwrap().next().unwrap().unwrap().path();
    eventually("a VM is made", || own.join("own/files/vms").read_dir().ok()?.next()?.ok());

    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(1), &b"error: interrupted\n"[..]));
    assert!(!own.exists());
}
