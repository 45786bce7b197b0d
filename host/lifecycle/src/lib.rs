//! The life of one VM on its host, as a state machine.
//!
//! [`LocalVm`] is the state. Its inputs are the [`DesiredState`] from the ledger, what the provider
//! and the guest report, and the time. Its outputs are the next [`Action`] and the events to
//! record. Nothing here calls a provider, reads a clock or touches a disk.
//!
//! A host runs one round for a VM like this:
//!
//! 1. [`LocalVm::handle_desired`] and [`LocalVm::restart_if_due`] take in what is wanted. The host
//!    saves the result before it acts, so that a crash cannot turn one start into two boots.
//! 2. [`LocalVm::next_action`] names the goal toward which the provider is to take a step.
//! 3. [`LocalVm::handle_report`] or [`LocalVm::handle_error`] takes in the outcome, and
//!    [`LocalVm::handle_reach`] what the guest then says.

mod action;
mod adoption;
mod boot;
mod desired;
mod events;
mod eviction;
mod guest;
mod report;
mod resize;
mod vm;

pub use action::{Action, Expiry};
pub use desired::DesiredState;
pub use events::{VmEvent, describe_overdue};
pub use eviction::Eviction;
pub use report::StepError;
pub use vm::{LocalVm, NewVm, Now};
