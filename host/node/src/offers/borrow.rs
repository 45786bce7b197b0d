//! This agent as the front of borrowed offers: it talks to each lender, and shapes the remote's advert.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Notice, Said};
use shoal_cluster::{Record, Write};
use shoal_model::object::Spec;
use shoal_model::offer::{Link, LoanAnswer, OfferPhase, OfferSpec, Terms};
use shoal_model::provider::ProviderError;
use shoal_model::{Closure, HostAdvert, Name, Subject, Timestamp, Uid};

use super::standing::{answer, closure, ending};
use crate::Node;
use crate::error::{NodeError, Result};
use crate::node::State;

const GAP: Duration = Duration::from_secs(2);
/// For a last word to a lender that may be gone for good.
const LAST_WORD_GAP: Duration = Duration::from_secs(30);
/// A deadline is told as the time left, so each telling puts it a little elsewhere.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

/// What an offer makes of the remote that has its name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lease {
    offer: Option<Uid>,
    terms: Option<Arc<Terms>>,
    pub(crate) closure: Option<Closure>,
}

impl Lease {
    /// What `agent.toml` says of the remote comes first.
    pub(crate) fn shape(&self, advert: &mut HostAdvert) {
        (advert.offer, advert.closure) = (self.offer, self.closure.clone());
        let (Some(terms), settings) = (&self.terms, &mut advert.settings) else { return };
        (advert.capacity, advert.images) = (terms.quota.clone(), terms.images.clone());
        settings.control_plane_allowed = false;
        for (key, value) in &terms.labels {
            settings.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for (resource, price) in &terms.prices {
            settings.prices.entry(resource.clone()).or_insert(price.0);
        }
        if settings.storage_classes.is_empty() {
            settings.storage_classes = terms.storage_classes.clone();
        }
    }
}

impl Node {
    /// Ties each remote here to the borrowed offer of its name.
    pub(crate) fn review_leases(self: &Arc<Self>, state: &mut State) {
        for (name, fronts_offer) in state.hosts.remotes() {
            let lease = self.lease(state, &name, fronts_offer);
            if lease.as_ref().is_some_and(|lease| lease.offer.is_some())
                && state.offers.talks.insert(name.clone())
            {
                self.spawn(self.clone().talk(name.clone()));
            }
            state.hosts.set_lease(&name, lease);
        }
    }

    fn lease(&self, state: &State, name: &Name, fronts_offer: bool) -> Option<Lease> {
        let index = &state.index;
        if let Some((uid, one)) =
            index.offers.shelf.named(name).filter(|(_, one)| one.spec.is_borrowed())
        {
            let terms = index.offers.dealings(uid).terms;
            return Some(Lease {
                offer: Some(uid),
                terms,
                closure: closure(index, uid, &one.spec),
            });
        }
        let advertised =
            || index.fleet.advert(self.me)?.hosts.iter().find(|host| host.name == *name)?.offer;
        // An offer that this agent once knew, and no longer does, was deleted.
        let former = state.hosts.lease(name).and_then(|lease| lease.offer).or_else(advertised);
        if former.is_some_and(|uid| index.offers.shelf.is_unread(uid)) {
            // It takes no more VMs, and keeps those that it has.
            let (reason, message) =
                ("offer-unread".into(), NodeError::unread("offer", name).to_string());
            let closure = Some(Closure { reason, message, deadline: None, is_drained: false });
            return Some(Lease { offer: former, terms: None, closure });
        }
        let message = match former {
            Some(_) => format!("the offer {name} is deleted"),
            None if fronts_offer => format!("there is no offer named {name}"),
            None => return None,
        };
        let deadline = former.map(|_| Timestamp::default());
        let closure =
            Some(Closure { reason: "offer-deleted".into(), message, deadline, is_drained: false });
        Some(Lease { offer: former, terms: None, closure })
    }

    /// The remote's offer, this cluster's answer to it, and whether that is the last.
    fn position(&self, state: &State, host: &Name) -> Option<(Uid, LoanAnswer, bool)> {
        let (index, offer) = (&state.index, state.hosts.lease(host)?.offer?);
        if index.offers.shelf.is_unread(offer) {
            return None;
        }
        let Some(declared) = index.offers.shelf.get(offer) else {
            let link =
                if index.fleet.hosts().contains_key(host) { Link::Deleting } else { Link::None };
            return Some((
                offer,
                LoanAnswer { phase: OfferPhase::Refused, link },
                link == Link::None,
            ));
        };
        let answer = answer(index, offer, &declared.spec);
        Some((offer, answer, answer.link == Link::None && ending(index, offer).is_some()))
    }

    async fn talk(self: Arc<Self>, host: Name) {
        let (mut told, mut last_seen) = (None, None);
        loop {
            let position = {
                let mut state = self.state.lock();
                let Some(position) = self.position(&state, &host) else {
                    state.offers.talks.remove(&host);
                    return;
                };
                position
            };
            let (offer, answer, is_last) = position;
            if !is_last || told != Some(position) {
                let asked_at = self.now();
                let outcome = match self.sole_provider(&host) {
                    Some(setup) => setup.provider.exchange(answer).await,
                    None => Err(ProviderError::TryAgain("it has no provider".into())),
                };
                let seen = outcome.as_ref().ok().map(|terms| (terms.can_stop, terms.simulated));
                if self.hear(offer, outcome, asked_at).await.unwrap_or(false) {
                    told = Some(position);
                }
                // So that the host is ready when its lender is, and not a minute later.
                if last_seen.replace(seen).is_some_and(|before| before != seen) {
                    self.survey_host(&host).await;
                }
            }
            let gap = if is_last { LAST_WORD_GAP } else { GAP };
            self.await_state(gap, |state| self.position(state, &host) != Some(position)).await;
        }
    }

    /// Records what is news, and returns whether the lender answered.
    async fn hear(
        self: &Arc<Self>,
        offer: Uid,
        outcome: std::result::Result<Terms, ProviderError>,
        asked_at: Timestamp,
    ) -> Result<bool> {
        let (mut terms, left) = match outcome {
            Ok(mut terms) => {
                let left = terms.ends_in_ms.take().map(Duration::from_millis);
                (Some(terms), left)
            }
            Err(ProviderError::Failed(_)) => (None, Some(Duration::ZERO)),
            Err(_) => return Ok(false),
        };
        let (name, dealings) = {
            let offers = &self.state.lock().index.offers;
            let Some(declared) = offers.shelf.get(offer) else { return Ok(true) };
            (declared.spec.name.clone(), offers.dealings(offer))
        };
        let mut write = Write::default();
        let withdrawn_at = terms.as_mut().and_then(|terms| terms.withdrawn_at.take());
        // Counted from before the call, so that it comes no later here than at the lender.
        if let Some(deadline) = left.map(|left| asked_at.plus(left))
            && dealings.notice.is_none_or(|known| deadline.plus(DEADLINE_SLACK) < known.deadline)
        {
            let at = dealings.notice.map(|known| known.at).or(withdrawn_at).unwrap_or(asked_at);
            let message = format!("the lender has withdrawn it; its VMs have until {deadline}");
            write.records.push(Record::new(offer, &Notice { at, deadline }));
            write.events.push(self.warning(
                Subject::of(OfferSpec::KIND, &name, offer),
                "withdrawn",
                message,
            ));
        }
        if let Some(terms) =
            terms.map(Arc::new).filter(|terms| dealings.terms.as_ref() != Some(terms))
        {
            write.records.push(self.word(offer, Said::Terms(terms)));
        }
        if !write.records.is_empty() {
            self.publish(write).await?;
            // While the agent starts, no commit prompts this.
            self.advert_changed.notify_one();
        }
        Ok(true)
    }
}
