//! Has a host get a replacement's image before the old replica goes.
//!
//! A provider accepts any well-formed reference, so only a pull shows that an image exists. One
//! pull runs at a time, and no replica of the set is replaced until it has succeeded.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Trouble;
use shoal_model::part::ReplicaTemplate;
use shoal_model::pull::{PullProgress, PullState};
use shoal_model::{Name, Uid};

use super::PoolController;
use super::replacement::blocked_trouble;
use crate::owners::ReplicaSet;
use crate::runtime::instant;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The pause before a failed pull is tried again. A registry may limit its callers, and a mistyped
/// image stays so until the user mends it.
const PULL_RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// What is known of one template's image.
#[derive(Default)]
pub(super) struct ImageCheck {
    hosts_with_it: BTreeSet<Name>,
    pub(super) pull: Option<UnfinishedPull>,
}

/// A pull that is under way, or has failed.
pub(super) struct UnfinishedPull {
    id: Name,
    host: Name,
    pub(super) trouble: Trouble,
    /// When to ask about the pull, or try it again.
    pub(super) due: Instant,
}

impl PoolController {
    /// Whether `old` may be replaced on `host` as far as the image goes. If not, a pull has begun.
    pub(super) async fn has_image(
        &self,
        set: &ReplicaSet,
        old: Uid,
        host: &Name,
        check: &mut ImageCheck,
    ) -> bool {
        let new = &set.part.spec;
        let stays =
            set.outdated.get(&old).and_then(Option::as_ref).is_some_and(|room| room.host == *host);
        // An update need not wait for each host in turn, once one has shown that the image exists.
        if check.hosts_with_it.contains(host) || (stays && !check.hosts_with_it.is_empty()) {
            return true;
        }
        if stays
            && let Ok(Some(old)) = self.ledger.intent(old).await
            && (&old.spec.image, &old.spec.derived.refs) == (&new.image, &new.derived.refs)
        {
            return true;
        }
        self.ask_about_pull(&set.part, self.images.new_pull_id(), host.clone(), check).await;
        check.hosts_with_it.contains(host)
    }

    pub(super) async fn follow_pull(&self, part: &ReplicaTemplate, check: &mut ImageCheck) {
        if let Some(pull) = check.pull.as_ref().filter(|pull| pull.due <= instant()) {
            let (id, host) = (pull.id.clone(), pull.host.clone());
            self.ask_about_pull(part, id, host, check).await;
        }
    }

    async fn ask_about_pull(
        &self,
        part: &ReplicaTemplate,
        id: Name,
        host: Name,
        check: &mut ImageCheck,
    ) {
        let earlier = check.pull.take().map(|pull| pull.trouble);
        let agent = self.ledger.index().fleet.hosts().get(&host).map(|advertised| advertised.agent);
        if !agent.is_some_and(|agent| self.peers.sees(agent)) {
            // The pull is dropped, since another host may take the replacement.
            return;
        }
        let Some(PullProgress { state, percent, message, .. }) =
            self.images.pull_for(&id, &host, &part.spec).await
        else {
            check.hosts_with_it.insert(host);
            return;
        };
        let image = part.spec.image.as_deref().unwrap_or_default();
        check.pull = Some(if state == PullState::Pulling {
            let message = format!("{host} is pulling {image}, before any VM is replaced");
            // The last failure stands until a retry gets somewhere.
            let trouble = earlier.filter(|_| percent.is_none());
            let trouble = trouble.unwrap_or(Trouble { reason: Trouble::PULLING.into(), message });
            UnfinishedPull { id, host, trouble, due: instant() + POLL_INTERVAL }
        } else {
            let trouble = blocked_trouble(part, &format!("{host} cannot pull {image}: {message}"));
            let (id, due) = (self.images.new_pull_id(), instant() + PULL_RETRY_INTERVAL);
            UnfinishedPull { id, host, trouble, due }
        });
    }
}
