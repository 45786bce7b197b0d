//! Cordoning a host, draining it, and opening it again.

use std::sync::Arc;

use shoal_cluster::kinds::Cordon;
use shoal_cluster::{Body, Fleet, Record, Write};
use shoal_model::api::Host;
use shoal_model::upkeep::Service;
use shoal_model::{MemberId, Name, Subject};

use crate::error::Result;
use crate::peers::Request;
use crate::{Node, Stored};

impl Node {
    /// Once this returns, a host that is in sight admits by the new state.
    pub async fn set_service(
        self: &Arc<Self>,
        host: Name,
        service: Service,
    ) -> Result<Stored<Host>> {
        let node = self.clone();
        self.take_request(async move {
            // Or two changes through this agent could have one generation.
            let _turn = node.cordoning.lock().await;
            node.refresh(Cordon::KIND, &host, vec![Cordon::UID]).await?;
            node.get_host(&host)?;
            // Written even if nothing changes here, to beat a change that this agent has missed.
            let (record, was) = {
                let fleet = &node.state.lock().index.fleet;
                (node.cordon_record(fleet, &host, service), fleet.service(&host))
            };
            let mut write = Write::of([record.clone()]);
            let (reason, message) = match service {
                Service::Open => ("uncordoned", "takes VMs again"),
                Service::Cordoned => ("cordoned", "takes no new VMs"),
                Service::Draining => ("draining", "takes no new VMs, and its own move away"),
            };
            if was != service {
                write.events.push(node.event(Subject::host(&host), reason, message.into()));
            }
            let copies = node.replicate(&host, write).await?;
            let agent = {
                let state = node.state.lock();
                let agent = state.index.fleet.hosts().get(&host).map(|fronted| fronted.agent);
                agent.filter(|agent| *agent != node.me && node.sees(&state, *agent))
            };
            if let Some(agent) = agent {
                let push = Request::push(vec![record]);
                node.call(agent, push).await.ok();
            }
            Ok(Stored { value: node.get_host(&host)?, copies })
        })
        .await
    }

    fn cordon_record(&self, fleet: &Fleet, host: &Name, service: Service) -> Record {
        let generation = fleet.cordon(host).map_or(0, |last| last.generation) + 1;
        let cordon = Cordon { host: host.clone(), service, generation, writer: self.me };
        Record::new(Cordon::UID, &cordon)
    }

    /// Opens a forgotten member's hosts, so that no later machine inherits a cordon with the name.
    pub(crate) fn lift_cordons(&self, member: MemberId) -> Vec<Record> {
        let fleet = &self.state.lock().index.fleet;
        let hosts = fleet.hosts().iter().filter(|(_, fronted)| fronted.agent == member);
        let closed = hosts.filter(|(host, _)| fleet.service(host) != Service::Open);
        closed.map(|(host, _)| self.cordon_record(fleet, host, Service::Open)).collect()
    }
}
