//! The built-in providers that run real VMs, each against its back end or a stand-in for that.

mod flintlock;
mod openstack;
mod qemu;
mod tart;

use serde_json::json;

use crate::harness::Cluster;
#[cfg(target_os = "linux")]
pub(crate) use qemu::network::{fetch, serve_everywhere};
pub(crate) use tart::StandIn;

/// The OpenStack test calls this, since a lab is too slow to start twice.
fn one_cluster_places_vms_on_all_four(cloud: &openstack::Lab) {
    let (mac, metal, emulator) =
        (tart::StandIn::new(), flintlock::Flintlockd::start(), qemu::Lab::start());
    let room =
        "capacity = { cpu = 8, memory = '16GiB' }\ndefaults = { cpu = 1, memory = '160MiB' }\n";
    let mut cluster = Cluster::of(&["mac"], &format!("{room}{}", mac.agent_keys()));
    cluster.add("metal", &format!("{room}{}", metal.provider()));
    cluster.add("linux", &format!("{room}{}{}", emulator.provider(), cloud.remote("cloud")));
    let vms = [
        ("tart", "mac", mac.vm_keys()),
        ("flintlock", "metal", flintlock::VM_KEYS.into()),
        ("qemu", "linux", emulator.vm()),
        ("openstack", "cloud", openstack::Lab::VM.into()),
    ];
    let shoal = cluster.at("metal");
    for (provider, _, keys) in &vms {
        shoal.apply(&format!("[[vm]]\nname = 'on-{provider}'\nprovider = '{provider}'\n{keys}"));
    }
    for (provider, host, _) in &vms {
        let status = shoal.wait(&format!("on-{provider}"), "running");
        assert_eq!(
            json!([status["host"], status["provider"], status["simulated"]]),
            json!([host, provider, false])
        );
    }
    vms.iter().for_each(|(provider, ..)| shoal.remove(&format!("on-{provider}")));
    assert_eq!((mac.vms().len(), metal.records().len(), cluster["linux"].jobs().len()), (0, 0, 0));
}
