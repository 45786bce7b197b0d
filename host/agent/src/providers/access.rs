//! What the sessions with one guest share: its pinned host keys, and their turns at reaching it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use shoal_guest::{Credentials, Forwarder, HostKeys, Logins};
use shoal_model::Uid;

type PublicKeys = [Option<String>; 2];

pub(crate) struct Access {
    pub(crate) logins: Logins,
    pub(crate) ports: Forwarder,
    /// Held while the provider is asked for a route.
    pub(super) routing: tokio::sync::Mutex<()>,
    /// The agent's public keys for the guest, with the seed that they are from.
    public_keys: Mutex<Option<([u8; 32], PublicKeys)>>,
}

/// The [`Access`] of each VM of a host that has been dialled.
pub(super) struct AccessTable {
    /// Has a file of host keys for each VM.
    folder: PathBuf,
    by_vm: Mutex<HashMap<Uid, Arc<Access>>>,
}

impl AccessTable {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, by_vm: Mutex::default() }
    }

    pub(super) fn of(&self, uid: Uid) -> Arc<Access> {
        let new = || {
            let host_keys = HostKeys::kept_in(self.folder.join(uid.to_string()));
            Arc::new(Access {
                logins: Logins::new(host_keys),
                ports: Forwarder::default(),
                routing: Default::default(),
                public_keys: Mutex::default(),
            })
        };
        self.by_vm.lock().entry(uid).or_insert_with(new).clone()
    }

    /// The agent's public keys for a guest. The keys are cached only for a VM that is in the table
    /// already. A VM that is only validated is never deleted, so its entry would stay for ever.
    pub(super) fn public_keys(&self, uid: Uid, credentials: &Credentials) -> PublicKeys {
        let access = self.by_vm.lock().get(&uid).cloned();
        let Some(access) = access else { return credentials.public_keys() };
        let mut kept = access.public_keys.lock();
        kept.take_if(|(seed, _)| *seed != credentials.seed);
        kept.get_or_insert_with(|| (credentials.seed, credentials.public_keys())).1.clone()
    }

    pub(super) async fn remove(&self, uid: Uid) -> Result<()> {
        self.of(uid).logins.forget_host_keys().await?;
        self.by_vm.lock().remove(&uid);
        Ok(())
    }
}
