//! Users who run pools and tasks.

use serde_json::{Value, json};
use shoal_model::image::ImageSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Digest, Name};
use tokio::time::sleep;

use crate::world::backend::MISTYPED_IMAGE;
use crate::{Sim, chance, editors, pick, seconds};

/// Images whose VMs end or fail, so that a pool of them never comes to rest.
const RESTLESS: [&str; 3] = ["job", "broken", MISTYPED_IMAGE];

/// A startup script that keeps its VM busy for a while.
pub(crate) fn random_script<const N: usize>(sequels: [&'static str; N]) -> Value {
    json!({ "script": format!("sleep {}", fastrand::u8(3..40)), "then": pick(sequels) })
}

fn random_template() -> Value {
    json!({
        "image": pick(["os", "os", "os", "macos", "base:1", "base:1", "job", "broken"]),
        "cpu": fastrand::u8(1..3),
        "resources": { "slots": u8::from(chance(50)) },
        "labels": { "edit": pick(["a", "b"]) },
        "restart": pick(["never", "never", "on-failure"]),
        "startup": chance(35).then(|| random_script(["keep", "delete"])),
    })
}

fn random_pool(name: &str) -> Value {
    let surge = fastrand::u8(..3);
    let policy = pick(["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]);
    json!({
        "name": name,
        "replicas": fastrand::u8(..5),
        "server_group": chance(50).then(|| json!({ "policy": policy })),
        "update": {
            // Seldom changed, since the judge counts a replica as busy only under every past
            // strategy.
            "strategy": if (name == "ci") == chance(85) { "on-finish" } else { "rolling" },
            "max_surge": surge,
            "max_unavailable": fastrand::u8(u8::from(surge == 0)..3),
        },
        "template": random_template(),
    })
}

fn random_task(sim: &Sim) -> Value {
    let vm = |name: &str| {
        let mut vm = random_template();
        // Leave out `broken`, since such a VM would restart for ever.
        vm["image"] = pick(["os", "os", "macos", "job", "base:1"]).into();
        vm["startup"] = json!(chance(25).then(|| random_script(["keep", "stop"])));
        vm["name"] = name.into();
        vm
    };
    let vms: Vec<_> = ["till", "door"].into_iter().filter(|_| chance(70)).map(vm).collect();
    let pools = Vec::from_iter(chance(40).then(|| random_pool("web")));
    let host = fastrand::choice(sim.judge.backends()).unwrap().host.clone();
    json!({ "name": pick(["shop", "kiosk"]), "host": host, "vm": vms, "pool": pools })
}

/// Makes one random request about a pool, a task or an image.
pub(crate) async fn act(sim: &Sim, agent: &Name) {
    let (pool_name, task_name) = (pick(["ci", "farm"]), pick(["shop", "kiosk"]));
    match fastrand::u8(..20) {
        0 => {
            let (entry, key) =
                (random_pool(pool_name), Some(Digest::of(fastrand::u64(..).to_string())));
            sim.declare_with::<PoolSpec>(agent, entry.clone(), key).await.ok();
            let other = fastrand::choice(sim.agents()).unwrap().name.clone();
            sim.declare_with::<PoolSpec>(&other, entry, key).await.ok();
        }
        1..6 => drop(sim.declare::<PoolSpec>(agent, random_pool(pool_name)).await),
        6..9 => {
            let Ok(pool) = sim.pool(agent, pool_name).await else { return };
            let mut entry = json!(pool.spec);
            match chance(70) {
                true => entry["replicas"] = fastrand::u8(..6).into(),
                false => entry["template"]["labels"]["edit"] = fastrand::u8(..).to_string().into(),
            }
            sim.declare::<PoolSpec>(agent, entry).await.ok();
        }
        9 => drop(sim.retire::<PoolSpec>(agent, pool_name, chance(30)).await),
        10..14 => drop(sim.declare::<TaskSpec>(agent, random_task(sim)).await),
        14 => {
            let Ok(old) = sim.task(agent, task_name).await else { return };
            let mut entry = json!(old.spec);
            entry["host"] = random_task(sim)["host"].take();
            sim.declare::<TaskSpec>(agent, entry).await.ok();
        }
        15 => drop(sim.retire::<TaskSpec>(agent, task_name, chance(30)).await),
        16..19 => {
            let entry = json!({ "name": "base", "version": "1", "refs": { "stand-in": pick(["os1", "os2"]) } });
            sim.declare::<ImageSpec>(agent, entry).await.ok();
        }
        _ => drop(sim.retire::<ImageSpec>(agent, "base:1", false).await),
    }
}

/// Takes out of an entry or a template whatever makes its VMs end. Returns whether there was any.
fn calm(vm: &mut Value) -> bool {
    let before = vm.clone();
    if RESTLESS.iter().any(|image| vm["image"] == *image) {
        vm["image"] = "os".into();
    }
    if vm["startup"]["then"] == "delete" {
        vm["startup"]["then"] = "keep".into();
    }
    vm.as_object_mut().unwrap().remove("ttl");
    *vm != before
}

/// Opens each host, and mends each entry that would never rest, for as long as one turns up.
pub(crate) async fn calm_down(sim: &Sim) {
    loop {
        sleep(seconds(15)).await;
        let mut serving = sim.agents();
        serving.retain(|agent| agent.serving().is_some());
        let Some(agent) = fastrand::choice(serving).map(|it| it.name.clone()) else { continue };
        editors::open_hosts(sim, &agent).await;
        editors::delete_the_missing(sim, &agent).await;
        for pool in sim.objects::<PoolSpec>(&agent).await.unwrap_or_default() {
            let mut entry = json!(pool.spec);
            if !pool.status.deleting && calm(&mut entry["template"]) {
                sim.declare::<PoolSpec>(&agent, entry).await.ok();
            }
        }
        for task in sim.objects::<TaskSpec>(&agent).await.unwrap_or_default() {
            let mut entry = json!(task.spec);
            let is_calmed = entry.pointer_mut("/pool/0/template").is_some_and(calm);
            let vms = entry["vm"].as_array_mut().into_iter().flatten();
            let mended = vms.filter(|vm| vm["image"] == MISTYPED_IMAGE).map(calm).count();
            if task.status.phase.to_string() != "deleting" && (is_calmed || mended > 0) {
                sim.declare::<TaskSpec>(&agent, entry).await.ok();
            }
        }
    }
}
