//! Reads the state of a pool or a task from the index, and acts on nothing.
//!
//! A pool or a task is an *owner*, and the VMs that it makes are its *replicas* (users see them as
//! its members). A pool has one set of replicas. A task has one for each of its pools and VMs.

mod conditions;
mod health;
mod inventory;
mod losses;
mod replica_set;
mod spec;

pub(crate) use inventory::OwnerInventory;
pub(crate) use losses::losses_to_image;
pub(crate) use replica_set::{DeletionKind, ReplicaDeletion, ReplicaSet};
pub(crate) use spec::OwnerSpec;
