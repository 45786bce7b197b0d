//! The database on a thread of its own, so that a sync never holds up peers.

use std::io;
use std::sync::mpsc;

use shoal_cluster::Database;
use shoal_node::{Store, StoreJob};

/// The queue of jobs for the database's thread. Each job has a caller waiting on it, so the queue
/// is as bounded as the callers are.
pub(crate) struct ThreadStore(mpsc::Sender<StoreJob>);

impl ThreadStore {
    pub(crate) fn start(mut database: Database) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<StoreJob>();
        let work = move || queue.into_iter().for_each(|job| job(&mut database));
        std::thread::Builder::new().name("store".into()).spawn(work)?;
        Ok(Self(jobs))
    }
}

impl Store for ThreadStore {
    fn submit(&self, job: StoreJob) {
        self.0.send(job).ok();
    }
}
