//! Stores plugins' code by its digest, and fetches what this agent lacks from peers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shoal_cluster::Database;
use shoal_model::api::MAX_PLUGIN_BYTES;
use shoal_model::{Digest, MemberId};

use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::rpc::{Bytes, Peers, Request, Response};
use crate::runtime::instant;

/// Code arrives before the record that names it, so it is kept this long after it was last asked
/// for. That is longer than a swap can take.
pub(crate) const UNUSED_CODE_GRACE: Duration = Duration::from_secs(900);

pub struct CodeStore {
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    last_wanted: Mutex<BTreeMap<Digest, Instant>>,
}

impl CodeStore {
    pub(crate) fn new(ledger: &Arc<Ledger>, peers: &Arc<Peers>) -> Arc<Self> {
        let (ledger, peers) = (ledger.clone(), peers.clone());
        Arc::new(Self { ledger, peers, last_wanted: Mutex::default() })
    }

    /// Reads code from this agent's disk, or else fetches it from a peer and keeps it.
    pub async fn get(&self, digest: Digest) -> Result<Vec<u8>> {
        self.get_from(digest, None).await
    }

    /// Like [`get`](Self::get), with a peer to ask first. `source` is the peer most likely to have
    /// the code.
    pub(crate) async fn get_from(
        &self,
        digest: Digest,
        source: Option<MemberId>,
    ) -> Result<Vec<u8>> {
        self.last_wanted.lock().insert(digest, instant());
        if let Some(bytes) =
            self.ledger.with_database(move |database| database.blob(&digest)).await?
        {
            return Ok(bytes);
        }
        let mut peers = self.peers.view().other_members();
        peers.sort_by_cached_key(|peer| (!self.peers.sees(*peer), Some(*peer) != source));
        for peer in peers {
            let (mut bytes, mut piece) = (Vec::new(), 0);
            while bytes.len() <= MAX_PLUGIN_BYTES
                && let Ok(Response::Piece(Some(more))) =
                    self.peers.call(peer, Request::Blob { digest, piece }).await
            {
                bytes.extend(more.0);
                piece += 1;
            }
            if Digest::of(&bytes) == digest {
                return self.put(digest, bytes).await;
            }
        }
        Err(NodeError::NotFound(format!(
            "no agent in sight has the plugin {digest}; push or set it from its file"
        )))
    }

    /// Stores code, and hands it back.
    pub(crate) async fn put(&self, digest: Digest, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.last_wanted.lock().insert(digest, instant());
        self.ledger.with_database(move |database| database.put_blob(&bytes).map(|()| bytes)).await
    }

    pub(crate) async fn answer_piece(&self, digest: Digest, piece: u32) -> Result<Response> {
        let read = self.ledger.with_database(move |database| database.blob_piece(&digest, piece));
        Ok(Response::Piece(read.await?.map(Bytes)))
    }

    pub(crate) async fn digests(&self) -> Result<Vec<Digest>> {
        self.ledger.with_database(|database| database.blob_digests()).await
    }

    /// Removes these pieces of code, except for any that was asked for lately.
    pub(crate) async fn remove_unwanted(&self, mut digests: Vec<Digest>) -> Result<()> {
        {
            let mut last_wanted = self.last_wanted.lock();
            last_wanted.retain(|_, at| instant() < *at + UNUSED_CODE_GRACE);
            digests.retain(|digest| !last_wanted.contains_key(digest));
        }
        let remove = move |database: &mut Database| {
            digests.iter().try_for_each(|digest| database.remove_blob(digest))
        };
        self.ledger.with_database(remove).await
    }
}
