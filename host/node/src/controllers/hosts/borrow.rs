//! Ties each remote to the borrowed offer of its name, and keeps in touch with that offer's lender.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_cluster::kinds::{OfferField, WithdrawalNotice};
use shoal_cluster::{Index, Record, Write};
use shoal_model::object::Spec;
use shoal_model::offer::{Link, LoanAnswer, OfferPhase, OfferSpec, Terms};
use shoal_model::provider::ProviderError;
use shoal_model::{HostClosure, Name, Subject, Timestamp, Uid};

use super::local::{HostsState, Lease, LocalHosts};
use super::survey::Surveys;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::rules::{borrower_answer, offer_closure, offer_end, offer_statement};
use crate::runtime::Runtime;
use crate::services::Services;
use crate::world::HostSetup;

const EXCHANGE_INTERVAL: Duration = Duration::from_secs(2);
/// The interval for a last answer, to a lender that may be gone for good.
const LAST_ANSWER_INTERVAL: Duration = Duration::from_secs(30);
/// How far a lender's deadline may shift and still count as the same. A lender gives a deadline as
/// the time left, so each telling puts it a little elsewhere.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

/// The component that keeps remotes' leases up to date, and talks to their lenders.
pub(super) struct LeaseController {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    local: Arc<LocalHosts>,
    surveys: Arc<Surveys>,
    /// The remotes whose lender a task is talking to.
    talking: Mutex<BTreeSet<Name>>,
}

/// What this cluster has to tell a remote's lender.
#[derive(Clone, Copy, PartialEq)]
struct LenderUpdate {
    offer: Uid,
    answer: LoanAnswer,
    /// The offer has ended here, so the answer will not change again.
    is_last: bool,
}

impl LeaseController {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        surveys: &Arc<Surveys>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            local: local.clone(),
            surveys: surveys.clone(),
            talking: Default::default(),
        })
    }

    /// Brings each remote's lease up to date with the ledger's offers.
    pub(super) fn review_leases(self: &Arc<Self>) {
        let (index, mut state) = (self.ledger.index(), self.local.lock());
        let HostsState { setups, hosts, .. } = &mut *state;
        for setup in setups.iter().filter(|setup| setup.remote) {
            let Some(host) = hosts.get_mut(&setup.name) else { continue };
            let lease = self.derive_lease(&index, setup, host.lease.as_ref());
            if lease.as_ref().is_some_and(|lease| lease.offer.is_some())
                && self.talking.lock().insert(setup.name.clone())
            {
                self.rt.spawn(self.clone().talk_to_lender(setup.name.clone()));
            }
            if lease.as_ref().is_some_and(|lease| lease.closure.is_some()) {
                host.book.drop_holds();
            }
            host.lease = lease;
        }
    }

    /// Works out a remote's lease from its offer. None for a remote that has nothing to do with an
    /// offer.
    fn derive_lease(
        &self,
        index: &Index,
        setup: &HostSetup,
        last: Option<&Lease>,
    ) -> Option<Lease> {
        let name = &setup.name;
        if let Some((uid, offer)) =
            index.offers.objects.named(name).filter(|(_, it)| it.spec.is_borrowed())
        {
            let (terms, closure) =
                (index.offers.offer_state(uid).terms, offer_closure(index, uid, &offer.spec));
            return Some(Lease { offer: Some(uid), terms, closure });
        }
        let advertised =
            || index.fleet.advert(self.rt.me)?.hosts.iter().find(|host| host.name == *name)?.offer;
        let former = last.and_then(|lease| lease.offer).or_else(advertised);
        let (reason, message, deadline) = match former {
            // The remote takes no more VMs, and keeps those that it has.
            Some(uid) if index.offers.objects.is_unread(uid) => {
                ("offer-unread", NodeError::unread("offer", name).to_string(), None)
            }
            // An offer that this agent once knew, and no longer does, was deleted.
            Some(_) => (
                "offer-deleted",
                format!("the offer {name} is deleted"),
                Some(Timestamp::default()),
            ),
            None if setup.providers.iter().any(|it| it.provider.fronts_offer()) => {
                ("offer-deleted", format!("there is no offer named {name}"), None)
            }
            None => return None,
        };
        let closure =
            Some(HostClosure { reason: reason.into(), message, deadline, is_drained: false });
        Some(Lease { offer: former, terms: None, closure })
    }

    /// Works out what to tell a remote's lender. None once the remote has no offer.
    fn lender_update(&self, host: &Name) -> Option<LenderUpdate> {
        let offer = self.local.with_host(host, |host| host.lease.as_ref()?.offer)??;
        let index = self.ledger.index();
        if index.offers.objects.is_unread(offer) {
            return None;
        }
        let Some(declared) = index.offers.objects.get(offer) else {
            let link =
                if index.fleet.hosts().contains_key(host) { Link::Deleting } else { Link::None };
            let answer = LoanAnswer { phase: OfferPhase::Refused, link };
            return Some(LenderUpdate { offer, answer, is_last: link == Link::None });
        };
        let answer = borrower_answer(&index, offer, &declared.spec);
        let is_last = answer.link == Link::None && offer_end(&index, offer).is_some();
        Some(LenderUpdate { offer, answer, is_last })
    }

    async fn talk_to_lender(self: Arc<Self>, host: Name) {
        let provider =
            || self.local.providers().into_iter().find(|(of, _)| *of == host).map(|(_, it)| it);
        let (mut told, mut last_features) = (None, None);
        while let Some(update) = self.lender_update(&host) {
            if !update.is_last || told != Some(update) {
                let asked_at = self.rt.now();
                let outcome = match provider() {
                    Some(setup) => setup.provider.exchange(update.answer).await,
                    None => Err(ProviderError::TryAgain("it has no provider".into())),
                };
                let features = outcome.as_ref().ok().map(|terms| (terms.can_stop, terms.simulated));
                if self.store_reply(update.offer, outcome, asked_at).await.unwrap_or(false) {
                    told = Some(update);
                }
                // A survey now makes the host ready when its lender is, and not a minute later.
                if last_features.replace(features).is_some_and(|before| before != features)
                    && let Some(setup) = provider()
                {
                    self.surveys.survey(&host, &setup).await;
                }
            }
            let pause = if update.is_last { LAST_ANSWER_INTERVAL } else { EXCHANGE_INTERVAL };
            self.ledger.wait_until(pause, || self.lender_update(&host) != Some(update)).await;
        }
        self.talking.lock().remove(&host);
    }

    /// Records whatever is new in the lender's reply, and returns whether the lender answered.
    async fn store_reply(
        &self,
        offer: Uid,
        reply: Result<Terms, ProviderError>,
        asked_at: Timestamp,
    ) -> Result<bool> {
        let (mut terms, left) = match reply {
            Ok(mut terms) => {
                let left = terms.ends_in_ms.take().map(Duration::from_millis);
                (Some(terms), left)
            }
            Err(ProviderError::Failed(_)) => (None, Some(Duration::ZERO)),
            Err(_) => return Ok(false),
        };
        let Some(name) =
            self.ledger.index().offers.objects.get(offer).map(|it| it.spec.name.clone())
        else {
            return Ok(true);
        };
        let (offer_state, mut write) =
            (self.ledger.index().offers.offer_state(offer), Write::default());
        let withdrawn_at = terms.as_mut().and_then(|terms| terms.withdrawn_at.take());
        // The deadline counts from before the call, so that it comes no later here than at the
        // lender.
        if let Some(deadline) = left.map(|left| asked_at.plus(left))
            && offer_state.notice.is_none_or(|known| deadline.plus(DEADLINE_SLACK) < known.deadline)
        {
            let at = offer_state.notice.map(|known| known.at).or(withdrawn_at).unwrap_or(asked_at);
            let message = format!("the lender has withdrawn it; its VMs have until {deadline}");
            write.records.push(Record::new(offer, &WithdrawalNotice { at, deadline }));
            write.events.push(self.rt.warning(
                Subject::of(OfferSpec::KIND, &name, offer),
                "withdrawn",
                message,
            ));
        }
        if let Some(terms) =
            terms.map(Arc::new).filter(|terms| offer_state.terms.as_ref() != Some(terms))
        {
            write.records.push(offer_statement(
                &self.ledger.index(),
                self.rt.me,
                offer,
                OfferField::Terms(terms),
            ));
        }
        if !write.records.is_empty() {
            self.replicator.publish(write).await?;
            // While the agent starts, no signal of the ledger's does this.
            self.local.mark_advert_stale();
        }
        Ok(true)
    }
}
