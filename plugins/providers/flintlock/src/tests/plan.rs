use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use shoal_sdk::provider::{Error, Guest, Invocation, Provider, Route, Target};
use shoal_sdk::testing::{Agent, VmBuilder};

use super::{microvm, provider};
use crate::{Flintlock, plan};

const IMAGE: &str = "registry.example/data:1";

#[track_caller]
fn assert_refused(vm: VmBuilder, field: &str) {
    match provider(&Agent::new()).validate(&vm.build()) {
        Err(Error::Invalid(why)) => assert!(why.starts_with(&format!("{field}: ")), "{why}"),
        other => panic!("{field} gave {other:?}"),
    }
}

fn sharing(dirs: Value) -> VmBuilder {
    microvm("db", json!({ "hypervisor": "cloudhypervisor" })).field("host_dirs", dirs)
}

#[test]
fn options_that_would_harm_the_daemon_or_be_ignored_are_refused_by_name() {
    let cloud = "cloudhypervisor";
    let volume = |key: &str, value| json!({ "image": IMAGE, key: value });
    for (options, field) in [
        (json!({ "kernel": null }), "kernel"),
        (json!({ "kernel": { "image": IMAGE } }), "kernel.filename"),
        (json!({ "kernel": { "image": IMAGE, "filename": "a/../../b" } }), "kernel.filename"),
        (json!({ "kernel": { "image": "linux:6", "filename": "k" } }), "kernel.image"),
        (json!({ "initrd": { "image": "https://registry.example/a:1" } }), "initrd.image"),
        (json!({ "initrd": { "image": IMAGE }, "hypervisor": cloud }), "initrd"),
        (json!({ "kernel_cmdline": "console=a console=b" }), "kernel_cmdline"),
        (json!({ "kernel_cmdline": "quiet -- single" }), "kernel_cmdline"),
        (json!({ "kernel_cmdline": { "a": "b c" } }), "kernel_cmdline"),
        (json!({ "kernel_cmdline": { "network-config": "x" } }), "kernel_cmdline"),
        (json!({ "root_volume": { "image": IMAGE } }), "root_volume.image"),
        (json!({ "root_volume": { "mount_point": "/a" } }), "root_volume.mount_point"),
        (
            json!({ "root_volume": { "read_only": true }, "hypervisor": cloud }),
            "root_volume.read_only",
        ),
        (json!({ "volumes": [{}] }), "volumes[0].image"),
        (json!({ "volumes": [volume("id", "root")] }), "volumes[0].id"),
        (json!({ "volumes": [volume("id", "a/b")] }), "volumes[0].id"),
        (json!({ "volumes": [volume("mount_point", "/")] }), "volumes[0].mount_point"),
        (json!({ "interfaces": [] }), "interfaces"),
        (json!({ "interfaces": [{}, { "device": "eth1" }] }), "interfaces[1].device"),
        (json!({ "hypervisor": "xen" }), "hypervisor"),
    ] {
        assert_refused(microvm("db", options), &format!("options.{field}"));
    }
    for (key, value) in [
        ("device", json!("eth0")),
        ("device", json!("Eth-1")),
        ("type", json!("macvtap")),
        ("bridge", json!("")),
        ("mac", json!("01:00:5e:00:00:01")),
        ("mac", json!("AA:FF:00:00:00:01")),
        ("mac", json!("02:00:00:00:00:+1")),
        ("address", json!("192.0.2.7")),
        ("address", json!("192.0.2.7/33")),
        ("gateway", json!("192.0.2.1")),
        ("nameservers", json!(["192.0.2.1"])),
    ] {
        let vm = microvm("db", json!({ "interfaces": [{ key: value }] }));
        assert_refused(vm, &format!("options.interfaces[0].{key}"));
    }
}

#[test]
fn fields_that_it_cannot_honour_are_refused_by_name() {
    let vm = || microvm("db", json!({}));
    let dir = json!({ "name": "cache", "path": "/cache" });
    for (vm, field) in [
        (vm().size(3, 1024), "cpu"),
        (vm().size(34, 1024), "cpu"),
        (vm().size((1 << 32) + 2, 1024), "cpu"),
        (vm().size(2, 1023), "memory"),
        (vm().size(2, 32769), "memory"),
        (vm().disk(1024), "disk"),
        (vm().field("image", Value::Null), "image"),
        (vm().image("registry.example/untagged"), "image"),
        (vm().field("storage_class", "ssd"), "storage_class"),
        (vm().field("user_data", "&".repeat(9000)), "user_data"),
        (vm().field("host_dirs", json!([dir])), "host_dirs"),
        (sharing(json!([dir, dir])), "host_dirs"),
        (sharing(json!([{ "name": "a", "path": "/a", "read_only": true }])), "host_dirs"),
        (sharing(json!([{ "name": "a", "path": "/a,source=/" }])), "host_dirs"),
    ] {
        assert_refused(vm, field);
    }
}

#[test]
fn only_a_daemon_on_loopback_shares_a_folder() {
    let (agent, vm) = (Agent::new(), sharing(json!([{ "name": "a", "path": "/a" }])).build());
    let spec = plan::build_spec(&provider(&agent), &vm).expect("it is accepted");
    let source = spec.volumes[0].source.as_ref().and_then(|source| source.host_dir.as_deref());
    assert_eq!(source, Some("/a"));
    let remote: Flintlock = agent.load(json!({ "endpoint": "east.example:9090" })).expect("valid");
    assert!(matches!(remote.validate(&vm), Err(Error::Invalid(why)) if why.contains("loopback")));
}

#[test]
fn vendor_data_has_the_login_and_mounts_the_right_disk() {
    for (hypervisor, disk) in [("firecracker", "/dev/vdc"), ("cloudhypervisor", "/dev/vdd")] {
        let volumes = json!([{ "image": IMAGE }, { "image": IMAGE, "mount_point": "/srv" }]);
        let vm = microvm("db", json!({ "hypervisor": hypervisor, "volumes": volumes }))
            .field("login", json!({ "username": "ada", "agent_key": "ssh-ed25519 AAAA" }));
        let spec = plan::build_spec(&provider(&Agent::new()), &vm.build()).expect("it is accepted");
        let text = BASE64_STANDARD.decode(&spec.metadata["vendor-data"]).expect("base64");
        let json = text.strip_prefix(b"#cloud-config-archive\n").expect("an archive");
        let entries: Value = serde_json::from_slice(json).expect("JSON");
        let [login, mounts] = [0, 1].map(|at| {
            let text = entries[at]["content"].as_str().expect("text");
            let json = text.strip_prefix("#cloud-config\n").expect("a cloud-config");
            serde_json::from_str::<Value>(json).expect("JSON")
        });
        assert_eq!(mounts["mounts"], json!([[disk, "/srv", "auto", "defaults,nofail"]]));
        assert_eq!(login["user"]["ssh_authorized_keys"], json!(["ssh-ed25519 AAAA"]));
    }
}

#[test]
fn an_id_stays_as_released_since_the_daemon_is_asked_by_it() {
    let mut vm = microvm("Deploy.web-servers-0", json!({})).build();
    vm.uid = "0123456789abcdef-1".into();
    let spec = plan::build_spec(&provider(&Agent::new()), &vm).expect("it is accepted");
    assert_eq!(spec.id, "deploy-web-se-6352ad79");
}

#[test]
fn macs_are_stable_local_and_distinct() {
    let agent = Agent::new();
    let macs = |name| {
        let vm = microvm(name, json!({ "interfaces": [{}, {}] })).build();
        let spec = plan::build_spec(&provider(&agent), &vm).expect("it is accepted");
        Vec::from_iter(spec.interfaces.into_iter().map(|interface| interface.mac))
    };
    let (db, web) = (macs("db"), macs("web"));
    assert_eq!(db, macs("db"));
    assert!(db[0] != db[1] && db[0] != web[0]);
    assert!(db.iter().chain(&web).all(|mac| "26ae".contains(&mac[1..2])), "{db:?} {web:?}");
}

#[test]
fn a_route_leads_only_to_a_port_of_a_static_address() {
    let agent = Agent::new();
    let route = |interfaces: Value, target| {
        let vm = microvm("db", json!({ "interfaces": interfaces })).build();
        provider(&agent).route(&vm, &target)
    };
    let fixed = json!([{}, { "address": "2001:db8::7/64" }]);
    let tcp = Route::Tcp("[2001:db8::7]:22".into());
    assert_eq!(route(fixed.clone(), Target::Port(22)), Ok(Some(tcp)));
    assert_eq!(route(fixed, Target::Exec(Invocation::new(["true"]))), Ok(None));
    assert_eq!(route(json!([{}]), Target::Port(22)), Ok(None));
}

#[test]
fn an_endpoint_is_a_host_and_a_port_with_tls_unless_it_says_otherwise() {
    let agent = Agent::new();
    let read = |text: &str| {
        agent.load::<Flintlock>(json!({ "endpoint": text })).map(|one| one.endpoint.to_string())
    };
    assert_eq!(read("[::1]:9090"), Ok("https://[::1]:9090".into()));
    assert_eq!(read("http://east.example:9090/"), Ok("http://east.example:9090".into()));
    for text in ["east.example", "grpc://a:1", "a:1/path", "ada:hunter2@a:1"] {
        let error = read(text).expect_err(text).to_string();
        assert!(error.starts_with("settings.endpoint: ") && !error.contains("hunter2"), "{error}");
    }
}
