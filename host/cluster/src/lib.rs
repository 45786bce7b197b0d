//! What agents share: the ledger on disk, its summary in memory, gossip and repair.

mod database;
mod edits;
mod gossip;
mod index;
pub mod kinds;
mod marks;
mod record;
pub mod repair;

pub use database::{
    Applied, Attempt, AttemptState, Change, CreateKey, Database, EndedQuery, EventQuery, FORMAT,
    KnownAttempts, RECENT_DECISIONS, StoreError, StoredDecision, StoredEnding, Write,
};
pub use edits::{Merged, Overruled, edit};
pub use gossip::{Gossip, Pulse};
pub use index::{
    AdvertisedHost, Affected, ClaimHead, Fleet, Index, Indexed, ObjectIndex, PlacementState,
    Plugins, VmChange, VmCopy, VmEntry, VmHead,
};
pub use marks::Marks;
pub use record::{Author, Body, Record};
