//! Deletes the members that a pool or a task has dismissed.

use std::sync::Arc;

use shoal_cluster::kinds::{Deletion, Trouble};
use shoal_cluster::{Marks, Record, Standing, Write};
use shoal_model::{Subject, Uid};
use shoal_placement::{Removal, Steps};

use super::round::WRITES_IN_A_ROUND;
use super::{Charter, Crew, Dismissal, DismissalKind};
use crate::Node;
use crate::busy::can_be_busy;
use crate::error::Result;
use crate::placer::rejoined_hosts;

impl Crew {
    /// Why the plan removes a member, in users' words.
    pub(super) fn dismissal(&self, uid: Uid, removal: Removal, is_expired: bool) -> Dismissal {
        let (name, host) = (&self.part.spec.name, &self.part.spec.host);
        let has_moved = self.outdated.get(&uid).and_then(Option::as_ref).zip(host.as_ref());
        let why = match (removal, has_moved.filter(|(at, host)| at.host != **host)) {
            (Removal::Finished, _) => "it has finished, and is replaced".into(),
            (Removal::Failed, _) => "it has failed, and is replaced".into(),
            _ if is_expired => "its ttl is up".into(),
            (Removal::Surplus, _) => format!("{name} has more than it needs"),
            _ if self.evicted.contains(&uid) => "its host is being drained".into(),
            _ if self.stray == Some(uid) => format!("{name} keeps its members on one host"),
            (Removal::Outdated, Some((_, host))) => format!("{name} moves to {host}"),
            (Removal::Outdated, None) => format!("{name} has changed"),
        };
        let kind = if is_expired { DismissalKind::Expiry } else { DismissalKind::Graceful };
        Dismissal { uid, why, kind }
    }
}

impl Node {
    /// An owner's mark covers members that nobody had heard of when it was written.
    pub(super) async fn remove_orphans(self: &Arc<Self>, owner: Uid) -> Result<()> {
        if !self.is_marked(owner).await? {
            return Ok(());
        }
        let why = "its pool or task is gone";
        let dismiss = |(uid, _)| Dismissal { uid, why: why.into(), kind: DismissalKind::Immediate };
        let orphans: Vec<_> = self.state.lock().index.members(owner).map(dismiss).collect();
        self.remove_members(&orphans, Write::default()).await
    }

    pub(super) async fn remove_planned(
        self: &Arc<Self>,
        charter: &Charter,
        crew: &Crew,
        steps: &Steps,
        trouble: Option<&Trouble>,
    ) -> Result<()> {
        let mut write = Write::default();
        if let Some(trouble) = trouble.filter(|_| steps.create.iter().any(|setbacks| *setbacks > 0))
        {
            let message = trouble.message.clone();
            write.events.push(self.warning(charter.subject(), "member-failed", message));
        }
        let expired = crew.expired();
        let dismiss = |&(uid, removal)| crew.dismissal(uid, removal, expired.contains(&uid));
        self.remove_members(&Vec::from_iter(steps.remove.iter().map(dismiss)), write).await
    }

    pub(super) async fn remove_members(
        self: &Arc<Self>,
        all: &[Dismissal],
        mut write: Write,
    ) -> Result<()> {
        for members in all.chunks(WRITES_IN_A_ROUND) {
            for &Dismissal { uid, ref why, kind } in members {
                let is_graceful = kind == DismissalKind::Graceful;
                let state = &*self.state.lock();
                let index = &state.index;
                let entry =
                    index.vm(uid).filter(|it| it.is_live() || (it.may_finish && !is_graceful));
                let Some((entry, head)) = entry.and_then(|it| Some((it, it.head.as_ref()?))) else {
                    continue;
                };
                // Only its placer knows whether a queued VM has gone to a host, and found work.
                let is_queued = matches!(entry.standing(), Standing::Queued | Standing::Refused);
                // A host that has joined again may yet find it at work.
                let is_unseen = is_queued || rejoined_hosts(state, entry).next().is_some();
                let may_be_busy = is_graceful && is_unseen && can_be_busy(index, head);
                write.records.push(match may_be_busy || entry.has_host(&index.fleet) {
                    true => Record::new(uid, &Deletion { at: self.now(), is_graceful }),
                    false => Marks::of(uid),
                });
                let subject = Subject::vm(&head.name, uid);
                let reason = if kind == DismissalKind::Expiry { "expired" } else { "deleted" };
                write.events.push(self.event(subject, reason, format!("deleted: {why}")));
            }
            if !write.records.is_empty() {
                self.publish(std::mem::take(&mut write)).await?;
            }
        }
        Ok(())
    }
}
