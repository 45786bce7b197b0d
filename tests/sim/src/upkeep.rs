//! What an operator does with hosts and backups.

use shoal_model::Timestamp;
use shoal_model::upkeep::Service;
use shoal_node::{Actor, NodeError, Snapshot, refounding_records};

use crate::agent::Directory;
use crate::cluster::name;
use crate::{Sim, trace};

impl Sim {
    pub async fn set_cordon_state(&self, through: &str, host: &str, service: Service) {
        self.try_set_service(through, host, service).await.unwrap();
    }

    pub(crate) async fn try_set_service(
        &self,
        through: &str,
        host: &str,
        service: Service,
    ) -> Result<(), NodeError> {
        trace::say("operator", format_args!("at {through}: {host} is to be {service:?}"));
        if service == Service::Draining {
            self.judge.note_drain(name(host));
        }
        self.ask(through, async |node| {
            node.admission.settings.set_cordon_state(Actor::Agent, name(host), service).await
        })
        .await
        .map(drop)
    }

    /// Each VM that is left on a host, as `NAME FATE: WHY`.
    pub async fn remaining(&self, through: &str, host: &str) -> Vec<String> {
        let drain = self
            .ask(through, async |node| node.queries.hosts.drain_progress(&name(host)).await)
            .await
            .unwrap();
        drain.vms.iter().map(|vm| format!("{} {}: {}", vm.name, vm.fate, vm.message)).collect()
    }

    pub async fn snapshot(&self, through: &str) -> Snapshot {
        self.ask(through, async |node| node.queries.cluster.snapshot().await).await.unwrap()
    }

    /// Loses every directory, though no VM, and founds the cluster again on one machine.
    pub async fn refound(&self, first: &str, snapshot: Snapshot) {
        trace::say("operator", format_args!("restores a backup on {first}"));
        for agent in self.agents() {
            agent.kill();
            self.judge.note_disk_loss(&agent.name);
        }
        let agent = self.agent(first);
        let (founder, origin) = (agent.join_request(false), fastrand::u64(2..));
        let records = refounding_records(snapshot.records, origin, &founder, Timestamp(0));
        let directory = Directory::new(founder.key, records);
        directory.disk.put_code(&snapshot.code);
        *agent.directory.lock() = directory;
        self.judge.enlist(&agent);
        agent.start().await.unwrap();
    }
}
