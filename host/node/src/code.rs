//! Plugins' code, by digest: fetching what the ledger names, and dropping what nothing does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::Database;
use shoal_model::api::MAX_PLUGIN_BYTES;
use shoal_model::{Digest, MemberId};
use shoal_placement::backoff;

use crate::Node;
use crate::error::{NodeError, Result};
use crate::node::{instant, nap};
use crate::peers::{Request, Response};

/// Code arrives before the record that names it. This is longer than a swap can take.
const GRACE: Duration = Duration::from_secs(900);
/// A rollback finds the code of so many of the latest policies.
const KEPT_POLICIES: usize = 10;

/// When each piece of code was last wanted here.
pub(crate) type LastWanted = BTreeMap<Digest, Instant>;

impl Node {
    /// From this disk, or else a peer's.
    pub async fn code(self: &Arc<Self>, digest: Digest) -> Result<Vec<u8>> {
        self.code_from(digest, None).await
    }

    /// `source` is the peer most likely to have it.
    pub(crate) async fn code_from(
        self: &Arc<Self>,
        digest: Digest,
        source: Option<MemberId>,
    ) -> Result<Vec<u8>> {
        self.state.lock().wanted_code.insert(digest, instant());
        if let Some(bytes) = self.store(move |database| database.blob(&digest)).await? {
            return Ok(bytes);
        }
        let mut peers = self.other_members(&self.state.lock());
        peers.sort_by_cached_key(|peer| {
            (!self.sees(&self.state.lock(), *peer), Some(*peer) != source)
        });
        for peer in peers {
            let (mut bytes, mut piece) = (Vec::new(), 0);
            while bytes.len() <= MAX_PLUGIN_BYTES
                && let Ok(Response::Piece(Some(more))) =
                    self.call(peer, Request::Blob { digest, piece }).await
            {
                bytes.extend(more.0);
                piece += 1;
            }
            if Digest::of(&bytes) == digest {
                return self.keep_code(digest, bytes).await;
            }
        }
        Err(NodeError::NotFound(format!(
            "no agent in sight has the plugin {digest}; push or set it from its file"
        )))
    }

    pub(crate) async fn keep_code(&self, digest: Digest, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.state.lock().wanted_code.insert(digest, instant());
        self.store(move |database| database.put_blob(&bytes).map(|()| bytes)).await
    }

    pub(crate) async fn code_loop(self: Arc<Self>) {
        // An agent that restarts in the middle of a swap has forgotten what was wanted.
        let (sweep_from, mut failures) = (instant() + GRACE, 0);
        loop {
            let is_whole = self.tend_code(instant() > sweep_from).await.is_ok();
            let retry = backoff(Duration::from_secs(5), failures, Duration::from_secs(3600));
            failures = if is_whole { 0 } else { failures + 1 };
            nap(&self.plugins_changed, (!is_whole).then_some(retry)).await;
        }
    }

    async fn tend_code(self: &Arc<Self>, may_sweep: bool) -> Result<()> {
        let stored = self.store(|database| database.blob_digests()).await?;
        if may_sweep {
            self.sweep_code(stored.clone()).await?;
        }
        let pushed: Vec<_> = {
            let plugins = &self.state.lock().index.plugins;
            plugins.pushed().map(|(_, pushed)| (pushed.shape.digest, pushed.writer)).collect()
        };
        let mut outcome = Ok(());
        for (digest, writer) in pushed.into_iter().filter(|(digest, _)| !stored.contains(digest)) {
            outcome = self.code_from(digest, Some(writer)).await.and(outcome);
        }
        outcome
    }

    async fn sweep_code(&self, mut stored: Vec<Digest>) -> Result<()> {
        let mut kept = BTreeSet::new();
        for setting in self.policy_settings().await? {
            kept.extend(setting.choice.digest.filter(|_| kept.len() < KEPT_POLICIES));
        }
        {
            let mut state = self.state.lock();
            state.wanted_code.retain(|_, at| instant() < *at + GRACE);
            kept.extend(state.wanted_code.keys());
            let plugins = &state.index.plugins;
            kept.extend(plugins.policy().and_then(|setting| setting.choice.digest));
            kept.extend(plugins.shadow().and_then(|setting| setting.choice.as_ref()?.digest));
            kept.extend(plugins.pushed().map(|(_, pushed)| pushed.shape.digest));
            kept.extend(state.hosts.provider_digests());
        }
        stored.retain(|digest| !kept.contains(digest));
        let remove = move |database: &mut Database| {
            stored.iter().try_for_each(|digest| database.remove_blob(digest))
        };
        self.store(remove).await
    }
}
