//! The fleet and its line as they would be, had some queued VMs been placed. It changes neither.

use std::collections::BTreeMap;
use std::sync::Arc;

use shoal_model::policy::{Candidate, LabelList, Load, Question};
use shoal_model::{Name, Resources, Uid, VmSpec};
use shoal_placement::{Line, Turn, filter};

use super::line::plan_with;
use crate::Node;

pub(crate) struct Rehearsal {
    line: Line,
    sent: BTreeMap<Name, Vec<(Resources, LabelList)>>,
}

impl Rehearsal {
    pub(crate) fn begin(node: &Node) -> Self {
        Self { line: node.state.lock().placer.line.clone(), sent: BTreeMap::new() }
    }

    pub(crate) fn send(&mut self, uid: Uid, vm: &VmSpec, to: &Candidate) {
        self.line.put(uid, None);
        let arrival = (to.needs.clone(), vm.counted_labels());
        self.sent.entry(to.host.name.clone()).or_default().push(arrival);
    }

    /// What a policy would be asked when this VM's turn came.
    pub(crate) fn question(&self, node: &Node, vm: Arc<VmSpec>, turn: Turn) -> Question {
        let state = node.state.lock();
        let load_of = |host: &Name| -> Load {
            let mut load = state.index.load(host);
            self.sent
                .get(host)
                .into_iter()
                .flatten()
                .for_each(|(size, labels)| load.add(size, labels));
            load
        };
        let aside =
            plan_with(&self.line, (&state.index, &state.peers, node.me), ..turn, load_of).aside;
        let prospects = node.prospects(&state, &aside).map(|mut prospect| {
            prospect.load = load_of(&prospect.host.name);
            prospect
        });
        let candidates = filter(&vm, prospects.collect()).candidates.into();
        Question { vm: vm.redacted(), candidates, seed: turn.uid.counter }
    }
}
