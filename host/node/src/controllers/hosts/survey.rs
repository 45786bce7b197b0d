//! Asks each provider how it is, and which VMs it has that this agent has not admitted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_model::provider::{Owned, ProviderError};
use shoal_model::{Name, Subject, Uid, plural};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::groups::ServerGroups;
use super::local::{Backend, LocalHosts, Survey};
use super::vms::VmController;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::runtime::{Runtime, Stage, instant};
use crate::services::Services;
use crate::world::ProviderSetup;

const SURVEY_INTERVAL: Duration = Duration::from_secs(60);
/// The interval while a provider is not ready, or has VMs that this agent has not admitted.
pub(super) const UNSETTLED_SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// How often a provider's list is searched for VMs that have been deleted.
const STRAY_SEARCH_INTERVAL: Duration = Duration::from_secs(300);
/// How long a start waits for a provider's first survey. A back end that is down must not keep the
/// agent's other hosts from starting.
const FIRST_SURVEY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Surveys {
    /// A reload has changed the providers.
    pub(super) reloaded: Notify,
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    local: Arc<LocalHosts>,
    groups: Arc<ServerGroups>,
    vms: Arc<VmController>,
}

impl Surveys {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        groups: &Arc<ServerGroups>,
        vms: &Arc<VmController>,
    ) -> Arc<Self> {
        Arc::new(Self {
            reloaded: Default::default(),
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            local: local.clone(),
            groups: groups.clone(),
            vms: vms.clone(),
        })
    }

    pub(super) async fn run(&self) {
        let watch = async |(host, provider): (Name, ProviderSetup)| {
            let (mut pause, mut searched_at) = (UNSETTLED_SURVEY_INTERVAL, instant());
            loop {
                sleep(pause).await;
                if instant() - searched_at >= STRAY_SEARCH_INTERVAL {
                    self.find_strays(&host, &provider).await;
                    searched_at = instant();
                }
                pause = self.survey(&host, &provider).await;
                self.groups.sweep(&host, &provider).await;
            }
        };
        loop {
            let watchers = join_all(self.local.providers().into_iter().map(&watch));
            tokio::select! {
                biased;
                () = self.reloaded.notified() => {}
                // The watchers end only if there are none, and then there is nothing to do until a
                // reload.
                _ = watchers => self.reloaded.notified().await,
            }
        }
    }

    /// Surveys every provider once, after a start or a reload.
    pub(super) async fn survey_all(&self) {
        let providers = self.local.providers();
        let surveys = providers.iter().map(|(host, provider)| self.survey(host, provider));
        join_all(surveys.map(|survey| timeout(FIRST_SURVEY_TIMEOUT, survey))).await;
    }

    /// Surveys one provider, and returns when to survey it again.
    pub(super) async fn survey(&self, host: &Name, setup: &ProviderSetup) -> Duration {
        let before = self.with_survey(host, setup, |survey| survey.clone());
        let mut survey = before.clone();
        survey.fault =
            self.ask(host, setup, &mut survey).await.err().map(|error| error.to_string());
        let is_settled =
            survey.fault.is_none() && survey.unknown.as_ref().is_some_and(Vec::is_empty);
        let new_fault = survey.fault.clone().filter(|fault| before.fault.as_ref() != Some(fault));
        self.with_survey(host, setup, |stored| {
            // Some of the unknown VMs may have been adopted while the provider was asked.
            if let (Some(listed), Some(left), false) =
                (&mut survey.unknown, &stored.unknown, stored.is_stale)
            {
                listed.retain(|owned| left.iter().any(|other| other.uid == owned.uid));
            }
            *stored = survey;
        });
        if self.rt.has_reached(Stage::Answering) {
            self.vms.review_unknown();
        }
        self.local.mark_advert_stale();
        if let Some(fault) = new_fault {
            let message = format!("provider {} is not ready: {fault}", setup.name);
            tracing::warn!("{host}: {message}");
            self.replicator
                .publish_event(self.rt.warning(Subject::host(host), "provider-not-ready", message))
                .await;
        }
        if is_settled { SURVEY_INTERVAL } else { UNSETTLED_SURVEY_INTERVAL }
    }

    /// Asks a provider for its health and its VMs. A provider is not ready until it has listed its
    /// VMs, or the host could overcommit.
    async fn ask(
        &self,
        host: &Name,
        setup: &ProviderSetup,
        survey: &mut Survey,
    ) -> Result<(), ProviderError> {
        survey.description = setup.provider.describe().await?;
        survey.is_real = !survey.description.simulated;
        match &survey.unknown {
            Some(earlier) if !survey.is_stale && earlier.is_empty() => {}
            Some(earlier) if !survey.is_stale => {
                // Any VM that is new in the list was admitted here, though it may have left since.
                let earlier: BTreeSet<_> = earlier.iter().map(|owned| &owned.uid).collect();
                let mut listed = setup.provider.list().await?;
                listed.retain(|owned| earlier.contains(&owned.uid));
                survey.unknown = Some(listed);
            }
            earlier => {
                survey.unknown = Some(self.list_unknown(host, setup, earlier.is_none()).await?)
            }
        }
        survey.is_stale = false;
        Ok(())
    }

    /// Returns the listed VMs that this agent has not admitted. They are counted, and never
    /// destroyed.
    async fn list_unknown(
        &self,
        host: &Name,
        setup: &ProviderSetup,
        is_first: bool,
    ) -> Result<Vec<Owned>, ProviderError> {
        // VMs may come and go while the provider lists, so those admitted before and after both
        // count.
        let mut admitted: BTreeSet<_> = self.local.lock().admitted_on(host).collect();
        let mut listed = setup.provider.list().await?;
        admitted.extend(self.local.lock().admitted_on(host));
        let all = listed.len();
        listed.retain(|owned| !owned.uid.parse().is_ok_and(|uid: Uid| admitted.contains(&uid)));
        if is_first && all > listed.len() {
            let message = format!("adopted {} after a restart", plural(all - listed.len(), "VM"));
            tracing::info!("{host}: {message}");
            self.replicator
                .publish_event(self.rt.event(Subject::host(host), "adopted", message))
                .await;
        }
        if !listed.is_empty() {
            let message = format!(
                "found {} that this agent did not start; any that the cluster does not know count against its capacity",
                plural(listed.len(), "VM")
            );
            self.replicator
                .publish_event(self.rt.warning(Subject::host(host), "unknown-vms", message))
                .await;
        }
        Ok(listed)
    }

    /// Finds the deleted VMs that a provider has after all, as from a create that was carried out
    /// very late. They count as unknown VMs, which the next survey has adopted and removed.
    async fn find_strays(&self, host: &Name, setup: &ProviderSetup) {
        let backend = Backend { host: host.clone(), provider: setup.name.clone() };
        let Some(inventory) = self.local.inventory(&backend) else { return };
        let Ok(listed) = inventory.list().await else { return };
        let admitted = BTreeSet::from_iter(self.local.lock().admitted.keys().copied());
        inventory.keep_only(&admitted);
        for (uid, owned) in listed.iter().filter(|(uid, _)| !admitted.contains(uid)) {
            if self.ledger.is_marked(*uid).await.unwrap_or(false) {
                self.with_survey(host, setup, |survey| {
                    let unknown = survey
                        .unknown
                        .as_mut()
                        .filter(|all| all.iter().all(|it| it.uid != owned.uid));
                    unknown.into_iter().for_each(|all| all.push(owned.clone()));
                });
            }
        }
    }

    /// Runs `visit` on a provider's survey. If a reload has replaced the provider meanwhile,
    /// `visit` gets a survey that is thrown away.
    fn with_survey<T>(
        &self,
        host: &Name,
        setup: &ProviderSetup,
        visit: impl FnOnce(&mut Survey) -> T,
    ) -> T {
        let mut state = self.local.lock();
        let current = state.provider(host, &setup.name);
        let is_current = current.is_some_and(|it| Arc::ptr_eq(&it.provider, &setup.provider));
        let local = state.hosts.get_mut(host).filter(|_| is_current);
        match local.and_then(|local| local.surveys.get_mut(&setup.name)) {
            Some(survey) => visit(survey),
            None => visit(&mut Survey::default()),
        }
    }
}
