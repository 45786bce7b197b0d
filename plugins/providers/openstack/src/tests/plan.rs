use base64::prelude::{BASE64_STANDARD, Engine};
use shoal_sdk::provider::{Amount, Images, Provider};

use super::*;

#[test]
fn the_smallest_ordinary_flavor_is_chosen_and_its_surplus_is_charged() {
    let cloud = Cloud::new();
    let (mut gpu, mut retired) = (flavor("gpu", 2, 3000, 10), flavor("retired", 2, 3000, 10));
    gpu["extra_specs"] = json!({ "pci_passthrough:alias": "a100:1" });
    retired["OS-FLV-DISABLED:disabled"] = true.into();
    let flavors = [
        gpu,
        retired,
        flavor("diskless", 2, 3000, 0),
        flavor("cramped", 2, 3000, 5),
        flavor("roomy", 2, 65536, 10),
        flavor("right", 4, 4096, 10),
    ];
    cloud.nova("GET", "/flavors/detail", 200, json!({ "flavors": flavors }));
    cloud
        .offer_images(json!([{ "id": "i1", "name": "debian", "status": "active", "min_disk": 8 }]));

    let surplus =
        cloud.provider.validate(&vm("a").size(2, 3000).disk(4096).image("debian").build());
    let expected =
        [("cpu", 2), ("memory_mib", 1096), ("disk_mib", 6144), ("openstack.instances", 1)];
    assert_eq!(surplus.unwrap(), expected.map(|(name, count)| Amount::new(name, count)));
}

#[test]
fn what_a_cloud_cannot_do_is_refused_by_name() {
    let (cloud, base) = (Cloud::new(), vm("a").size(2, 512).image("debian"));
    let folder = json!([{ "name": "cache", "path": "/var/cache" }]);
    for (vm, cause) in [
        (vm("a"), "image: give the name"),
        (base.clone().image("debain"), "image: Glance has no image \"debain\""),
        (base.clone().size(64, 512), "cpu: no flavor has cpu 64"),
        (base.clone().size(1, 99_999), "memory: no flavor"),
        (base.clone().disk(99_999), "disk: no flavor"),
        (base.clone().options(json!({ "flavor": "small" })), "options.flavor: small (cpu 1,"),
        (base.clone().options(json!({ "flavor": "x" })), "it has small, large"),
        (base.clone().options(json!({ "flavour": "x" })), "unknown field `flavour`"),
        (base.clone().options(json!({ "boot_volume": true })), "catalog has no Cinder"),
        (base.clone().options(json!({ "boot_volume": { "sise": 1 } })), "unknown field `sise`"),
        (base.clone().options(json!({ "volumes": [{ "size": 20 }] })), "not a size with a unit"),
        (
            base.clone().options(json!({ "metadata": { "a/b": "" } })),
            "options.metadata: Nova takes",
        ),
        (base.clone().options(json!({ "metadata": { "shoal:cpu": "" } })), "are shoal's own"),
        (base.clone().options(json!({ "floating_ip": true, "networks": [] })), "with no network"),
        (base.clone().field("host_dirs", folder), "host_dirs: "),
        (base.clone().field("startup", json!({})), "startup: "),
        (base.clone().field("storage_class", "ssd"), "storage_class: "),
        (base.field("user_data", "x".repeat(49_150)), "user_data: "),
    ] {
        assert_error(cloud.provider.validate(&vm.build()), Error::Invalid, cause);
    }
}

#[test]
fn a_named_flavor_is_not_held_to_the_hosts_default_size() {
    let cloud = Cloud::new();
    let mut vm = vm("a").image("debian").options(json!({ "flavor": "id-small" })).build();
    cloud.step(&mut vm, Goal::Running).map(drop).unwrap();
    assert_eq!(body(&cloud.sent("POST", "/servers")[0])["server"]["flavorRef"], "id-small");
    assert_eq!(cloud.provider.list().unwrap()[0].size[0], Amount::new("cpu", vm.cpu));
}

#[test]
fn a_name_is_looked_up_afresh_for_each_create_and_must_be_unique() {
    let (cloud, mut vm) = (Cloud::new(), small("a"));
    let image = |id, status| json!({ "id": id, "name": "debian", "status": status });
    cloud.provider.validate(&vm).unwrap();
    cloud.offer_images(json!([image("i1", "deactivated"), image("i2", "active")]));
    cloud.step(&mut vm, Goal::Running).map(drop).unwrap();
    assert_eq!(body(&cloud.sent("POST", "/servers")[0])["server"]["imageRef"], "i2");
    assert_eq!(cloud.provider.pull("k", "debian").unwrap().fqn.as_deref(), Some("i2"));

    cloud.offer_images(json!([image("i1", "active"), image("i2", "active")]));
    assert_error(cloud.provider.pull("k", "debian"), Error::Invalid, "one of the ids i1, i2");
    cloud.offer_images(json!([image("i3", "importing")]));
    assert_eq!(cloud.provider.pull("k", "debian").unwrap().fqn, None);
}

#[test]
fn a_server_has_a_name_that_nova_takes_as_its_host_name() {
    let cloud = Cloud::new();
    cloud.step(&mut vm("a.b").image("debian").build(), Goal::Running).map(drop).unwrap();
    assert_eq!(body(&cloud.sent("POST", "/servers")[0])["server"]["name"], "a-b-108bf50c");
}

#[test]
fn the_login_goes_to_cloud_init_and_into_no_error() {
    let login = json!({ "username": "ci", "password": "hunter2", "agent_key": "ssh-ed25519 AAAA" });
    for wording in ["Invalid input for field/attribute server. Value: BODY. Bad", "Bad: BODY"] {
        let cloud = Cloud::new();
        cloud.agent.http_with("POST", &format!("{NOVA}/servers"), move |request| {
            let data = body(request)["server"]["user_data"].to_string();
            let refusal = json!({ "badRequest": { "message": wording.replace("BODY", &data) } });
            Ok(response(400, refusal.to_string()))
        });
        let mut vm = vm("a").image("debian").field("login", login.clone()).build();
        let error = cloud.step(&mut vm, Goal::Running).unwrap_err();

        let sent = body(&cloud.sent("POST", "/servers")[0]);
        let sent = sent["server"]["user_data"].as_str().unwrap();
        let text = String::from_utf8(BASE64_STANDARD.decode(sent).unwrap()).unwrap();
        assert!(text.contains("hunter2") && text.contains("ssh-ed25519 AAAA"));
        assert!(matches!(&error, Error::Failed(cause) if !cause.contains(&sent[..16])), "{error}");
    }
}
