//! What the agent does for a provider. `wit/capabilities.wit` gives the meanings.

mod context;
pub(super) mod files;
mod guest_jobs;
pub(super) mod jobs;
mod memory;
pub(super) mod network;
mod programs;

use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ProviderConfig;
use super::bindings::shoal::plugin::faults::{self, Fault};
use super::bindings::shoal::plugin::types;
use super::delays::RetryAfter;
use super::web::Web;
use crate::log::LogRateLimiter;
use crate::sandbox::Sandbox;

pub(crate) type Instance = Sandbox<Call>;

/// What one call of a provider has.
pub(crate) struct Call {
    pub(super) services: Arc<Services>,
    pub(super) retry_after: Option<RetryAfter>,
}

impl Deref for Call {
    type Target = Arc<Services>;

    fn deref(&self) -> &Self::Target {
        &self.services
    }
}

/// What all calls of one provider share.
pub(crate) struct Services {
    pub(super) config: ProviderConfig,
    cluster_id: String,
    files: PathBuf,
    jobs: PathBuf,
    notes: PathBuf,
    web: Web,
    cache: Mutex<memory::Cache>,
    pub(super) log: Mutex<LogRateLimiter>,
    /// The last call to fail for want of a grant.
    pub(super) denial: Mutex<Option<String>>,
}

impl Services {
    pub(super) fn open(config: ProviderConfig, cluster_id: String) -> io::Result<Self> {
        let [files, jobs, notes] = ["files", "jobs", "notes"].map(|name| config.folder.join(name));
        for folder in [&files, &jobs, &notes] {
            shoal_os::files::create_private_dir(folder)?;
        }
        Ok(Self {
            web: Web::new(config.access.clone()),
            config,
            cluster_id,
            files,
            jobs,
            notes,
            cache: Mutex::default(),
            log: Mutex::default(),
            denial: Mutex::default(),
        })
    }
}

/// Runs file work off the agent's thread. A fault says which `subject` it was about.
async fn on_disk<T: Send + 'static>(
    subject: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    crate::blocking(work).await.map_err(|error| fault(subject, &error))
}

/// Converts an I/O error into a fault that names its `subject`.
fn fault(subject: &str, error: &io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::NotFound => Fault::NotFound(format!("{subject}: {error}")),
        _ => Fault::Io(format!("{subject}: {error}")),
    }
}

/// Makes absence an answer, not a fault.
fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Checks that a key is safe as one file's name.
fn check_file_name(key: &str) -> Result<&str, Fault> {
    match key.parse::<shoal_model::Name>() {
        Ok(_) if !key.contains(':') => Ok(key),
        _ => Err(Fault::Denied(
            "a key is up to 128 of A-Z a-z 0-9 . _ - and starts with a letter or digit".into(),
        )),
    }
}

impl Fault {
    pub(super) fn into_text(self) -> String {
        let (Self::Denied(text) | Self::NotFound(text) | Self::Unreachable(text) | Self::Io(text)) =
            self;
        text
    }
}

impl faults::Host for Instance {}
impl types::Host for Instance {}
