//! Ends offers at their deadlines, even if the other cluster never answers.
//!
//! Every agent counts down each offer's deadlines, and the offer's first keeper acts on them.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Deletion, WithdrawalNotice};
use shoal_cluster::{Marks, Record, Write};
use shoal_model::object::Spec;
use shoal_model::offer::{Link, OfferSpec};
use shoal_model::{Name, Subject, Uid};
use tokio::sync::Notify;

use crate::error::Result;
use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::rpc::Peers;
use crate::rules::{borrower_answer, offer_end};
use crate::runtime::{Deadlines, Runtime, sleep_until_woken};
use crate::services::Services;

/// How often an offer that is ending is looked at, since its first keeper may change.
const ENDING_INTERVAL: Duration = Duration::from_millis(500);
const QUIET_INTERVAL: Duration = Duration::from_secs(10);
/// How long past its deadline a deleted offer waits for the agent that fronts it to let it go.
const FRONT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct OfferController {
    rt: Arc<Runtime>,
    deadlines: Arc<Deadlines>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    wake: Notify,
}

impl OfferController {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            deadlines: services.deadlines.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            wake: Default::default(),
        })
    }

    pub(crate) fn wake(&self) {
        self.wake.notify_one();
    }

    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            let (uids, mut pause) = (self.ledger.index().offers.uids(), None);
            for uid in uids {
                let next = self.reconcile(uid).await.unwrap_or(ENDING_INTERVAL);
                pause = pause.into_iter().chain([next]).min();
            }
            sleep_until_woken(&self.wake, pause).await;
        }
    }

    /// Acts on an offer's deadlines, and returns when to look again.
    async fn reconcile(&self, uid: Uid) -> Result<Duration> {
        let is_keeper = self.peers.view().is_first_keeper(uid.to_string());
        let has_vms = !self.lent_vms(uid, |_| true).is_empty();
        let Some(declared) = self.ledger.index().offers.objects.get(uid).cloned() else {
            if is_keeper && has_vms && self.ledger.is_marked(uid).await? {
                self.reclaim(uid, "its offer was deleted", |_| true).await?;
            }
            return Ok(QUIET_INTERVAL);
        };
        let spec = &declared.spec;
        let (offer_state, end, is_deleted, is_empty) = {
            let index = self.ledger.index();
            let is_empty = match spec.is_borrowed() {
                true => borrower_answer(&index, uid, spec).link == Link::None,
                false => !has_vms,
            };
            let is_deleted = index.offers.objects.deleted_at(uid).is_some();
            (index.offers.offer_state(uid), offer_end(&index, uid), is_deleted, is_empty)
        };
        let has_left = |tenant: &str| offer_state.is_left_by(tenant);
        let is_abandoned = !self.lent_vms(uid, has_left).is_empty();
        // Every agent asks about each date in every round, so that its countdown begins at once.
        let time_until = |date| self.deadlines.time_until(date, self.rt.both_clocks());
        let ttl = spec.ttl.filter(|_| end.is_none());
        let until_expiry = ttl.map(|ttl| time_until(declared.created_at.plus(ttl.0)));
        let has_passed =
            |after| end.is_some_and(|end| time_until(end.deadline.plus(after)).is_zero());
        let (is_over, is_long_over) = (has_passed(Duration::ZERO), has_passed(FRONT_TIMEOUT));
        if is_keeper {
            if is_deleted && (is_empty || (spec.is_borrowed() && is_long_over)) {
                self.replicator.publish(Write::of([Marks::of(uid)])).await?;
            } else if has_vms && is_over {
                self.reclaim(uid, "its offer's deadline has passed", |_| true).await?;
            } else if is_abandoned {
                self.reclaim(uid, "its borrower has left the offer", has_left).await?;
            } else if until_expiry == Some(Duration::ZERO) {
                self.withdraw_expired(uid, spec).await?;
            }
        }
        let is_ending = is_deleted || (has_vms && (end.is_some() || is_abandoned));
        let quiet = until_expiry.unwrap_or(QUIET_INTERVAL).clamp(ENDING_INTERVAL, QUIET_INTERVAL);
        Ok(if is_ending { ENDING_INTERVAL } else { quiet })
    }

    async fn withdraw_expired(&self, uid: Uid, spec: &OfferSpec) -> Result<()> {
        let at = self.rt.now();
        let notice = WithdrawalNotice { at, deadline: at.plus(spec.grace()) };
        let message = format!("its ttl is up; its VMs have until {}", notice.deadline);
        let event =
            self.rt.event(Subject::of(OfferSpec::KIND, &spec.name, uid), "withdrawn", message);
        self.replicator.publish(Write::of([Record::new(uid, &notice)]).with_event(event)).await
    }

    /// Deletes the VMs that some tenants have on an offer.
    async fn reclaim(&self, offer: Uid, cause: &str, of: impl Fn(&str) -> bool) -> Result<()> {
        for (uid, name) in self.lent_vms(offer, of) {
            let event = self.rt.warning(
                Subject::vm(&name, uid),
                "reclaimed",
                format!("deleted, as {cause}"),
            );
            let deletion = Record::new(uid, &Deletion::immediate(self.rt.now()));
            self.replicator.publish(Write::of([deletion]).with_event(event)).await?;
        }
        Ok(())
    }

    /// The live VMs that some tenants have on an offer.
    fn lent_vms(&self, offer: Uid, of: impl Fn(&str) -> bool) -> Vec<(Uid, Name)> {
        let index = self.ledger.index();
        let live =
            index.loans(offer).filter(|(_, entry, loan)| entry.is_live() && of(&loan.tenant));
        live.filter_map(|(uid, entry, _)| Some((uid, entry.head.as_ref()?.name.clone()))).collect()
    }
}
