use shoal_sdk::provider::{Delay, Provider};

use super::*;

fn header(request: &Request, name: &str) -> String {
    request.headers.iter().find(|(key, _)| key == name).unwrap().1.clone()
}

#[test]
fn a_token_is_kept_until_near_its_end_whatever_keystones_clock_says() {
    let cloud = Cloud::new();
    for (minutes, logins) in [(0, 1), (40, 1), (10, 2)] {
        cloud.agent.advance(Duration::from_secs(60 * minutes));
        cloud.provider.list().unwrap();
        assert_eq!(cloud.sent("POST", KEYSTONE).len(), logins);
    }
}

#[test]
fn a_revoked_token_is_replaced_within_the_call() {
    let cloud = Cloud::new();
    cloud.agent.http_with("GET", &format!("{NOVA}/servers/*"), |request| {
        let is_revoked = header(request, "x-auth-token") == "token-1";
        Ok(response(if is_revoked { 401 } else { 200 }, r#"{ "servers": [] }"#))
    });
    assert_eq!(cloud.provider.list(), Ok(Vec::new()));
}

#[test]
fn a_wrong_password_is_tried_twice_and_then_not_until_the_file_changes() {
    let cloud = Cloud::new();
    cloud.agent.http("POST", KEYSTONE, 401, r#"{ "error": { "message": "sesame is wrong" } }"#);
    for _ in 0..3 {
        assert_error(cloud.provider.list(), Error::TryAgain, "Keystone answered 401: [hidden] is");
    }
    assert_eq!(cloud.sent("POST", KEYSTONE).len(), 1);
    for _ in 0..48 {
        cloud.agent.advance(Duration::from_secs(3600));
        assert_error(cloud.provider.list(), Error::TryAgain, "so as not to lock the account");
    }
    assert_eq!(cloud.sent("POST", KEYSTONE).len(), 2);

    cloud.offer_compute(json!([endpoint("north", "public", NOVA)]));
    cloud.agent.secret("clouds", CLOUDS.replace("sesame", "other"));
    assert_eq!(cloud.provider.list(), Ok(Vec::new()));
}

#[test]
fn the_microversion_is_the_newest_that_both_know() {
    for (offered, spoken) in [("2.104", "compute 2.64"), ("2.53", "compute 2.53")] {
        let cloud = Cloud::new();
        cloud.nova("GET", "/", 200, json!({ "version": { "version": offered } }));
        cloud.provider.list().unwrap();
        assert_eq!(header(&cloud.sent("GET", "/detail")[0], "openstack-api-version"), spoken);
    }
    let cloud = Cloud::new();
    cloud.nova("GET", "/", 200, json!({ "version": { "version": "2.9" } }));
    assert_error(cloud.provider.list(), Error::TryAgain, "shoal needs 2.52");
}

#[test]
fn an_endpoint_is_chosen_by_region_and_interface_and_never_guessed() {
    let mut cloud = Cloud::new();
    cloud.offer_compute(json!([
        endpoint("south", "public", "https://south.example/v2.1"),
        endpoint("north", "internal", "https://inside.example/v2.1"),
        endpoint("north", "public", &format!("{NOVA}/p1")),
    ]));
    assert_error(cloud.provider.list(), Error::TryAgain, "compute in north, south; set settings");
    cloud.configure(json!({ "region": "north" }));
    assert_eq!(cloud.provider.list(), Ok(Vec::new()));
}

#[test]
fn pages_are_fetched_from_the_catalogs_address_and_not_the_links() {
    let cloud = Cloud::new();
    cloud.running("a");
    cloud.running("b");
    let servers = cloud.servers.take();
    cloud.agent.http_with("GET", &format!("{NOVA}/servers/detail*"), move |request| {
        let marker = request.url.split_once("marker=s").map_or(0, |(_, n)| n.parse().unwrap());
        let links = json!([{ "rel": "next", "href": "http://inside.example/servers" }]);
        let page =
            json!({ "servers": Vec::from_iter(servers.get(marker)), "servers_links": links });
        Ok(response(200, page.to_string()))
    });
    assert_eq!(cloud.provider.list().unwrap().len(), 2);
}

#[test]
fn capacity_is_the_quota_less_what_others_use() {
    let cloud = Cloud::new();
    cloud.running("a");
    let absolute = json!({
        "maxTotalCores": 20, "totalCoresUsed": 5, "maxTotalRAMSize": -1, "totalRAMUsed": 900,
        "maxTotalInstances": 1, "totalInstancesUsed": 3,
    });
    cloud.nova("GET", "/limits", 200, json!({ "limits": { "absolute": absolute } }));
    let capacity = cloud.provider.describe().unwrap().capacity;
    let counts = Vec::from_iter(capacity.iter().map(|one| (&*one.name, one.count)));
    assert_eq!(counts, [("cpu", 16), ("memory_mib", 163_840_000), ("openstack.instances", 0)]);
}

#[test]
fn a_server_is_not_absent_because_the_region_has_changed() {
    let mut cloud = Cloud::new();
    cloud.configure(json!({ "region": "north" }));
    let mut vm = cloud.running("a");
    cloud.offer_compute(json!([endpoint("south", "public", NOVA)]));
    let overrides = "image_endpoint_override: 'https://glance.example', network_endpoint_override: 'https://neutron.example', auth:";
    cloud.agent.secret("clouds", super::CLOUDS.replacen("auth:", overrides, 1));
    cloud.configure(json!({ "region": "south" }));
    cloud.servers.take();
    assert_error(cloud.step(&mut vm, Goal::Deleted), Error::TryAgain, "the project p1 in north");
}

#[test]
fn a_server_that_the_quota_does_not_count_yet_frees_no_room() {
    let cloud = Cloud::new();
    let room_with = |used: u64| {
        let absolute = json!({ "maxTotalInstances": 5, "totalInstancesUsed": used });
        cloud.nova("GET", "/limits", 200, json!({ "limits": { "absolute": absolute } }));
        cloud.provider.describe().unwrap().capacity.pop().unwrap().count
    };
    assert_eq!(room_with(1), 4);
    cloud.state(&mut small("a"), Goal::Running);
    assert_eq!([1, 2].map(room_with), [4, 4]);

    // Once it is built, it is surely counted, so the other's server must have gone.
    cloud.set("s1", json!({ "status": "ACTIVE" }));
    room_with(2);
    assert_eq!(room_with(1), 5);
}

#[test]
fn every_spelling_of_an_endpoint_leads_to_it() {
    for keys in [
        "region_name: north, compute_interface: InternalURL",
        "region_name: North, compute_endpoint_type: internal",
        "region_name: north, interface: [admin, internal, public]",
        "compute_endpoint: 'https://nova.example'",
        "compute_endpoint_override: 'https://nova.example/v2.1/%(project_id)s'",
    ] {
        let cloud = Cloud::new();
        cloud.offer_compute(json!([
            endpoint("north", "public", "https://outside.example/v2.1"),
            endpoint("south", "admin", "https://south.example/v2.1"),
            endpoint("north", "internal", NOVA),
        ]));
        cloud.agent.secret("clouds", CLOUDS.replacen("auth:", &format!("{keys}, auth:"), 1));
        assert_eq!(cloud.provider.list(), Ok(Vec::new()), "{keys}");
    }
}

#[test]
fn a_rate_limit_pauses_the_whole_remote() {
    let cloud = Cloud::new();
    let mut vm = cloud.running("a");
    cloud.agent.http_with("GET", &format!("{NOVA}/servers/*"), |_| {
        let mut reply = response(429, "Slow down");
        reply.headers.push(("retry-after".into(), "40".into()));
        Ok(reply)
    });
    assert_error(cloud.step(&mut vm, Goal::Running), Error::TryAgain, "Nova answered 429");
    assert_eq!(cloud.agent.take_delay(), Some(Delay::Backend(Duration::from_secs(40))));
}
