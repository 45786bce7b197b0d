//! Changes the cluster's settings, and cordons, drains and opens hosts.

use std::sync::Arc;

use serde_json::{Map, Value};
use shoal_cluster::kinds::{Cordon, Setting};
use shoal_cluster::{Body, Fleet, Record, Write};
use shoal_model::api::{Cluster, Host};
use shoal_model::upkeep::Service;
use shoal_model::{ClusterSettings, MemberId, Name, Subject};

use super::Stored;
use super::gate::Gate;
use crate::actor::Actor;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::queries::{ClusterQueries, HostQueries};
use crate::replication::Replicator;
use crate::rpc::{Peers, Request};
use crate::runtime::Runtime;
use crate::services::Services;

/// The name whose keepers store the cluster's settings.
const KEEPERS_NAME: &str = "cluster";

pub struct SettingsAdmission {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    gate: Arc<Gate>,
    cluster: Arc<ClusterQueries>,
    hosts: Arc<HostQueries>,
    /// Held while a cordon is numbered, so that two concurrent changes never get the same
    /// generation.
    cordoning: tokio::sync::Mutex<()>,
}

impl SettingsAdmission {
    pub(super) fn new(
        services: &Services,
        gate: &Arc<Gate>,
        cluster: &Arc<ClusterQueries>,
        hosts: &Arc<HostQueries>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            gate: gate.clone(),
            cluster: cluster.clone(),
            hosts: hosts.clone(),
            cordoning: Default::default(),
        })
    }

    /// Changes all of these keys or none, and leaves the other keys alone.
    pub async fn set_cluster(
        self: &Arc<Self>,
        actor: Actor,
        keys: Map<String, Value>,
    ) -> Result<Stored<Cluster>> {
        keys.iter().try_for_each(|(key, value)| ClusterSettings::default().set(key, value))?;
        let this = self.clone();
        let change = async move {
            this.replicator.refresh(Setting::KIND, KEEPERS_NAME, vec![Setting::UID]).await?;
            let (known, mut write) = (this.ledger.bundle(Setting::UID).await?, Write::default());
            for (key, value) in keys {
                let last = known.iter().find(|record| record.part == key);
                let generation = last.map_or(0, |record| record.rank[0]) + 1;
                let message = format!("{key} is now {}", value.to_string().trim_matches('"'));
                let event = this.rt.event(Subject::cluster(), "setting-changed", message);
                write.events.push(event.by(actor.account()));
                let setting = Setting { key, value, generation, writer: this.rt.me };
                write.records.push(Record::new(Setting::UID, &setting));
            }
            let copies = this.replicator.replicate(KEEPERS_NAME, write).await?;
            Ok(Stored { value: this.cluster.get(), copies })
        };
        self.gate.run(change).await
    }

    /// Cordons, drains or opens a host. Once this returns, a host that is in sight admits VMs by
    /// its new state.
    pub async fn set_cordon_state(
        self: &Arc<Self>,
        actor: Actor,
        host: Name,
        service: Service,
    ) -> Result<Stored<Host>> {
        let this = self.clone();
        let change = async move {
            let _turn = this.cordoning.lock().await;
            this.replicator.refresh(Cordon::KIND, &host, vec![Cordon::UID]).await?;
            this.hosts.get(&host)?;
            // The record is written even if nothing changes here, to beat a change that this agent
            // has missed.
            let record = cordon_record(&this.ledger.index().fleet, this.rt.me, &host, service);
            let mut write = Write::of([record.clone()]);
            let (reason, message) = match service {
                Service::Open => ("uncordoned", "takes VMs again"),
                Service::Cordoned => ("cordoned", "takes no new VMs"),
                Service::Draining => ("draining", "takes no new VMs, and its own move away"),
            };
            if this.ledger.index().fleet.service(&host) != service {
                let event = this.rt.event(Subject::host(&host), reason, message.into());
                write.events.push(event.by(actor.account()));
            }
            let copies = this.replicator.replicate(&host, write).await?;
            let agent =
                this.ledger.index().fleet.hosts().get(&host).map(|advertised| advertised.agent);
            if let Some(agent) = agent.filter(|agent| *agent != this.rt.me) {
                this.peers.call_if_in_sight(agent, Request::push(vec![record])).await;
            }
            Ok(Stored { value: this.hosts.get(&host)?, copies })
        };
        self.gate.run(change).await
    }
}

pub(super) fn cordon_record(
    fleet: &Fleet,
    writer: MemberId,
    host: &Name,
    service: Service,
) -> Record {
    let generation = fleet.cordon(host).map_or(0, |last| last.generation) + 1;
    Record::new(Cordon::UID, &Cordon { host: host.clone(), service, generation, writer })
}
