//! Users who edit what runs, often at once and sometimes by mistake.

use futures::future::join_all;
use serde_json::{Value, json};
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::upkeep::Service;
use shoal_model::{Name, Power, Reason, VmSpec};

use crate::agent::CPUS;
use crate::world::backend::MISTYPED_IMAGE;
use crate::{Sim, chance, pick, sleep_up_to_ms};

/// A host has room for two VMs of this many CPUs, and not for three.
const LARGE: u64 = CPUS / 3 + 4;

enum Target {
    Vm(Name),
    Pool(Name),
    Task(Name),
}

/// Has one user through each of these agents edit the same VM, pool or task.
pub(crate) async fn edit_at_once(sim: &Sim, agents: Vec<Name>) {
    let Some(target) = choose(sim, &agents[0]).await else { return };
    let key = chance(35).then(|| pick(["labels", "labels", "cpu", "priority"]));
    let edit = async |agent: Name| {
        sleep_up_to_ms(6).await;
        edit(sim, &agent, &target, key).await
    };
    join_all(agents.into_iter().map(&edit)).await;
}

async fn choose(sim: &Sim, agent: &Name) -> Option<Target> {
    let pools = sim.objects::<PoolSpec>(agent).await.ok()?.into_iter();
    let tasks = sim.objects::<TaskSpec>(agent).await.ok()?.into_iter();
    let owners = pools.map(|it| Target::Pool(it.spec.name));
    let owners: Vec<_> = owners.chain(tasks.map(|it| Target::Task(it.spec.name))).collect();
    if !owners.is_empty() && chance(60) {
        return fastrand::choice(owners);
    }
    let mut vms = sim.list(agent).await.ok()?;
    vms.retain(|vm| vm.status.pool.is_none() && vm.status.task.is_none());
    fastrand::choice(vms).map(|vm| Target::Vm(vm.spec.name))
}

/// Edits `key` of the target, or a random key if none is given. Returns `None` on failure.
async fn edit(sim: &Sim, agent: &Name, target: &Target, key: Option<&str>) -> Option<()> {
    match target {
        Target::Vm(name) if key.is_none() && chance(25) => {
            let power = if chance(60) { Power::Stopped } else { Power::Running };
            sim.set_power(agent, name, power).await.ok().map(drop)
        }
        Target::Vm(name) => {
            let mut entry = sim.get(agent, name).await.ok()?.spec.to_value();
            let key = key.unwrap_or_else(|| pick(["labels", "annotations", "cpu", "ttl", "ttl"]));
            change(sim, &mut entry, key);
            sim.apply(agent, VmSpec::from_value(entry).ok()?).await.ok().map(drop)
        }
        Target::Pool(name) if key.is_none() && chance(35) => {
            sim.judge.count("scale");
            sim.scale(agent, name, fastrand::u64(..5)).await.ok()
        }
        Target::Pool(name) => {
            let mut entry = json!(sim.pool(agent, name).await.ok()?.spec);
            let keys = ["labels", "annotations", "cpu", "cpu", "image", "image", "host", "ttl"];
            change(sim, &mut entry["template"], key.unwrap_or_else(|| pick(keys)));
            if chance(50) {
                entry.as_object_mut()?.remove("replicas");
            }
            sim.declare::<PoolSpec>(agent, entry).await.ok().map(drop)
        }
        Target::Task(name) => {
            let mut entry = json!(sim.task(agent, name).await.ok()?.spec);
            let key =
                key.unwrap_or_else(|| pick(["labels", "cpu", "cpu", "image", "image", "host"]));
            let part = match key {
                "host" => &mut entry,
                _ if chance(25) => entry.pointer_mut("/pool/0/template")?,
                _ => entry.pointer_mut("/vm/0")?,
            };
            change(sim, part, key);
            sim.declare::<TaskSpec>(agent, entry).await.ok().map(drop)
        }
    }
}

fn change(sim: &Sim, entry: &mut Value, key: &str) {
    let count_mistake = |what, value: Value| {
        sim.judge.count(what);
        value
    };
    let is_template = entry.get("name").is_none();
    entry[key] = match key {
        "labels" | "annotations" => {
            return entry[key]["edit"] = fastrand::u32(..).to_string().into();
        }
        "priority" => fastrand::i32(-2..3).into(),
        "cpu" if chance(30) => count_mistake("size that fits nowhere", (CPUS + 1).into()),
        "cpu" if !is_template && chance(25) => LARGE.into(),
        "cpu" => fastrand::u8(1..5).into(),
        "image" if chance(50) => count_mistake("mistyped image", MISTYPED_IMAGE.into()),
        "image" => pick(["os", "newer", "macos"]).into(),
        "host" if entry[key] == "birhc" && is_template => Value::Null,
        "host" if is_template || chance(60) => count_mistake("mistyped host", "birhc".into()),
        "host" => json!(fastrand::choice(sim.judge.backends()).unwrap().host),
        "ttl" if entry.get(key).is_some() => Value::Null,
        "ttl" => {
            format!("{}s", if chance(50) { fastrand::u8(2..8) } else { fastrand::u8(8..50) }).into()
        }
        _ => unreachable!("no user edits {key}"),
    };
}

/// Drains a random host, and later tries to reopen it. [`open_hosts`] does so if that fails.
pub(crate) async fn drain(sim: &Sim, agent: &Name) {
    let host = fastrand::choice(sim.judge.backends()).unwrap().host.clone();
    sim.judge.count("drain");
    sim.try_set_service(agent, &host, Service::Draining).await.ok();
    sleep_up_to_ms(30_000).await;
    sim.try_set_service(agent, &host, Service::Open).await.ok();
}

pub(crate) async fn open_hosts(sim: &Sim, agent: &Name) {
    let hosts = sim.ask(agent, async |node| Ok(node.queries.hosts.list(None, 1000).items)).await;
    for host in hosts.unwrap_or_default().iter().filter(|host| host.status.cordoned) {
        sim.try_set_service(agent, &host.name, Service::Open).await.ok();
    }
}

/// Deletes each missing VM that no host has, as its status advises. Also deletes a missing VM that
/// a restored directory claims, but that has since moved to another host.
pub(crate) async fn delete_the_missing(sim: &Sim, agent: &Name) {
    for vm in sim.list(agent).await.unwrap_or_default() {
        let keepers = sim.hosts_with_disk(vm.uid);
        let has_left = |host: &str| sim.judge.was_restored(host) && !keepers.contains(&host.into());
        let is_gone = keepers.is_empty() || vm.status.host.as_deref().is_some_and(has_left);
        if vm.status.reason == Reason::Missing && is_gone {
            sim.delete(agent, &vm.spec.name).await.ok();
        }
    }
}
