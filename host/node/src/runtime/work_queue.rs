//! A queue of changed keys, with at most one worker task for each key.
//!
//! A worker reconciles its key in rounds. However many changes arrive during a round, they cause
//! one more round. A slow key holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct WorkQueue<K>(Mutex<BTreeMap<K, Slot>>);

struct Slot {
    wake: Arc<Notify>,
    /// The key has changed since its worker's round began.
    is_dirty: bool,
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord> WorkQueue<K> {
    /// Notes that a key has changed. If the key has no worker, this returns the handle that will
    /// wake a new one, which the caller must spawn.
    #[must_use]
    pub(crate) fn push(&self, key: K) -> Option<Arc<Notify>> {
        let mut slots = self.0.lock();
        if let Some(slot) = slots.get_mut(&key) {
            slot.is_dirty = true;
            slot.wake.notify_one();
            return None;
        }
        let wake = Arc::new(Notify::new());
        slots.insert(key, Slot { wake: wake.clone(), is_dirty: false });
        Some(wake)
    }

    pub(crate) fn has_worker(&self, key: &K) -> bool {
        self.0.lock().contains_key(key)
    }

    /// Has every worker run another round.
    pub(crate) fn wake_all(&self) {
        for slot in self.0.lock().values_mut() {
            slot.is_dirty = true;
            slot.wake.notify_one();
        }
    }

    /// Clears a key's changed flag. The round that begins now sees every change so far, so none of
    /// those calls for another.
    pub(crate) fn begin_round(&self, key: &K) {
        if let Some(slot) = self.0.lock().get_mut(key) {
            slot.is_dirty = false;
            slot.wake.notified().now_or_never();
        }
    }

    pub(crate) fn is_dirty(&self, key: &K) -> bool {
        self.0.lock().get(key).is_some_and(|slot| slot.is_dirty)
    }

    /// Removes a key's worker, which calls this as it ends. The key's next change starts another.
    pub(crate) fn finish(&self, key: &K) {
        self.0.lock().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_worker_and_a_change_during_a_round_calls_for_another_round() {
        let queue = WorkQueue::default();
        let wake = queue.push("web").unwrap();
        assert!(queue.push("web").is_none());
        queue.begin_round(&"web");
        assert!(!queue.is_dirty(&"web") && wake.notified().now_or_never().is_none());

        assert!(queue.push("web").is_none());
        assert!(queue.is_dirty(&"web") && wake.notified().now_or_never().is_some());
        queue.finish(&"web");
        assert!(queue.push("web").is_some());
    }
}
