//! Pulls, lists and prunes the images of this agent's hosts. A pull goes on whether or not anyone
//! is watching it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_model::image_cache::CachedImage;
use shoal_model::provider::ProviderError;
use shoal_model::pull::{PullProgress, PullState};
use shoal_model::{Digest, Event, Name, Size, Subject, plural};
use tokio::time::sleep;

use super::advert::Adverts;
use super::local::LocalHosts;
use super::survey::Surveys;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::runtime::{Runtime, instant};
use crate::services::Services;

const MAX_PULLS: usize = 1024;
/// How long the outcome of a pull waits to be read.
const OUTCOME_RETENTION: Duration = Duration::from_secs(600);
/// How long a provider may go on saying "try again" before the pull fails.
const FAULT_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const NO_PROVIDER: &str = "it no longer has that provider";

pub(crate) struct HostImages {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    local: Arc<LocalHosts>,
    surveys: Arc<Surveys>,
    adverts: Arc<Adverts>,
    /// By the digest of each pull's id, host, provider and image.
    pulls: Mutex<BTreeMap<Digest, PullProgress>>,
}

impl HostImages {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        surveys: &Arc<Surveys>,
        adverts: &Arc<Adverts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            local: local.clone(),
            surveys: surveys.clone(),
            adverts: adverts.clone(),
            pulls: Default::default(),
        })
    }

    /// Begins a pull unless this one has begun, and says how far it is.
    pub(crate) fn pull(
        self: &Arc<Self>,
        id: Name,
        host: Name,
        provider: Name,
        image: String,
    ) -> PullProgress {
        let key = Digest::of_parts(&[&*id, &*host, &*provider, &*image].map(str::as_bytes));
        let mut pulls = self.pulls.lock();
        if !pulls.contains_key(&key) && pulls.len() >= MAX_PULLS {
            return PullProgress::new(PullState::Failed, "it has too many pulls; try again later");
        }
        let begin = || {
            let this = self.clone();
            self.rt.spawn(async move {
                let outcome = this.run_pull(key, &host, &provider, &image).await;
                if let Some(fqn) = &outcome.image_fqn {
                    let event =
                        this.rt.event(Subject::host(&host), "pulled", format!("pulled {fqn}"));
                    this.announce(&host, &provider, event).await;
                }
                this.pulls.lock().insert(key, outcome);
                sleep(OUTCOME_RETENTION).await;
                this.pulls.lock().remove(&key);
            });
            PullProgress::new(PullState::Pulling, "beginning")
        };
        pulls.entry(key).or_insert_with(begin).clone()
    }

    pub(crate) async fn list(
        &self,
        host: &Name,
        provider: &Name,
    ) -> Result<Vec<CachedImage>, String> {
        let plugin = self.local.provider(host, provider).ok_or(NO_PROVIDER)?;
        let mut images = plugin.image_cache().await.map_err(|error| error.to_string())?;
        // A provider knows VMs by their uids, and users know them by their names.
        let index = self.ledger.index();
        for user in images.iter_mut().flat_map(|image| &mut image.used_by) {
            if let Some(head) = user.parse().ok().and_then(|uid| index.vm(uid)?.head.as_ref()) {
                *user = head.name.to_string();
            }
        }
        images.iter_mut().for_each(|image| image.used_by.sort_unstable());
        Ok(images)
    }

    /// Removes a provider's cached images that no VM needs. `account` is the one that asked, for
    /// the event.
    pub(crate) async fn prune(
        &self,
        host: &Name,
        provider: &Name,
        dry_run: bool,
        account: Option<Name>,
    ) -> Result<Vec<CachedImage>, String> {
        let plugin = self.local.provider(host, provider).ok_or(NO_PROVIDER)?;
        let removed = plugin.prune_images(dry_run).await.map_err(|error| error.to_string())?;
        if !dry_run && !removed.is_empty() {
            let bytes =
                removed.iter().filter_map(|image| image.size_bytes).fold(0, u64::saturating_add);
            let size = Size { mib: bytes.div_ceil(1 << 20) };
            let message = format!("pruned {}, of {size}", plural(removed.len(), "image"));
            let event = self.rt.event(Subject::host(host), "pruned", message).by(account);
            self.announce(host, provider, event).await;
        }
        Ok(removed)
    }

    async fn run_pull(
        &self,
        key: Digest,
        host: &Name,
        provider: &Name,
        image: &str,
    ) -> PullProgress {
        let mut answered_at = instant();
        loop {
            let Some(plugin) = self.local.provider(host, provider) else {
                return PullProgress::new(PullState::Failed, NO_PROVIDER);
            };
            let (progress, pause) = match plugin.pull(&key.hex()[..16], image).await {
                Ok(answer) => {
                    answered_at = instant();
                    answer
                }
                Err(ProviderError::TryAgain(cause)) if instant() - answered_at < FAULT_TIMEOUT => {
                    (PullProgress::new(PullState::Pulling, cause), RETRY_INTERVAL)
                }
                Err(ProviderError::Invalid(cause)) => {
                    return PullProgress::new(PullState::Refused, cause);
                }
                Err(error) => return PullProgress::new(PullState::Failed, error.to_string()),
            };
            if progress.state != PullState::Pulling {
                return progress;
            }
            self.pulls.lock().insert(key, progress);
            sleep(pause.max(SHORTEST_PAUSE)).await;
        }
    }

    /// Brings the advert's images up to date at once, since policies prefer hosts that have an
    /// image.
    async fn announce(&self, host: &Name, provider: &Name, event: Event) {
        let Some(setup) = self.local.lock().provider(host, provider).cloned() else { return };
        self.surveys.survey(host, &setup).await;
        self.adverts.publish().await.ok();
        self.replicator.publish_event(event).await;
    }
}
