//! Values that many VMs have alike, so that memory holds each once.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use shoal_model::policy::LabelList;
use shoal_model::{Name, Want};

use super::VmEntry;

/// How many distinct recent lists of wants, and of labels, are kept for sharing.
const LISTS: usize = 16;
/// The set of shared names is cleared at this size, since names go stale as pools come and go.
const NAMES: usize = 4096;

/// Recently seen lists and names, so that equal ones can share one allocation.
#[derive(Debug, Default)]
pub(super) struct Interner {
    wants: VecDeque<Arc<[Want]>>,
    labels: VecDeque<LabelList>,
    names: BTreeSet<Name>,
}

impl Interner {
    pub(super) fn deduplicate(&mut self, entry: &mut VmEntry) {
        entry.waiting.iter_mut().for_each(|waiting| share(&mut self.wants, &mut waiting.wants));
        entry.head.iter_mut().for_each(|head| share(&mut self.labels, &mut head.labels));
        entry.common_names().into_iter().for_each(|name| self.share_name(name));
    }

    fn share_name(&mut self, name: &mut Name) {
        if let Some(shared) = self.names.get(name) {
            return *name = shared.clone();
        }
        if self.names.len() == NAMES {
            self.names.clear();
        }
        self.names.insert(name.clone());
    }
}

fn share<T: PartialEq>(latest: &mut VecDeque<Arc<[T]>>, list: &mut Arc<[T]>) {
    if let Some(shared) = latest.iter().find(|shared| *shared == list) {
        return *list = shared.clone();
    }
    latest.truncate(LISTS - 1);
    latest.push_front(list.clone());
}
