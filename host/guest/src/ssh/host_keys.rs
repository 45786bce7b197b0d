//! The host keys that are pinned for one VM.
//!
//! They are pinned at the first login that succeeds, and not at the first handshake: until
//! cloud-init has made the login, a server may still show the keys that came with its image.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use russh::keys::PublicKey;
use serde::{Deserialize, Serialize};
use shoal_os::files::write_durably;
use tokio::task::spawn_blocking;

use super::Server;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostKeys {
    /// None in a script's process, which is handed the keys and changes none.
    #[serde(skip)]
    file: Option<PathBuf>,
    /// None until the file has been read.
    pin: Option<Pin>,
    /// The disk was full, so the next login tries again to write the file.
    #[serde(skip)]
    is_unsaved: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Pin {
    /// The boot that the keys belong to, if the guest makes new keys at each boot.
    boot: Option<u32>,
    /// Each key is written as a line of a `.pub` file.
    keys: Vec<String>,
}

impl HostKeys {
    pub fn kept_in(file: PathBuf) -> Self {
        Self { file: Some(file), ..Self::default() }
    }

    /// Returns the pinned keys, which are empty until a login has pinned some.
    pub(super) async fn pinned_keys(&mut self, server: &Server) -> Result<Vec<PublicKey>> {
        let keys = async {
            let pin = self.load().await?;
            let lines = pin.keys.iter().filter(|_| pin.boot == server.key_boot);
            anyhow::Ok(lines.map(|line| line.parse()).collect::<Result<_, _>>()?)
        };
        keys.await.with_context(|| {
            format!("cannot read its pinned host key; run `shoal reset-host-key {}`", server.vm)
        })
    }

    async fn load(&mut self) -> Result<&Pin> {
        if let (None, Some(file)) = (&self.pin, self.file.clone()) {
            self.pin = match spawn_blocking(|| std::fs::read(file)).await? {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                bytes => Some(serde_json::from_slice(&bytes?)?),
            };
        }
        Ok(self.pin.get_or_insert_default())
    }

    /// Replaces the pinned keys with all of the server's keys. Call it after a successful login.
    pub(super) async fn pin(&mut self, server: &Server, keys: &[PublicKey]) -> Result<()> {
        let keys = keys.iter().map(PublicKey::to_openssh).collect::<Result<_, _>>()?;
        let pin = Pin { boot: server.key_boot, keys };
        let text = serde_json::to_vec(&pin)?;
        self.is_unsaved |= self.pin.as_ref() != Some(&pin);
        self.pin = Some(pin);
        if let Some(file) = self.file.clone().filter(|_| self.is_unsaved) {
            // A full disk must not lock users out of their guests.
            self.is_unsaved = spawn_blocking(move || write_durably(&file, &text)).await?.is_err();
        }
        Ok(())
    }

    pub(super) async fn forget(&mut self) -> Result<()> {
        if let Some(file) = self.file.clone() {
            match spawn_blocking(|| std::fs::remove_file(file)).await? {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome.context("cannot remove its pinned host key")?,
            }
        }
        (self.pin, self.is_unsaved) = (None, false);
        Ok(())
    }
}
