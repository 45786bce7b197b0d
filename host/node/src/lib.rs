//! The core of an agent: it takes requests, places VMs, runs its hosts and keeps its ledger whole.
//!
//! [`Node`] only wires components together. Each component owns its state, and holds handles to
//! components on the layers below it:
//!
//! | Layer | Folders |
//! |---|---|
//! | Acting on the ledger | `controllers` |
//! | Taking users' changes | `admission` |
//! | Answering users' reads | `queries` |
//! | Choosing hosts | `scheduler`, `plugins`, `images` |
//! | Interpreting the ledger | `owners`, `rules` |
//! | Sharing the ledger | `replication`, `rpc`, `ledger` |
//! | Tasks, time and signals | `runtime` |
//!
//! News travels upward through signals, which `node/subscriptions.rs` connects.
//! `docs/architecture.md` has a tour.
//!
//! A node sees the world only through the traits in [`World`], and once open it uses no threads
//! and no system clock. So a test can run many nodes on a paused clock. All tasks of one node must
//! run on one thread: code between two awaits relies on no other task running meanwhile.

mod actor;
mod admission;
mod controllers;
mod error;
mod images;
mod ledger;
mod node;
mod owners;
mod plugins;
mod queries;
mod replication;
mod rpc;
mod rules;
mod runtime;
mod scheduler;
mod services;
mod view;
mod world;

pub use actor::Actor;
pub use admission::{
    Create, Declare, Delete, IfMatch, JoinRequest, Kind, NewToken, Outcome, Push, Stored,
    VmAdmission, Welcome, founding_records, refounding_records,
};
pub use controllers::hosts::{Doubt, Tenancy, VmController};
pub use controllers::tokens::Access;
pub use error::{Halt, NodeError};
pub use node::Node;
pub use plugins::CodeStore;
pub use queries::{
    Census, ClusterQueries, EndedVms, HasStatus, HostQueries, ObjectQueries, PolicyQueries,
    Retention, Snapshot, VmQueries,
};
pub use rpc::{Borrower, DialBack, Echo};
pub use world::{
    Clock, Config, Contact, HostSetup, Network, Policies, Policy, Provider, ProviderSetup, Seal,
    Silence, Store, StoreJob, Tasks, World,
};
