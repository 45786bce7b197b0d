//! A cache of the records of VMs that are being placed, so that placing need not read the disk.

use std::collections::BTreeMap;

use shoal_model::Uid;

use crate::Record;

/// The cache's size limit. It is enough for all the VMs that are being placed at once, while still
/// using little memory.
const KEPT_BYTES: usize = 512 << 10;

/// The records of the newest VMs, up to `KEPT_BYTES`.
#[derive(Debug, Default)]
pub(super) struct RecordCache {
    /// Each bundle is complete, and in the order in which the database would return it.
    bundles: BTreeMap<Uid, Vec<Record>>,
    bytes: usize,
}

impl RecordCache {
    /// Caches a VM only from its first record on, so the cache has all of a VM's records or none.
    pub(super) fn put(&mut self, record: &Record, is_first: bool) {
        if is_first {
            self.bundles.insert(record.uid, Vec::new());
        }
        let Some(bundle) = self.bundles.get_mut(&record.uid) else { return };
        match bundle.binary_search_by_key(&(&record.kind, &record.part), |it| (&it.kind, &it.part))
        {
            Ok(at) => self.bytes -= std::mem::replace(&mut bundle[at], record.clone()).weight(),
            Err(at) => bundle.insert(at, record.clone()),
        }
        self.bytes += record.weight();
        // Clearing the cache is simpler than evicting by age, and costs only a read for each of the
        // few VMs that are being placed.
        if self.bytes > KEPT_BYTES {
            *self = Self::default();
        }
    }

    pub(super) fn remove(&mut self, uid: Uid) {
        self.bytes -= self.bundles.remove(&uid).iter().flatten().map(Record::weight).sum::<usize>();
    }

    pub(super) fn get(&self, uid: Uid) -> Option<Vec<Record>> {
        self.bundles.get(&uid).cloned()
    }
}
