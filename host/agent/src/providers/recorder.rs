//! Copies a VM's output from its provider and its script into its spool.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use shoal_model::provider::{Order, ProviderError};
use shoal_runtime::{Jobs, Progress};
use tokio::time::{Instant, timeout};

use super::plugin::Plugin;
use crate::spool::{OutputChunk, Source, SpoolHandle, Spools, loss_notice, on_disk};

const SCRIPT_READ_BYTES: u32 = 1 << 20;
/// How long a capture tries to catch up. A guest that never stops printing is never caught up with.
/// After this long, a read that is shorter than a console's usual piece counts as the end.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest that copying a console holds up each step of a stop.
const STOP_DELAY: Duration = Duration::from_secs(5);
const FULL_READ_BYTES: usize = 64 << 10;
/// The most that one capture copies. It is more than any source keeps, so that a guest which prints
/// faster than it is read ends a pass too.
const PASS_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CaptureError {
    #[error(transparent)]
    Provider(#[from] ProviderError),
    #[error("its host cannot store the log: {0}")]
    Disk(#[from] io::Error),
}

/// What has been saved of a VM that is about to be removed.
pub(super) struct SavedLogs {
    spool: SpoolHandle,
    failures: Vec<(Source, CaptureError)>,
}

#[derive(Clone)]
pub(crate) struct Recorder {
    plugin: Arc<Plugin>,
    scripts: Jobs,
    spools: Arc<Spools>,
}

/// The name of the job that runs this boot's script.
pub(super) fn script_key(order: &Order) -> String {
    format!("{}.{}", order.uid, order.boot)
}

impl Recorder {
    pub(super) fn new(plugin: Arc<Plugin>, scripts: Jobs, spools: Arc<Spools>) -> Self {
        Self { plugin, scripts, spools }
    }

    /// Reads a source from `cursor` on. Returns None if the source has nothing new.
    pub(crate) async fn read_source(
        &self,
        order: &Order,
        source: Source,
        cursor: Option<&str>,
    ) -> Result<Option<OutputChunk>, CaptureError> {
        if source == Source::Script {
            return Ok(self.read_script(order, cursor).await?);
        }
        let chunk = self.plugin.get().await?.console(order, cursor).await?;
        let mut data = chunk.data;
        data.splice(..0, chunk.gap.iter().flat_map(loss_notice));
        Ok((!data.is_empty()).then(|| OutputChunk {
            data,
            cursor: Some(chunk.cursor),
            begins_run: cursor.is_none(),
            follows_loss: chunk.gap.is_some(),
        }))
    }

    /// Reads a script's output from `cursor` on. A VM has one script's job at most, which is an
    /// earlier boot's until this boot's begins. The cursor is that job's key, and an offset.
    async fn read_script(
        &self,
        order: &Order,
        cursor: Option<&str>,
    ) -> io::Result<Option<OutputChunk>> {
        let (scripts, current) = (&self.scripts, script_key(order));
        let key = match scripts.progress(&current).await? {
            Progress::Absent if order.boot == 0 => None,
            Progress::Absent => scripts.find(format!("{}.", order.uid)).await?,
            _ => Some(current),
        };
        let Some(key) = key else { return Ok(None) };
        let offset = cursor.and_then(|it| it.strip_prefix(&key)?.strip_prefix(':')?.parse().ok());
        let (begins_run, offset) = (offset.is_none(), offset.unwrap_or(0));
        let (mut data, next, _) = match scripts.read(&key, offset, SCRIPT_READ_BYTES).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome?,
        };
        let skipped = (next - data.len() as u64).saturating_sub(offset);
        if skipped > 0 {
            data.splice(..0, loss_notice(format_args!("{skipped} bytes were dropped")));
        }
        let (cursor, follows_loss) = (Some(format!("{key}:{next}")), skipped > 0);
        Ok((begins_run || !data.is_empty()).then_some(OutputChunk {
            data,
            cursor,
            begins_run,
            follows_loss,
        }))
    }

    /// Copies all that a source has now, and returns whether it had any.
    pub(crate) async fn capture(
        &self,
        order: &Order,
        source: Source,
        spool: &SpoolHandle,
    ) -> Result<bool, CaptureError> {
        let (began, mut bytes) = (Instant::now(), 0);
        while bytes < PASS_BYTES && (source == Source::Console || order.spec.startup.is_some()) {
            let mut spool = spool.lock().await?;
            let cursor = spool.track(source).cursor.as_deref();
            let Some(piece) = self.read_source(order, source, cursor).await? else { break };
            let length = piece.data.len();
            on_disk(move || spool.append(source, piece)).await?;
            bytes += length;
            if length < FULL_READ_BYTES && began.elapsed() > CATCH_UP_TIMEOUT {
                break;
            }
        }
        Ok(bytes > 0)
    }

    /// Gives those who follow the VM the rest of its last script, which the next one replaces.
    pub(super) async fn save_script(&self, order: &Order) {
        let spool = self.spools.of(order.uid);
        if spool.is_shared()
            && self.capture(order, Source::Script, &spool).await.is_err()
            && let Ok(mut spool) = spool.lock().await
        {
            spool.note_loss(Source::Script);
        }
    }

    /// Copies the console into the spool. Called before each step that may stop the guest, since a
    /// cloud gives no console once that is off. A guest must be stoppable whatever else is wrong,
    /// so a failure is passed over.
    pub(super) async fn save_console(&self, order: &Order) {
        if order.has_run && !self.plugin.is_simulated() {
            let spool = self.spools.of(order.uid);
            timeout(STOP_DELAY, self.capture(order, Source::Console, &spool)).await.ok();
        }
    }

    /// Copies the console and the script's output into the spool. Called before each step that may
    /// remove the VM. A failure holds up no delete, since deleting is how a full disk or a broken
    /// back end is cleared.
    pub(super) async fn save_logs(&self, order: &Order) -> SavedLogs {
        let mut saved = SavedLogs { spool: self.spools.of(order.uid), failures: Vec::new() };
        // A simulated VM has no output, and thousands of them may go in a second.
        for source in Source::ALL.into_iter().filter(|_| !self.plugin.is_simulated()) {
            match self.capture(order, source, &saved.spool).await {
                Ok(_) | Err(CaptureError::Provider(ProviderError::Invalid(_))) => {}
                Err(error) if order.has_run => saved.failures.push((source, error)),
                Err(_) => {}
            }
        }
        saved
    }

    /// Seals a VM's spool. The provider has removed the VM, so the spool is all that is left of its
    /// output.
    pub(super) async fn seal_logs(&self, order: &Order, SavedLogs { spool, failures }: SavedLogs) {
        let owner = order.spec.derived.owner.as_ref().map(|owner| owner.name.clone());
        let seal = async {
            let mut spool = spool.lock().await?;
            if spool.is_empty() && failures.is_empty() {
                return Ok(0);
            }
            on_disk(move || {
                failures.iter().for_each(|(source, _)| spool.note_loss(*source));
                for (source, cause) in failures {
                    let (data, cursor) = (loss_notice(cause), None);
                    spool.append(
                        source,
                        OutputChunk { data, cursor, begins_run: false, follows_loss: true },
                    )?;
                }
                spool.seal(SystemTime::now().into(), owner)
            })
            .await
        };
        match seal.await {
            Ok(bytes) => _ = self.spools.unpruned_bytes.fetch_add(bytes, Relaxed),
            Err(error) => tracing::warn!("the logs of {} were not kept: {error}", order.spec.name),
        }
    }
}
