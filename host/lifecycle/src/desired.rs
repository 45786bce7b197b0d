//! What the ledger asks of one copy of a VM.

use shoal_cluster::kinds::Yielded;
use shoal_model::life::{Restart, Ttl};
use shoal_model::{Power, Sizing};

/// What the ledger asks of one copy of a VM. The default asks for the copy's removal, as for a VM
/// of which the ledger has no record.
#[derive(Clone, Debug, Default)]
pub struct DesiredState {
    /// Whether the VM is to run. None if the VM is deleted.
    pub power: Option<Power>,
    /// The boot number, which rises with each start that a user asks for.
    pub boot: u32,
    /// The size that the VM asks for. None if the VM's spec cannot be read.
    pub sizing: Option<Sizing>,
    pub restart: Restart,
    pub ttl: Option<Ttl>,
    /// The VM's latest assignment names this host.
    pub is_assigned_here: bool,
    /// How this copy is to give way to one on another host.
    pub yielded: Option<Yielded>,
    /// The VM has work to finish, or may have.
    pub is_busy: bool,
    /// The copy would be deleted or give way, if it were not busy.
    pub is_finishing: bool,
    /// The VM was deleted gracefully and is not busy, so it goes now.
    pub has_finished: bool,
    /// The VM belongs to a pool, which ends it once its `ttl` is up.
    pub is_pooled: bool,
}

impl DesiredState {
    /// Whether the copy is to be removed from this host, with its disk.
    pub fn is_removed(&self) -> bool {
        self.power.is_none() || self.yielded == Some(Yielded::Leaving)
    }
}
