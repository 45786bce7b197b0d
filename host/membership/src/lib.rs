//! One agent's opinion of the other members: which are in sight, which are lost, and whether this
//! agent sees enough of them to act on a loss.
//!
//! Nothing here reads a clock or sends a message. The agent reports what happened through the
//! `handle_*` methods of [`Membership`], passing the time and the member list, and acts on what
//! they return.

mod keepers;
mod loss;
mod membership;
mod peer;
mod quorum;
mod roster;

pub use keepers::rank_keepers;
pub use loss::{Heartbeat, Transition};
pub use membership::{Membership, TICK};
pub use quorum::CatchUp;
pub use roster::Roster;
