use shoal_sdk::agent::Fault;
use shoal_sdk::provider::{Delay, Guest, Provider, Route, Target};

use super::*;
use crate::record::DOUBT;

fn lose_reply(cloud: &Cloud, vm: &mut Vm) -> Request {
    cloud
        .agent
        .http_with("POST", &format!("{NOVA}/servers"), |_| Err(Fault::Io("timed out".into())));
    assert_error(cloud.step(vm, Goal::Running), Error::TryAgain, "timed out");
    cloud.serve_servers();
    cloud.agent.restart();
    cloud.sent("POST", "/servers").remove(0)
}

fn actions(cloud: &Cloud) -> Vec<String> {
    let name = |request| body(request).as_object().unwrap().keys().next().unwrap().clone();
    cloud.sent("POST", "/action").iter().map(name).collect()
}

#[test]
fn an_unanswered_create_is_waited_for_and_a_late_twin_is_deleted() {
    let (cloud, mut vm) = (Cloud::new(), small("a"));
    let lost = lose_reply(&cloud, &mut vm);
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    assert_eq!(cloud.sent("POST", "/servers").len(), 1);

    cloud.agent.advance(DOUBT);
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    build(&cloud.servers, &lost);
    assert_eq!((cloud.ids().len(), cloud.provider.list().unwrap().len()), (2, 1));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    assert_eq!(cloud.ids(), ["s1"]);
}

#[test]
fn a_server_that_is_listed_on_two_pages_is_not_its_own_twin() {
    let cloud = Cloud::new();
    let (mut vm, servers) = (cloud.running("a"), cloud.servers.clone());
    cloud.agent.http_with("GET", &format!("{NOVA}/servers/detail*"), move |request| {
        let rel = if request.url.contains("marker") { "previous" } else { "next" };
        let page = json!({ "servers": *servers.borrow(), "servers_links": [{ "rel": rel }] });
        Ok(response(200, page.to_string()))
    });
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Running);
    assert!(cloud.sent("GET", "/detail").last().unwrap().url.contains("marker=s1"));
    assert_eq!(cloud.ids(), ["s1"]);
}

#[test]
fn a_vm_is_not_absent_while_its_create_may_yet_land() {
    let (cloud, mut vm) = (Cloud::new(), small("a"));
    let lost = lose_reply(&cloud, &mut vm);
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    build(&cloud.servers, &lost);
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Absent);
    assert_eq!(cloud.ids(), [""; 0]);
}

#[test]
fn only_a_clear_refusal_ends_the_doubt() {
    for (status, message, kind, afterwards) in [
        (403, "Quota exceeded for cores", Error::NoRoom as fn(_) -> _, State::Absent),
        (403, "Maximum number of ports exceeded", Error::NoRoom, State::Absent),
        (403, "Project p1 is over a limit for [servers]", Error::NoRoom, State::Absent),
        (403, "Ports: 9 is over the limit: 5", Error::NoRoom, State::Absent),
        (409, "Multiple possible networks found", Error::Invalid, State::Absent),
        (429, "Slow down", Error::TryAgain, State::Absent),
        (504, "Gateway Timeout", Error::TryAgain, State::Stopping),
    ] {
        let (cloud, mut vm) = (Cloud::new(), small("a"));
        cloud.nova("POST", "/servers", status, json!({ "fault": { "message": message } }));
        assert_error(cloud.step(&mut vm, Goal::Running), kind, message);
        assert_eq!(cloud.state(&mut vm, Goal::Deleted), afterwards);
    }
}

#[test]
fn a_server_that_fails_to_build_is_deleted_before_its_cause_is_given() {
    for (fault, kind) in [
        ("No valid host was found", Error::NoRoom as fn(_) -> _),
        ("Quota exceeded for instances", Error::NoRoom),
        ("Project p1 is over a limit for [class:VCPU]", Error::NoRoom),
        ("Build aborted: No fixed IP addresses available for network: n1", Error::NoRoom),
        ("Exceeded maximum number of retries", Error::Failed),
        ("Build of instance aborted: Image is unacceptable", Error::Failed),
    ] {
        let (cloud, mut vm) = (Cloud::new(), small("a"));
        assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
        cloud.set("s1", json!({ "status": "ERROR", "fault": { "message": fault } }));
        assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
        cloud.agent.restart();
        for _ in 0..2 {
            assert_error(cloud.step(&mut vm, Goal::Running), kind, fault);
            assert_eq!(cloud.ids(), [""; 0]);
        }
        vm.boot += 1;
        assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
        assert_eq!(cloud.ids().len(), 1);
    }
}

#[test]
fn a_server_that_has_run_unseen_keeps_its_disk_through_an_error() {
    let (cloud, mut vm) = (Cloud::new(), small("a"));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    let launched = "2026-01-01T00:00:00.000000";
    cloud.set("s1", json!({ "status": "ERROR", "OS-SRV-USG:launched_at": launched }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Failed);
    assert_eq!(cloud.ids(), ["s1"]);
}

#[test]
fn a_server_that_has_run_keeps_its_disk_through_an_error() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.set("s1", json!({ "status": "ERROR", "fault": { "message": "the host failed" } }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Failed);
    vm.boot += 1;
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    assert_eq!((cloud.ids(), actions(&cloud)), (vec!["s1".into()], vec!["reboot".into()]));
}

#[test]
fn a_guest_boots_once_for_each_start() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    vm.boot += 1;
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    cloud.set("s1", json!({ "status": "SHUTOFF" }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    cloud.set("s1", json!({ "OS-EXT-STS:task_state": "powering-on" }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    cloud.set("s1", json!({ "OS-EXT-STS:task_state": null }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Stopped);
    assert_eq!(actions(&cloud), ["os-stop", "os-start"]);
}

#[test]
fn only_novas_own_404_means_that_a_server_has_gone() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.set("s1", json!({ "tags": [] }));
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Running);
    cloud.set("s1", json!({ "status": "UNKNOWN" }));
    assert_error(cloud.step(&mut vm, Goal::Running), Error::TryAgain, "as UNKNOWN");

    cloud.agent.http("GET", &format!("{NOVA}/servers/s1"), 404, "404 page not found");
    assert_error(cloud.step(&mut vm, Goal::Deleted), Error::TryAgain, "404 page not found");
    cloud.agent.http("GET", &format!("{NOVA}/servers/s1"), 404, GONE);
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Absent);
    assert_eq!(cloud.sent("POST", "/servers").len(), 1);
}

#[test]
fn a_server_is_absent_only_once_nova_stops_showing_it() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.agent.http("DELETE", &format!("{NOVA}/servers/s1"), 204, "");
    for fields in [json!({}), json!({ "status": "DELETED" })] {
        cloud.set("s1", fields);
        assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Stopping);
    }
    cloud.servers.take();
    assert_eq!(cloud.state(&mut vm, Goal::Deleted), State::Absent);
    assert_eq!(cloud.sent("DELETE", "/s1").len(), 1);
}

#[test]
fn another_clusters_server_is_neither_listed_nor_deleted() {
    let cloud = Cloud::new();
    let mut theirs = cloud.running("a");
    shoal_sdk::agent::notes::set(&theirs, "server", &json!({})).unwrap();
    cloud.agent.identity("another-cluster", "ash");
    assert_eq!(cloud.provider.list(), Ok(Vec::new()));
    assert_eq!(cloud.state(&mut theirs, Goal::Deleted), State::Absent);
    assert_eq!(cloud.ids(), ["s1"]);
}

#[test]
fn one_list_serves_many_vms() {
    let cloud = Cloud::new();
    let mut vms = Vec::from_iter((0..20).map(|n| cloud.running(&format!("vm{n}"))));
    cloud.agent.advance(Duration::from_secs(10));
    let before = cloud.agent.requests().len();
    for vm in &mut vms {
        cloud.agent.advance(Duration::from_millis(400));
        assert_eq!(cloud.provider.step(vm, Goal::Running).unwrap().state, State::Running);
    }
    assert_eq!(cloud.agent.requests().len(), before + 1);
}

#[test]
fn there_is_a_route_only_where_a_setting_asks_for_one() {
    let mut cloud = Cloud::new();
    let mut vm = cloud.running("a");
    let address = |addr, kind| json!({ "addr": addr, "OS-EXT-IPS:type": kind });
    let addresses = [address("2001:db8::7", "fixed"), address("192.0.2.7", "fixed")];
    cloud.set("s1", json!({ "addresses": { "net": addresses } }));
    assert_eq!(cloud.step(&mut vm, Goal::Running).unwrap().ip.as_deref(), Some("192.0.2.7"));
    assert_eq!(cloud.provider.route(&vm, &Target::Port(22)), Ok(None));

    cloud.configure(json!({ "route": "fixed" }));
    let route = cloud.provider.route(&vm, &Target::Port(22));
    assert_eq!(route, Ok(Some(Route::Tcp("192.0.2.7:22".into()))));
    cloud.configure(json!({ "route": "floating" }));
    assert_error(cloud.provider.route(&vm, &Target::Port(22)), Error::TryAgain, "no floating");
}

#[test]
fn a_server_in_rescue_is_not_sent_a_stop_that_nova_refuses() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.set("s1", json!({ "status": "RESCUE" }));
    assert_error(cloud.step(&mut vm, Goal::Stopped), Error::TryAgain, "the server as RESCUE");
    assert_eq!(actions(&cloud), [""; 0]);
}

#[test]
fn an_error_ends_a_vm_only_if_its_guest_is_off() {
    for (power, state) in [(1, Some(State::Running)), (0, None), (4, Some(State::Failed))] {
        let cloud = Cloud::new();
        let mut vm = cloud.running("a");
        cloud.set("s1", json!({ "status": "ERROR", "OS-EXT-STS:power_state": power }));
        assert_eq!(cloud.step(&mut vm, Goal::Running).ok().map(|report| report.state), state);
        cloud.state(&mut vm, Goal::Stopped);
        assert_eq!(actions(&cloud).len(), usize::from(power != 4));
    }
}

#[test]
fn a_build_that_hangs_is_given_up_and_frees_its_groups_turn() {
    let cloud = Cloud::new();
    let [mut stuck, mut next] = ["a", "b"].map(small);
    (stuck.group, next.group) = (Some("g1".into()), Some("g1".into()));
    cloud.state(&mut stuck, Goal::Running);
    cloud.agent.advance(Duration::from_secs(1700));
    for vm in [&mut stuck, &mut next] {
        assert_eq!(cloud.state(vm, Goal::Running), State::Starting);
    }
    assert_eq!((cloud.ids().len(), cloud.sent("DELETE", "/s1").len()), (1, 0));

    cloud.agent.advance(Duration::from_secs(100));
    cloud.agent.http("DELETE", &format!("{NOVA}/servers/s1"), 204, "");
    cloud.state(&mut stuck, Goal::Running);
    cloud.set("s1", json!({ "OS-EXT-STS:task_state": "deleting" }));
    cloud.state(&mut next, Goal::Running);
    assert_eq!(cloud.ids(), ["s1", "s2"]);
    cloud.servers.borrow_mut().remove(0);
    assert_error(
        cloud.step(&mut stuck, Goal::Running),
        Error::Failed,
        "building the server after 30m",
    );
}

#[test]
fn a_resize_that_nova_drops_neither_boots_nor_fails_the_vm() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.set("s1", json!({ "status": "SHUTOFF" }));
    (vm.boot, vm.cpu) = (1, 4);
    assert_eq!(cloud.state(&mut vm, Goal::Running), State::Starting);
    assert_error(
        cloud.step(&mut vm, Goal::Running),
        Error::TryAgain,
        "did not resize the server to large",
    );
    assert_eq!(cloud.agent.take_delay(), Some(Delay::Vm(Duration::from_secs(60))));

    (vm.boot, vm.cpu) = (2, 1);
    cloud.state(&mut vm, Goal::Running);
    assert_eq!(actions(&cloud), ["resize", "os-start"]);
}

#[test]
fn a_resize_keeps_to_the_images_least_memory_and_is_confirmed_without_a_record() {
    let cloud = Cloud::new();
    let flavors = [flavor("lean", 2, 512, 1), flavor("ample", 2, 2048, 1)];
    cloud.nova("GET", "/flavors/detail", 200, json!({ "flavors": flavors }));
    cloud.offer_images(
        json!([{ "id": "i1", "name": "debian", "status": "active", "min_ram": 2048 }]),
    );
    let mut vm = cloud.running("a");
    cloud.set("s1", json!({ "status": "SHUTOFF" }));
    (vm.boot, vm.cpu) = (1, 2);
    cloud.state(&mut vm, Goal::Running);
    assert_eq!(body(&cloud.sent("POST", "/action")[0])["resize"]["flavorRef"], "id-ample");

    shoal_sdk::agent::notes::set(&vm, "server", &json!({})).unwrap();
    cloud.set("s1", json!({ "status": "VERIFY_RESIZE" }));
    cloud.state(&mut vm, Goal::Running);
    assert_eq!(actions(&cloud), ["resize", "confirmResize"]);
}
