//! Decides whether a host takes a VM, and sets room aside for it.
//!
//! Placers rank hosts from a ledger that may be stale, so the last word is here. The host checks
//! every rule and works out the VM's size itself, whatever the placer said.
//! Invariant: a host's VMs and holds together never exceed its capacity.

use std::sync::Arc;

use shoal_cluster::Index;
use shoal_model::provider::{GROUPS_FEATURE, Order, ProviderError};
use shoal_model::upkeep::Service;
use shoal_model::{HostAdvert, Name, ProviderStatus, Rejection, Rule, Uid, VmSpec};
use shoal_placement::{Grant, check_rules, must_be_alone};

use super::groups::ServerGroups;
use super::local::{Backend, HostsState, LocalHost, LocalHosts};
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rpc::{Declined, Peers, Response};
use crate::runtime::instant;
use crate::services::Services;

pub(crate) struct Holds {
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    local: Arc<LocalHosts>,
    groups: Arc<ServerGroups>,
}

pub(super) fn placed_elsewhere_rejection(host: &Name, holder: &Name) -> Rejection {
    Rejection::new(host, Rule::PlacedElsewhere, format!("{holder} has this VM already"))
}

impl Holds {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        groups: &Arc<ServerGroups>,
    ) -> Arc<Self> {
        Arc::new(Self {
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            local: local.clone(),
            groups: groups.clone(),
        })
    }

    /// Answers a placer's request for a hold. If the host has more other VMs than `most_vms`, it
    /// holds nothing and gives its real load.
    pub(crate) async fn answer_hold(
        &self,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
        dry_run: bool,
        most_vms: Option<u32>,
    ) -> Response {
        let fuller = || self.correct_load(host, uid, most_vms?);
        // The load is checked before the hold too, which spares the provider a call.
        if let Some(correction) = fuller() {
            return correction;
        }
        match self.hold(host, uid, spec, dry_run).await {
            Ok(grant) => fuller().unwrap_or(Response::Held { size: grant.size }),
            Err(Declined { rejection, size }) => Response::Declined { rejection, size },
        }
    }

    pub(crate) fn answer_release(&self, host: &Name, uid: Uid) -> Response {
        self.local.with_host(host, |host| host.book.drop_hold(uid));
        Response::Done
    }

    /// Turns a VM's hold into an admission. If that hold has lapsed, this takes a new one first.
    pub(super) async fn admit(
        &self,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
    ) -> Result<Grant, Rejection> {
        loop {
            // A hold from before a cordon counts for nothing.
            if self.ledger.index().fleet.service(host) == Service::Open {
                let admit = |host: &mut LocalHost| host.book.admit(uid, spec.sizing(), instant());
                if let Some(grant) = self.local.with_host(host, admit).flatten() {
                    let backend = Backend { host: host.clone(), provider: grant.provider.clone() };
                    self.local.lock().admitted.insert(uid, backend);
                    return Ok(grant);
                }
            }
            self.hold(host, uid, spec, false).await.map_err(|declined| declined.rejection)?;
        }
    }

    async fn hold(
        &self,
        host: &Name,
        uid: Uid,
        spec: &Arc<VmSpec>,
        dry_run: bool,
    ) -> Result<Grant, Declined> {
        let not_here =
            || Rejection::new(host, Rule::WrongHost, "is no longer fronted by that agent");
        let grant =
            self.validate(&*self.local.advert(host).ok_or_else(not_here)?, uid, spec).await?;
        if let Some(group) = spec.derived.group.as_ref().filter(|_| grant.is_alone)
            && self.groups.may_have_inherited(host, group).await
        {
            let message = "has a VM from before it rejoined, which may be of the same group";
            return Err(Rejection::new(host, Rule::ServerGroup, message).into());
        }
        let (view, mut state) = (self.peers.view(), self.local.lock());
        if !view.fronts(host) {
            return Err(not_here().into());
        } else if let Some(closure) = view.index.fleet.service(host).closure() {
            return Err(closure.rejection(host).into());
        } else if let Some(other) = unlisted_former_host(&view.index, &state, uid, host) {
            return Err(placed_elsewhere_rejection(host, other).into());
        } else if let Some(fault) = self.ledger.disk_fault() {
            return Err(Rejection::new(host, Rule::AgentDiskFull, fault.to_string()).into());
        }
        // A reload may have come while the provider was asked.
        let local = state.hosts.get_mut(host).filter(|it| it.surveys.contains_key(&grant.provider));
        let local = local.ok_or_else(not_here)?;
        check_rules(&local.advert, spec, &grant.size)?;
        let unknown = local.unknown_size();
        local.book.hold(&local.advert, &unknown, uid, grant.clone(), instant()).map_err(
            |rejection| {
                let size = (rejection.reason == Rule::NoRoom).then(|| grant.size.clone());
                Declined { rejection, size }
            },
        )?;
        if dry_run {
            local.book.drop_hold(uid);
        }
        Ok(grant)
    }

    /// The reply that gives a host's real load. None unless the host has more than `most` other
    /// VMs.
    fn correct_load(&self, host: &Name, uid: Uid, most: u32) -> Option<Response> {
        let mut state = self.local.lock();
        let local = state.hosts.get_mut(host).filter(|it| it.book.count_beside(uid) > most)?;
        local.book.drop_hold(uid);
        let mut used = local.book.used();
        used += &local.unknown_size();
        Some(Response::Fuller { vms: local.book.count_beside(uid), used })
    }

    /// Finds the first of the host's providers that accepts the spec.
    async fn validate(
        &self,
        host: &HostAdvert,
        uid: Uid,
        spec: &Arc<VmSpec>,
    ) -> Result<Grant, Rejection> {
        let size = host.settings.size_of(spec);
        check_rules(host, spec, &size)?;
        let mut order = Order::new(uid, spec.clone(), size);
        // A VM that a real provider refuses must not be pretended by a simulated one beside it.
        let is_real =
            |it: &ProviderStatus| self.local.survey_says(&host.name, &it.name, |it| it.is_real);
        let any_real = host.serving(spec).any(is_real);
        let mut rejection =
            Rejection::new(&host.name, Rule::ProviderNotReady, "has no provider that is ready");
        for status in
            host.serving(spec).filter(|status| status.ready && status.simulated != any_real)
        {
            let Some(provider) = self.local.provider(&host.name, &status.name) else { continue };
            order.options = status.options_key(spec);
            order.image = host.image_ref(status, spec);
            let outcome = match (status.misspelt_in(spec), status.check_stop(spec)) {
                (Some(key), _) => Err(ProviderError::Invalid(format!(
                    "`options.{key}` would be ignored; did you mean `options.{}`?",
                    status.plugin
                ))),
                (None, Err(fault)) => Err(ProviderError::Invalid(fault.to_string())),
                (None, Ok(())) => provider.validate(&order).await,
            };
            let (rule, cause) = match outcome {
                Ok(mut size) => {
                    size += &order.size;
                    let group = spec.derived.group.as_ref().map(|group| group.name.clone());
                    let is_alone = must_be_alone(spec, status.has(GROUPS_FEATURE));
                    let (provider, sizing) = (status.name.clone(), spec.sizing());
                    return Ok(Grant { provider, size, sizing, group, is_alone });
                }
                Err(ProviderError::Invalid(cause) | ProviderError::Failed(cause)) => {
                    (Rule::Invalid, cause)
                }
                Err(ProviderError::NoRoom(cause)) => (Rule::NoRoom, cause),
                Err(ProviderError::TryAgain(cause)) => (Rule::ProviderNotReady, cause),
            };
            rejection = Rejection::new(&host.name, rule, format!("{}: {cause}", status.name));
        }
        Err(rejection)
    }
}

/// Another host of this agent where a former member left the VM, and which has yet to list its VMs.
/// An agent can have only one copy of a VM, so it could not adopt that copy after admitting one on
/// `host`.
fn unlisted_former_host<'a>(
    index: &'a Index,
    state: &HostsState,
    uid: Uid,
    host: &Name,
) -> Option<&'a Name> {
    let is_unlisted = |other: &Name| {
        state
            .hosts
            .get(other)
            .is_some_and(|it| it.surveys.values().any(|survey| survey.unknown.is_none()))
    };
    let mut hosts = index.vm(uid)?.copies().map(|(claim, _)| &claim.host);
    hosts.find(|other| *other != host && is_unlisted(other))
}
