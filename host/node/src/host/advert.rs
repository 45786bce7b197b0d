//! Asks providers about themselves, and tells the cluster about this agent's hosts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::Advert;
use shoal_cluster::{Record, Write};
use shoal_model::provider::Owned;
use shoal_model::{HostAdvert, ProviderStatus, Subject, Timestamp, Uid, plural};
use shoal_placement::Book;
use tokio::time::timeout;

use super::holding::Holding;
use super::{LocalHost, Survey};
use crate::error::{NodeError, Result};
use crate::node::{State, nap};
use crate::start::Stage;
use crate::{HostSetup, Node, ProviderSetup};

const SURVEY_GAP: Duration = Duration::from_secs(60);
/// While a provider is not ready, or has VMs that this agent does not know.
const UNSETTLED_SURVEY_GAP: Duration = Duration::from_secs(5);
/// A back end that is down must not keep the agent's other hosts from starting.
const FIRST_SURVEY_PATIENCE: Duration = Duration::from_secs(5);
const LISTED_UNKNOWN_VMS: usize = 32;
const LISTED_IMAGES: usize = 256;

impl Node {
    /// Counts what the hosts held before this start, and takes stock of their providers.
    pub(crate) async fn open_hosts(self: &Arc<Self>) -> Result<()> {
        let read = |database: &mut shoal_cluster::Database| {
            let mut holdings = Vec::new();
            let summary = |holding: Holding| (holding.host, holding.held.size);
            database.each_holding(|uid, text| {
                holdings.push((uid, Holding::parse(&text).map(summary)))
            })?;
            Ok(holdings)
        };
        let holdings = self.store(read).await?;
        {
            let mut state = self.state.lock();
            for setup in &self.config.hosts {
                let local = self.open_host(&state, setup)?;
                state.hosts.local.insert(setup.name.clone(), local);
            }
            for (uid, holding) in holdings {
                let (host, size) = holding?;
                if let Some(local) = state.hosts.local.get_mut(&host) {
                    local.book.restore(uid, size);
                }
                state.hosts.held.insert(uid, host);
            }
        }
        let first_survey =
            |(host, provider)| timeout(FIRST_SURVEY_PATIENCE, self.survey(host, provider));
        join_all(self.providers().map(first_survey)).await;
        Ok(())
    }

    fn open_host(&self, state: &State, setup: &HostSetup) -> Result<LocalHost> {
        let fleet = &state.index.fleet;
        let known = fleet
            .advert(self.me)
            .and_then(|advert| advert.hosts.iter().find(|host| host.name == setup.name));
        if let Some((owner, member)) = fleet.owner_of(&setup.name)
            && owner != self.me
            && setup.remote
        {
            let clash = format!(
                "the host name {} belongs to agent {}; rename this remote in agent.toml, or remove it",
                setup.name, member.name
            );
            // One that was accepted before may have VMs, which must go on being tended.
            if known.is_none() {
                return Err(NodeError::Conflict(clash));
            }
            tracing::warn!("{clash}");
        }
        let since = known.map_or_else(|| self.now(), |host| host.since);
        let silent = Survey { fault: Some("it has not answered yet".into()), ..Survey::default() };
        Ok(LocalHost {
            advert: Arc::new(bare_advert(setup, since)),
            since,
            book: Book::default(),
            providers: setup
                .providers
                .iter()
                .map(|provider| (provider.name.clone(), silent.clone()))
                .collect(),
        })
    }

    fn providers(&self) -> impl Iterator<Item = (&HostSetup, &ProviderSetup)> {
        self.config
            .hosts
            .iter()
            .flat_map(|host| host.providers.iter().map(move |provider| (host, provider)))
    }

    /// Asks a provider how it is, and returns when to ask again.
    async fn survey(self: &Arc<Self>, host: &HostSetup, setup: &ProviderSetup) -> Duration {
        let before = self.with_survey(host, setup, |survey| survey.clone());
        let mut survey = before.clone();
        let outcome = async {
            survey.description = setup.provider.describe().await?;
            // A provider is not ready until it has said what it has, or the host could overcommit.
            if before.unknown.as_ref().is_none_or(|unknown| !unknown.is_empty()) {
                let listed = setup.provider.list().await?;
                survey.unknown = Some(self.sort_out(host, listed, before.unknown.as_deref()).await);
            }
            Ok::<_, shoal_model::provider::ProviderError>(())
        };
        survey.fault = outcome.await.err().map(|error| error.to_string());
        let settled = survey.fault.is_none() && survey.unknown.as_ref().is_some_and(Vec::is_empty);
        let news = survey.fault.clone().filter(|fault| before.fault.as_ref() != Some(fault));
        self.with_survey(host, setup, |stored| {
            // Some may have been adopted while the provider was asked.
            if let (Some(listed), Some(left)) = (&mut survey.unknown, &stored.unknown) {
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
            tracing::warn!("{}: {message}", host.name);
            self.tell(self.warning(Subject::host(&host.name), "provider-not-ready", message)).await;
        }
        if settled { SURVEY_GAP } else { UNSETTLED_SURVEY_GAP }
    }

    fn with_survey<T>(
        &self,
        host: &HostSetup,
        setup: &ProviderSetup,
        visit: impl FnOnce(&mut Survey) -> T,
    ) -> T {
        let mut state = self.state.lock();
        match state
            .hosts
            .local
            .get_mut(&host.name)
            .and_then(|local| local.providers.get_mut(&setup.name))
        {
            Some(survey) => visit(survey),
            None => visit(&mut Survey::default()),
        }
    }

    async fn tell(self: &Arc<Self>, event: shoal_model::Event) {
        self.publish(Write::default().with_event(event)).await.ok();
    }

    /// Returns the listed VMs that this agent does not know. They are counted, never destroyed.
    async fn sort_out(
        self: &Arc<Self>,
        host: &HostSetup,
        mut listed: Vec<Owned>,
        earlier: Option<&[Owned]>,
    ) -> Vec<Owned> {
        if let Some(earlier) = earlier {
            // Anything newer was admitted here, though it may have left the book since.
            let earlier: BTreeSet<_> = earlier.iter().map(|owned| &owned.uid).collect();
            listed.retain(|owned| earlier.contains(&owned.uid));
            return listed;
        }
        let all = listed.len();
        {
            let held = &self.state.lock().hosts.held;
            listed.retain(|owned| {
                !owned.uid.parse().is_ok_and(|uid: Uid| held.get(&uid) == Some(&host.name))
            });
        }
        let subject = || Subject::host(&host.name);
        if all > listed.len() {
            let message = format!("adopted {} after a restart", plural(all - listed.len(), "VM"));
            tracing::info!("{}: {message}", host.name);
            self.tell(self.event(subject(), "adopted", message)).await;
        }
        if !listed.is_empty() {
            let message = format!(
                "found {} that this agent did not start; any that the cluster does not know count against its capacity",
                plural(listed.len(), "VM")
            );
            self.tell(self.warning(subject(), "unknown-vms", message)).await;
        }
        listed
    }

    pub(crate) async fn advert_loop(self: Arc<Self>) {
        let watch = async |(host, provider): (&HostSetup, &ProviderSetup)| {
            let mut gap = UNSETTLED_SURVEY_GAP;
            loop {
                tokio::time::sleep(gap).await;
                gap = self.survey(host, provider).await;
            }
        };
        let announce = async {
            let mut retry = None;
            loop {
                nap(&self.advert_changed, retry).await;
                retry = self.advertise().await.err().map(|_| UNSETTLED_SURVEY_GAP);
            }
        };
        let watchers: Vec<_> = self.providers().map(&watch).collect();
        tokio::join!(join_all(watchers), announce);
    }

    /// Publishes this agent's advert if it has changed.
    pub(crate) async fn advertise(self: &Arc<Self>) -> Result<()> {
        let _turn = self.advertising.lock().await;
        let (record, changed) = {
            let mut state = self.state.lock();
            let hosts =
                self.config.hosts.iter().filter_map(|setup| refresh(&mut state, setup)).collect();
            let fleet = &state.index.fleet;
            let not_listed =
                || NodeError::Denied("this agent is not on the member list; join again".into());
            let (uid, _) = fleet.member(self.me).ok_or_else(not_listed)?;
            let last = fleet.advert(self.me);
            let mut advert = Advert {
                sequence: last.map_or(0, |last| last.sequence),
                address: self.config.address.clone(),
                version: self.config.version.clone(),
                policy: state
                    .policy
                    .as_ref()
                    .ok()
                    .map(|loaded| (loaded.choice.name.clone(), loaded.choice.stamp())),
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

fn bare_advert(setup: &HostSetup, since: Timestamp) -> HostAdvert {
    HostAdvert {
        remote: setup.remote,
        settings: setup.settings.clone(),
        ..HostAdvert::bare(setup.name.clone(), since)
    }
}

/// Brings a host's own advert, by which it admits, up to date with its providers.
fn refresh(state: &mut State, setup: &HostSetup) -> Option<Arc<HostAdvert>> {
    let local = state.hosts.local.get_mut(&setup.name)?;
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
            ready: fault.is_none(),
            message: fault.clone().unwrap_or_else(|| description.backend.clone()),
            features: description.features.clone(),
            simulated: description.simulated,
        });
    }
    for (name, count) in &setup.capacity {
        *advert.capacity.get_mut(name) = *count;
    }
    advert.unclaimed = local.unknown_size();
    for size in state.hosts.orphans.iter().filter_map(|uid| local.book.size_of(*uid)) {
        advert.unclaimed += size;
    }
    advert.unknown_vms =
        local.unknown().take(LISTED_UNKNOWN_VMS).map(|owned| owned.uid.clone()).collect();
    local.advert = Arc::new(advert);
    Some(local.advert.clone())
}
