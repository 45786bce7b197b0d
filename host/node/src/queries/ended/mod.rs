//! What a VM leaves behind: a record of how it ended, kept by the one agent that saw it go.
//!
//! That is the agent which writes the VM's delete mark: its host, unless it had none or the delete
//! was forced. A reader asks every agent in sight. None of this is in the ledger or in memory.

mod find;
mod record;

use std::sync::Arc;
use std::time::Duration;

use shoal_model::Timestamp;

use super::vms::VmQueries;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rpc::Peers;
use crate::runtime::Runtime;
use crate::services::Services;

/// The setting `keep_ended_size` is divided by this to give the space for records. Logs get the
/// rest.
const RECORDS_SHARE: u64 = 16;

/// How long what is left of ended VMs stays, and in how much space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub time: Duration,
    pub record_bytes: u64,
    pub log_bytes: u64,
}

impl Retention {
    /// What ended by this time is no longer kept.
    pub fn cutoff(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 - Timestamp(0).plus(self.time).0)
    }
}

pub struct EndedVms {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    vms: Arc<VmQueries>,
}

impl EndedVms {
    pub(super) fn new(services: &Services, vms: &Arc<VmQueries>) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            vms: vms.clone(),
        })
    }

    pub fn retention(&self) -> Retention {
        let settings = &self.ledger.index().settings;
        let bytes = settings.keep_ended_size.mib << 20;
        let record_bytes = bytes / RECORDS_SHARE;
        Retention { time: settings.keep_ended, record_bytes, log_bytes: bytes - record_bytes }
    }

    /// Drops the records that are too old, and then enough others that the rest fit in `limit`
    /// bytes.
    pub async fn prune(&self, limit: u64) -> Result<()> {
        self.ledger.prune_ended(self.cutoff(), limit).await
    }

    fn cutoff(&self) -> Timestamp {
        self.retention().cutoff(self.rt.now())
    }
}
