//! Users who run pools and tasks.

use serde_json::{Value, json};
use shoal_model::Name;
use shoal_model::image::ImageSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use tokio::time::sleep;

use crate::{Sim, chance, seconds};

/// A pool of these never comes to rest.
const RESTLESS: [&str; 2] = ["job", "broken"];

fn pick<const N: usize>(all: [&'static str; N]) -> &'static str {
    all[fastrand::usize(..N)]
}

fn template() -> Value {
    json!({
        "image": pick(["os", "os", "os", "macos", "base:1", "base:1", "job", "broken"]),
        "cpu": fastrand::u8(1..3),
        "resources": { "slots": u8::from(chance(50)) },
        "labels": { "edit": pick(["a", "b"]) },
        "restart": pick(["never", "never", "on-failure"]),
    })
}

fn pool(name: &str) -> Value {
    let surge = fastrand::u8(..3);
    let policy = pick(["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]);
    json!({
        "name": name,
        "replicas": fastrand::u8(..5),
        "server_group": chance(50).then(|| json!({ "policy": policy })),
        "update": {
            "strategy": pick(["rolling", "rolling", "on-finish"]),
            "max_surge": surge,
            "max_unavailable": fastrand::u8(u8::from(surge == 0)..3),
        },
        "template": template(),
    })
}

fn task(sim: &Sim) -> Value {
    let vm = |name: &str| {
        let mut vm = template();
        // It would restart for ever.
        vm["image"] = pick(["os", "os", "macos", "job", "base:1"]).into();
        vm["name"] = name.into();
        vm
    };
    let vms: Vec<_> = ["till", "door"].into_iter().filter(|_| chance(70)).map(vm).collect();
    let pools = Vec::from_iter(chance(40).then(|| pool("web")));
    let host = fastrand::choice(sim.judge.backends()).unwrap().host.clone();
    json!({ "name": pick(["shop", "kiosk"]), "host": host, "vm": vms, "pool": pools })
}

/// One request.
pub(crate) async fn act(sim: &Sim, agent: &Name) {
    let (pool_name, task_name) = (pick(["ci", "farm"]), pick(["shop", "kiosk"]));
    match fastrand::u8(..20) {
        0..6 => drop(sim.declare::<PoolSpec>(agent, pool(pool_name)).await),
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
        10..14 => drop(sim.declare::<TaskSpec>(agent, task(sim)).await),
        14 => {
            let Ok(old) = sim.task(agent, task_name).await else { return };
            let mut entry = json!(old.spec);
            entry["host"] = task(sim)["host"].take();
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

/// Gives each pool that would never rest an image that lasts, for as long as one turns up.
pub(crate) async fn calm_down(sim: &Sim) {
    let calm = |pool: &mut Value| {
        let image = &mut pool["template"]["image"];
        RESTLESS.iter().any(|one| image == one).then(|| *image = "os".into()).is_some()
    };
    loop {
        sleep(seconds(15)).await;
        let agent = fastrand::choice(sim.agents()).unwrap().name.clone();
        for pool in sim.objects::<PoolSpec>(&agent).await.unwrap_or_default() {
            let mut entry = json!(pool.spec);
            if !pool.status.deleting && calm(&mut entry) {
                sim.declare::<PoolSpec>(&agent, entry).await.ok();
            }
        }
        for task in sim.objects::<TaskSpec>(&agent).await.unwrap_or_default() {
            let mut entry = json!(task.spec);
            if task.status.phase.to_string() != "deleting"
                && entry["pool"].get_mut(0).is_some_and(calm)
            {
                sim.declare::<TaskSpec>(&agent, entry).await.ok();
            }
        }
    }
}
