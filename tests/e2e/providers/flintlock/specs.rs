//! What reaches the daemon, and what is refused before it could.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::stand_in::TOKEN;
use super::{Flintlockd, PLUGIN, VM_KEYS, followed, host_of, manifest};
use crate::harness::{assert_has, shoal, text};

pub(super) fn metadata(spec: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(&spec["metadata"][key])).unwrap()).unwrap()
}

/// The text of every entry of the archive.
pub(super) fn vendor_data(spec: &Value) -> String {
    let archive = metadata(spec, "vendor-data");
    let entries = archive.strip_prefix("#cloud-config-archive\n").unwrap();
    let entries: Vec<Value> = serde_json::from_str(entries).unwrap();
    entries.iter().map(|entry| text(&entry["content"])).collect()
}

#[test]
fn it_passes_the_conformance_suite() {
    let daemon = Flintlockd::start();
    let keys = daemon.keys().replace(&format!("plugin = '{PLUGIN}'"), "");
    let failing = VM_KEYS.replace("ok/root", "typo/root");
    let plan = format!("[provider]\n{keys}[vm]\n{VM_KEYS}[failing_vm]\n{failing}");
    let report = shoal().input(plan).ok(&format!("plugin test {PLUGIN} -f -"));
    // Four checks need the feature `stop`.
    assert_has(report, "13 passed, 0 failed, 8 skipped");
    assert!(daemon.records().is_empty());
}

#[test]
fn every_option_reaches_the_daemon() {
    let daemon = Flintlockd::start();
    let (cluster, ash) = host_of(&daemon);
    ash.apply(
        r##"[[vm]]
        name = "Web_1"
        cpu = 4
        memory = "2GiB"
        pull_policy = "always"
        user_data = "#!/bin/sh\necho hush-hush\n"
        login = { username = "ada", password = "hunter2" }
        [vm.options.flintlock]
        kernel = { image = "registry.example/ok/kernel:1", filename = "boot/vmlinux" }
        initrd = { image = "registry.example/ok/initrd:1" }
        kernel_cmdline = { quiet = "", loglevel = 3 }
        root_volume = { id = "os", image = "registry.example/ok/root:1", read_only = true }
        volumes = [{ id = "data", image = "registry.example/ok/data:1", mount_point = "/srv" }]
        [[vm.options.flintlock.interfaces]]
        device = "lan"
        type = "tap"
        bridge = "br7"
        mac = "02:00:00:00:00:AB"
        address = "127.0.0.1/8"
        gateway = "127.0.0.2"
        nameservers = ["127.0.0.3"]"##,
    );
    assert_eq!(ash.wait("Web_1", "running")["ip"], "127.0.0.1");

    let spec = &daemon.only_record()["spec"];
    let source = |name| json!({ "container_source": format!("registry.example/ok/{name}:1") });
    let expected = json!({
        "provider": "firecracker",
        "vcpu": 4,
        "memory_in_mb": 2048,
        "kernel": {
            "image": "registry.example/ok/kernel:1",
            "filename": "boot/vmlinux",
            "cmdline": { "quiet": "", "loglevel": "3" },
            "add_network_config": true,
        },
        "initrd": { "image": "registry.example/ok/initrd:1", "filename": "initrd" },
        "root_volume": { "id": "os", "is_read_only": true, "source": source("root") },
        "additional_volumes": [{ "id": "data", "is_read_only": false, "source": source("data") }],
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&spec[key], value));
    let address = json!({
        "address": "127.0.0.1/8", "gateway": "127.0.0.2/8", "nameservers": ["127.0.0.3"],
    });
    let lan = json!({
        "device_id": "lan", "type": 1, "guest_mac": "02:00:00:00:00:ab", "address": address,
        "overrides": { "bridge_name": "br7" },
    });
    assert_eq!(spec["interfaces"][1], lan);
    assert_eq!(metadata(spec, "user-data"), "#!/bin/sh\necho hush-hush\n");
    assert_has(metadata(spec, "meta-data"), r#""local-hostname":"web-1-a93ef581""#);
    assert_has(metadata(spec, "network-config"), "version: 2");
    assert_has(vendor_data(spec), "hunter2");
    assert_has(vendor_data(spec), "servers='127.0.0.3'");
    assert_has(vendor_data(spec), "ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf");
    assert_has(vendor_data(spec), r#"["/dev/vdb","/srv""#);

    let shown = ash.ok("describe vm Web_1") + &ash.ok("get events") + &cluster["ash"].log();
    for secret in ["hunter2", "hush-hush", TOKEN] {
        assert!(!shown.contains(secret), "{shown}");
    }
}

#[test]
fn macvtap_runs_on_cloud_hypervisor_and_fails_where_that_is_not_enabled() {
    let vm = manifest("db")
        + "options.flintlock.hypervisor = 'cloudhypervisor'\n\
           options.flintlock.interfaces = [{ device = 'eth0', type = 'macvtap' }]";
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    ash.apply(&vm);
    // The daemon pulls for each VM, though this one has the default policy.
    assert_eq!(ash.wait("db", "running")["details"]["pull_policy"], "always");
    assert_eq!(daemon.only_record()["spec"]["interfaces"][0]["type"], 0);

    let daemon = Flintlockd::with(false, &["-hypervisors", "firecracker"]);
    let (_cluster, ash) = host_of(&daemon);
    ash.apply(&vm);
    assert_has(text(&ash.wait("db", "failed")["message"]), "cloudhypervisor isn't available");
    ash.remove("db");
}

#[test]
fn v11_long_names_are_shortened_the_same_way_each_time() {
    let daemon = Flintlockd::start();
    let (mut cluster, ash) = host_of(&daemon);
    let names = ["1", "2"].map(|end| format!("{}{end}", "Build.Machine:".repeat(4)));
    names.iter().for_each(|name| _ = ash.apply(&manifest(name)));
    let uids = names.each_ref().map(|name| followed(&ash.wait(name, "running")));
    let ids = Vec::from_iter(daemon.records().iter().map(|record| text(&record["spec"]["id"])));
    assert!(ids[0] != ids[1] && ids.iter().all(|id| id.starts_with("build-machine-")), "{ids:?}");

    cluster.restart("ash");
    ash.remove(&names[0]);
    assert_eq!(daemon.only_record()["spec"]["uid"], uids[1]);
}

#[test]
fn v11_a_spec_with_no_kernel_is_refused_before_it_is_sent() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    ash.fails("run db --image registry.example/ok/root:1", "options.kernel");
    assert_eq!(daemon.calls("CreateMicroVM"), 0);
}
