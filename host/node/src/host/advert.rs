//! Asks providers about themselves, and tells the cluster about this agent's hosts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::Advert;
use shoal_cluster::{Record, Write};
use shoal_model::provider::{Owned, ProviderError};
use shoal_model::{HostAdvert, Name, ProviderStatus, Subject, Timestamp, Uid, plural};

use super::{Hosts, LocalHost, Survey};
use crate::error::{NodeError, Result};
use crate::node::{instant, nap};
use crate::policy::Loaded;
use crate::start::Stage;
use crate::{HostSetup, Node, ProviderSetup};

const SURVEY_GAP: Duration = Duration::from_secs(60);
/// While a provider is not ready, or has VMs that this agent does not know.
const UNSETTLED_SURVEY_GAP: Duration = Duration::from_secs(5);
/// How often a provider's list is searched for VMs that have been deleted.
const STRAY_GAP: Duration = Duration::from_secs(300);
const LISTED_UNKNOWN_VMS: usize = 1000;
const LISTED_IMAGES: usize = 256;

/// Whether a host's advert shows that a provider has listed its VMs, with none of this uid among
/// those that the host has yet to adopt.
pub(crate) fn is_known_to_lack(host: &HostAdvert, provider: &ProviderStatus, uid: Uid) -> bool {
    provider.ready
        && host.unknown_vms.len() < LISTED_UNKNOWN_VMS
        && !host.unknown_vms.contains(&uid.to_string())
}

impl Node {
    /// Each provider, with the name of its host.
    pub(super) fn providers(&self) -> Vec<(Name, ProviderSetup)> {
        let setups = &self.state.lock().hosts.setups;
        let each = setups.iter().flat_map(|host| {
            host.providers.iter().map(|provider| (host.name.clone(), provider.clone()))
        });
        each.collect()
    }

    /// Asks a provider how it is, and returns when to ask again.
    pub(super) async fn survey(self: &Arc<Self>, host: &Name, setup: &ProviderSetup) -> Duration {
        let before = self.with_survey(host, setup, |survey| survey.clone());
        let mut survey = before.clone();
        let outcome = async {
            survey.description = setup.provider.describe().await?;
            survey.is_real = !survey.description.simulated;
            // A provider is not ready until it has said what it has, or the host could overcommit.
            match &before.unknown {
                Some(earlier) if !before.is_stale && earlier.is_empty() => {}
                Some(earlier) if !before.is_stale => {
                    // Anything newer was admitted here, though it may have left the book since.
                    let earlier: BTreeSet<_> = earlier.iter().map(|owned| &owned.uid).collect();
                    let mut listed = setup.provider.list().await?;
                    listed.retain(|owned| earlier.contains(&owned.uid));
                    survey.unknown = Some(listed);
                }
                earlier => {
                    survey.unknown = Some(self.sort_out(host, setup, earlier.is_none()).await?)
                }
            }
            survey.is_stale = false;
            Ok::<_, ProviderError>(())
        };
        survey.fault = outcome.await.err().map(|error| error.to_string());
        let settled = survey.fault.is_none() && survey.unknown.as_ref().is_some_and(Vec::is_empty);
        let news = survey.fault.clone().filter(|fault| before.fault.as_ref() != Some(fault));
        self.with_survey(host, setup, |stored| {
            // Some may have been adopted while the provider was asked.
            if let (Some(listed), Some(left), false) =
                (&mut survey.unknown, &stored.unknown, stored.is_stale)
            {
                listed.retain(|owned| left.iter().any(|other| other.uid == owned.uid));
            }
            *stored = survey;
        });
        if self.has_reached(Stage::Answering) {
            self.review_found(&mut self.state.lock());
        }
        self.advert_changed.notify_one();
        if let Some(fault) = news {
            let message = format!("provider {} is not ready: {fault}", setup.name);
            tracing::warn!("{host}: {message}");
            self.tell(self.warning(Subject::host(host), "provider-not-ready", message)).await;
        }
        if settled { SURVEY_GAP } else { UNSETTLED_SURVEY_GAP }
    }

    /// A provider that a reload has replaced has no survey.
    pub(super) fn with_survey<T>(
        &self,
        host: &Name,
        setup: &ProviderSetup,
        visit: impl FnOnce(&mut Survey) -> T,
    ) -> T {
        let hosts = &mut self.state.lock().hosts;
        let current = hosts.provider(host, &setup.name);
        let is_current = current.is_some_and(|one| Arc::ptr_eq(&one.provider, &setup.provider));
        let local = hosts.local.get_mut(host).filter(|_| is_current);
        match local.and_then(|local| local.providers.get_mut(&setup.name)) {
            Some(survey) => visit(survey),
            None => visit(&mut Survey::default()),
        }
    }

    /// Returns the listed VMs that this agent does not know. They are counted, never destroyed.
    async fn sort_out(
        self: &Arc<Self>,
        host: &Name,
        setup: &ProviderSetup,
        is_first: bool,
    ) -> std::result::Result<Vec<Owned>, ProviderError> {
        let held = || {
            let held = &self.state.lock().hosts.held;
            Vec::from_iter(
                held.iter().filter(|(_, place)| place.host == *host).map(|(uid, _)| *uid),
            )
        };
        // VMs may come and go while it lists.
        let mut known = BTreeSet::from_iter(held());
        let mut listed = setup.provider.list().await?;
        known.extend(held());
        let all = listed.len();
        listed.retain(|owned| !owned.uid.parse().is_ok_and(|uid: Uid| known.contains(&uid)));
        let subject = || Subject::host(host);
        if is_first && all > listed.len() {
            let message = format!("adopted {} after a restart", plural(all - listed.len(), "VM"));
            tracing::info!("{host}: {message}");
            self.tell(self.event(subject(), "adopted", message)).await;
        }
        if !listed.is_empty() {
            let message = format!(
                "found {} that this agent did not start; any that the cluster does not know count against its capacity",
                plural(listed.len(), "VM")
            );
            self.tell(self.warning(subject(), "unknown-vms", message)).await;
        }
        Ok(listed)
    }

    pub(crate) async fn advert_loop(self: Arc<Self>) {
        let watch = async |(host, provider): (Name, ProviderSetup)| {
            let (mut gap, mut searched_at) = (UNSETTLED_SURVEY_GAP, instant());
            loop {
                tokio::time::sleep(gap).await;
                if instant() - searched_at >= STRAY_GAP {
                    self.find_strays(&host, &provider).await;
                    searched_at = instant();
                }
                gap = self.survey(&host, &provider).await;
                self.sweep_groups(&host, &provider).await;
            }
        };
        let watch_all = async {
            loop {
                let watchers = join_all(self.providers().into_iter().map(&watch));
                tokio::select! {
                    biased;
                    () = self.hosts_changed.notified() => {}
                    // With no providers there is nothing to do until a reload.
                    _ = watchers => self.hosts_changed.notified().await,
                }
            }
        };
        let announce = async {
            let mut retry = None;
            loop {
                nap(&self.advert_changed, retry).await;
                retry = self.advertise().await.err().map(|_| UNSETTLED_SURVEY_GAP);
            }
        };
        tokio::join!(watch_all, announce);
    }

    /// Publishes this agent's advert if it has changed.
    pub(crate) async fn advertise(self: &Arc<Self>) -> Result<()> {
        let _turn = self.advertising.lock().await;
        let (record, changed) = {
            let mut state = self.state.lock();
            self.review_leases(&mut state);
            let mut hosts = state.hosts.refresh_adverts();
            hosts.retain(|host| state.hosts.is_advertised(&host.name));
            self.review_drains(&mut state);
            self.review_resizes(&mut state);
            let fleet = &state.index.fleet;
            let not_listed =
                || NodeError::Denied("this agent is not on the member list; join again".into());
            let (uid, _) = fleet.member(self.me).ok_or_else(not_listed)?;
            let last = fleet.advert(self.me);
            let mut advert = Advert {
                sequence: last.map_or(0, |last| last.sequence),
                address: self.config.address.clone(),
                version: self.config.version.clone(),
                policy: state.policy.as_ref().ok().map(Loaded::tag),
                policy_fault: state.policy.as_ref().err().cloned(),
                hosts,
            };
            let changed = last != Some(&advert);
            advert.sequence += u64::from(changed);
            (Record::new(uid, &advert), changed)
        };
        if changed {
            self.publish(Write::of([record])).await?;
        }
        Ok(())
    }
}

pub(super) fn bare_advert(setup: &HostSetup, since: Timestamp) -> HostAdvert {
    HostAdvert {
        remote: setup.remote,
        settings: setup.settings.clone(),
        ..HostAdvert::bare(setup.name.clone(), since)
    }
}

impl Hosts {
    /// Brings each host's own advert, by which it admits, up to date with its providers.
    pub(super) fn refresh_adverts(&mut self) -> Vec<Arc<HostAdvert>> {
        let Self { setups, local, orphans, .. } = self;
        setups
            .iter()
            .filter_map(|setup| refresh(local.get_mut(&setup.name)?, setup, orphans))
            .collect()
    }
}

fn refresh(
    local: &mut LocalHost,
    setup: &HostSetup,
    orphans: &BTreeSet<Uid>,
) -> Option<Arc<HostAdvert>> {
    let mut advert = bare_advert(setup, local.since);
    for provider in &setup.providers {
        let Survey { description, fault, .. } = local.providers.get(&provider.name)?;
        for (name, count) in description.capacity.iter() {
            *advert.capacity.get_mut(name) = count.max(advert.capacity.get(name));
        }
        advert.images.extend(description.images.iter().take(LISTED_IMAGES).cloned());
        advert.providers.push(ProviderStatus {
            name: provider.name.clone(),
            plugin: provider.plugin.clone(),
            digest: provider.digest,
            ready: fault.is_none(),
            message: fault.clone().unwrap_or_else(|| description.backend.clone()),
            features: description.features.clone(),
            simulated: description.simulated,
        });
    }
    local.closing.lease.iter().for_each(|lease| lease.shape(&mut advert));
    for (name, count) in &setup.capacity {
        *advert.capacity.get_mut(name) = *count;
    }
    advert.unclaimed = local.unknown_size();
    for size in orphans.iter().filter_map(|uid| local.book.size_of(*uid)) {
        advert.unclaimed += size;
    }
    advert.unknown_vms =
        local.unknown().take(LISTED_UNKNOWN_VMS).map(|owned| owned.uid.clone()).collect();
    local.advert = Arc::new(advert);
    Some(local.advert.clone())
}
