use shoal_sdk::agent::Fault;
use shoal_sdk::provider::Groups;

use super::*;
use crate::owner;

/// Serves these groups one to a page, and adds those that are made.
fn serve_groups(cloud: &Cloud, groups: Vec<Value>) {
    let groups = Rc::new(RefCell::new(groups));
    let listed = groups.clone();
    cloud.agent.http_with("GET", &format!("{NOVA}/os-server-groups?*"), move |request| {
        let offset: usize = request.url.split_once("offset=").unwrap().1.parse().unwrap();
        let page = json!({ "server_groups": Vec::from_iter(listed.borrow().get(offset)) });
        Ok(response(200, page.to_string()))
    });
    cloud.agent.http_with("POST", &format!("{NOVA}/os-server-groups"), move |request| {
        let mut reply = body(request);
        (reply["server_group"]["id"], reply["server_group"]["members"]) = ("new".into(), json!([]));
        groups.borrow_mut().push(reply["server_group"].clone());
        Ok(response(200, reply.to_string()))
    });
    cloud.agent.http("DELETE", &format!("{NOVA}/os-server-groups/*"), 204, "");
}

fn group(id: &str, name: &str, members: &[&str]) -> Value {
    json!({ "id": id, "name": name, "policy": "affinity", "members": members })
}

fn member(name: &str) -> Vm {
    let mut vm = small(name);
    vm.group = Some("g1".into());
    vm
}

#[test]
fn only_this_hosts_groups_are_found_or_removed() {
    let cloud = Cloud::new();
    cloud.agent.identity("another-cluster", "ash");
    let theirs = owner::group_prefix() + "web";
    cloud.agent.identity("test-cluster", "ash");
    let [web, db] = ["web", "db"].map(|name| owner::group_prefix() + name);
    let strangers = [group("g1", "web", &[]), group("g2", &theirs, &[])];
    let own = [group("g3", &web, &[]), group("g4", &db, &[]), group("g5", &db, &["s1"])];
    serve_groups(&cloud, strangers.into_iter().chain(own).collect());

    assert_eq!(cloud.provider.list_groups().unwrap(), ["db", "web"]);
    assert_eq!(cloud.provider.ensure("web", "affinity").unwrap(), "g3");
    assert_eq!(cloud.provider.ensure("db", "affinity").unwrap(), "g5");
    assert_error(cloud.provider.ensure("db", "anti-affinity"), Error::Invalid, "cannot change");
    assert_error(cloud.provider.remove("db"), Error::TryAgain, "still has members");
    cloud.provider.remove("web").unwrap();
    let deleted = Vec::from_iter(cloud.sent("DELETE", "").into_iter().map(|request| request.url));
    assert_eq!(deleted, [format!("{NOVA}/os-server-groups/g3")]);
}

#[test]
fn a_group_is_made_once_in_the_form_of_the_microversion() {
    for (version, key, policy) in
        [("2.63", "policies", json!(["affinity"])), ("2.64", "policy", json!("affinity"))]
    {
        let cloud = Cloud::new();
        cloud.nova("GET", "/", 200, json!({ "version": { "version": version } }));
        serve_groups(&cloud, Vec::new());
        for _ in 0..2 {
            assert_eq!(cloud.provider.ensure("web", "affinity").unwrap(), "new");
        }
        let made = Vec::from_iter(cloud.sent("POST", "/os-server-groups").iter().map(body));
        let name = owner::group_prefix() + "web";
        assert_eq!(made, [json!({ "server_group": { "name": name, key: policy } })]);
    }
}

#[test]
fn members_are_built_one_at_a_time() {
    let (cloud, mut members) = (Cloud::new(), ["a", "b", "c"].map(member));
    for built in 1..=3 {
        for vm in &mut members {
            cloud.step(vm, Goal::Running).map(drop).unwrap();
        }
        assert_eq!(cloud.ids().len(), built);
        cloud.set(&format!("s{built}"), json!({ "status": "ACTIVE" }));
    }
    let hints = &body(&cloud.sent("POST", "/servers")[2])["os:scheduler_hints"];
    assert_eq!(*hints, json!({ "group": "g1" }));
}

#[test]
fn an_unanswered_create_keeps_the_turn_for_a_while() {
    let (cloud, [mut a, mut b]) = (Cloud::new(), ["a", "b"].map(member));
    cloud.agent.http_with("POST", &format!("{NOVA}/servers"), |_| Err(Fault::Io("reset".into())));
    assert_error(cloud.step(&mut a, Goal::Running), Error::TryAgain, "reset");
    cloud.serve_servers();
    assert!(cloud.step(&mut b, Goal::Running).unwrap().message.contains("another member"));
    cloud.agent.advance(crate::record::DOUBT);
    assert_eq!(cloud.state(&mut b, Goal::Running), State::Starting);
    assert_eq!(cloud.ids(), ["s1"]);
}

#[test]
fn the_turn_passes_on_once_an_unanswered_create_has_shown_up() {
    let (cloud, [mut a, mut b]) = (Cloud::new(), ["a", "b"].map(member));
    cloud.agent.http_with("POST", &format!("{NOVA}/servers"), |_| Err(Fault::Io("reset".into())));
    assert_error(cloud.step(&mut a, Goal::Running), Error::TryAgain, "reset");
    cloud.serve_servers();
    build(&cloud.servers, &cloud.sent("POST", "/servers")[0]);
    cloud.set("s1", json!({ "status": "ACTIVE" }));
    assert_eq!(cloud.state(&mut a, Goal::Running), State::Running);
    assert_eq!(cloud.state(&mut b, Goal::Running), State::Starting);
    assert_eq!(cloud.ids(), ["s1", "s2"]);
}

#[test]
fn a_member_that_lands_against_a_hard_policy_is_deleted() {
    let (cloud, [mut a, mut b]) = (Cloud::new(), ["a", "b"].map(member));
    let group = json!({ "server_group": group("g1", "web", &["s1", "s2"]) });
    cloud.nova("GET", "/os-server-groups/g1", 200, group);
    for (vm, id, state) in [(&mut a, "s1", State::Running), (&mut b, "s2", State::Starting)] {
        assert_eq!(cloud.state(vm, Goal::Running), State::Starting);
        cloud.set(id, json!({ "status": "ACTIVE", "hostId": format!("host-of-{id}") }));
        assert_eq!(cloud.state(vm, Goal::Running), state);
    }
    assert_error(cloud.step(&mut b, Goal::Running), Error::NoRoom, "against its group's affinity");
    assert_eq!(cloud.ids(), ["s1"]);
}

#[test]
fn a_limit_on_groups_is_no_room_under_either_kind_of_quota() {
    for message in ["Quota exceeded, too many", "Project p1 is over a limit for [server_groups]"] {
        let cloud = Cloud::new();
        cloud.nova("GET", "/os-server-groups?*", 200, json!({ "server_groups": [] }));
        cloud.nova(
            "POST",
            "/os-server-groups",
            403,
            json!({ "forbidden": { "message": message } }),
        );
        assert_error(cloud.provider.ensure("web", "affinity"), Error::NoRoom, message);
    }
}
