//! Gives a task's VM a new size on the same disk, where only its size has changed.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::Record;
use shoal_cluster::kinds::Intent;
use shoal_model::Uid;
use shoal_placement::Health;

use super::memory::PartMemory;
use super::replacement::RECHECK_INTERVAL;
use super::{Crew, Muster};
use crate::error::Result;
use crate::node::instant;
use crate::{Create, Node};

impl Node {
    /// Takes the VMs that can be resized off the list of those to replace.
    pub(super) async fn spare_resizable(&self, muster: &mut Muster) -> Result<()> {
        for crew in muster.crews.iter_mut().filter(|crew| crew.part.update.is_none()) {
            let outdated = crew.members.iter_mut().filter(|one| !one.is_current);
            for member in outdated.filter(|one| one.health > Health::Failed) {
                // A concurrent edit of the VM may have left it the new size with the old revision.
                if let Some(Intent { spec, .. }) = self.intent(member.uid).await?
                    && spec
                        .derived
                        .owner
                        .as_ref()
                        .is_some_and(|it| it.revision != crew.part.owner.revision)
                    && (spec.sizing() == crew.part.spec.sizing() || self.may_resize(member.uid))
                    && crew.part.resize(&spec).is_some()
                {
                    (member.is_current, crew.resizing) = (true, Some(member.uid));
                }
            }
        }
        Ok(())
    }

    /// Only a provider's own word that it cannot resize has a disk destroyed.
    fn may_resize(&self, uid: Uid) -> bool {
        let state = self.state.lock();
        state.index.vm(uid).is_some_and(|entry| {
            !self.is_surely_queued(&state, entry)
                && entry.provider(&state.index.fleet).is_none_or(|it| !it.ready || it.can_resize())
        })
    }

    /// Returns when to try again, if the host has said no.
    pub(super) async fn resize_member(
        self: &Arc<Self>,
        crew: &Crew,
        memory: &mut PartMemory,
    ) -> Option<Duration> {
        let refusal = memory.resize_refusal.take();
        let uid = crew.resizing?;
        if let Some((trouble, until)) = refusal.filter(|(_, until)| *until > instant()) {
            memory.resize_refusal = Some((trouble, until));
            return Some(until - instant());
        }
        let resize = async {
            let records = self.bundle(uid).await?;
            let resized = Record::find(&records).and_then(|it: Intent| crew.part.resize(&it.spec));
            let Some(spec) = resized else { return Ok(()) };
            self.rewrite(records, Arc::new(spec), Create::default(), false).await.map(drop)
        };
        let trouble = crew.blocked(&format!("it cannot be resized: {}", resize.await.err()?));
        memory.resize_refusal = Some((trouble, instant() + RECHECK_INTERVAL));
        Some(RECHECK_INTERVAL)
    }
}
