//! Users who do not know or care what is broken.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use shoal_model::{Digest, Name, OnHostLost, Power, VmSpec};
use shoal_node::{Create, NodeError};
use tokio::time::timeout;

use crate::cluster::name;
use crate::operator::operator;
use crate::{Sim, chance, editors, fleets, seconds, sleep_up_to_ms, vm};

/// After this long a client asks another agent, though the first may still carry out the request.
const CLIENT_TIMEOUT: Duration = seconds(5);

#[derive(Clone)]
pub(crate) struct Workload {
    sim: Sim,
    names: Arc<Mutex<Vec<String>>>,
    /// Pools and tasks take room, so some runs leave it all to single VMs.
    runs_fleets: bool,
}

impl Workload {
    pub(crate) fn new(sim: &Sim) -> Self {
        Self { sim: sim.clone(), names: Arc::default(), runs_fleets: chance(70) }
    }

    fn any_agent(&self) -> Name {
        fastrand::choice(self.sim.agents()).unwrap().name.clone()
    }

    fn new_name(&self) -> String {
        let mut names = self.names.lock();
        let name = format!("vm{}", names.len());
        names.push(name.clone());
        name
    }

    /// Picks a name that was used before, often a recent one whose create may still be under way.
    fn old_name(&self) -> String {
        let names = self.names.lock();
        let first = if chance(40) { names.len().saturating_sub(2) } else { 0 };
        fastrand::choice(&names[first..]).cloned().unwrap_or_else(|| "none".into())
    }

    fn random_spec(&self, name: &str) -> VmSpec {
        let slots = fastrand::choice([0, 0, 1, 1, 1, 1, 1, 2, 3]).unwrap();
        let image = fastrand::choice(["job", "broken", "macos", "macos", "os", "os", "os", "os"]);
        let mut keys = json!({
            "image": image,
            "resources": { "slots": slots },
            "priority": if chance(20) { fastrand::i32(-2..3) } else { 0 },
            "on_host_lost": if chance(55) { "replace" } else { "wait" },
            "at_most_once": chance(20),
            "power": if chance(5) { "stopped" } else { "running" },
        });
        if chance(15) && image != Some("broken") {
            keys["restart"] = json!("on-failure");
        } else if chance(8) {
            keys["ttl"] = json!(format!("{}s", fastrand::u8(1..50)));
        }
        if chance(15) {
            keys["startup"] = fleets::random_script(["keep", "stop", "delete"]);
        }
        if chance(15) {
            keys["requires"] = json!({ "rack": fastrand::choice(["a", "b", "nowhere"]) });
        } else if chance(10) {
            keys["host"] = json!(self.any_agent());
        }
        vm(name, keys)
    }

    /// Makes one random request, through `agent` or else a random agent.
    pub(crate) async fn act(self, agent: Option<Name>) {
        let (sim, agent) = (&self.sim, agent.unwrap_or_else(|| self.any_agent()));
        sim.judge.count("operation");
        match fastrand::u8(..100) {
            _ if chance(14) => editors::edit_at_once(sim, vec![agent]).await,
            _ if chance(10) => editors::edit_at_once(sim, vec![agent, self.any_agent()]).await,
            _ if chance(2) => editors::drain(sim, &agent).await,
            _ if self.runs_fleets && chance(25) => fleets::act(sim, &agent).await,
            0..36 => self.create_with_failover(agent).await,
            36..42 => drop(sim.create(&agent, self.random_spec(&self.old_name())).await),
            42..48 => self.race(vec![agent, self.any_agent(), self.any_agent()]).await,
            48..70 => drop(sim.delete_with(&agent, &self.old_name(), chance(15)).await),
            70..88 => self.update(agent).await,
            88..91 => drop(sim.get(&agent, &self.old_name()).await),
            91..94 => self.tinker(&agent).await,
            94..98 => {
                let policy = fastrand::choice(["spread", "binpack", "random"]).unwrap();
                sim.set_policy(&agent, policy).await.ok();
            }
            _ => drop(
                sim.set(&agent, "lost_after", json!(format!("{}s", fastrand::u8(4..20)))).await,
            ),
        }
    }

    /// Does something random to policies or plugins, which must never harm a VM.
    async fn tinker(&self, agent: &Name) {
        let (sim, plugin) = (&self.sim, name(fastrand::choice(["one", "two"]).unwrap()));
        match fastrand::u8(..7) {
            0 => drop(sim.shadow(agent, "random").await),
            1 => drop(sim.simulate(agent, "binpack").await),
            2 => drop(sim.roll_back(agent, None).await),
            3 => drop(sim.push(agent, &plugin).await),
            4 => drop(
                sim.ask(agent, async |node| {
                    node.admission.plugins.delete(operator(), plugin, None).await
                })
                .await,
            ),
            _ => drop(sim.reload(agent).await),
        }
    }

    /// Creates a VM, retrying through other agents with one idempotency key, as the command line
    /// does.
    async fn create_with_failover(&self, mut agent: Name) {
        let spec = self.random_spec(&self.new_name());
        let request = Some(Digest::of(spec.name.as_bytes()));
        for _ in 0..3 {
            let how = Create { wait_placed: chance(50), request, ..Create::default() };
            let (sim, spec) = (self.sim.clone(), spec.clone());
            let attempt = tokio::spawn(async move { sim.create_with(&agent, spec, how).await });
            match timeout(CLIENT_TIMEOUT, attempt).await {
                // Pretend that the reply was lost, so the user tries again later.
                Ok(Ok(Ok(_))) if chance(12) => {
                    sleep_up_to_ms(15_000).await;
                    agent = self.any_agent();
                }
                Ok(Ok(Ok(_) | Err(NodeError::Conflict(_)))) => return,
                _ => agent = self.any_agent(),
            }
        }
    }

    /// Has several users make one VM at once, each through another agent.
    pub(crate) async fn race(&self, agents: Vec<Name>) {
        let spec = self.random_spec(&self.new_name());
        let make = async |agent: Name| {
            sleep_up_to_ms(10).await;
            match chance(70) {
                true => drop(self.sim.create(&agent, spec.clone()).await),
                false => drop(self.sim.apply(&agent, spec.clone()).await),
            }
        };
        join_all(agents.into_iter().map(&make)).await;
    }

    async fn update(&self, agent: Name) {
        let Ok(vms) = self.sim.list(&agent).await else { return };
        let Some(mut spec) = fastrand::choice(vms).map(|vm| vm.spec) else { return };
        match fastrand::u8(..10) {
            0..5 if spec.power == Power::Running => spec.power = Power::Stopped,
            0..5 => spec.power = Power::Running,
            5 => spec.priority = fastrand::i32(-2..3),
            6 if spec.on_host_lost == OnHostLost::Wait => spec.on_host_lost = OnHostLost::Replace,
            6 => spec.on_host_lost = OnHostLost::Wait,
            7 => return drop(self.sim.delete(&agent, &spec.name).await),
            _ => drop(spec.labels.insert("edit".into(), fastrand::u16(..).to_string())),
        }
        let agent = if chance(50) { agent } else { self.any_agent() };
        self.sim.apply(&agent, spec).await.ok();
    }
}
