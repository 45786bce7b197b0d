//! Volumes, ports and addresses in the states that the lab does not reach.

use shoal_sdk::provider::Provider;

use super::*;
use crate::owner;

const CINDER: &str = "https://cinder.example/v3/p1";

impl Cloud {
    fn with_cinder() -> Self {
        let cloud = Self::new();
        let key = "block_storage_endpoint_override: 'https://cinder.example', auth:";
        cloud.agent.secret("clouds", CLOUDS.replacen("auth:", key, 1));
        cloud.agent.http("GET", &format!("{CINDER}/types"), 200, r#"{ "volume_types": [] }"#);
        cloud.agent.http("POST", &format!("{CINDER}/volumes"), 202, "{}");
        cloud.agent.http("DELETE", &format!("{CINDER}/*"), 202, "");
        cloud.offer_volumes(&[]);
        cloud
    }

    fn offer_volumes(&self, volumes: &[Value]) {
        let page = json!({ "volumes": volumes }).to_string();
        self.agent.http("GET", &format!("{CINDER}/volumes/detail*"), 200, page);
    }

    fn attach(&self, server: &str) {
        let all = json!({ "attachments": [{ "id": "a1", "volume_id": "v1", "instance": server }] });
        self.agent.http("GET", &format!("{CINDER}/attachments*"), 200, all.to_string());
    }

    /// A VM whose server `s1` ran on the volume `v1`, and has gone.
    fn bereft(&self) -> Vm {
        let mut vm = on_volume();
        self.offer_volumes(&[volume(&vm, "v1", "available")]);
        self.state(&mut vm, Goal::Running);
        self.set("s1", json!({ "status": "ACTIVE" }));
        assert_eq!(self.state(&mut vm, Goal::Running), State::Running);
        self.servers.take();
        vm
    }

    fn deletes(&self) -> Vec<String> {
        let path = |one: Request| one.url.split_once(".example").unwrap().1.to_owned();
        self.sent("DELETE", "").into_iter().map(path).collect()
    }
}

fn on_volume() -> Vm {
    vm("a").size(1, 512).image("debian").options(json!({ "boot_volume": true })).build()
}

fn volume(vm: &Vm, id: &str, status: &str) -> Value {
    let marks = json!({ "shoal:owner": owner::tag(), "shoal:vm": vm.uid, "shoal:slot": "boot" });
    json!({ "id": id, "status": status, "size": 10, "metadata": marks })
}

#[test]
fn a_vm_is_not_absent_while_its_volume_may_yet_be_made() {
    let (cloud, mut vm) = (Cloud::with_cinder(), on_volume());
    cloud.agent.http("POST", &format!("{CINDER}/volumes"), 504, "Gateway Timeout");
    assert_error(cloud.step(&mut vm, Goal::Running), Error::TryAgain, "504");
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    assert_eq!(cloud.sent("POST", "/volumes").len(), 1);
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    cloud.offer_volumes(&[volume(&vm, "v1", "available")]);
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    cloud.offer_volumes(&[]);
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Absent);
    assert_eq!(cloud.deletes(), ["/v3/p1/volumes/v1"]);
}

#[test]
fn what_nova_leaves_behind_is_removed_but_for_a_port_with_a_name() {
    let cloud = Cloud::with_cinder();
    let mut vm = cloud.bereft();
    let port = |id, name| json!({ "id": id, "name": name, "network_id": "n1", "device_id": "s1" });
    let ports = json!({ "ports": [port("novas", ""), port("theirs", "uplink")] });
    cloud.agent.http("GET", &format!("{NEUTRON}/ports*"), 200, ports.to_string());
    cloud.agent.http("DELETE", &format!("{NEUTRON}/ports/*"), 204, "");
    cloud.offer_volumes(&[volume(&vm, "v1", "in-use")]);
    cloud.attach("s1");
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    assert_eq!(cloud.deletes(), ["/v2.0/ports/novas", "/v3/p1/attachments/a1"]);
}

#[test]
fn a_volume_that_was_moved_or_restored_elsewhere_is_not_deleted() {
    let cloud = Cloud::with_cinder();
    let mut vm = cloud.bereft();
    let mut restored = volume(&vm, "v2", "available");
    restored["metadata"]["src_backup_id"] = "b1".into();
    cloud.offer_volumes(&[volume(&vm, "v1", "in-use"), restored]);
    cloud.servers.borrow_mut().push(json!({ "id": "theirs", "status": "ACTIVE" }));
    cloud.attach("theirs");
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Absent);
    assert_eq!(cloud.deletes(), ["/v3/p1/volumes/v1/metadata/shoal:vm"]);
}

#[test]
fn a_volume_that_is_detached_from_a_shelved_server_outlives_the_vm() {
    let (cloud, mut vm) = (Cloud::with_cinder(), on_volume());
    cloud.offer_volumes(&[volume(&vm, "v1", "available")]);
    cloud.state(&mut vm, Goal::Running);
    let server = |status, volumes| json!({ "status": status, "os-extended-volumes:volumes_attached": volumes });
    cloud.set("s1", server("ACTIVE", json!([{ "id": "v1", "delete_on_termination": true }])));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Running);

    cloud.set("s1", server("SHELVED_OFFLOADED", json!([])));
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    assert_eq!(cloud.deletes(), ["/v3/p1/volumes/v1/metadata/shoal:vm", "/v2.1/servers/s1"]);
}

#[test]
fn a_volume_that_outlives_its_server_stays_until_the_vm_is_deleted() {
    let cloud = Cloud::with_cinder();
    let mut vm = cloud.bereft();
    let report = cloud.step(&mut vm, Goal::Running).unwrap();
    assert_eq!((report.state, cloud.deletes().len()), (State::Failed, 0));
    assert!(report.message.contains("the volumes v1 go when"), "{}", report.message);
    assert_eq!(cloud.provider.list().unwrap()[0].uid, vm.uid);

    // Without the record too, as after the agent's disk was lost.
    shoal_sdk::agent::notes::set(&vm, "server", &json!({})).unwrap();
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    assert_eq!(cloud.deletes(), ["/v3/p1/volumes/v1"]);
}

#[test]
fn the_cheapest_flavor_wins_even_if_it_needs_a_volume() {
    let cloud = Cloud::with_cinder();
    let flavors = [flavor("bare", 1, 512, 0), flavor("costly", 64, 262_144, 900)];
    cloud.nova("GET", "/flavors/detail", 200, json!({ "flavors": flavors }));
    assert_eq!(cloud.state(&mut small("a"), Goal::Running), State::Starting);
    assert_eq!(body(&cloud.sent("POST", "/volumes")[0])["volume"]["imageRef"], "i1");

    let mut local = vm("b").image("debian").options(json!({ "boot_volume": false })).build();
    cloud.state(&mut local, Goal::Running);
    assert_eq!(body(&cloud.sent("POST", "/servers")[0])["server"]["flavorRef"], "id-costly");
}

#[test]
fn an_address_that_cannot_be_bound_holds_the_vm_back_and_destroys_nothing() {
    let cloud = Cloud::new();
    let mut vm = vm("a").image("debian").options(json!({ "floating_ip": true })).build();
    let mark = format!("{} shoal-vm-{}", owner::tag(), vm.uid);
    for (key, item) in [
        ("networks", json!({ "id": "n0", "name": "public" })),
        ("ports", json!({ "id": "p", "network_id": "n1", "device_id": "s1" })),
        (
            "floatingips",
            json!({ "id": "f", "floating_ip_address": "203.0.113.7", "description": mark }),
        ),
    ] {
        cloud.agent.http(
            "GET",
            &format!("{NEUTRON}/{key}*"),
            200,
            json!({ key: [item] }).to_string(),
        );
    }
    let refusal = json!({ "NeutronError": { "message": "External network n0 is not reachable" } });
    cloud.agent.http("PUT", &format!("{NEUTRON}/floatingips/f"), 404, refusal.to_string());
    cloud.state(&mut vm, Goal::Running);
    cloud.set("s1", json!({ "status": "ACTIVE" }));
    assert_error(
        cloud.step(&mut vm, Goal::Running),
        Error::TryAgain,
        "not reachable; add a router",
    );

    cloud.agent.http("PUT", &format!("{NEUTRON}/floatingips/f"), 200, "{}");
    assert_eq!(cloud.step(&mut vm, Goal::Running).unwrap().ip.as_deref(), Some("203.0.113.7"));
    let addresses = format!("{NEUTRON}/floatingips*");
    cloud.agent.http("GET", &addresses, 500, "{}");
    cloud.agent.advance(Duration::from_secs(60));
    assert_eq!(cloud.step(&mut vm, Goal::Running).unwrap().ip.as_deref(), Some("203.0.113.7"));
    // Neutron does not show it as bound to this server, as when somebody has moved it.
    cloud.agent.http("GET", &addresses, 200, json!({ "floatingips": [] }).to_string());
    assert_eq!(cloud.step(&mut vm, Goal::Running).unwrap().ip, None);
    assert_eq!(cloud.deletes(), [""; 0]);
}

#[test]
fn a_volume_that_is_never_made_is_given_up() {
    let (cloud, mut vm) = (Cloud::with_cinder(), on_volume());
    cloud.offer_volumes(&[volume(&vm, "v1", "creating")]);
    cloud.state(&mut vm, Goal::Running);
    cloud.agent.advance(Duration::from_secs(1800));
    for _ in 0..2 {
        assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    }
    assert_eq!(cloud.deletes(), ["/v3/p1/volumes/v1"]);
    cloud.offer_volumes(&[]);
    assert_error(cloud.step(&mut vm, Goal::Running), Error::Failed, "v1 as creating after 30m");
}

#[test]
fn a_vm_that_made_nothing_goes_though_the_cloud_has_no_volumes_or_addresses_to_list() {
    let cloud = Cloud::with_cinder();
    cloud.agent.http("GET", &format!("{CINDER}/volumes/detail*"), 403, "{}");
    cloud.agent.http("GET", &format!("{NEUTRON}/floatingips*"), 404, "{}");
    assert_eq!(cloud.state(&mut small("a"), Goal::Deleted), State::Absent);
}

#[test]
fn a_vm_boots_on_the_disk_that_it_has_if_the_cloud_refuses_a_larger_one() {
    let (cloud, mut vm) = (Cloud::with_cinder(), on_volume());
    cloud.offer_volumes(&[volume(&vm, "v1", "available")]);
    cloud.state(&mut vm, Goal::Running);
    let attached = json!([{ "id": "v1" }]);
    cloud.set(
        "s1",
        json!({ "status": "SHUTOFF", "os-extended-volumes:volumes_attached": attached }),
    );
    cloud.agent.http("POST", &format!("{CINDER}/volumes/v1/action"), 413, "over the quota");
    (vm.boot, vm.disk_mib) = (1, Some(99 << 10));
    for _ in 0..2 {
        assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    }
    assert_eq!(body(&cloud.sent("POST", "/s1/action")[0]), json!({ "os-start": null }));
    cloud.set("s1", json!({ "status": "ACTIVE" }));
    let report = cloud.step(&mut vm, Goal::Running).unwrap();
    assert_eq!(report.state, State::Running);
    assert!(report.message.contains("still 10 GiB, until a later boot: Cinder answered 413"));

    vm.boot = 2;
    cloud.set("s1", json!({ "status": "SHUTOFF" }));
    cloud.state(&mut vm, Goal::Running);
    assert_eq!(cloud.sent("POST", "/v1/action").len(), 2);
}
