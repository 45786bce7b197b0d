//! Workers, their configuration and their images.

use serde_json::json;

use super::*;

const CONFIG: &str = "kind: WorkerConfig\nserverGroup: { policy: soft-affinity }";
const PROFILE: &str = "
apiVersion: extensions.gardener.cloud/v1alpha1
kind: Cluster
metadata: { name: orchid }
spec:
  cloudProfile:
    spec:
      providerConfig:
        machineImages:
          - name: tern
            versions:
              - version: '4.10'
                image: tern-anywhere
                regions:
                  - { name: inland, id: far }
                  - { name: coast, id: arm, architecture: arm64 }
                  - { name: coast, id: near }";

fn without_status() -> &'static str {
    WORKER.split_once("status:\n").unwrap().0
}

#[test]
fn a_worker_becomes_images_and_a_pool_for_each_zone() {
    let deck = |name: &str, replicas: u8, zone: &str| {
        json!({
            "name": name, "replicas": replicas, "server_group": { "policy": "anti-affinity" },
            "update": { "max_surge": 1, "max_unavailable": 0 },
            "template": {
                "image": "tern:4.10", "cpu": 8, "memory": "16GiB", "disk": "30GiB",
                "user_data": "#cloud-config\n", "labels": { "duty": "deck", "watch": "first" },
                "options": { "openstack": {
                    "flavor": "m.wide", "networks": ["net-51"], "key_name": "crew-key",
                    "security_groups": ["crew-wall", "deck-wall"], "availability_zone": zone,
                } },
            },
        })
    };
    let conversion = convert(WORKER);
    let made = conversion.to_json();
    assert_eq!(
        made["image"],
        json!([
            { "name": "tern", "version": "4.10", "refs": { "openstack": { "id": "7c1e" } } },
            {
                "name": "puffin", "version": "2.0.1",
                "refs": { "openstack": { "image": "puffin-2" } },
            },
        ])
    );
    let pools = made["pool"].as_array().unwrap();
    assert_eq!(pools[..2], [deck("deck-z1", 3, "east"), deck("deck-z2", 2, "west")]);
    assert_eq!(json!([pools[2]["name"], pools[2]["server_group"]]), json!(["galley", null]));
    assert_notes(&conversion, "spec.pools[0].maximum: not converted: a pool stays at its minimum");
    assert_notes(&conversion, "spec.pools[1].machineType: the flavor's size is not given");
    assert_notes(&conversion, "serverGroupDependencies: not converted: shoal makes server groups");
}

#[test]
fn a_separate_config_is_for_the_pools_that_have_none() {
    let made = attempt(&[WORKER, CONFIG], &[]).unwrap().to_json();
    let policies = [0, 2].map(|at| &made["pool"][at]["server_group"]["policy"]);
    assert_eq!(policies, ["anti-affinity", "soft-affinity"]);
    let unclear = attempt(&[WORKER, CONFIG, CONFIG], &[]).unwrap_err();
    assert_has(&unclear, "spec.pools[1]: several WorkerConfigs could be for it");
    assert_fails(CONFIG, "WorkerConfig: not converted: it lacks a pool's name, size and image");
}

#[test]
fn a_separate_status_gives_the_same_images_with_a_worker_or_without() {
    let status = WORKER.split_once("providerStatus:\n").unwrap().1;
    assert_eq!(attempt(&[status, without_status()], &[]).unwrap().to_json(), manifest(WORKER));
    assert_eq!(manifest(status), json!({ "image": manifest(WORKER)["image"] }));
    assert_notes(&convert(without_status()), "nothing says which image of the cloud tern:4.10 is");
}

#[test]
fn the_profiles_id_for_the_region_wins_and_then_its_name() {
    for (old, new, expected) in [
        ("coast", "coast", json!({ "id": "near" })),
        ("minimum: 5", "minimum: 5\n      architecture: arm64", json!({ "id": "arm" })),
        ("coast", "island", json!({ "image": "tern-anywhere" })),
    ] {
        let conversion = attempt(&[&edit(WORKER, old, new), PROFILE], &[]).unwrap();
        assert_eq!(conversion.to_json()["image"][0]["refs"]["openstack"], expected);
        assert_notes(&conversion, "machineImages[0]: not converted: another reference");
    }
    let elsewhere = attempt(&[WORKER, &edit(PROFILE, "orchid", "iris")], &[]).unwrap();
    assert_eq!(elsewhere.to_json(), manifest(WORKER));
}

#[test]
fn an_update_can_always_make_progress() {
    let text =
        edit(&edit(WORKER, "maxSurge: 1", "maxSurge: 0"), "Unavailable: 0", "Unavailable: 10%");
    let update = &manifest(&text)["pool"][0]["update"];
    assert_eq!(*update, json!({ "max_surge": 0, "max_unavailable": 1 }));
}

#[test]
fn what_cannot_be_right_is_refused_at_its_field() {
    for (old, new, cause) in [
        ("\"4.10\"", "4.10", "machineImage.version: expected text; put the number in quotes"),
        ("anti-affinity", "affinity", "policy: one hypervisor cannot be in several zones"),
        ("anti-affinity", "apart", "serverGroup.policy: as pool.server_group.policy: unknown"),
        ("I2Nsb3VkLWNvbmZpZwo=", "echo hi!", "userData: expected UTF-8 text in base64"),
        ("30Gi", "30", "volume.size: is less than 1Mi; give it a unit"),
        ("maxSurge: 1", "maxSurge: some", "maxSurge: \"some\" is not a bound"),
        ("[east, west]", "east", "zones: expected a list"),
        ("id: 7c1e", "id:", "machineImages[0]: it names no image of the cloud"),
        ("type: openstack", "type: other", "only a Worker whose spec.type is openstack"),
    ] {
        assert_fails(&edit(WORKER, old, new), cause);
    }
}
