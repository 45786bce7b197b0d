//! What users do with an offer that exists: issue tickets, and accept, refuse or withdraw it.
//!
//! An offer's end never waits for the other cluster. Each side has the deadline on its own disks.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Consent, OfferField, OfferToken, WithdrawalNotice};
use shoal_cluster::{Record, Write};
use shoal_model::object::Spec;
use shoal_model::offer::{Offer, OfferSpec};
use shoal_model::{Digest, Event, Name, Subject, Timestamp, Uid};

use super::Stored;
use super::gate::Gate;
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::queries::ObjectQueries;
use crate::replication::Replicator;
use crate::rules::offer_statement;
use crate::runtime::{Deadlines, Runtime};
use crate::services::Services;

pub struct OfferAdmission {
    rt: Arc<Runtime>,
    deadlines: Arc<Deadlines>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    gate: Arc<Gate>,
    queries: Arc<ObjectQueries>,
}

impl OfferAdmission {
    pub(super) fn new(
        services: &Services,
        gate: &Arc<Gate>,
        queries: &Arc<ObjectQueries>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            deadlines: services.deadlines.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            gate: gate.clone(),
            queries: queries.clone(),
        })
    }

    /// Lets the bearer of a token use an offer of this cluster's.
    pub async fn issue_pass(
        self: &Arc<Self>,
        actor: Actor,
        name: &Name,
        token: &str,
    ) -> Result<Stored<Offer>> {
        let (offer, hash) = (self.queries.get::<OfferSpec>(name).await?, Digest::of(token));
        if offer.spec.is_borrowed() {
            return Err(NodeError::Conflict(format!("{name} is borrowed, and cannot be lent on")));
        } else if offer.status.deadline.is_some() {
            return Err(NodeError::Conflict(format!("{name} is withdrawn; create another offer")));
        }
        let this = self.clone();
        let change = async move {
            // A repeat has the same token, and so writes the same record.
            let pass = OfferToken { hash, offer: offer.uid };
            let mut write = Write::of([Record::new(Uid::of_digest(&hash), &pass)]);
            if this.ledger.index().offers.of_token(&hash).is_none() {
                write.events.push(this.event(
                    &actor,
                    &offer,
                    "ticket-issued",
                    "a ticket was issued".into(),
                ));
            }
            let copies = this.replicator.replicate(&hash.hex(), write).await?;
            Ok(Stored { value: offer, copies })
        };
        self.gate.run(change).await
    }

    pub async fn accept(self: &Arc<Self>, actor: Actor, name: &Name) -> Result<Stored<Offer>> {
        let offer = self.get_borrowed(name, "accept").await?;
        let offer_state = self.ledger.index().offers.offer_state(offer.uid);
        if offer_state.notice.is_some()
            || self.ledger.index().offers.objects.deleted_at(offer.uid).is_some()
        {
            return Err(NodeError::Conflict(format!("{name} has ended; ask for another offer")));
        }
        // Past the deadline its VMs are written off here, and the lender removes them only while
        // the refusal stands.
        let has_passed =
            |deadline| self.deadlines.time_until(deadline, self.rt.both_clocks()).is_zero();
        if offer.status.deadline.is_some_and(has_passed) {
            return Err(NodeError::Conflict(format!(
                "the deadline of {name} has passed; delete it, and import its ticket again"
            )));
        }
        let prices = offer_state.terms.map(|terms| terms.prices.clone()).unwrap_or_default();
        let record = self.verdict_record(&offer, Consent::Accepted { prices });
        let event = self.event(&actor, &offer, "accepted", "accepted".into());
        self.store(offer, record, event).await
    }

    /// Refuses a borrowed offer. Refusing again can only bring the deadline forward.
    pub async fn refuse(
        self: &Arc<Self>,
        actor: Actor,
        name: &Name,
        within: Option<Duration>,
    ) -> Result<Stored<Offer>> {
        let offer = self.get_borrowed(name, "refuse").await?;
        let deadline = self.choose_deadline(&offer, within);
        let record = self.verdict_record(&offer, Consent::Refused { deadline });
        let event = self.event(
            &actor,
            &offer,
            "refused",
            format!("refused; its VMs have until {deadline}"),
        );
        self.store(offer, record, event).await
    }

    /// Withdraws an offer. For a borrower, this is the same as refusing.
    pub async fn withdraw(
        self: &Arc<Self>,
        actor: Actor,
        name: &Name,
        within: Option<Duration>,
    ) -> Result<Stored<Offer>> {
        let offer = self.queries.get::<OfferSpec>(name).await?;
        if offer.spec.is_borrowed() {
            return self.refuse(actor, name, within).await;
        }
        let deadline = self.choose_deadline(&offer, within);
        let at = offer.status.withdrawn_at.unwrap_or(self.rt.now());
        let record = Record::new(offer.uid, &WithdrawalNotice { at, deadline });
        let event = self.event(
            &actor,
            &offer,
            "withdrawn",
            format!("withdrawn; its VMs have until {deadline}"),
        );
        self.store(offer, record, event).await
    }

    async fn get_borrowed(&self, name: &Name, verb: &str) -> Result<Offer> {
        let offer = self.queries.get::<OfferSpec>(name).await?;
        match offer.spec.is_borrowed() {
            true => Ok(offer),
            false => Err(NodeError::Conflict(format!(
                "this cluster lends {name}, and only its borrower can {verb} it; `shoal offer withdraw` ends it"
            ))),
        }
    }

    /// The deadline for an offer that ends now. An earlier deadline stands.
    fn choose_deadline(&self, offer: &Offer, within: Option<Duration>) -> Timestamp {
        let asked = self.rt.now().plus(within.unwrap_or(offer.spec.grace()));
        offer.status.deadline.map_or(asked, |earlier| earlier.min(asked))
    }

    fn verdict_record(&self, offer: &Offer, consent: Consent) -> Record {
        offer_statement(&self.ledger.index(), self.rt.me, offer.uid, OfferField::Verdict(consent))
    }

    fn event(&self, actor: &Actor, offer: &Offer, reason: &str, message: String) -> Event {
        let subject = Subject::of(OfferSpec::KIND, &offer.spec.name, offer.uid);
        self.rt.event(subject, reason, message).by(actor.account())
    }

    async fn store(
        self: &Arc<Self>,
        offer: Offer,
        record: Record,
        event: Event,
    ) -> Result<Stored<Offer>> {
        let (this, name) = (self.clone(), offer.spec.name);
        let change = async move {
            let copies =
                this.replicator.replicate(&name, Write::of([record]).with_event(event)).await?;
            Ok(Stored { value: this.queries.get::<OfferSpec>(&name).await?, copies })
        };
        self.gate.run(change).await
    }
}
