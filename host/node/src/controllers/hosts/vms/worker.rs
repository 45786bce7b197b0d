//! The task that looks after one VM, and the claims that it writes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::{Answer, AssignmentId, Claim};
use shoal_cluster::{Record, Write};
use shoal_lifecycle::{LocalVm, Now};
use shoal_model::{Name, Rejection, Subject, Uid, backoff};
use tokio::sync::Notify;

use super::VmController;
use crate::controllers::hosts::local::read_local_vm;
use crate::error::Result;
use crate::runtime::sleep_until_woken;

const FIRST_RETRY: Duration = Duration::from_millis(250);
pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub(super) struct VmWorker {
    pub(super) vms: Arc<VmController>,
    pub(super) uid: Uid,
    pub(super) memory: WorkerMemory,
}

/// What a worker carries from one round to the next.
#[derive(Default)]
pub(super) struct WorkerMemory {
    /// The VM as it is on disk. None until a host here has admitted it.
    pub(super) saved: Option<Box<LocalVm>>,
    pub(super) failures: u64,
    /// The last round ran to its end, so `saved` shows the guest as it then was.
    pub(super) is_fresh: bool,
    /// When the provider was last asked about another size.
    pub(super) quoted_at: Option<Instant>,
    /// The boot before which the provider's list was seen to have the VM.
    pub(super) listed_for: Option<u32>,
    /// How often the list has had the VM after a step said that it was absent.
    pub(super) relists: u8,
    /// Since when the VM has been assigned here, with no word from its placer.
    pub(super) unasked_since: Option<Instant>,
}

impl WorkerMemory {
    /// Counts a failure, and returns how long to wait after it.
    pub(super) fn back_off(&mut self) -> Duration {
        self.failures += 1;
        backoff(FIRST_RETRY, self.failures - 1, LONGEST_RETRY)
    }
}

impl VmWorker {
    pub(super) fn new(vms: Arc<VmController>, uid: Uid) -> Self {
        Self { vms, uid, memory: WorkerMemory::default() }
    }

    pub(super) async fn run(mut self, wake: Arc<Notify>) {
        let uid = self.uid;
        loop {
            // A VM that is not admitted yet waits for no permit, since its placer may be waiting
            // for it.
            let backend = self.vms.local.lock().admitted.get(&uid).cloned();
            let permit = match backend {
                Some(backend) => self.vms.round_permits(backend).acquire_owned().await.ok(),
                None => None,
            };
            self.vms.queue.begin_round(&uid);
            let pause = Box::pin(self.run_round()).await;
            drop(permit);
            let pause = pause.unwrap_or_else(|error| {
                tracing::warn!("VM {uid} cannot be reconciled for now: {error}");
                Some(self.memory.back_off())
            });
            if pause.is_some() {
                sleep_until_woken(&wake, pause).await;
            } else if !self.vms.queue.is_dirty(&uid) {
                self.vms.state.lock().asked.remove(&uid);
                return self.vms.queue.finish(&uid);
            }
        }
    }

    /// Runs one round. Returns when to run the next, if the VM needs one even though nothing
    /// changes.
    async fn run_round(&mut self) -> Result<Option<Duration>> {
        if self.memory.saved.is_none() && self.vms.local.has_vm(self.uid) {
            self.memory.saved = read_local_vm(&self.vms.ledger, self.uid).await?.map(Box::new);
        }
        if self.memory.saved.is_none() {
            self.memory.saved = self.adopt().await?.map(Box::new);
        }
        let mut pause = None;
        if self.memory.saved.is_none() {
            pause = self.answer_assignment().await?;
        }
        match self.memory.saved.as_deref().cloned() {
            Some(vm) => self.reconcile(vm).await,
            None => Ok(pause),
        }
    }

    pub(super) fn now(&self) -> Now {
        self.vms.rt.both_clocks()
    }

    /// The host's next claim on the VM.
    pub(super) fn claim(&self, host: &Name, answers: AssignmentId, answer: Answer) -> Record {
        let (index, agent, at) = (self.vms.ledger.index(), self.vms.rt.me, self.vms.rt.now());
        let last = index.vm(self.uid).and_then(|entry| entry.claim_of(host, agent));
        let sequence = last.map_or(0, |claim| claim.sequence) + 1;
        Record::new(self.uid, &Claim { host: host.clone(), agent, answers, sequence, at, answer })
    }

    /// The write that saves the VM, with a claim if there is an assignment that it `answers`.
    pub(super) fn write_of(&self, vm: &LocalVm, answers: Option<AssignmentId>) -> Write {
        let claim = answers
            .map(|id| self.claim(&vm.host, id, Answer::Admitted(Box::new(vm.status.clone()))));
        let text = serde_json::to_string(vm).expect("it has only text keys");
        Write { local_vm: Some((self.uid, Some(text))), ..Write::of(claim) }
    }

    /// The write that refuses an assignment.
    pub(super) fn refusal(
        &self,
        name: &Name,
        answers: AssignmentId,
        rejection: Rejection,
    ) -> Write {
        let host = rejection.host.clone();
        let message = format!("{host}: {}", rejection.message);
        let event = self.vms.rt.warning(Subject::vm(name, self.uid), "refused", message);
        Write::of([self.claim(&host, answers, Answer::Refused(rejection))]).with_event(event)
    }

    pub(super) async fn publish(&self, write: Write) -> Result<()> {
        self.vms.replicator.publish(write).await
    }
}
