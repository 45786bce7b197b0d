//! The kinds of record, each with its one writer and its rule for merging.

mod cluster;
mod vm;

pub use cluster::{
    Advert, Departure, Invitation, Member, PolicySetting, Seat, Setting, Sponsor, Token,
};
pub use vm::{
    Answer, Assignment, AssignmentId, Claim, Decision, Deletion, Held, Intent, Target, Vouch,
    Withdrawal, Yielded,
};
