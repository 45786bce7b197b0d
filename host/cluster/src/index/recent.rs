//! The records of the VMs that are being placed, so that no step of that waits for a read.

use std::collections::BTreeMap;

use shoal_model::Uid;

use crate::Record;

/// More than are being placed at once, and little memory.
const KEPT_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub(super) struct Recent {
    /// Each is whole, and in the order that the database gives.
    bundles: BTreeMap<Uid, Vec<Record>>,
    bytes: usize,
}

impl Recent {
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
        // Simpler than an order of age, and it costs only the few that are under way a read.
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
