//! Controllers watch the ledger, and act until the world matches it.
//!
//! A controller owns its state, and no controller imports another. A signal's handler only notes
//! which key has changed. The work is done in a task of the controller's own.
//!
//! To add a controller, give it a module here and a field in [`Controllers`], and connect it in
//! `subscriptions.rs`. If it has a loop, start that in `Node::start`.

pub(crate) mod code;
pub(crate) mod hosts;
pub(crate) mod loans;
pub(crate) mod membership;
pub(crate) mod offers;
pub(crate) mod placer;
pub(crate) mod policy;
pub(crate) mod pools;
pub(crate) mod tokens;

use std::sync::Arc;

use crate::admission::Admission;
use crate::queries::Queries;
use crate::services::Services;
use code::CodeController;
use hosts::HostController;
use loans::Loans;
use membership::MembershipController;
use offers::OfferController;
use placer::Placer;
use policy::{PolicyController, ShadowController};
use pools::PoolController;
use tokens::TokenController;

pub struct Controllers {
    pub hosts: Arc<HostController>,
    pub loans: Arc<Loans>,
    pub tokens: Arc<TokenController>,
    pub(crate) placer: Arc<Placer>,
    pub(crate) pools: Arc<PoolController>,
    pub(crate) offers: Arc<OfferController>,
    pub(crate) policy: Arc<PolicyController>,
    pub(crate) shadow: Arc<ShadowController>,
    pub(crate) code: Arc<CodeController>,
    pub(crate) membership: Arc<MembershipController>,
}

impl Controllers {
    pub(crate) fn new(services: &Services, queries: &Queries, admission: &Admission) -> Self {
        Self {
            hosts: HostController::new(services),
            loans: Loans::new(services, queries, admission),
            tokens: TokenController::new(services),
            placer: Placer::new(services),
            pools: PoolController::new(services, &queries.vms, &admission.vms),
            offers: OfferController::new(services),
            policy: PolicyController::new(services),
            shadow: ShadowController::new(services),
            code: CodeController::new(services),
            membership: MembershipController::new(services),
        }
    }
}
