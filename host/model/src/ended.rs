//! What is kept of a VM that is gone, and which of those go first when space runs out.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Vm;
use crate::{Event, Name, Timestamp, Uid};

/// How and when a VM ended. The rest of its status is as it last was.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    pub at: Timestamp,
    pub reason: EndReason,
    pub message: String,
    /// The account whose request ended it, if one did.
    pub account: Option<Name>,
    /// The agent that has the VM's logs. None if the VM had no host, or that host was forgotten.
    pub agent: Option<Name>,
    /// The VM's latest events, oldest first.
    pub events: Vec<Event>,
}

/// Why a VM ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EndReason {
    /// The VM's script returned 0, and asked for it to be deleted.
    Finished,
    /// The VM's `ttl` was up.
    Expired,
    /// The VM was deleted without its host's confirmation.
    Forced,
    /// The VM was deleted after its host was forgotten.
    HostForgotten,
    /// The VM ran for a borrower, and the loan ended.
    Reclaimed,
    /// This copy left its host, and the VM went on elsewhere under the same uid.
    Moved,
    /// The VM was deleted by a request, or by its pool or task.
    #[serde(other)]
    Deleted,
}

impl std::fmt::Display for EndReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A page of VMs, live or ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VmPage {
    pub items: Vec<Vm>,
    pub next: Option<String>,
    /// The agents that did not answer, so that the VMs which ended there are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silent_agents: Vec<Name>,
}

/// The space that one ended VM takes.
#[derive(Clone, Debug)]
pub struct Usage {
    pub uid: Uid,
    /// The VM's pool or task. All VMs without one are counted together, as if they shared an owner.
    pub owner: Option<String>,
    pub bytes: u64,
}

/// Chooses what to drop so that the rest fits in `limit` bytes.
///
/// The oldest VM of whichever owner takes the most space goes first, so a pool that fails over and
/// over pushes out its own members and leaves the others' alone.
pub fn choose_records_to_drop(oldest_first: Vec<Usage>, limit: u64) -> Vec<Uid> {
    let mut owners = BTreeMap::<_, (u64, VecDeque<_>)>::new();
    for Usage { uid, owner, bytes } in oldest_first {
        let (sum, vms) = owners.entry(owner).or_default();
        *sum += bytes;
        vms.push_back((uid, bytes));
    }
    let mut total: u64 = owners.values().map(|(sum, _)| sum).sum();
    let (mut largest, mut evicted) = (BinaryHeap::from_iter(owners.into_values()), Vec::new());
    while total > limit
        && let Some((sum, mut vms)) = largest.pop()
        && let Some((uid, bytes)) = vms.pop_front()
    {
        evicted.push(uid);
        total -= bytes;
        largest.push((sum - bytes, vms));
    }
    evicted
}
