//! Pulls that users asked of this agent's hosts. Each goes on whether or not anyone is watching.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shoal_model::provider::ProviderError;
use shoal_model::pull::{PullProgress, PullState};
use shoal_model::{Digest, Name, Subject};
use tokio::time::{Instant, sleep};

use crate::Node;

const MAX_PULLS: usize = 1024;
/// How long an outcome waits to be read.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// How long a provider may go on saying "try again".
const FAULT_PATIENCE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const RETRY_GAP: Duration = Duration::from_secs(2);

pub(super) type Pulls = BTreeMap<Digest, PullProgress>;

impl Node {
    /// Begins a pull unless this one has begun, and says how far it is.
    pub(crate) fn follow_pull(
        self: &Arc<Self>,
        id: Name,
        host: Name,
        provider: Name,
        image: String,
    ) -> PullProgress {
        let key = Digest::of_parts(&[&*id, &*host, &*provider, &*image].map(str::as_bytes));
        let pulls = &mut self.state.lock().hosts.pulls;
        if !pulls.contains_key(&key) && pulls.len() >= MAX_PULLS {
            return PullProgress::new(PullState::Failed, "it has too many pulls; try again later");
        }
        let begin = || {
            let node = self.clone();
            self.spawn(async move {
                node.drive_pull(key, &host, &provider, &image).await;
                sleep(KEPT_FOR).await;
                node.state.lock().hosts.pulls.remove(&key);
            });
            PullProgress::new(PullState::Pulling, "beginning")
        };
        pulls.entry(key).or_insert_with(begin).clone()
    }

    async fn drive_pull(self: &Arc<Self>, key: Digest, host: &Name, provider: &Name, image: &str) {
        let mut answered_at = Instant::now();
        let outcome = loop {
            let Some(plugin) = self.provider_of(host, provider) else {
                break PullProgress::new(PullState::Failed, "it no longer has that provider");
            };
            let (progress, pause) = match plugin.pull(&key.hex()[..16], image).await {
                Ok(answer) => {
                    answered_at = Instant::now();
                    answer
                }
                Err(ProviderError::TryAgain(cause)) if answered_at.elapsed() < FAULT_PATIENCE => {
                    (PullProgress::new(PullState::Pulling, cause), RETRY_GAP)
                }
                Err(ProviderError::Invalid(cause)) => {
                    break PullProgress::new(PullState::Refused, cause);
                }
                Err(error) => break PullProgress::new(PullState::Failed, error.to_string()),
            };
            if progress.state != PullState::Pulling {
                break progress;
            }
            self.state.lock().hosts.pulls.insert(key, progress);
            sleep(pause.max(SHORTEST_PAUSE)).await;
        };
        let setup = self.state.lock().hosts.provider(host, provider).cloned();
        if let Some((setup, fqn)) = setup.zip(outcome.image_fqn.as_ref()) {
            // So that a VM which follows at once finds the image in the advert.
            self.survey(host, &setup).await;
            self.advertise().await.ok();
            self.tell(self.event(Subject::host(host), "pulled", format!("pulled {fqn}"))).await;
        }
        self.state.lock().hosts.pulls.insert(key, outcome);
    }
}
