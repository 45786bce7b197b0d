//! Reads a VM's output on its own host.
//!
//! A task of its own fills the spool, so a reader that is slow does not fall behind what the
//! provider keeps. Invariant: a follower that has missed any output ends with an error.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, try_unfold};
use futures::{StreamExt, TryStreamExt};
use shoal_model::Uid;
use shoal_model::provider::ProviderError;
use shoal_node::NodeError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::wire::{LogQuery, Output};
use crate::providers::{CaptureError, CurrentHosts};
use crate::spool::{Position, Source, SpoolHandle, loss_notice, on_disk};

const FOLLOW_GAP: Duration = Duration::from_millis(250);
/// The longest time between reads of a console. A cloud sends its whole log at each read.
const LONGEST_CONSOLE_GAP: Duration = Duration::from_secs(2);
/// A quiet reader sends an empty piece this often, so that its peer knows it to be alive.
const KEEPALIVE_GAP: Duration = Duration::from_secs(5);
/// How long a follower waits for the end of a console that cannot be read, once its guest has ended.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(30);

/// How far the task that fills the spool has come.
#[derive(Clone)]
enum CaptureState {
    CatchingUp,
    Following,
    /// The spool has all that was asked for.
    Done,
    /// The VM has left this host.
    Left,
    Unwritable(String),
    Failed(NodeError),
}

/// The task that copies a VM's output into its spool for one reader.
struct SpoolWriter {
    hosts: Arc<CurrentHosts>,
    uid: Uid,
    wanted: LogQuery,
    spool: SpoolHandle,
    console_gap: Duration,
    console_due: Instant,
    /// When the guest was first seen at rest.
    rests_since: Option<Instant>,
}

impl From<CaptureError> for NodeError {
    fn from(error: CaptureError) -> Self {
        match error {
            CaptureError::Provider(ProviderError::TryAgain(cause)) => Self::Unavailable(cause),
            CaptureError::Provider(error) => Self::Conflict(error.to_string()),
            CaptureError::Disk(_) => Self::Unavailable(error.to_string()),
        }
    }
}

fn unreadable_log_error(error: std::io::Error) -> NodeError {
    NodeError::Unavailable(format!("the VM's host cannot read its log: {error}"))
}

impl SpoolWriter {
    async fn run(mut self, progress: watch::Sender<CaptureState>) {
        loop {
            let now = self.capture_once().await.unwrap_or_else(CaptureState::Failed);
            let goes_on = matches!(now, CaptureState::Following);
            if progress.send(now).is_err() || !goes_on {
                return;
            }
            sleep(FOLLOW_GAP).await;
        }
    }

    /// Copies new output into the spool once. The VM's state is read before its output, so all that
    /// it printed before it ended is copied.
    async fn capture_once(&mut self) -> Result<CaptureState, NodeError> {
        let Some((tenancy, provider)) = self.hosts.find_vm(self.uid).await? else {
            return Ok(CaptureState::Left);
        };
        let (order, follow) = (&tenancy.order, self.wanted.follow);
        let (is_sealed, has_console) = {
            let spool = self.spool.lock().await.map_err(unreadable_log_error)?;
            (spool.index.seal.is_some(), spool.track(Source::Console).end > 0)
        };
        let reads_script = order.spec.startup.is_some() && self.wanted.has(Source::Script);
        let mut is_done = !follow || tenancy.is_at_rest;
        self.rests_since = is_done.then(|| self.rests_since.unwrap_or_else(Instant::now));
        let may_wait = follow
            && (reads_script || has_console || !order.has_booted)
            && self.rests_since.is_none_or(|since| since.elapsed() < LAST_READ_TIMEOUT);
        let is_due = [is_done || Instant::now() >= self.console_due, true];
        for source in Source::ALL {
            if !self.wanted.has(source)
                || !is_due[source as usize]
                || (is_sealed && tenancy.is_leaving)
            {
                continue;
            }
            let outcome = provider.recorder.capture(order, source, &self.spool).await;
            if source == Source::Console {
                self.console_gap = match outcome {
                    Ok(true) => Duration::ZERO,
                    _ => (self.console_gap * 5 / 4).clamp(FOLLOW_GAP, LONGEST_CONSOLE_GAP),
                };
                self.console_due = Instant::now() + self.console_gap;
            }
            match outcome {
                Ok(_) => {}
                Err(error @ CaptureError::Disk(_)) => {
                    return Ok(CaptureState::Unwritable(error.to_string()));
                }
                Err(CaptureError::Provider(ProviderError::Invalid(_))) if reads_script => {}
                Err(CaptureError::Provider(ProviderError::TryAgain(_))) if may_wait => {
                    is_done = false
                }
                // Its removal copies the rest, and tells of any loss.
                Err(_) if follow && tenancy.is_leaving => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(if is_done { CaptureState::Done } else { CaptureState::Following })
    }
}

struct Reader {
    spool: SpoolHandle,
    wanted: LogQuery,
    capture_state: watch::Receiver<CaptureState>,
    position: Arc<Position>,
    /// The spool's count of losses when the reader began.
    losses: u32,
    has_fallen_behind: bool,
}

impl Reader {
    fn sources(&self) -> impl Iterator<Item = Source> + use<> {
        let wanted = self.wanted;
        Source::ALL.into_iter().filter(move |source| wanted.has(*source))
    }

    /// Returns the reader, and a notice of any output that was dropped before it began.
    async fn open(
        spool: SpoolHandle,
        wanted: LogQuery,
        capture_state: watch::Receiver<CaptureState>,
    ) -> Result<(Self, Option<Bytes>), NodeError> {
        let mut locked = spool.lock().await.map_err(unreadable_log_error)?;
        let position = locked.add_reader();
        let mut reader =
            Self { spool, wanted, capture_state, position, losses: 0, has_fallen_behind: false };
        let mut dropped = 0;
        for source in Source::ALL {
            let (track, position) = (locked.track(source), &reader.position[source as usize]);
            if wanted.has(source) {
                dropped += track.start.saturating_sub(position.fetch_max(track.start, Relaxed));
                reader.losses += track.losses;
            } else {
                position.store(u64::MAX, Relaxed);
            }
        }
        let notice =
            (dropped > 0).then(|| loss_notice(format_args!("{dropped} bytes were dropped")));
        Ok((reader, notice.map(Bytes::from)))
    }

    async fn next(&mut self) -> Result<Option<Bytes>, NodeError> {
        // Before the spool is looked at, so that what was copied last is read before the end.
        let capture_state = self.capture_state.borrow_and_update().clone();
        let spool = self.spool.lock().await.map_err(unreadable_log_error)?;
        for source in self.sources() {
            let (track, position) = (spool.track(source), &self.position[source as usize]);
            let offset = position.fetch_max(track.start, Relaxed);
            if offset < track.start {
                self.has_fallen_behind = true;
                let dropped = track.start - offset;
                return Ok(Some(
                    loss_notice(format_args!("{dropped} bytes were read too late")).into(),
                ));
            }
            if offset < track.end {
                let data = on_disk(move || spool.read(source, offset))
                    .await
                    .map_err(unreadable_log_error)?;
                position.fetch_add(data.len() as u64, Relaxed);
                return Ok(Some(data.into()));
            }
        }
        let losses: u32 = self.sources().map(|source| spool.track(source).losses).sum();
        drop(spool);
        match capture_state {
            CaptureState::CatchingUp | CaptureState::Following => {
                if let Ok(Err(_)) = timeout(KEEPALIVE_GAP, self.capture_state.changed()).await {
                    return Err(NodeError::Unavailable("the agent is stopping".into()));
                }
                Ok(Some(Bytes::new()))
            }
            CaptureState::Failed(error) => Err(error),
            CaptureState::Unwritable(cause) => Err(NodeError::Unavailable(cause)),
            _ if self.has_fallen_behind || losses > self.losses => {
                Err(NodeError::Conflict("some of the output is missing".into()))
            }
            CaptureState::Left if self.wanted.follow => {
                Err(NodeError::Gone("it has left its host".into()))
            }
            CaptureState::Left | CaptureState::Done => Ok(None),
        }
    }
}

/// The output of a VM that one of this agent's hosts holds, or once held. If the VM is gone and has
/// left no output, it fails with `if_empty`, where that is given.
pub(super) fn read(
    hosts: Arc<CurrentHosts>,
    (uid, spool): (Uid, SpoolHandle),
    wanted: LogQuery,
    if_empty: Option<NodeError>,
) -> Output {
    let (progress, capture_state) = watch::channel(CaptureState::CatchingUp);
    let writer = SpoolWriter {
        hosts: hosts.clone(),
        uid,
        wanted,
        spool: spool.clone(),
        console_gap: Duration::ZERO,
        console_due: Instant::now(),
        rests_since: None,
    };
    tokio::spawn(writer.run(progress));
    // A cloud's console may take longer to copy than a peer waits for a piece.
    let catching_up = stream::unfold(capture_state.clone(), async |mut capture_state| {
        let caught_up = capture_state.wait_for(|now| !matches!(now, CaptureState::CatchingUp));
        let is_waiting = timeout(KEEPALIVE_GAP, caught_up).await.is_err();
        is_waiting.then(|| (Ok(Bytes::new()), capture_state))
    });
    let read = async move {
        let first = capture_state.borrow().clone();
        match first {
            CaptureState::Failed(error) => return Err(error),
            CaptureState::Unwritable(_) if !wanted.follow => {
                return Ok(read_without_spool(hosts, uid, wanted));
            }
            CaptureState::Left => {
                if let Some(error) = if_empty
                    && spool.lock().await.map_err(unreadable_log_error)?.is_empty()
                {
                    return Err(error);
                }
            }
            _ => {}
        }
        let (reader, notice) = Reader::open(spool, wanted, capture_state).await?;
        let next = async |mut reader: Reader| Ok(reader.next().await?.map(|data| (data, reader)));
        Ok(stream::iter(notice.map(Ok)).chain(try_unfold(reader, next)).boxed())
    };
    catching_up.chain(stream::once(read).try_flatten()).boxed()
}

/// Reads straight from the sources, so that a host whose disk is full can still show why.
fn read_without_spool(hosts: Arc<CurrentHosts>, uid: Uid, wanted: LogQuery) -> Output {
    let read = move |source: Source| {
        try_unfold((hosts.clone(), None), move |(hosts, cursor): (_, Option<String>)| async move {
            let gone = || NodeError::Unavailable("the VM left its host as it was read".into());
            let (tenancy, provider) = hosts.find_vm(uid).await?.ok_or_else(gone)?;
            let has_script = tenancy.order.spec.startup.is_some() && wanted.has(Source::Script);
            match provider.recorder.read_source(&tenancy.order, source, cursor.as_deref()).await {
                Ok(piece) => Ok(piece.map(|piece| (piece.data.into(), (hosts, piece.cursor)))),
                Err(CaptureError::Provider(ProviderError::Invalid(_))) if has_script => Ok(None),
                Err(error) => Err(NodeError::from(error)),
            }
        })
    };
    let sources = Source::ALL.into_iter().filter(move |source| wanted.has(*source));
    stream::iter(sources).flat_map(read).boxed()
}
