//! Values that many VMs have alike, so that memory holds each once.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use shoal_model::{Name, Want};

use super::VmEntry;

/// The latest so many that differ.
const WANTS: usize = 16;
/// Past this it begins again, since pools come and go.
const NAMES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Shared {
    wants: VecDeque<Arc<[Want]>>,
    names: BTreeSet<Name>,
}

impl Shared {
    pub(super) fn deduplicate(&mut self, entry: &mut VmEntry) {
        entry.waiting.iter_mut().for_each(|waiting| self.share_wants(&mut waiting.wants));
        entry.common_names().into_iter().for_each(|name| self.share_name(name));
    }

    fn share_wants(&mut self, wants: &mut Arc<[Want]>) {
        if let Some(shared) = self.wants.iter().find(|shared| *shared == wants) {
            return *wants = shared.clone();
        }
        self.wants.truncate(WANTS - 1);
        self.wants.push_front(wants.clone());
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
