//! Pools in Nova's server groups: the scenarios S1 to S4. The lab has three hypervisors.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Lab;
use super::lab::Service;
use crate::fleets::{each, wait};
use crate::harness::{Cluster, Shoal, eventually, text};

const USER: &str = "other";

fn nova(lab: &Lab, user: &str, request: &str, body: Value) -> Value {
    lab.call(user, Service::Nova, &request.replacen(' ', " /v2.1", 1), body)
}

fn groups(lab: &Lab) -> Vec<Value> {
    nova(lab, USER, "GET /os-server-groups", Value::Null)["server_groups"]
        .as_array()
        .unwrap()
        .clone()
}

/// How many servers there are, and on how many hypervisors; once all are active.
fn spread(lab: &Lab) -> (usize, usize) {
    let servers = eventually("every server is active", || {
        Some(lab.servers(USER)).filter(|all| all.iter().all(|one| one["status"] == "ACTIVE"))
    });
    (servers.len(), BTreeSet::from_iter(servers.iter().map(|one| text(&one["hostId"]))).len())
}

fn apply(shoal: &Shoal, replicas: u32, policy: &str) {
    shoal.apply(&format!(
        "[[pool]]\nname = 'db'\nreplicas = {replicas}\nserver_group.policy = '{policy}'\n\
         update = {{ max_unavailable = 4, min_ready = '0s' }}\n[pool.template]\n{}options.openstack.networks = []",
        Lab::VM
    ));
}

fn await_stall(shoal: &Shoal, ready: u32, cause: &str) -> Value {
    eventually(&format!("the pool says {cause:?}"), || {
        let status = shoal.json("get pool db")["status"].take();
        (status["ready"] == ready && text(&status["message"]).contains(cause)).then_some(status)
    })
}

/// In the project that the conformance suite has left empty.
pub(super) fn pools_get_real_groups(lab: &Lab) {
    let foreign = json!({ "server_group": { "name": "shoal-0123-db", "policy": "affinity" } });
    let foreign = nova(lab, USER, "POST /os-server-groups", foreign)["server_group"].take();
    let own = || Vec::from_iter(groups(lab).into_iter().filter(|group| *group != foreign));
    let remote =
        format!("[remotes.cloud]\nplugin = 'openstack'\n{}", Lab::keys(&lab.clouds(), "lab-other"));
    let mut cluster = Cluster::of(&["ash"], "");
    cluster.add("birch", &remote);
    let shoal = cluster.at("ash");

    println!("step: S2, a hard group of four on three hypervisors");
    apply(&shoal, 4, "anti-affinity");
    let status = await_stall(&shoal, 3, "No valid host was found");
    let hard = own();
    assert_eq!(
        json!([hard.len(), hard[0]["policy"], hard[0]["id"]]),
        json!([1, "anti-affinity", status["server_groups"][0]["id"]])
    );
    shoal.ok("scale db 3");
    wait(&shoal, "pool db", "updated");
    assert_eq!(spread(lab), (3, 3));

    println!("step: S3, a soft group of three at once");
    apply(&shoal, 3, "soft-anti-affinity");
    wait(&shoal, "pool db", "updated");
    let soft =
        eventually("the old group goes", || Some(own()).filter(|all| all.len() == 1)).remove(0);
    assert_eq!((text(&soft["policy"]), spread(lab)), ("soft-anti-affinity".into(), (3, 3)));

    println!("step: S1, its agent loses all that it had; S2, a fourth soft member runs");
    let before = each(&shoal, "/uid");
    cluster.kill("birch");
    std::fs::remove_dir_all(&cluster["birch"].dir).unwrap();
    std::fs::create_dir(&cluster["birch"].dir).unwrap();
    cluster["birch"].configure(&remote);
    cluster["birch"].locally().ok(&format!("join --replace {}", shoal.ok("invite")));
    cluster.start("birch");
    shoal.ok("scale db 4");
    wait(&shoal, "pool db", "updated");
    let found = own();
    assert_eq!(
        json!([found.len(), found[0]["id"], found[0]["members"].as_array().unwrap().len()]),
        json!([1, soft["id"], 4])
    );
    assert_eq!((&each(&shoal, "/uid")[..3], spread(lab)), (&before[..], (4, 3)));

    println!("step: S4, a member passes the group's quota");
    let quota = format!("PUT /os-quota-sets/{}", lab.login(USER).project_id);
    nova(lab, "admin", &quota, json!({ "quota_set": { "server_group_members": 4 } }));
    shoal.ok("scale db 5");
    await_stall(&shoal, 4, "too many servers in group");
    assert_eq!(spread(lab), (4, 3));

    shoal.ok("delete pool db");
    shoal.ok("wait pool db --for deleted --timeout 2m");
    eventually("only the other cluster's group is left", || {
        (groups(lab) == [foreign.clone()]).then_some(())
    });
    assert_eq!(lab.servers(USER), [""; 0]);
}
