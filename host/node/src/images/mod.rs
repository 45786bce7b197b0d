//! Asks hosts to pull images, and to list and prune those that they have.

mod cache;
mod pull;

use std::sync::Arc;

use shoal_cluster::AdvertisedHost;
use shoal_model::Name;

use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::rpc::Peers;
use crate::runtime::Runtime;

pub struct Images {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
}

impl Images {
    pub(crate) fn new(rt: &Arc<Runtime>, ledger: &Arc<Ledger>, peers: &Arc<Peers>) -> Arc<Self> {
        Arc::new(Self { rt: rt.clone(), ledger: ledger.clone(), peers: peers.clone() })
    }

    /// The hosts of these names, or all of them if there are no names.
    fn hosts_named(&self, names: &[Name]) -> Result<Vec<AdvertisedHost>> {
        let fleet = &self.ledger.index().fleet;
        let all = fleet.hosts();
        let find =
            |name: &Name| all.get(name).cloned().ok_or_else(|| NodeError::no_host(fleet, name));
        match names.is_empty() {
            true => Ok(all.values().cloned().collect()),
            false => names.iter().map(find).collect(),
        }
    }
}
