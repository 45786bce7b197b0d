//! One VM's output on its host's disk: a file for each source, and an index beside them.
//!
//! An offset in a file never changes its meaning, since old output is dropped by making a hole.
//! The index is written after the bytes that it counts, so a crash repeats a read and loses nothing.
//! A VM has no folder until it has output.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shoal_model::{Name, Timestamp, Uid};
use shoal_os::files::{
    create_private_dir, discard_start, open_private, write_atomically, write_durably,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

const INDEX: &str = "index.json";
/// How much of each source is kept.
const KEPT_BYTES: u64 = 16 << 20;
/// How much of each source is held back for a reader that is slow.
const BACKLOG_BYTES: u64 = 256 << 20;
const READ_BYTES: u64 = 64 << 10;
/// What the folder and the index take.
const FOLDER_BYTES: u64 = 8 << 10;

/// The two kinds of output that a VM has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Console,
    Script,
}

impl Source {
    pub(crate) const ALL: [Self; 2] = [Self::Console, Self::Script];

    fn name(self) -> &'static str {
        match self {
            Self::Console => "console",
            Self::Script => "script",
        }
    }
}

/// Every spool of one agent.
pub(crate) struct Spools {
    pub(super) root: PathBuf,
    /// The spools in use, so that all users of a spool share one lock.
    open: parking_lot::Mutex<HashMap<Uid, Weak<Mutex<Spool>>>>,
    /// How much has been sealed since spools were last pruned.
    pub(crate) unpruned_bytes: AtomicU64,
}

/// A shared reference to one VM's spool, which is loaded when it is first locked.
#[derive(Clone)]
pub(crate) struct SpoolHandle(Arc<Mutex<Spool>>);

/// Where a reader is in each source.
pub(crate) type Position = [AtomicU64; 2];

pub(crate) struct Spool {
    folder: PathBuf,
    is_loaded: bool,
    pub(crate) index: Index,
    readers: Vec<Weak<Position>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Index {
    tracks: [Track; 2],
    pub(crate) seal: Option<Seal>,
}

/// The index's entry for one source: which of its bytes the spool has, and where to read next.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Track {
    /// The bytes before this have been dropped.
    pub(crate) start: u64,
    /// Where a new reader begins: at the latest boot's script, or the console of this stay on the host.
    pub(crate) run_start: u64,
    pub(crate) end: u64,
    /// Where the next read of the source starts.
    pub(crate) cursor: Option<String>,
    /// How often some of the source's output could not be copied.
    #[serde(skip)]
    pub(crate) losses: u32,
}

/// The record that a spool is complete. It is written once the VM has left this host, when the
/// spool is the only copy of its output.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seal {
    pub(crate) at: Timestamp,
    /// Its pool or task.
    pub(crate) owner: Option<Name>,
    pub(crate) bytes: u64,
}

/// What one read of a source gave.
pub(crate) struct OutputChunk {
    pub(crate) data: Vec<u8>,
    pub(crate) cursor: Option<String>,
    pub(crate) begins_run: bool,
    /// The data begins with a line that tells of output which is missing.
    pub(crate) follows_loss: bool,
}

impl Spools {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root, open: Default::default(), unpruned_bytes: AtomicU64::new(0) }
    }

    pub(crate) fn of(&self, uid: Uid) -> SpoolHandle {
        let mut open = self.open.lock();
        open.retain(|_, spool| spool.strong_count() > 0);
        SpoolHandle(open.get(&uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (folder, index) = (self.root.join(uid.to_string()), Index::default());
            let spool = Spool { folder, is_loaded: false, index, readers: Vec::new() };
            let spool = Arc::new(Mutex::new(spool));
            open.insert(uid, Arc::downgrade(&spool));
            spool
        }))
    }
}

impl SpoolHandle {
    pub(crate) async fn lock(&self) -> io::Result<OwnedMutexGuard<Spool>> {
        let mut spool = self.0.clone().lock_owned().await;
        if spool.is_loaded {
            return Ok(spool);
        }
        on_disk(move || {
            (spool.index, spool.is_loaded) = (Index::read(&spool.folder)?, true);
            Ok(spool)
        })
        .await
    }

    /// Whether anybody else uses the spool.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// Runs file access on a blocking thread. Work that takes a spool's lock with it runs to its end,
/// even if its caller goes away.
pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl Index {
    /// Reads the index, or returns an empty one if it is missing or damaged. A power cut may leave
    /// a live VM's index empty. Its provider still has the output.
    pub(super) fn read(folder: &Path) -> io::Result<Self> {
        match fs::read(folder.join(INDEX)) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).unwrap_or_default()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error),
        }
    }
}

impl Spool {
    pub(crate) fn track(&self, source: Source) -> &Track {
        &self.index.tracks[source as usize]
    }

    pub(crate) fn is_empty(&self) -> bool {
        let is_unused = |track: &Track| track.end == 0 && track.cursor.is_none();
        self.index.seal.is_none() && self.index.tracks.iter().all(is_unused)
    }

    /// Registers a reader, and returns its position. Output is held back for the reader until it
    /// drops the position.
    pub(crate) fn add_reader(&mut self) -> Arc<Position> {
        let position = Arc::new(Source::ALL.map(|source| self.track(source).run_start.into()));
        self.readers.retain(|reader| reader.strong_count() > 0);
        self.readers.push(Arc::downgrade(&position));
        position
    }

    pub(crate) fn read(&self, source: Source, offset: u64) -> io::Result<Vec<u8>> {
        let length = (self.track(source).end - offset).min(READ_BYTES);
        let mut data = vec![0; length.try_into().map_err(io::Error::other)?];
        File::open(self.folder.join(source.name()))?.read_exact_at(&mut data, offset)?;
        Ok(data)
    }

    pub(crate) fn note_loss(&mut self, source: Source) {
        self.index.tracks[source as usize].losses += 1;
    }

    pub(crate) fn append(&mut self, source: Source, piece: OutputChunk) -> io::Result<()> {
        create_private_dir(&self.folder)?;
        let file = open_private(&self.folder.join(source.name()))?;
        let readers = self.readers.iter().filter_map(Weak::upgrade);
        let slowest = readers.map(|position| position[source as usize].load(Relaxed)).min();
        let track = &mut self.index.tracks[source as usize];
        file.write_all_at(&piece.data, track.end)?;
        if piece.begins_run {
            track.run_start = track.end;
        }
        track.end += piece.data.len() as u64;
        track.cursor = piece.cursor;
        track.losses += u32::from(piece.follows_loss);
        let wanted = track.end.saturating_sub(KEPT_BYTES).min(slowest.unwrap_or(u64::MAX));
        let start = wanted.max(track.end.saturating_sub(BACKLOG_BYTES));
        if start > track.start {
            track.start = start;
            // A file system that cannot make holes keeps the bytes, and `seal` counts them.
            discard_start(&file, start).ok();
        }
        self.index.seal = None;
        write_atomically(&self.folder.join(INDEX), &serde_json::to_vec(&self.index)?)
    }

    /// Makes the output last through a power cut, now that it is the only copy. Returns its size.
    pub(crate) fn seal(&mut self, at: Timestamp, owner: Option<Name>) -> io::Result<u64> {
        let mut bytes = FOLDER_BYTES;
        for source in Source::ALL.into_iter().filter(|source| self.track(*source).end > 0) {
            let file = File::open(self.folder.join(source.name()))?;
            file.sync_data()?;
            bytes += file.metadata()?.blocks() * 512;
        }
        // If the VM comes back to this host, it has a new console.
        self.index.tracks.iter_mut().for_each(|track| track.cursor = None);
        self.index.seal = Some(Seal { at, owner, bytes });
        write_durably(&self.folder.join(INDEX), &serde_json::to_vec(&self.index)?).map(|()| bytes)
    }

    pub(super) fn remove(&mut self) -> io::Result<()> {
        self.index = Index::default();
        fs::remove_dir_all(&self.folder)
    }
}

/// A line of shoal's own, which stands in a log for output that is not there.
pub(crate) fn loss_notice(what: impl std::fmt::Display) -> Vec<u8> {
    format!("\nshoal: output is missing here: {what}\n").into_bytes()
}
