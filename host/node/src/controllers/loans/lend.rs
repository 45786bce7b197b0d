//! Takes a borrower's VM, if the quota and some host have room for it now.
//!
//! Invariant: every create under an offer goes through the offer's first keeper, one at a time, so
//! the quota holds whichever agent was asked. No borrower's VM is left to wait in the queue.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Intent, Target};
use shoal_cluster::{AttemptState, Body, CreateKey};
use shoal_model::document::Invalid;
use shoal_model::object::Spec;
use shoal_model::offer::{Lent, Loan, LoanOrder, OfferSpec, Quota, Terms};
use shoal_model::{Digest, HostSettings, Name, Resources, Rule, VmSpec};
use tokio::time::timeout;

use super::{Loans, vm_name};
use crate::actor::Actor;
use crate::admission::{Create, Delete};
use crate::error::{NodeError, Result};
use crate::rpc::{Borrower, LoanRefusal, LoanRequest, Request, Response};
use crate::scheduler::{Choice, PlacementOptions};

/// How long a create waits for its turn. This is below the time limit of the call that waits for
/// the turn.
const TURN_TIMEOUT: Duration = Duration::from_secs(15);

impl Loans {
    /// What a VM would take of the quota, beyond its own size.
    pub async fn quote(&self, borrower: Borrower, id: Name, order: LoanOrder) -> Result<Resources> {
        let (quota, spec) = self.plan(&LoanRequest { borrower, id, order }).await?;
        let loan = spec.derived.loan.as_ref();
        let mut extra = loan.map(|loan| quota.counted(&loan.size)).unwrap_or_default();
        extra -= &ordered_size(&spec);
        Ok(extra)
    }

    /// Creates a borrower's VM. A repeat finds the first try's VM.
    pub async fn create(&self, borrower: Borrower, id: Name, order: LoanOrder) -> Result<Lent> {
        let request = LoanRequest { borrower: borrower.clone(), id: id.clone(), order };
        let away = || NodeError::Unavailable("the lender cannot take the VM now; try again".into());
        let peers = self.peers.clone();
        let change = async move {
            let keepers = peers.view().keepers(request.borrower.offer.to_string());
            match peers
                .call(*keepers.first().ok_or_else(away)?, Request::Lend(Box::new(request)))
                .await
            {
                Ok(Response::Done) => Ok(()),
                Ok(Response::NotLent(LoanRefusal::NoRoom(why))) => Err(NodeError::NoRoom(why)),
                Ok(Response::NotLent(LoanRefusal::Invalid(why))) => Err(Invalid::whole(why).into()),
                Ok(Response::NotLent(LoanRefusal::Gone(why))) => Err(NodeError::Gone(why)),
                _ => Err(away()),
            }
        };
        self.gate.run(change).await?;
        match self.get(&borrower, &id).await {
            Err(NodeError::NotFound(_)) => Err(away()),
            found => Ok(found?.1),
        }
    }

    /// The first keeper's side of [`create`](Self::create).
    pub(crate) async fn answer_lend(&self, request: &LoanRequest) -> Result<Response> {
        Ok(Response::NotLent(match self.create_in_turn(request).await {
            Ok(()) => return Ok(Response::Done),
            Err(NodeError::NoRoom(why)) => LoanRefusal::NoRoom(why),
            Err(NodeError::Invalid(fault)) => LoanRefusal::Invalid(fault.to_string()),
            Err(NodeError::Gone(why)) => LoanRefusal::Gone(why),
            Err(error) => return Err(error),
        }))
    }

    async fn create_in_turn(&self, request: &LoanRequest) -> Result<()> {
        let offer = request.borrower.offer;
        let unfit = || NodeError::Unavailable("this agent cannot judge the quota now".into());
        let turn = self.turns.lock().entry(offer).or_default().clone();
        let mut last_in_sight = timeout(TURN_TIMEOUT, turn.lock()).await.map_err(|_| unfit())?;
        let (peers, is_fit) = {
            let view = self.peers.view();
            (view.peers_in_sight(), view.is_first_keeper(offer.to_string()) && view.is_caught_up())
        };
        if !is_fit {
            last_in_sight.clear();
            return Err(unfit());
        }
        // If sight has changed, another agent may have been the first keeper and lent VMs
        // meanwhile.
        if *last_in_sight != peers {
            if !peers.is_empty() && !self.repair.catch_up(peers.clone()).await {
                return Err(unfit());
            }
            *last_in_sight = peers;
        }
        let name = vm_name(&request.borrower, &request.id);
        self.vms.refresh(&name).await?;
        // The offer may just have been withdrawn or lowered through another agent.
        self.replicator
            .refresh(OfferSpec::KIND, &self.open_offer(offer).await?.name, vec![offer])
            .await?;
        if self.vms.live_uid(&name).is_some() {
            return Ok(());
        }
        let (_, spec) = self.plan(request).await?;
        let how = Create { request: Some(self.idempotency_key(&name).await?), ..Create::default() };
        let created = self.admission.create(Actor::Agent, spec, how).await?.value;
        if self.ledger.index().vm(created.uid).is_some_and(|entry| entry.target.is_none()) {
            self.admission.delete(Actor::Agent, name, Delete::default()).await?;
            return Err(NodeError::NoRoom("the lender's hosts have just filled up".into()));
        }
        Ok(())
    }

    /// Makes the idempotency key for a borrower's create. With a key, a crash of the first keeper
    /// leaves no twin. A borrower may ask for the same id again once that VM is gone, and each such
    /// create needs a key of its own.
    async fn idempotency_key(&self, name: &Name) -> Result<Digest> {
        let mut key = CreateKey::new(Intent::KIND, name, Digest::of(name.as_bytes()));
        while self
            .replicator
            .find_attempt(&key)
            .await?
            .is_some_and(|it| it.state == AttemptState::Gone)
        {
            key.request = Digest::of(key.request.0);
        }
        Ok(key.request)
    }

    /// The VM as it would be made, tied to the host that it was measured on.
    async fn plan(
        &self,
        LoanRequest { borrower, id, order }: &LoanRequest,
    ) -> Result<(Quota, VmSpec)> {
        let (offer, name) = (self.open_offer(borrower.offer).await?, vm_name(borrower, id));
        let mut terms = self.objects.terms(borrower.offer, &offer);
        {
            let index = self.ledger.index();
            if terms.ends_in_ms.is_some()
                || index.offers.offer_state(borrower.offer).is_refused_by(&borrower.tenant)
            {
                return Err(NodeError::NoRoom("the offer takes no new VMs".into()));
            }
            // If this very VM exists, its room is its own. One that is being deleted still takes
            // room.
            let own = index.vm_named(&name).filter(|(_, entry)| entry.is_live());
            own.and_then(|(_, entry)| entry.loan())
                .into_iter()
                .for_each(|loan| terms.used -= &loan.size);
        }
        let mut spec = offer.admit(&terms, name, order)?;
        let quota = Quota(std::mem::take(&mut terms.quota));
        let check_quota = |size: &Resources| match quota.lacking(&terms.used, size) {
            Some(amount) => {
                Err(NodeError::NoRoom(format!("the quota does not have {amount} left")))
            }
            None => Ok(()),
        };
        let (tenant, size) = (borrower.tenant.clone(), ordered_size(&spec));
        check_quota(&size)?;
        let mut loan =
            Loan { offer: borrower.offer, tenant, id: id.clone(), size, boot: order.boot };
        spec.derived.loan = Some(Box::new(loan.clone()));
        let Target { host, size, .. } = self.find_room(&spec, &terms).await?;
        check_quota(&size)?;
        loan.size = size;
        (spec.host, spec.derived.loan) = (Some(host), Some(Box::new(loan)));
        spec.annotations.insert("offer".into(), offer.name.to_string());
        Ok((quota, spec))
    }

    /// Finds a host that has room for the VM now. The errors go to the borrower, and so name none
    /// of this cluster's hosts.
    async fn find_room(&self, spec: &VmSpec, terms: &Terms) -> Result<Target> {
        let spec = self.vms.with_image_refs(&Arc::new(spec.clone()), &[])?;
        let unplaced = match self.scheduler.dry_run(&spec, PlacementOptions::default()).await {
            Choice::Host { target, .. } => return Ok(target),
            Choice::Nowhere { unplaced, .. } => unplaced,
        };
        let nearest = unplaced.rejections.first().filter(|nearest| nearest.reason == Rule::Invalid);
        Err(match (nearest, &terms.largest) {
            (Some(nearest), _) => {
                Invalid::whole(format!("the lender's {}", nearest.message)).into()
            }
            (None, Some(largest)) => NodeError::NoRoom(format!(
                "no host of the lender takes it now; the largest VM that fits has {largest}"
            )),
            (None, None) => NodeError::NoRoom("the lender's hosts have no room".into()),
        })
    }
}

/// The size that a borrower ordered. An order always gives its size, so no host's defaults come
/// into it.
fn ordered_size(spec: &VmSpec) -> Resources {
    HostSettings::default().size_of(spec)
}
