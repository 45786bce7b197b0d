//! What has been said of each offer, and which VMs run on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shoal_model::offer::{Link, Loan, LoanAnswer, OfferPhase, OfferSpec, Terms};
use shoal_model::{Digest, Uid};

use super::{Index, Indexed, ObjectIndex, VmEntry};
use crate::kinds::{Consent, OfferField, OfferToken, OfferUpdate, WithdrawalNotice};
use crate::{Body, Record};

/// The index of offers, with their states, their tokens and their VMs.
#[derive(Debug, Default)]
pub struct Offers {
    pub objects: ObjectIndex<OfferSpec>,
    offer_state: BTreeMap<Uid, OfferState>,
    tokens: BTreeMap<Digest, Uid>,
    /// An (offer uid, VM uid) pair for each VM that runs on an offer.
    loans: BTreeSet<(Uid, Uid)>,
}

/// The latest value of each field that an offer's updates set, and its withdrawal notice.
#[derive(Clone, Debug, Default)]
pub struct OfferState {
    /// The highest generation among the offer's [`OfferUpdate`] records.
    pub generation: u64,
    pub notice: Option<WithdrawalNotice>,
    /// Each tenant's answer to the offer, keyed by the tenant's name.
    pub answers: BTreeMap<String, LoanAnswer>,
    pub terms: Option<Arc<Terms>>,
    pub verdict: Option<Consent>,
}

impl OfferState {
    /// The answer of the tenant that makes the most use of the offer.
    pub fn answer(&self) -> LoanAnswer {
        let keenness = |LoanAnswer { phase, link }: &&LoanAnswer| {
            (*link == Link::Created, *link == Link::Deleting, *phase != OfferPhase::Refused)
        };
        self.answers.values().max_by_key(keenness).copied().unwrap_or_default()
    }

    pub fn is_refused_by(&self, tenant: &str) -> bool {
        self.answers.get(tenant).is_some_and(|answer| answer.phase == OfferPhase::Refused)
    }

    /// Whether the tenant has refused the offer, and has given up its VMs.
    pub fn is_left_by(&self, tenant: &str) -> bool {
        self.answers.get(tenant)
            == Some(&LoanAnswer { phase: OfferPhase::Refused, link: Link::None })
    }
}

impl Indexed for OfferSpec {
    fn objects(index: &Index) -> &ObjectIndex<Self> {
        &index.offers.objects
    }
}

impl Offers {
    /// Indexes the record if it is an offer's, and returns whether it is.
    pub(super) fn put(&mut self, record: &Record) -> bool {
        match &*record.kind {
            OfferToken::KIND => {
                self.tokens.extend(record.read().map(|OfferToken { hash, offer }| (hash, offer)))
            }
            WithdrawalNotice::KIND => {
                self.offer_state.entry(record.uid).or_default().notice = record.read()
            }
            OfferUpdate::KIND => {
                let offer_state = self.offer_state.entry(record.uid).or_default();
                offer_state.generation = offer_state.generation.max(record.rank[0]);
                let Some(OfferUpdate { field, .. }) = record.read() else { return true };
                match field {
                    OfferField::Answer { tenant, answer } => {
                        _ = offer_state.answers.insert(tenant, answer)
                    }
                    OfferField::Terms(terms) => offer_state.terms = Some(terms),
                    OfferField::Verdict(verdict) => offer_state.verdict = Some(verdict),
                }
            }
            _ => return self.objects.put(record),
        }
        true
    }

    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        self.offer_state.remove(&uid).is_some() | self.objects.remove(uid)
    }

    pub(super) fn note_vm(&mut self, uid: Uid, entry: &VmEntry) {
        self.loans.extend(entry.loan().map(|loan| (loan.offer, uid)));
    }

    pub(super) fn forget_vm(&mut self, uid: Uid, entry: &VmEntry) {
        entry.loan().map(|loan| self.loans.remove(&(loan.offer, uid)));
    }

    pub fn offer_state(&self, offer: Uid) -> OfferState {
        self.offer_state.get(&offer).cloned().unwrap_or_default()
    }

    /// The offer that the token with this hash is for.
    pub fn of_token(&self, hash: &Digest) -> Option<Uid> {
        self.tokens.get(hash).copied()
    }

    /// The uid of every offer, including offers that are known only because a VM refers to them.
    pub fn uids(&self) -> BTreeSet<Uid> {
        let after = |offer| self.loans.range((offer, Uid::MAX)..).next().map(|(offer, _)| *offer);
        let lent = std::iter::successors(after(Uid::MIN), |offer| after(*offer));
        lent.chain(self.objects.uids()).collect()
    }
}

impl VmEntry {
    pub fn loan(&self) -> Option<&Loan> {
        self.head.as_ref()?.loan.as_deref()
    }
}

impl Index {
    /// The VMs that run on an offer of this cluster's, whether or not they are being deleted.
    pub fn loans(&self, offer: Uid) -> impl Iterator<Item = (Uid, &VmEntry, &Loan)> {
        let loans = self.offers.loans.range((offer, Uid::MIN)..=(offer, Uid::MAX));
        loans.filter_map(|(_, uid)| {
            let entry = self.vm(*uid).filter(|entry| !entry.is_withdrawn())?;
            Some((*uid, entry, entry.loan()?))
        })
    }
}
