//! The links of outbound-only agents. Only such an agent can dial one, and its NAT may forget it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_model::{MemberId, Name};
use tokio::sync::SetOnce;

use super::process::Process;
use crate::{seconds, trace};

/// An end of a link closes when its calls have brought nothing back for this long, as in the real
/// agent.
const STALL: Duration = seconds(5);

#[derive(Default)]
pub(crate) struct Nat(Mutex<Vec<Arc<Link>>>);

pub(super) struct Link {
    /// The two ends of the link, with the dialler first.
    processes: [Arc<Process>; 2],
    /// Set for each end once it has closed.
    closed: [SetOnce<()>; 2],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unanswered_since: [Option<Duration>; 2],
    /// Nothing passes any more, and neither end is told.
    is_forgotten: bool,
}

impl Link {
    fn side(&self, process: &Process) -> Option<usize> {
        self.processes.iter().position(|one| std::ptr::eq(&**one, process))
    }

    pub(super) fn far_end(&self, process: &Process) -> Arc<Process> {
        self.processes[1 - self.side(process).unwrap()].clone()
    }

    pub(super) fn is_forgotten(&self) -> bool {
        self.state.lock().is_forgotten
    }

    pub(super) fn is_open_at(&self, process: &Process) -> bool {
        self.side(process).is_some_and(|side| !self.closed[side].initialized())
    }

    pub(super) async fn wait_until_closed_at(&self, process: &Process) {
        self.closed[self.side(process).unwrap()].wait().await;
    }

    pub(super) fn is_stalled_at(&self, process: &Process) -> bool {
        let since = self.state.lock().unanswered_since[self.side(process).unwrap()];
        since.is_some_and(|since| trace::now() > since + STALL)
    }

    pub(super) fn note_call_by(&self, process: &Process) {
        self.state.lock().unanswered_since[self.side(process).unwrap()].get_or_insert(trace::now());
    }

    pub(super) fn note_bytes_at(&self, process: &Process) {
        self.state.lock().unanswered_since[self.side(process).unwrap()] = None;
    }

    /// Closes this process's end of the link. Returns whether that end was open.
    pub(super) fn close_at(&self, process: &Process) -> bool {
        self.closed[self.side(process).unwrap()].set(()).is_ok()
    }
}

impl Nat {
    /// Makes a link, which replaces any earlier link between the two agents.
    pub(super) fn connect(&self, dialler: &Arc<Process>, listener: &Arc<Process>) -> Arc<Link> {
        if let Some(earlier) = self.between(listener, dialler.member()) {
            earlier.close_at(listener);
        }
        let processes = [dialler.clone(), listener.clone()];
        let link =
            Arc::new(Link { processes, closed: Default::default(), state: Mutex::default() });
        let mut links = self.0.lock();
        links
            .retain(|link| link.processes.iter().any(|one| !one.is_dead() && link.is_open_at(one)));
        links.push(link.clone());
        link
    }

    /// The links that a process takes to be open.
    pub(super) fn links_of(&self, process: &Process) -> Vec<Arc<Link>> {
        self.0.lock().iter().filter(|link| link.is_open_at(process)).cloned().collect()
    }

    pub(super) fn between(&self, process: &Process, peer: MemberId) -> Option<Arc<Link>> {
        self.links_of(process).into_iter().rfind(|link| link.far_end(process).member() == peer)
    }

    /// The agents that a process has links to.
    pub(crate) fn peers_of(&self, process: &Process) -> Vec<Name> {
        self.links_of(process).iter().map(|link| link.far_end(process).name.clone()).collect()
    }

    /// Drops the mappings of an agent's links.
    pub(crate) fn forget(&self, agent: &Name) {
        for link in self.0.lock().iter().filter(|link| link.processes[0].name == *agent) {
            link.state.lock().is_forgotten = true;
        }
    }
}
