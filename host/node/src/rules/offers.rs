//! How an offer stands, worked out from its records and the hosts' adverts.

use std::fmt;

use shoal_cluster::kinds::{Consent, OfferField, OfferUpdate};
use shoal_cluster::{Index, Record};
use shoal_model::loss::{Loss, sort_by_name};
use shoal_model::offer::{Accept, Link, LoanAnswer, OfferPhase, OfferSpec};
use shoal_model::{HostClosure, MemberId, Timestamp, Uid};

/// Why an offer is ending, and when its VMs must have left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OfferEnd {
    pub(crate) deadline: Timestamp,
    pub(crate) cause: EndCause,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EndCause {
    Deleted,
    Refused,
    Withdrawn,
}

impl fmt::Display for EndCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleted => "deleted",
            Self::Refused => "refused",
            Self::Withdrawn => "withdrawn",
        })
    }
}

/// Why and when an offer ends. If an offer is ending for several causes, this is the one with the
/// earliest deadline.
pub(crate) fn offer_end(index: &Index, uid: Uid) -> Option<OfferEnd> {
    let (offers, offer_state) = (&index.offers.objects, index.offers.offer_state(uid));
    let refused = match offer_state.verdict {
        Some(Consent::Refused { deadline }) => Some(deadline),
        _ => None,
    };
    let deleted =
        offers.deleted_at(uid).zip(offers.get(uid)).map(|(at, offer)| at.plus(offer.spec.grace()));
    let withdrawn = offer_state.notice.map(|notice| notice.deadline);
    let ends = [
        (withdrawn, EndCause::Withdrawn),
        (refused, EndCause::Refused),
        (deleted, EndCause::Deleted),
    ];
    ends.into_iter()
        .filter_map(|(deadline, cause)| Some(OfferEnd { deadline: deadline?, cause }))
        .min()
}

/// When the lender withdrew the offer. Deleting it counts as that.
pub(crate) fn withdrawn_at(index: &Index, uid: Uid, spec: &OfferSpec) -> Option<Timestamp> {
    let deleted_at = index.offers.objects.deleted_at(uid).filter(|_| !spec.is_borrowed());
    index.offers.offer_state(uid).notice.map(|notice| notice.at).into_iter().chain(deleted_at).min()
}

/// What this cluster, as an offer's borrower, tells the lender.
pub(crate) fn borrower_answer(index: &Index, uid: Uid, spec: &OfferSpec) -> LoanAnswer {
    let offer_state = index.offers.offer_state(uid);
    let phase = match (offer_state.verdict, offer_state.terms, spec.accept) {
        _ if index.offers.objects.deleted_at(uid).is_some() => OfferPhase::Refused,
        (Some(Consent::Refused { .. }), ..) => OfferPhase::Refused,
        (_, None, _) => OfferPhase::Pending,
        (_, _, Some(Accept::Auto)) => OfferPhase::Accepted,
        (Some(Consent::Accepted { prices }), Some(terms), _) if !terms.is_dearer_than(&prices) => {
            OfferPhase::Accepted
        }
        _ => OfferPhase::ManualActionRequired,
    };
    let host = index.fleet.hosts().get(&spec.name).filter(|it| it.host.offer == Some(uid));
    let link = match (host, offer_end(index, uid)) {
        (None, _) => Link::None,
        (Some(_), None) => Link::Created,
        (Some(_), Some(_)) => Link::Deleting,
    };
    LoanAnswer { phase, link }
}

/// What keeps a borrowed offer's host from taking VMs, if anything does.
pub(crate) fn offer_closure(index: &Index, uid: Uid, spec: &OfferSpec) -> Option<HostClosure> {
    let (state, deadline) = match offer_end(index, uid) {
        Some(OfferEnd { deadline, cause }) => (cause.to_string(), Some(deadline)),
        None if borrower_answer(index, uid, spec).phase == OfferPhase::Accepted => return None,
        None => ("not accepted".into(), None),
    };
    let reason = format!("offer-{}", state.replace(' ', "-"));
    let message = format!("the offer {} is {state}", spec.name);
    Some(HostClosure { reason, message, deadline, is_drained: false })
}

/// The VMs that an offer's end destroys.
pub(crate) fn offer_losses(index: &Index, uid: Uid, spec: &OfferSpec) -> Vec<Loss> {
    let of = |vm| index.losses_of(vm, "its offer ends", false);
    let mut losses: Vec<_> = match (spec.is_borrowed(), borrower_answer(index, uid, spec).link) {
        (false, _) => index.loans(uid).flat_map(|(vm, ..)| of(vm)).collect(),
        (true, Link::None) => Vec::new(),
        (true, _) => index.vm_uids().flat_map(of).filter(|loss| loss.host == spec.name).collect(),
    };
    sort_by_name(&mut losses);
    losses
}

/// The next record of what lender or borrower has said about an offer.
pub(crate) fn offer_statement(
    index: &Index,
    writer: MemberId,
    offer: Uid,
    field: OfferField,
) -> Record {
    let generation = index.offers.offer_state(offer).generation + 1;
    Record::new(offer, &OfferUpdate { generation, writer, field })
}
