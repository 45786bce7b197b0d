//! What this agent remembers of one other member.

use std::time::Instant;

use crate::loss::Absence;

/// What this agent remembers of one other member.
#[derive(Default)]
pub(crate) struct Peer {
    /// The peer has answered, and no call to it has failed since.
    pub(crate) in_sight: bool,
    pub(crate) answered_at: Option<Instant>,
    /// The peer gossips that it cannot place its queued VMs.
    pub(crate) is_stalled: bool,
    pub(crate) is_being_probed: bool,
    pub(crate) failed_probes: u64,
    pub(crate) next_probe: Option<Instant>,
    pub(crate) absence: Absence,
}
