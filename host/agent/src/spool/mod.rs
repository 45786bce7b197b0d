//! The host's own copy of each VM's console and script output.
//!
//! A provider removes a console with its VM, and a boot removes the last boot's script. So the host
//! copies both into a spool: while somebody reads them, and before either can be lost. Readers read
//! only the spool, so they lose nothing when the VM restarts or goes.

mod files;
mod retention;

pub(crate) use files::{OutputChunk, Position, Source, SpoolHandle, Spools, loss_notice, on_disk};
pub(crate) use retention::retention_loop;
