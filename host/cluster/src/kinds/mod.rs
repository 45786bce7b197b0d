//! The kinds of record, each with its one writer and its rule for merging.

mod cluster;
mod host;
mod object;
mod offer;
mod plugin;
mod resize;
mod vm;

pub use cluster::{
    AccountDeletion, Advert, Departure, Invitation, InvitationUse, Member, PolicyTag, Setting,
    Sponsor, Token,
};
pub use host::Cordon;
pub use object::{ControllerNote, Declared, ObjectDeletion, Trouble};
pub use offer::{Consent, OfferField, OfferToken, OfferUpdate, WithdrawalNotice};
pub use plugin::{PolicySetting, Pushed, ShadowSetting};
pub use resize::{NextSize, Resize, ResizeState};
pub use vm::{
    Answer, Assignment, AssignmentId, Claim, CopyStatus, Decision, Deletion, Intent, Target, Vouch,
    Withdrawal, Yielded,
};
