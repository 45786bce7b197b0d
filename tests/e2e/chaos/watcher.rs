//! Watches what the providers really have, in their own files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::{AGENTS, CPUS};

const GAP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct Machine {
    cpu: u32,
    up_at_ms: u64,
    pub(super) stopped: bool,
}

/// All that was seen of one VM.
#[derive(Debug, Default)]
pub(super) struct Sighting {
    /// Each host, with each time that it booted there.
    pub(super) boots: BTreeSet<(usize, u64)>,
    /// When a copy was first found stopped or gone.
    pub(super) ended: Option<Instant>,
}

impl Sighting {
    pub(super) fn hosts(&self) -> BTreeSet<&'static str> {
        self.boots.iter().map(|(host, _)| AGENTS[*host]).collect()
    }
}

/// The VMs that were all there at one moment.
pub(super) fn machines(folder: &Path) -> BTreeMap<String, Machine> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let uids: Vec<_> = files.map(|file| file.file_name().into_string().unwrap()).collect();
    let read = |uid: String| {
        let machine = serde_json::from_slice(&std::fs::read(folder.join(&uid)).ok()?).unwrap();
        Some((uid, machine))
    };
    uids.into_iter().filter(|name| !name.starts_with('.')).filter_map(read).collect()
}

/// Checks G1 at each look, and returns the rest for the verdict.
pub(super) fn watch(folders: &[PathBuf], is_over: &AtomicBool) -> BTreeMap<String, Sighting> {
    let (mut sightings, mut running) = (BTreeMap::<_, Sighting>::new(), BTreeSet::new());
    while !is_over.load(Relaxed) {
        let before = std::mem::take(&mut running);
        for (host, machines) in folders.iter().map(|folder| machines(folder)).enumerate() {
            let used: u32 = machines.values().map(|machine| machine.cpu).sum();
            assert!(used <= CPUS, "G1: {} has {machines:#?}", AGENTS[host]);
            for (uid, machine) in machines {
                sightings.entry(uid.clone()).or_default().boots.insert((host, machine.up_at_ms));
                running.extend((!machine.stopped).then_some((uid, host)));
            }
        }
        for (uid, _) in before.difference(&running) {
            sightings.get_mut(uid).unwrap().ended.get_or_insert_with(Instant::now);
        }
        std::thread::sleep(GAP);
    }
    sightings
}
