//! An agent's directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use shoal_model::document::decode;
use shoal_model::{Digest, Name};
use shoal_os::files::{create_private_dir, is_locked, try_lock, write_durably};

pub(crate) const CONFIG: &str = "agent.toml";
pub(crate) const CA_CERT: &str = "ca.pem";
pub(crate) const CA_KEY: &str = "ca.key";
pub(crate) const KEY: &str = "agent.key";
/// The key of a join that has not finished, so that a repeat of it is known.
pub(crate) const JOINING_KEY: &str = "joining.key";
/// Why its agent last stopped by itself, until one has started again.
pub(crate) const HALTED: &str = "halted";
/// A digest of the identity of the machine that it runs on.
const MACHINE: &str = "machine";
/// Where its agent last listened, which an edit of `agent.toml` does not change.
pub(crate) const URL: &str = "url";
const LOCK: &str = "lock";
/// The name under which it joined.
pub(crate) const NAME: &str = "name";
pub(crate) const ADMIN_TOKEN: &str = "admin.token";
/// The file of the token that this agent alone accepts. Whoever can read it can read the keys too.
pub(crate) const LOCAL_TOKEN: &str = "local.token";
/// The ledger's database. It is moved into place last, so a directory that has it is a member's.
pub(crate) const DATABASE: &str = "shoal.db";

#[derive(Clone, Debug)]
pub struct Dir(PathBuf);

impl Dir {
    /// `path`, or the default for this user.
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let path = path.map_or_else(shoal_os::machine::default_dir, Path::to_owned);
        Ok(Self(
            std::path::absolute(&path)
                .with_context(|| format!("cannot use {path:?} as a directory"))?,
        ))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// A file of the directory, or a path from `agent.toml`, which may be absolute.
    pub(crate) fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    pub fn is_member(&self) -> bool {
        self.join(DATABASE).is_file()
    }

    pub fn has_running_agent(&self) -> bool {
        is_locked(&self.join(LOCK)).unwrap_or(false)
    }

    /// Whether the directory finished joining once, whatever has become of its database.
    pub(crate) fn was_member(&self) -> bool {
        self.join(NAME).exists() && !self.join(JOINING_KEY).exists()
    }

    /// What an operator must do when this directory can no longer be its member's.
    pub(crate) fn how_to_rejoin(&self) -> String {
        format!(
            "No VM was touched, and {DATABASE} is left as it is. To join again as a new member that \
             adopts this host's VMs, get a TOKEN with `shoal invite` on another member, and run: \
             shoal join --replace --dir {} TOKEN",
            self.0.display()
        )
    }

    pub(crate) fn note_machine(&self) -> Result<()> {
        match machine_digest() {
            Some(digest) => self.write(MACHINE, &digest),
            None => Ok(()),
        }
    }

    /// Fails if the directory was copied from another machine. Two machines with one directory
    /// would be one member, and each would undo the other's work.
    pub(crate) fn check_machine(&self) -> Result<()> {
        let (Ok(noted), Some(digest)) = (self.read(MACHINE), machine_digest()) else {
            // A full disk must not keep the agent from starting.
            return self.note_machine().or(Ok(()));
        };
        ensure!(
            noted.trim() == digest.trim(),
            "{} was copied from another machine. If that one will never use it again, remove {}. \
             Otherwise join with an empty directory, under another name",
            self.0.display(),
            self.join(MACHINE).display()
        );
        Ok(())
    }

    /// Moves the database into a new folder, if there is any of it, and returns that.
    pub(crate) fn set_database_aside(&self) -> Result<Option<PathBuf>> {
        let files = [format!("{DATABASE}-wal"), format!("{DATABASE}-shm"), DATABASE.into()];
        let files: Vec<_> = files.iter().filter(|file| self.join(file).exists()).collect();
        let mut folders = (1..).map(|number| self.join(format!("replaced-{number}")));
        let folder = folders.find(|folder| !folder.exists()).filter(|_| !files.is_empty());
        let Some(folder) = folder else { return Ok(None) };
        create_private_dir(&folder)?;
        for file in files {
            fs::rename(self.join(file), folder.join(file))?;
        }
        Ok(Some(folder))
    }

    pub fn config_path(&self) -> PathBuf {
        self.join(CONFIG)
    }

    pub fn ca_path(&self) -> PathBuf {
        self.join(CA_CERT)
    }

    /// The best token that this directory has: only the founder's works at every agent.
    pub fn token_path(&self) -> PathBuf {
        Some(self.join(ADMIN_TOKEN))
            .filter(|path| path.exists())
            .unwrap_or_else(|| self.local_token_path())
    }

    /// The path of the local token, which works at this directory's agent whatever has become of
    /// the accounts.
    pub fn local_token_path(&self) -> PathBuf {
        self.join(LOCAL_TOKEN)
    }

    pub(crate) fn joined_name(&self) -> Result<Name> {
        self.read(NAME)?.trim().parse().map_err(|cause: String| anyhow!(cause))
    }

    pub(crate) fn read(&self, file: &str) -> Result<String> {
        let path = self.join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn write(&self, file: &str, text: &str) -> Result<()> {
        let path = self.join(file);
        write_durably(&path, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Keeps other agents out until the file is dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        let lock = create_private_dir(&self.0).and_then(|()| try_lock(&self.join(LOCK)));
        let lock = lock.with_context(|| {
            format!("cannot write to {}; choose another with --dir", self.0.display())
        })?;
        lock.ok_or_else(|| {
            anyhow!("another agent is using {}; stop it, or choose another --dir", self.0.display())
        })
    }
}

/// The machine's identity, hashed with a word of our own, as systemd asks of programs that store
/// the machine's id.
fn machine_digest() -> Option<String> {
    let identity = shoal_os::machine::identity()?;
    Some(Digest::of_parts(&[b"shoal", identity.as_bytes()]).hex() + "\n")
}

/// Reads a token or an invitation from a file, or from standard input for `-`.
pub fn read_secret(path: &Path) -> Result<String> {
    use std::io::Read;
    const MAX_BYTES: u64 = 64 << 10;
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().take(MAX_BYTES).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let secret = decode(&bytes).unwrap_or_default().trim().to_owned();
    let is_token = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_token, "{} must hold one token and nothing else", path.display());
    Ok(secret)
}
