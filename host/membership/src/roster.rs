//! The member list, which the ledger keeps.

use shoal_model::MemberId;

/// What [`Membership`](crate::Membership) needs to know of the member list.
pub trait Roster {
    /// Every member, this agent included, in a fixed order.
    fn member_ids(&self) -> impl Iterator<Item = MemberId>;
    /// The members that others can dial, in the same order.
    fn listeners(&self) -> impl Iterator<Item = MemberId>;
    fn listens(&self, member: MemberId) -> bool;
    /// The listener that joined first. It breaks the tie in an even split.
    fn oldest_listener(&self) -> Option<MemberId>;
    /// Former members whose name a new member has taken.
    fn replaced(&self) -> impl Iterator<Item = MemberId>;
    /// Whether an operator has removed the member with `host forget`.
    fn is_forgotten(&self, member: MemberId) -> bool;
}
