//! All that a borrower's token reaches in the lending cluster: its offer's terms, and its own VMs.

mod lend;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use shoal_cluster::kinds::{Intent, OfferField, OfferToken};
use shoal_cluster::{Body, Record, VmEntry, Write};
use shoal_model::api::Vm;
use shoal_model::object::Spec;
use shoal_model::offer::{Lent, LoanAnswer, OfferSpec, Quota, Terms};
use shoal_model::{Digest, MemberId, Name, Phase, Power, Resources, Subject, Uid};

use crate::actor::Actor;
use crate::admission::{Admission, Delete, Gate, VmAdmission, next_boot};
use crate::error::{NodeError, Result};
use crate::ledger::{Ledger, check_readable};
use crate::queries::{ObjectQueries, Queries, VmQueries};
use crate::replication::{Repair, Replicator};
use crate::rpc::{Borrower, Peers};
use crate::rules::{OfferEnd, offer_end, offer_statement};
use crate::runtime::{Deadlines, Runtime};
use crate::scheduler::Scheduler;
use crate::services::Services;
use status::render_lent;

/// The most tenants of one offer. Each tenant's answer is kept for as long as the offer, so their
/// number is bounded.
const MAX_TENANTS: usize = 64;

pub struct Loans {
    rt: Arc<Runtime>,
    deadlines: Arc<Deadlines>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    repair: Arc<Repair>,
    scheduler: Arc<Scheduler>,
    gate: Arc<Gate>,
    admission: Arc<VmAdmission>,
    vms: Arc<VmQueries>,
    objects: Arc<ObjectQueries>,
    /// For each offer, the turn to create a VM under its quota. The lock holds the peers that were
    /// in sight at the last turn.
    turns: Mutex<BTreeMap<Uid, Arc<tokio::sync::Mutex<Vec<MemberId>>>>>,
}

/// The name of a borrower's VM in this cluster. The borrower chooses no name here, so it can
/// neither take one nor learn that one is taken.
fn vm_name(borrower: &Borrower, id: &Name) -> Name {
    let digest =
        Digest::of_parts(&[&borrower.offer.to_bytes(), borrower.tenant.as_bytes(), id.as_bytes()]);
    format!("lent-{}", &digest.hex()[..20]).parse().expect("it is a valid name")
}

impl Loans {
    pub(super) fn new(services: &Services, queries: &Queries, admission: &Admission) -> Arc<Self> {
        let (gate, admission) = (admission.gate.clone(), admission.vms.clone());
        let (vms, objects) = (queries.vms.clone(), queries.objects.clone());
        Arc::new(Self {
            rt: services.rt.clone(),
            deadlines: services.deadlines.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            repair: services.repair.clone(),
            scheduler: services.scheduler.clone(),
            gate,
            admission,
            vms,
            objects,
            turns: Default::default(),
        })
    }

    /// The offer that a token is for.
    pub async fn offer_of(&self, token: &str) -> Result<Option<Uid>> {
        let hash = Digest::of(token);
        let look = || self.ledger.index().offers.of_token(&hash);
        if look().is_none() {
            self.replicator.refresh_secret(OfferToken::KIND, hash).await?;
        }
        Ok(look())
    }

    pub async fn terms(&self, offer: Uid) -> Result<Terms> {
        let spec = self.open_offer(offer).await?;
        Ok(self.objects.terms(offer, &spec))
    }

    /// Records where a borrower stands on the offer.
    pub async fn store_answer(
        &self,
        Borrower { offer, tenant }: Borrower,
        answer: LoanAnswer,
    ) -> Result<()> {
        let spec = self.open_offer(offer).await?;
        let answers = self.ledger.index().offers.offer_state(offer).answers;
        let known = answers.get(&tenant).copied();
        if known.unwrap_or_default() == answer {
            return Ok(());
        } else if known.is_none() && answers.len() >= MAX_TENANTS {
            return Err(NodeError::Conflict(format!(
                "the offer has been imported {MAX_TENANTS} times; ask the lender for another"
            )));
        }
        let said = OfferField::Answer { tenant, answer };
        let mut write = Write::of([offer_statement(&self.ledger.index(), self.rt.me, offer, said)]);
        if answer.phase != known.unwrap_or_default().phase {
            let subject = Subject::of(OfferSpec::KIND, &spec.name, offer);
            let message = format!("the borrower says: {}", answer.phase);
            write.events.push(self.rt.event(subject, "answered", message));
        }
        self.replicator.replicate(&spec.name, write).await.map(drop)
    }

    /// The id of each of a borrower's VMs, with what it takes of the quota.
    pub async fn list(&self, borrower: &Borrower) -> Result<Vec<(Name, Resources)>> {
        let spec = self.open_offer(borrower.offer).await?;
        self.check_caught_up()?;
        let (quota, index) =
            (Quota(self.objects.terms(borrower.offer, &spec).quota), self.ledger.index());
        let loans = index.loans(borrower.offer).map(|(.., loan)| loan);
        let own = loans.filter(|loan| loan.tenant == borrower.tenant);
        Ok(own.map(|loan| (loan.id.clone(), quota.counted(&loan.size))).collect())
    }

    /// A VM as this cluster sees it, and as its borrower may.
    pub async fn get(&self, borrower: &Borrower, id: &Name) -> Result<(Vm, Lent)> {
        let (offer, name) = (self.open_offer(borrower.offer).await?, vm_name(borrower, id));
        if self.vms.live_uid(&name).is_none() {
            self.vms.refresh(&name).await?;
        }
        let records = match self.vms.uid(&name) {
            Ok(uid) => self.ledger.bundle(uid).await?,
            Err(_) => Vec::new(),
        };
        check_readable(&records)?;
        let found = self
            .vms
            .render(&records)
            .and_then(|vm| Some((render_lent(borrower, &vm, &records)?, vm)));
        if found.as_ref().is_none_or(|(lent, _)| lent.phase == Phase::Deleting) {
            // The offer's end may be the cause, and a borrower replaces VMs only if it is told so.
            self.replicator.refresh(OfferSpec::KIND, &offer.name, vec![borrower.offer]).await?;
            self.open_offer(borrower.offer).await?;
        }
        let Some((lent, vm)) = found else {
            self.check_caught_up()?;
            return Err(NodeError::NotFound(format!("the offer has no VM {id}")));
        };
        Ok((vm, lent))
    }

    /// With a `boot` that is newer than the last, boots the VM afresh. With none, stops it.
    pub async fn switch_power(
        self: &Arc<Self>,
        borrower: &Borrower,
        id: &Name,
        boot: Option<u32>,
    ) -> Result<Lent> {
        self.vms.refresh(&vm_name(borrower, id)).await?;
        let (this, uid) = (self.clone(), self.get(borrower, id).await?.0.uid);
        let change = async move {
            let records = this.ledger.bundle(uid).await?;
            let Some(old) = Record::find::<Intent>(&records) else { return Ok(()) };
            let mut new = old.clone();
            let Intent { spec, boot: own_boot, .. } = &mut new;
            let spec = Arc::make_mut(spec);
            match (boot, &mut spec.derived.loan) {
                (None, _) if spec.power == Power::Running => spec.power = Power::Stopped,
                (Some(boot), Some(loan)) if boot > loan.boot => {
                    (spec.power, loan.boot) = (Power::Running, boot);
                    *own_boot = next_boot(&old, &VmEntry::of(&records));
                }
                _ => return Ok(()),
            }
            match this.admission.check_provider(&records, spec, boot.is_some()) {
                // The error's own words name the host, which a borrower must not learn.
                Err(NodeError::Unavailable(_)) => {
                    return Err(NodeError::Unavailable("the VM's provider is not ready".into()));
                }
                outcome => outcome?,
            }
            this.admission.store_edit(uid, &old, &new, None, Write::default()).await.map(drop)
        };
        self.gate.run(change).await?;
        Ok(self.get(borrower, id).await?.1)
    }

    /// Deletes a borrower's VM, which counts against the quota until its host has removed it.
    pub async fn delete(&self, borrower: &Borrower, id: &Name) -> Result<Lent> {
        let (_, lent) = self.get(borrower, id).await?;
        if lent.phase != Phase::Deleting {
            match self
                .admission
                .delete(Actor::Agent, vm_name(borrower, id), Delete::default())
                .await
            {
                Ok(_) | Err(NodeError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Lent { phase: Phase::Deleting, ..lent })
    }

    /// Forgets the offers that are gone.
    pub(crate) fn handle_offer_change(&self) {
        let uids = self.ledger.index().offers.uids();
        self.turns.lock().retain(|uid, _| uids.contains(uid));
    }

    /// An offer whose deadline, if it has one, is still to come.
    async fn open_offer(&self, uid: Uid) -> Result<Arc<OfferSpec>> {
        let gone = || NodeError::Gone("the lender has ended the offer".into());
        let spec =
            self.ledger.index().offers.objects.get(uid).map(|declared| declared.spec.clone());
        let end = offer_end(&self.ledger.index(), uid);
        let has_passed = |end: OfferEnd| {
            self.deadlines.time_until(end.deadline, self.rt.both_clocks()).is_zero()
        };
        match spec {
            Some(_) if end.is_some_and(has_passed) => Err(gone()),
            Some(spec) => Ok(spec),
            None if self.ledger.is_marked(uid).await? => Err(gone()),
            None => Err(NodeError::Unavailable("this agent has yet to hear of the offer".into())),
        }
    }

    /// Fails unless this agent is caught up. An agent that may have missed a VM must not say that
    /// the VM is absent.
    fn check_caught_up(&self) -> Result<()> {
        match self.peers.view().is_caught_up() {
            true => Ok(()),
            false => Err(NodeError::Unavailable("this agent is cut off from its cluster".into())),
        }
    }
}
