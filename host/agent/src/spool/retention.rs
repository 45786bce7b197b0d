//! Keeps what ended VMs have left within `keep_ended` and `keep_ended_size`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::Result;
use shoal_model::ended::{Usage, choose_records_to_drop};
use shoal_model::{Timestamp, Uid};
use shoal_node::{Node, Retention};
use tokio::time::{Instant, sleep};

use super::files::{Index, Seal, Spools, on_disk};
use crate::dir::Dir;

/// How often the counters are looked at, which touches no disk.
const CHECK_GAP: Duration = Duration::from_secs(1);
const PRUNE_GAP: Duration = Duration::from_secs(600);
/// Pruning reads every entry. So it frees 1/SLACK of the limit, and waits until that is used.
const SLACK: u64 = 16;
/// Logs take at most 1/FREE_SPACE_SHARE of the space that would be free without them.
const FREE_SPACE_SHARE: u64 = 4;

pub(crate) async fn retention_loop(node: Arc<Node>, spools: Arc<Spools>, dir: Dir) {
    let (mut last, mut log_limit) = (None::<(Retention, Instant)>, 0);
    loop {
        let retention = node.queries.ended.retention();
        let gap = retention.time.clamp(CHECK_GAP, PRUNE_GAP);
        let is_due = last.is_none_or(|(was, at)| was != retention || at.elapsed() >= gap);
        if is_due {
            last = Some((retention, Instant::now()));
        }
        let limit = retention.record_bytes;
        if (is_due || node.ledger.unpruned_ended_bytes() > limit / SLACK)
            && let Err(error) = node.queries.ended.prune(limit - limit / SLACK).await
        {
            tracing::debug!("the records of ended VMs were not pruned: {error}");
        }
        if is_due || spools.unpruned_bytes.load(Relaxed) > log_limit / SLACK {
            match prune_logs(&node, &spools, &dir, retention).await {
                Ok(limit) => log_limit = limit,
                Err(error) => tracing::warn!("the logs of ended VMs were not pruned: {error}"),
            }
        }
        sleep(CHECK_GAP).await;
    }
}

/// Removes the spools that are too old or do not fit. Returns how many bytes the logs may take.
async fn prune_logs(
    node: &Arc<Node>,
    spools: &Spools,
    dir: &Dir,
    retention: Retention,
) -> Result<u64> {
    spools.unpruned_bytes.store(0, Relaxed);
    let (root, dir, now) = (spools.root.clone(), dir.clone(), Timestamp::from(SystemTime::now()));
    let (seals, free_mib) =
        on_disk(move || Ok((read_seals(&root)?, shoal_os::machine::free_disk_mib(dir.root())?)))
            .await?;
    let (mut kept, mut doomed) = (Vec::new(), Vec::new());
    for (uid, seal) in seals {
        match seal {
            Some(seal) if seal.at <= retention.cutoff(now) => doomed.push(uid),
            Some(Seal { at, owner, bytes }) => {
                kept.push((at, Usage { uid, owner: owner.map(|name| name.to_string()), bytes }));
            }
            None if node.controllers.hosts.vms.tenancy(uid).await?.is_some() => {}
            // Its host gave it up without its provider's word, or the disk was too full for a seal.
            None => {
                let mut spool = spools.of(uid).lock().await?;
                if spool.index.seal.is_none() {
                    match on_disk(move || spool.seal(now, None)).await {
                        Ok(bytes) => kept.push((now, Usage { uid, owner: None, bytes })),
                        Err(_) => doomed.push(uid),
                    }
                }
            }
        }
    }
    kept.sort_by_key(|(at, _)| *at);
    let used: u64 = kept.iter().map(|(_, usage)| usage.bytes).sum();
    let limit = retention.log_bytes.min(((free_mib << 20) + used) / FREE_SPACE_SHARE);
    let usage = kept.into_iter().map(|(_, usage)| usage).collect();
    doomed.extend(choose_records_to_drop(usage, limit - limit / SLACK));
    for uid in doomed {
        let spool = spools.of(uid);
        // A spool that is being read is removed by a later pass.
        if !spool.is_shared() {
            let mut spool = spool.lock().await?;
            on_disk(move || spool.remove()).await?;
        }
    }
    Ok(limit)
}

fn read_seals(root: &Path) -> io::Result<Vec<(Uid, Option<Seal>)>> {
    let entries = match fs::read_dir(root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut seals = Vec::new();
    for entry in entries {
        let entry = entry?;
        if let Some(uid) = entry.file_name().to_str().and_then(Uid::from_name) {
            seals.push((uid, Index::read(&entry.path())?.seal));
        }
    }
    Ok(seals)
}
