//! Has a host get a replacement's image before the old member goes.
//!
//! A provider accepts any well-formed reference, so only a pull shows that an image exists. One
//! pull runs at a time, and no member of the part is replaced until it has succeeded.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Trouble;
use shoal_model::pull::{PullProgress, PullState};
use shoal_model::{Name, Uid};

use super::Crew;
use crate::Node;
use crate::node::instant;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A registry may limit its callers, and a mistyped image stays so until the user mends it.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// What is known of one template's image.
#[derive(Default)]
pub(super) struct ImageCheck {
    hosts_with_it: BTreeSet<Name>,
    pub(super) pull: Option<Pull>,
}

/// A pull that is under way, or has failed.
pub(super) struct Pull {
    id: Name,
    host: Name,
    pub(super) trouble: Trouble,
    /// When to ask about it, or try it again.
    pub(super) due: Instant,
}

impl Node {
    /// Whether `old` may be replaced on `host` as far as the image goes. If not, a pull has begun.
    pub(super) async fn has_image(
        self: &Arc<Self>,
        crew: &Crew,
        old: Uid,
        host: &Name,
        check: &mut ImageCheck,
    ) -> bool {
        let new = &crew.part.spec;
        let stays =
            crew.outdated.get(&old).and_then(Option::as_ref).is_some_and(|room| room.host == *host);
        // An update need not wait for each host in turn, once one has shown that the image exists.
        if check.hosts_with_it.contains(host) || (stays && !check.hosts_with_it.is_empty()) {
            return true;
        }
        if stays
            && let Ok(Some(old)) = self.intent(old).await
            && (&old.spec.image, &old.spec.derived.refs) == (&new.image, &new.derived.refs)
        {
            return true;
        }
        self.ask_about_pull(crew, self.new_pull_id(), host.clone(), check).await;
        check.hosts_with_it.contains(host)
    }

    pub(super) async fn follow_image(self: &Arc<Self>, crew: &Crew, check: &mut ImageCheck) {
        if let Some(pull) = check.pull.as_ref().filter(|pull| pull.due <= instant()) {
            let (id, host) = (pull.id.clone(), pull.host.clone());
            self.ask_about_pull(crew, id, host, check).await;
        }
    }

    async fn ask_about_pull(
        self: &Arc<Self>,
        crew: &Crew,
        id: Name,
        host: Name,
        check: &mut ImageCheck,
    ) {
        let (spec, earlier) = (&crew.part.spec, check.pull.take().map(|pull| pull.trouble));
        let progress = match self.sees_host(&host) {
            true => self.pull_for(&id, &host, spec).await,
            // Another host may take the replacement.
            false => return,
        };
        let Some(PullProgress { state, percent, message, .. }) = progress else {
            check.hosts_with_it.insert(host);
            return;
        };
        let image = spec.image.as_deref().unwrap_or_default();
        check.pull = Some(if state == PullState::Pulling {
            let message = format!("{host} is pulling {image}, before any VM is replaced");
            // The last failure stands until a retry gets somewhere.
            let trouble = earlier.filter(|_| percent.is_none());
            let trouble = trouble.unwrap_or(Trouble { reason: Trouble::PULLING.into(), message });
            Pull { id, host, trouble, due: instant() + POLL_INTERVAL }
        } else {
            let trouble = crew.blocked(&format!("{host} cannot pull {image}: {message}"));
            Pull { id: self.new_pull_id(), host, trouble, due: instant() + RETRY_INTERVAL }
        });
    }

    fn sees_host(&self, host: &Name) -> bool {
        let state = self.state.lock();
        state.index.fleet.hosts().get(host).is_some_and(|it| self.sees(&state, it.agent))
    }
}
