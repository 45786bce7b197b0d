//! What a manifest becomes on the Mac, and what the user is told when the Mac refuses.

use super::{LINUX, MACOS, ROOM, StandIn, failure, one_mac, running, status, vm};
use crate::harness::{Cluster, assert_has, eventually};

#[test]
fn one_image_bridged_on_two_hosts_gets_two_macs_and_the_right_resolver() {
    let hosts = [("ash", "127.0.0.2"), ("birch", "127.0.0.3")];
    let (tarts, mut cluster) = (hosts.map(|_| StandIn::new()), Cluster::empty());
    tarts[1].steer("no-guest-agent", "");
    let mut macs = Vec::new();
    for ((host, ip), tart) in hosts.into_iter().zip(&tarts) {
        tart.steer("ip", ip);
        cluster.add(host, &format!("{ROOM}{}", tart.agent_keys()));
        let shoal = cluster.at("ash");
        shoal.apply(&vm(host, MACOS, &format!("host = '{host}'\noptions.tart.bridged = 'en0'")));
        macs.push(tart.config(&running(&shoal, host))["macAddress"].take());
        eventually("it has its address", || (status(&shoal, host)["ip"] == ip).then_some(()));
        assert!(tart.lines("ip").iter().all(|line| !line.ends_with("dhcp")));
    }
    assert_ne!(macs[0], macs[1]);
}

#[test]
fn every_size_and_option_reaches_tart() {
    let (tart, _cluster, shoal) = one_mac();
    let keys = "cpu = 6\nmemory = '12GiB'\ndisk = '100GiB'\n[vm.options.tart]\n\
                random_serial = true\nsoftnet_block = ['0.0.0.0/0']\n\
                softnet_allow = ['192.0.2.0/24', '@host']\n\
                display = '1920x1080'";
    shoal.apply(&vm("mac", MACOS, keys));
    let mac = running(&shoal, "mac");
    let config = tart.config(&mac);
    let size = ["cpuCount", "memorySize", "diskGB"].map(|key| config[key].as_u64().unwrap());
    assert_eq!(size, [6, 12 << 30, 108]);
    assert_ne!(config["ecid"], "the image's");
    assert_eq!(config["display"], "1920x1080");

    let keys = "[vm.options.tart]\nos = 'linux'\nnested = true\nheadless = false\nrosetta = true\n\
                softnet_expose = ['2222:22', '8080:80']\n\
                root_disk = { sync = 'none', caching = 'cached' }";
    shoal.apply(&vm("linux", LINUX, keys));
    let linux = running(&shoal, "linux");
    let expected = [
        format!(
            "run --no-graphics --no-audio --no-clipboard --net-softnet \
             --net-softnet-allow=192.0.2.0/24,@host --net-softnet-block=0.0.0.0/0 {mac}"
        ),
        format!(
            "run --no-audio --no-clipboard --net-softnet --nested --rosetta=rosetta \
             --net-softnet-expose=2222:22,8080:80 --root-disk-opts=sync=none,caching=cached {linux}"
        ),
    ];
    assert_eq!(tart.lines("run"), expected);
}

#[test]
fn host_dirs_reach_tart_as_they_are() {
    let (tart, mut cluster) = (StandIn::new(), Cluster::empty());
    let folder = cluster.path("shared, --nested");
    std::fs::create_dir(&folder).unwrap();
    let rule = format!("host_dirs = [{{ prefix = {folder:?}, read_only = false }}]");
    cluster.add("ash", &format!("{ROOM}{rule}\n{}", tart.agent_keys()));
    let keys = format!(
        "host_dirs = [{{ name = 'a', path = {folder:?}, read_only = true }}, \
                      {{ name = 'b', path = {folder:?}, read_only = false }}]"
    );
    cluster.at("ash").apply(&vm("db", MACOS, &keys));
    let (name, folder) = (running(&cluster.at("ash"), "db"), folder.display());
    assert_has(&tart.lines("run")[0], &format!("--dir=a:{folder}:ro --dir=b:{folder} {name}"));
}

#[test]
fn what_the_mac_refuses_fails_the_vm_with_the_next_step_and_leaks_nothing() {
    let (tart, cluster, shoal) = one_mac();
    tart.steer("no-softnet", "");
    tart.steer("no-rosetta", "");
    let locked = "Error Domain=VZErrorDomain Code=1 \"The virtual machine failed to start.\"";
    tart.steer("boot-error", locked);
    for (keys, part) in [
        ("", "security unlock-keychain"),
        ("options.tart.softnet = true", "put its folder in `env.PATH`"),
        ("options.tart.bridged = '--nested'", "no bridge interfaces matched \"[\"--nested\"]\""),
        ("options.tart.os = 'linux'", "options.os: the image is macOS"),
        ("cpu = 1", "cpu: it is too small for the image"),
        ("memory = '1GiB'", "memory: it is too small for the image"),
        ("disk = '10GiB'", "disk: it is too small for the image"),
        ("options.tart = { os = 'linux', rosetta = true }", "softwareupdate --install-rosetta"),
    ] {
        shoal.apply(&vm("db", if keys.contains("rosetta") { LINUX } else { MACOS }, keys));
        assert_has(failure(&shoal, "db"), part);
        assert!(status(&shoal, "db")["started_at"].is_null());
        shoal.remove("db");
    }
    assert_eq!((tart.vms(), cluster["ash"].jobs()), (vec![], vec![]));
}
