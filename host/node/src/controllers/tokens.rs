//! Checks tokens, and ends the streams of those that are revoked or have expired.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::Token;
use shoal_cluster::{Marks, Write};
use shoal_model::account::Roles;
use shoal_model::{Digest, Name, Timestamp};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::runtime::Runtime;
use crate::services::Services;

/// The wall clock may be set while a stream waits for its token's expiry, so it is read this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// What a token is good for.
#[derive(Clone, Debug)]
pub enum Access {
    Granted { account: Name, roles: Roles },
    Expired { account: Name, at: Timestamp },
    Unknown,
}

pub struct TokenController {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    revoked: watch::Sender<()>,
}

impl TokenController {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            revoked: Default::default(),
        })
    }

    pub fn access(&self, hash: &Digest) -> Access {
        match self.ledger.index().tokens.with_hash(hash).cloned() {
            Some(Token { account, expires_at: Some(at), .. }) if at <= self.rt.now() => {
                Access::Expired { account, at }
            }
            Some(Token { account, roles, .. }) => Access::Granted { account, roles },
            None => Access::Unknown,
        }
    }

    /// Returns once a token has been revoked, has expired or has other roles.
    pub async fn wait_until_ended(&self, hash: Digest, roles: Roles) {
        let mut revoked = self.revoked.subscribe();
        loop {
            let token = self.ledger.index().tokens.with_hash(&hash).cloned();
            let Some(token) = token.filter(|token| token.roles == roles) else { return };
            let left = token.expires_at.map_or(Duration::MAX, |at| at.since(self.rt.now()));
            if left.is_zero() {
                return;
            }
            timeout(left.min(CLOCK_CHECK_INTERVAL), revoked.changed()).await.ok();
        }
    }

    /// Has every stream check its token again.
    pub(crate) fn end_revoked_streams(&self) {
        self.revoked.send_replace(());
    }

    /// A token that has outlasted its account is refused already. This gives it a delete mark too,
    /// so that it does not keep the account's name taken.
    pub(crate) fn review(&self) {
        self.end_revoked_streams();
        let marks =
            Vec::from_iter(self.ledger.index().tokens.leftovers().iter().copied().map(Marks::of));
        if !marks.is_empty() {
            let replicator = self.replicator.clone();
            self.rt.spawn(async move { _ = replicator.publish(Write::of(marks)).await });
        }
    }
}
