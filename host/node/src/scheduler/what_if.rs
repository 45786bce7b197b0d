//! The fleet and its line as they would be, had some queued VMs been placed. It changes neither.

use std::sync::Arc;

use shoal_model::policy::{Candidate, Question};
use shoal_model::{Name, Uid, VmSpec};
use shoal_placement::{Line, Turn, filter};

use super::Scheduler;
use super::choose::prospects;
use super::in_flight::InFlight;
use super::line::plan_line;

pub(crate) struct WhatIf<'a> {
    scheduler: &'a Scheduler,
    line: Line,
    /// The placements that were really in flight at the start, and the imagined ones.
    in_flight: InFlight,
}

impl Scheduler {
    pub(crate) fn what_if(&self) -> WhatIf<'_> {
        let state = self.state.lock();
        WhatIf { scheduler: self, line: state.line.clone(), in_flight: state.in_flight.clone() }
    }
}

impl WhatIf<'_> {
    pub(crate) fn place(&mut self, uid: Uid, vm: &VmSpec, on: &Candidate) {
        self.line.put(uid, None);
        self.in_flight.insert(uid, &on.host.name, on.needs.clone(), vm.counted_labels());
    }

    /// What a policy would be asked when this VM's turn came.
    pub(crate) fn question(&self, vm: Arc<VmSpec>, turn: Turn) -> Question {
        let view = self.scheduler.peers.view();
        let aside = plan_line(&self.line, &view, &self.in_flight, ..turn).aside;
        let load_of = |host: &Name| self.in_flight.add_to(host, view.index.load(host));
        let candidates = filter(&vm, prospects(&view, &aside, load_of).collect()).candidates.into();
        Question { vm: vm.redacted(), candidates, seed: turn.uid.counter }
    }
}
