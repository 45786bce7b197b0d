//! Pure readings of the index on which several components must agree, such as what *busy* means.

mod busy;
mod catalogue;
mod drain;
mod offers;
mod placement;

pub(crate) use busy::{
    BusyRule, can_be_busy, is_allowed_to_finish, is_busy, is_finishing, is_never_copied,
};
pub(crate) use catalogue::{find_image, resolve_image, with_image_refs};
pub(crate) use drain::{drain_fate, is_destroyed_by_drain};
pub(crate) use offers::{
    OfferEnd, borrower_answer, offer_closure, offer_end, offer_losses, offer_statement,
    withdrawn_at,
};
pub(crate) use placement::{
    LISTED_UNKNOWN_VMS, has_placer, is_known_to_lack, is_surely_queued, locations,
    may_be_busy_unseen, may_have_been_sent, rejoined_hosts,
};
