//! The kinds of record, each with its one writer and its rule for merging.

mod cluster;
mod host;
mod object;
mod offer;
mod plugin;
mod resize;
mod vm;

pub use cluster::{
    AccountDeletion, Advert, Departure, Invitation, Member, PolicyTag, Seat, Setting, Sponsor,
    Token,
};
pub use host::Cordon;
pub use object::{Declared, Note, ObjectDeletion, Trouble};
pub use offer::{Consent, Notice, OfferField, Pass, Word};
pub use plugin::{PolicySetting, Pushed, ShadowSetting};
pub use resize::{NextSize, Resize, ResizeState};
pub use vm::{
    Answer, Assignment, AssignmentId, Claim, Decision, Deletion, Held, Intent, Target, Vouch,
    Withdrawal, Yielded,
};
