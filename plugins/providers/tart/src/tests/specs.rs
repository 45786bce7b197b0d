//! What is refused, and what the rest becomes.

use shoal_sdk::agent::{Exit, Fault};
use shoal_sdk::provider::{Amount, Error, Goal, Provider};
use shoal_sdk::testing::{json, vm};

use super::{FQN, Host, IMAGE, key, mac};
use crate::{SLOTS, Tart, inventory};

#[test]
fn a_spec_is_refused_by_its_field() {
    let host = Host::new();
    let with = |options| mac("db").options(options);
    let sharing =
        |name, path| mac("db").field("host_dirs", json!([{ "name": name, "path": path }]));
    let keyed = json!({ "username": "admin", "ssh_keys": ["ssh-ed25519 AAAA"] });
    for (vm, field) in [
        (vm("db"), "image"),
        (vm("db").image("no-such-local-vm"), "image"),
        (mac("db").size(65_536, 1024), "cpu"),
        (mac("db").disk(60 << 20), "disk"),
        (mac("db").field("user_data", "#cloud-config"), "user_data"),
        (mac("db").field("login", keyed), "login.ssh_keys"),
        (sharing("https", "/srv"), "host_dirs"),
        (sharing("src", "/srv/a:b"), "host_dirs"),
        (sharing("src", "/srv/a,ro"), "host_dirs"),
        (sharing("src", "/srv/a,tag=b"), "host_dirs"),
        (with(json!({ "os": "windows" })), "options.os"),
        (with(json!({ "nested": true })), "options.nested"),
        (with(json!({ "os": "linux", "suspendable": true })), "options.suspendable"),
        (with(json!({ "os": "linux", "random_serial": true })), "options.random_serial"),
        (with(json!({ "bridged": "" })), "options.bridged"),
        (with(json!({ "bridged": "en0", "softnet_block": ["0.0.0.0/0"] })), "options.bridged"),
        (with(json!({ "softnet_allow": ["192.0.2.0/24,0.0.0.0/0"] })), "options.softnet_allow"),
        (with(json!({ "softnet_block": ["192.0.2.0/33"] })), "options.softnet_block"),
        (with(json!({ "softnet_allow": ["@gateway"] })), "options.softnet_allow"),
        (with(json!({ "softnet_expose": ["22"] })), "options.softnet_expose[0]"),
        (with(json!({ "softnet_expose": ["1:2,3:4"] })), "options.softnet_expose[0]"),
        (with(json!({ "softnet_expose": ["80:80", "80:81"] })), "options.softnet_expose"),
        (with(json!({ "bridged": "en0", "softnet_expose": ["80:80"] })), "options.bridged"),
        (with(json!({ "rosetta": true })), "options.rosetta"),
        (with(json!({ "serial_console": true })), "options.serial_console"),
        (with(json!({ "display": "1920" })), "options.display"),
        (with(json!({ "display": "0x1080" })), "options.display"),
        (with(json!({ "vnc": true, "headless": false })), "options.vnc"),
        (with(json!({ "root_disk": { "sync": "none,ro" } })), "options.root_disk.sync"),
        (with(json!({ "disks": [{}] })), "options.disks[0]"),
        (with(json!({ "disks": [{ "size": 50 }] })), "options.disks[0].size"),
        (with(json!({ "disks": [{ "size": "1GiB", "file": "a" }] })), "options.disks[0]"),
        (with(json!({ "disks": [{ "file": "/dev/disk0" }] })), "options.disks"),
        (with(json!({ "disks": [{ "image": "disk.img" }] })), "options.disks"),
        (with(json!({ "disks": [{ "image": "nbd://a/b" }] })), "options.disks"),
    ] {
        let error = host.tart.validate(&vm.build()).unwrap_err();
        let start = format!("{field}: ");
        assert!(matches!(&error, Error::Invalid(text) if text.starts_with(&start)), "{error:?}");
    }
}

#[test]
fn an_image_is_never_a_flag_a_path_or_another_vms_disk() {
    let host = Host::new();
    host.state.set(Some("stopped"));
    let check = |image: &str| host.tart.validate(&vm("db").image(image).build());
    for image in ["base 15.2", "localhost:5000/a/b-c", "registry.example/a:15.2_b", FQN] {
        assert!(check(image).is_ok(), "{image}");
    }
    let other = inventory::name(&mac("other").build());
    let both = FQN.replace('@', ":15@");
    for image in ["--help", "..", "a/../b", "/a", "a/", "a:b/c", "a/b@sha256:1", &both, &other] {
        assert!(matches!(check(image), Err(Error::Invalid(_))), "{image}");
    }
    assert!(matches!(check(&other.to_uppercase()), Err(Error::Invalid(_))));
}

#[test]
fn a_macos_guest_costs_one_slot_however_it_asks() {
    let host = Host::new();
    for (vm, cost) in [
        (mac("db"), vec![Amount::new(SLOTS, 1)]),
        (mac("db").field("resources", json!({ SLOTS: 1 })), vec![]),
        (mac("db").options(json!({ "os": "linux" })), vec![]),
    ] {
        assert_eq!(host.tart.validate(&vm.build()), Ok(cost));
    }
}

#[test]
fn the_hosts_audio_and_clipboard_are_shared_only_if_it_says_so() {
    let mut host = Host::new();
    host.tart = host.agent.load(json!({ "share_audio": true, "share_clipboard": true })).unwrap();
    let db = host.boot(mac("db").options(json!({ "headless": false })));
    assert_eq!(host.calls("run")[0].args, ["run", &inventory::name(&db)]);
}

#[test]
fn a_vm_can_decline_the_audio_and_the_clipboard_that_its_host_shares() {
    let mut host = Host::new();
    host.tart = host.agent.load(json!({ "share_audio": true, "share_clipboard": true })).unwrap();
    host.boot(mac("db").options(json!({ "no_audio": true, "no_clipboard": true })));
    assert_eq!(host.calls("run")[0].args[2..4], ["--no-audio", "--no-clipboard"]);
}

#[test]
fn host_dirs_become_shares() {
    let host = Host::new();
    let dirs = json!([
        { "name": "a", "path": "/srv/x, y", "read_only": true },
        { "name": "b", "path": "/srv/z", "read_only": false },
    ]);
    host.boot(mac("db").field("host_dirs", dirs));
    assert_eq!(host.calls("run")[0].args[4..6], ["--dir=a:/srv/x, y:ro", "--dir=b:/srv/z"]);
}

#[test]
fn always_pulls_a_cached_tag_and_clones_what_it_then_means() {
    let (host, mut db) = (Host::new(), mac("db").field("pull_policy", "always").build());
    assert_eq!(host.step(&mut db, Goal::Running).message, format!("pulling {IMAGE}"));
    let moved = FQN.replace("0123", "3210");
    host.agent.program(["tart", "fqn"], moved.clone());
    host.agent.end_job(&format!("{}.pull", key(&db)), Exit::Code(0));
    assert_eq!(host.step(&mut db, Goal::Running).image_fqn.as_ref(), Some(&moved));
    assert_eq!(host.calls("clone")[0].args[1], moved);
}

#[test]
fn a_login_goes_only_to_its_own_registry() {
    let mut host = Host::new();
    let login = json!({ "username": "ci", "password_secret": "token" });
    host.agent.secret("token", "sesame");
    host.tart = host.agent.load(json!({ "registries": { "other.example": login } })).unwrap();
    assert!(host.step(&mut mac("db").build(), Goal::Running).message.starts_with("cloning"));
    assert_eq!(host.calls("clone")[0].env, [("CI".into(), "1".into())]);

    for registries in [json!({ "https://a": {} }), json!({ "a": { "username": "ci" } })] {
        let error = host.agent.load::<Tart>(json!({ "registries": registries })).err().unwrap();
        assert!(error.to_string().starts_with("settings: registries"), "{error}");
    }
}

#[test]
fn a_host_without_tart_is_told_so() {
    let host = Host::new();
    host.agent.program_with(["tart"], |_| Err(Fault::NotFound("no program".into())));
    assert!(host.tart.describe().unwrap_err().to_string().starts_with("tart is not installed"));
}

#[test]
fn a_tart_that_is_too_old_is_refused() {
    let host = Host::new();
    let describe = |version: &str| {
        host.agent.program(["tart", "--version"], format!("{version}\n"));
        host.tart.describe().map(|description| description.backend)
    };
    for old in ["1.14.0", "2.9.0", "2.18.4"] {
        let advice = format!("tart {old} is too old; install 2.18.5 or later");
        assert_eq!(describe(old), Err(Error::try_again(advice)));
    }
    for new in ["2.18.5", "2.100.0", "3.0.0", "SNAPSHOT"] {
        assert_eq!(describe(new), Ok(format!("tart {new}")));
    }
}

#[test]
fn a_lent_guest_is_behind_softnet_unless_its_offer_chooses_a_network() {
    for (is_lent, options, has_softnet) in [
        (true, json!({}), true),
        (true, json!({ "softnet": false }), false),
        (true, json!({ "bridged": "en0" }), false),
        (false, json!({}), false),
    ] {
        let host = Host::new();
        host.launch(&mut mac("db").options(options).field("lent", is_lent).build());
        let args = &host.calls("run")[0].args;
        assert_eq!(args.iter().any(|arg| arg == "--net-softnet"), has_softnet, "{args:?}");
    }
}
