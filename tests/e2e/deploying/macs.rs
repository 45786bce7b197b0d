//! What stops a headless Mac, with stand-ins for tart and for the programs of macOS. A test in
//! a sandbox is root there.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Checkup;
use crate::harness::{Cluster, PYTHON, Shoal, assert_has, eventually, in_sandbox, sh, shoal, text};
use crate::providers::StandIn;

const PROGRAMS: [&str; 6] = ["sw_vers", "who", "sudo", "security", "plutil", "defaults"];
const PREFERENCES: &str = "Library/Preferences/SystemConfiguration";
const EXEMPTING: &str = "defaults write com.apple.network.local-network AllowedEthernet";

struct Mac {
    root: PathBuf,
    path: String,
}

impl Mac {
    fn new(cluster: &Cluster, version: &str) -> Self {
        let root = cluster.path("mac");
        let bin = root.join("bin");
        let mac = Self { path: format!("{}:{}", bin.display(), env("PATH")), root };
        let stand_in =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/stand-ins/macos/program.py");
        let (root, python) = (&mac.root, &*PYTHON);
        for name in PROGRAMS {
            mac.install(name, &format!("MAC={root:?} exec {python:?} {stand_in:?} {name} \"$@\""));
        }
        mac.write("version", version);
        mac.write("who", "");
        mac
    }

    fn write(&self, file: &str, content: &str) {
        let file = self.root.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    fn install(&self, name: &str, script: &str) {
        self.write(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
        let mode = Permissions::from_mode(0o755);
        fs::set_permissions(self.root.join("bin").join(name), mode).unwrap();
    }

    fn write_plist(&self, file: &str, value: Value) {
        self.write(file, &value.to_string());
        let convert = "import json, plistlib, sys; value = json.load(open(sys.argv[1])); \
                       plistlib.dump(value, open(sys.argv[1], \"wb\"))";
        sh(&format!("{:?} -c '{convert}' {:?}", *PYTHON, self.root.join(file)));
    }

    fn serve_subnet(&self, address: &str) {
        let subnet = json!({ "net_address": address, "net_mask": "255.255.255.0" });
        self.write_plist("etc/bootpd.plist", json!({ "Subnets": [subnet] }));
    }

    fn shoal(&self, dir: &Path) -> Shoal {
        shoal().env("PATH", self.path.clone()).before(["--dir", dir.to_str().unwrap()])
    }

    /// Starts `ash` on this Mac, with these keys.
    fn start(&self, cluster: &mut Cluster, keys: &str) {
        cluster.prepare("ash", keys);
        cluster.agent_mut("ash").launcher = vec!["env".into(), format!("PATH={}", self.path)];
        cluster.enrol("ash");
    }
}

fn env(name: &str) -> String {
    std::env::var(name).unwrap()
}

#[test]
fn c13_init_and_service_install_name_each_obstacle_with_its_remedy() {
    in_sandbox("true", || {
        let cluster = Cluster::empty();
        let (mac, dir) = (Mac::new(&cluster, "15.4.1"), cluster.path("ash"));
        mac.install("tart", "echo 2.35.0");
        mac.install("launchctl", "exit 1");
        mac.write("dev/console", "");
        let (ash, root) = (mac.shoal(&dir), mac.root.display());
        let install = format!("service install --manager launchd --root {root}");
        for said in [ash.run("init --name ash --listen 127.0.0.1:7440"), ash.run(&install)] {
            for remedy in ["sudo chown -R USER", "DHCPLeaseTimeSecs -int 600", EXEMPTING] {
                assert_has(&said.stderr, remedy);
            }
        }

        let exempt = json!({ "AllowedEthernetLocalNetworkAddresses": ["192.168.0.0/16"] });
        let domain = "var/root/Library/Preferences/com.apple.network.local-network.plist";
        mac.write_plist(domain, exempt);
        let short = json!({ "bootpd": { "DHCPLeaseTimeSecs": 600 } });
        mac.write_plist(&format!("{PREFERENCES}/com.apple.InternetSharing.default.plist"), short);
        let said = ash.run(&install).stderr;
        assert!(!said.contains("defaults write") && said.contains("root cannot start"), "{said}");
        Checkup::by(&ash).expect("macos user", "fault", &["chown"]).expect(
            "macos dhcp",
            "ok",
            &["10 minutes"],
        );

        mac.write("version", "14.7");
        assert!(!ash.run(&install).stderr.contains("macos"));
    });
}

/// Only a real root can give a directory to another user.
#[test]
fn c14_service_install_tells_of_its_user_s_locked_keychain_unless_that_user_is_logged_in() {
    let cluster = Cluster::empty();
    let (mac, dir) = (Mac::new(&cluster, "26.0"), cluster.path("ash"));
    mac.install("tart", "echo 2.35.0");
    mac.install("launchctl", "exit 1");
    mac.write("dev/console", "");
    mac.shoal(&dir).ok("init --name ash --listen 127.0.0.1:7440");
    if rustix::process::geteuid().is_root() {
        sh(&format!("chown -R nobody {dir:?}"));
    }
    let user = shoal_os::users::User::owning(&dir).unwrap().name();
    let install = format!("service install --manager launchd --root {}", mac.root.display());
    let is_told = || mac.shoal(&dir).run(&install).stderr.contains("security unlock-keychain");
    mac.write("who", &format!("{user} ttys000 Jan 4 09:00\nother console Jan 4 08:00"));
    assert!(is_told());
    mac.write("who", &format!("{user}   console  Jan 4 08:00"));
    assert!(!is_told());
    mac.write("who", "");
    mac.write("unlocked", "");
    assert!(!is_told());
}

#[test]
fn c16_init_grants_the_subnet_that_the_mac_has_and_doctor_sees_it_move() {
    let cluster = Cluster::empty();
    let mac = Mac::new(&cluster, "14.7");
    mac.install("tart", "echo 2.35.0");
    let granted_to = |name: &str| {
        mac.shoal(&cluster.path(name)).ok("init --name ash --listen 127.0.0.1:7440");
        fs::read_to_string(cluster.path(name).join("agent.toml")).unwrap()
    };
    assert_has(granted_to("usual"), r#"sockets = ["192.168.64.0/24:*"]"#);
    let wide = json!({ "Shared_Net_Address": "172.20.0.1", "Shared_Net_Mask": "255.255.0.0" });
    mac.write_plist(&format!("{PREFERENCES}/com.apple.vmnet.plist"), wide);
    assert_has(granted_to("configured"), r#"sockets = ["172.20.0.0/16:*"]"#);
    mac.serve_subnet("192.168.2.0");
    assert_has(granted_to("served"), r#"sockets = ["192.168.2.0/24:*"]"#);

    let ash = mac.shoal(&cluster.path("served"));
    Checkup::by(&ash).expect("macos subnet", "ok", &["192.168.2.0/24"]);
    mac.serve_subnet("192.168.65.0");
    let line = r#"sockets = ["192.168.2.0/24:*", "192.168.65.0/24:*"]"#;
    Checkup::by(&ash).expect("macos subnet", "warning", &[line]);
}

#[test]
fn c13_c16_a_guest_that_is_denied_or_has_no_route_gets_the_remedy() {
    in_sandbox("ip link add type bridge", || {
        sh("ip link add bridge100 type bridge; ip address add 192.168.2.1/24 dev bridge100
            ip link set bridge100 up; ip route add unreachable 192.168.2.7");
        let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
        tart.steer("ip", "192.168.2.7");
        let keys = format!("capacity = {{ cpu = 8, memory = '32GiB' }}\n{}", tart.agent_keys());
        Mac::new(&cluster, "15.4.1").start(&mut cluster, &keys);
        let ash = cluster.at("ash");
        Checkup::by(&ash).expect("macos local-network", "ok", &[]);
        let login = "login = { username = 'admin', password = 'admin' }";
        ash.apply(&format!("[[vm]]\nname = 'db'\n{login}\n{}", tart.vm_keys()));
        let says = |part: &str| {
            let message = || text(&ash.json("get vm db")["status"]["message"]);
            eventually(part, || message().contains(part).then_some(()));
        };
        says(r#""192.168.2.0/24:*"]"#);

        cluster["ash"].configure(&keys.replace("127.0.0.0/8", "192.168.2.0/24"));
        cluster["ash"].locally().ok("reload");
        says("Local Network privacy");
        Checkup::by(&ash).expect("macos local-network", "warning", &["192.168.2.7:22", EXEMPTING]);
    });
}
