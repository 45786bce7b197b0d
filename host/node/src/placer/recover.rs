//! The errands that follow a loss or a failed create. Each ends when its duty is no longer due.

use std::sync::Arc;

use shoal_cluster::kinds::{Assignment, AssignmentId, Decision, Deletion, Vouch};
use shoal_cluster::{Marks, Record, VmEntry, Write};
use shoal_model::{Subject, Uid};

use super::duty::{Duty, rejoined_hosts};
use super::{Errand, LONGEST_ASKING_GAP};
use crate::Node;
use crate::error::{NodeError, Result};
use crate::host::is_known_to_lack;
use crate::node::State;

impl Node {
    pub(super) async fn recover(self: Arc<Self>, errand: Errand, duty: Duty) {
        let uid = errand.uid;
        let outcome = {
            // A lost host may have had thousands, and each asks the keepers.
            let _place = self.recovering.acquire().await;
            match &duty {
                Duty::Bury => self.publish(Write::of([Marks::of(uid)])).await,
                Duty::Sweep => self.sweep(uid).await,
                _ => self.take_over(uid, &duty).await,
            }
        };
        if let Err(error) = outcome {
            tracing::debug!("VM {uid} must wait for {duty:?}: {error}");
            self.await_state(LONGEST_ASKING_GAP, |state| {
                self.duty(state, uid).as_ref() != Some(&duty)
            })
            .await;
        }
    }

    /// Decides anew for a VM whose host or placer is gone.
    async fn take_over(self: &Arc<Self>, uid: Uid, duty: &Duty) -> Result<()> {
        let name = self
            .state
            .lock()
            .index
            .vm(uid)
            .and_then(|entry| entry.head.as_ref())
            .map(|head| head.name.clone());
        let Some(name) = name else { return Ok(()) };
        // The silent side may have placed it, and told only the keepers.
        self.refresh("", &name, vec![uid]).await?;
        let (last, gone) = {
            let state = self.state.lock();
            let last = state.index.vm(uid).and_then(|entry| entry.assignment);
            let Some(last) = last.filter(|_| self.duty(&state, uid).as_ref() == Some(duty)) else {
                return Ok(());
            };
            let target = state.index.vm(uid).and_then(|entry| entry.target.as_ref());
            let host = target
                .filter(|_| matches!(duty, Duty::Replace | Duty::Dismiss))
                .map(|target| target.agent);
            let member = host.unwrap_or(last.placer);
            let fate =
                if state.index.fleet.is_forgotten(member) { "was forgotten" } else { "is lost" };
            (last, format!("{} {fate}", self.name_of(&state, member)))
        };
        if *duty == Duty::Dismiss {
            let record = Record::new(uid, &Deletion { at: self.now(), is_graceful: true });
            let message = format!("deleted: {gone}, so another member takes its place");
            let event = self.warning(Subject::vm(&name, uid), "deleted", message);
            return self.replicate(&name, Write::of([record]).with_event(event)).await.map(drop);
        }
        let (reason, message) = match duty {
            Duty::Reinstate(target) => ("reinstated", format!("stays on {}", target.host)),
            Duty::Replace => ("replaced", format!("{gone}, so it is placed again")),
            _ => ("taken-over", format!("{gone}, so {} places it", self.name())),
        };
        let decision = match duty {
            Duty::Reinstate(target) => Decision::Sent { target: target.clone(), policy: None },
            _ => Decision::Queued {
                reason: reason.into(),
                message: message.clone(),
                rejections: Vec::new(),
                wants: Vec::new(),
                reserves: None,
            },
        };
        let id = AssignmentId { term: last.term + 1, placer: self.me, attempt: 0 };
        let record = Record::new(uid, &Assignment { id, at: self.now(), decision });
        let event = self.warning(Subject::vm(&name, uid), reason, message);
        self.replicate(&name, Write::of([record]).with_event(event)).await.map(drop)
    }

    /// A member that has the withdrawal writes no vouch, so its word is final.
    async fn sweep(self: &Arc<Self>, uid: Uid) -> Result<()> {
        // First, so that the canvass hears of a copy that such a host has just adopted.
        if may_yet_be_adopted(&self.state.lock(), uid) {
            return Err(NodeError::Unavailable("a host has yet to list its VMs".into()));
        }
        if !self.canvass(uid).await? {
            return Err(NodeError::Unavailable("a member has not answered".into()));
        }
        let record = {
            let state = self.state.lock();
            if self.duty(&state, uid) != Some(Duty::Sweep) {
                return Ok(());
            }
            // A member that a host has started may have taken a job, though its pool never counted it.
            let started = state.index.vm(uid).filter(|entry| {
                entry.owner().is_some() && !entry.deleting && entry.has_copy(&state.index.fleet)
            });
            match started {
                Some(entry) if may_stand(&state, entry) => Record::new(uid, &Vouch {}),
                Some(_) => Record::new(uid, &Deletion { at: self.now(), is_graceful: true }),
                None => Marks::of(uid),
            }
        };
        self.publish(Write::of([record])).await
    }
}

/// Whether a pool's member that has run, though its create was refused, may count after all. Its
/// tender then keeps the better of it and its twin. It must take its name from no other VM.
fn may_stand(state: &State, entry: &VmEntry) -> bool {
    let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { return false };
    let holder = state.index.vm_named(&head.name).filter(|(_, holder)| holder.is_live());
    owner.pool.is_some()
        && entry.replicas().any(|(_, copy)| copy.has_run && copy.yielded.is_none())
        && holder.is_none_or(|(_, twin)| twin.owner().is_some_and(|its| its.uid == owner.uid))
}

/// Whether a host that has joined again may still find a VM that is to finish its work.
fn may_yet_be_adopted(state: &State, uid: Uid) -> bool {
    let Some(entry) = state.index.vm(uid).filter(|entry| entry.may_finish) else { return false };
    rejoined_hosts(state, entry).any(|name| {
        let host = state.index.fleet.hosts().get(name).map(|fronted| &fronted.host);
        host.is_none_or(|host| !host.providers.iter().all(|one| is_known_to_lack(host, one, uid)))
    })
}
