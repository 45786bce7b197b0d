//! The status of an offer, for its lender or its borrower.

use std::sync::Arc;

use shoal_cluster::kinds::Declared;
use shoal_cluster::{AdvertisedHost, Index};
use shoal_model::offer::{Link, LoanAnswer, OfferPhase, OfferSpec, OfferStatus, Quota, Role};
use shoal_model::{Uid, plural};

use super::{HasStatus, ObjectQueries};
use crate::error::Result;
use crate::rules::{OfferEnd, borrower_answer, offer_end, offer_losses, withdrawn_at};

impl HasStatus for OfferSpec {
    type Status = OfferStatus;

    async fn status(
        queries: &ObjectQueries,
        uid: Uid,
        declared: &Declared<Self>,
    ) -> Result<OfferStatus> {
        let (index, spec) = (&queries.ledger.index(), &declared.spec);
        let (name, offer_state, end) =
            (&spec.name, index.offers.offer_state(uid), offer_end(index, uid));
        let (role, LoanAnswer { phase, link }, terms, vms) = if spec.is_borrowed() {
            let answer = borrower_answer(index, uid, spec);
            let mut terms = offer_state.terms.as_deref().cloned().unwrap_or_default();
            let load =
                if answer.link == Link::None { Default::default() } else { index.load(name) };
            terms.used = load.used;
            (Role::Borrower, answer, terms, load.vms as usize)
        } else {
            let (mut answer, vms) = (offer_state.answer(), index.loans(uid).count());
            if end.is_some() {
                answer.link = if vms > 0 { Link::Deleting } else { Link::None };
            }
            (Role::Lender, answer, queries.terms(uid, spec), vms)
        };
        let message = match (end, role, phase) {
            (Some(OfferEnd { cause, deadline }), ..) if link == Link::Deleting => {
                format!("{cause}; it has {} still, until {deadline}", plural(vms, "VM"))
            }
            (Some(OfferEnd { cause, .. }), ..) => cause.to_string(),
            (None, Role::Lender, OfferPhase::Pending) => {
                format!(
                    "no borrower has answered; `shoal offer ticket {name}` prints what it imports"
                )
            }
            (None, Role::Borrower, OfferPhase::Pending) => {
                format!(
                    "no agent has heard from the lender; run `shoal reload` where [remotes.{name}] is"
                )
            }
            (None, Role::Borrower, OfferPhase::ManualActionRequired) => {
                let cause = if offer_state.verdict.is_some() { "a price has risen; " } else { "" };
                format!("{cause}run `shoal offer accept {name}` or `shoal offer refuse {name}`")
            }
            (None, Role::Borrower, _) => match index.fleet.hosts().get(name) {
                None => format!("it is a host once an agent has taken up [remotes.{name}]"),
                Some(AdvertisedHost { host, .. }) => {
                    let unready = host.providers.iter().find(|provider| !provider.ready);
                    unready.map(|provider| provider.message.clone()).unwrap_or_default()
                }
            },
            _ => String::new(),
        };
        Ok(OfferStatus {
            role,
            phase,
            link,
            message,
            withdrawn_at: withdrawn_at(index, uid, spec),
            deadline: end.map(|end| end.deadline),
            capacity: terms.quota,
            used: terms.used,
            largest: terms.largest.filter(|_| end.is_none()),
            vms,
            destroys: end.map(|_| offer_losses(index, uid, spec)).unwrap_or_default(),
        })
    }

    /// A borrowed offer shows the terms that its lender last stated.
    fn present(&mut self, index: &Index, uid: Uid) {
        let Some(terms) = index.offers.offer_state(uid).terms else { return };
        let terms = Arc::unwrap_or_clone(terms);
        (self.quota, self.labels, self.prices) =
            (Some(Quota(terms.quota)), terms.labels, terms.prices);
        (self.images, self.storage_classes) = (terms.images, terms.storage_classes);
    }
}
