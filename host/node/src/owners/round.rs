//! One round of a tender: it plans each part, and then removes, changes and makes members.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use shoal_cluster::kinds::{Deletion, Intent, Trouble};
use shoal_cluster::{Marks, Record, Write};
use shoal_model::pool::Update;
use shoal_model::{Name, Subject, Uid};
use shoal_placement::{Removal, Steps, plan_pool};

use super::memory::{BRIEF, Memory, PartMemory};
use super::{Charter, Crew, Role};
use crate::error::{NodeError, Result};
use crate::vms::changed_meanwhile;
use crate::{Create, Node};

/// So that a change to the pool is heeded soon, however large that is.
const WRITES_IN_A_ROUND: usize = 512;
const WRITES_AT_ONCE: usize = 64;
/// Nothing tells a tender that another host has come to have room.
const EVICTION_GAP: Duration = Duration::from_secs(5);

impl Crew {
    /// A task's VM is replaced as soon as it is outdated.
    pub(super) fn update(&self) -> Update {
        self.part.update.unwrap_or(Update { min_ready: Duration::ZERO, ..Update::default() })
    }
}

impl Node {
    /// Returns when to look again, if nothing changes.
    pub(super) async fn round(
        self: &Arc<Self>,
        uid: Uid,
        role: Role,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let muster = {
            let state = self.state.lock();
            Charter::find(&state.index, uid).map(|charter| self.muster(&state, charter))
        };
        let Some(mut muster) = muster else { return self.remove_orphans(uid).await.map(|()| None) };
        let charter = &muster.charter;
        if muster.newest > charter.rank
            && !charter.is_deleting
            && let Some(left) = memory.await_news(muster.newest)
        {
            return Ok(Some(left));
        }
        let owner = format!("its {}, {},", charter.blueprint.kind(), charter.blueprint.name());
        let unwanted = muster.unwanted.iter().map(|(uid, why)| (*uid, format!("{owner} {why}")));
        self.remove_members(unwanted.collect(), Write::default()).await?;
        if role == Role::Cleaner {
            return Ok(None);
        } else if charter.is_deleting {
            if muster.unwanted.is_empty() && muster.leaving.is_empty() {
                let event = self.event(charter.subject(), "cleaned", "its members are gone".into());
                self.publish(Write::of([Marks::of(uid)]).with_event(event)).await?;
            }
            return Ok(None);
        }
        memory.watch(&mut muster.crews);
        let (mut pauses, troubles) = (Vec::new(), self.read_failures(&muster).await?);
        for crew in &muster.crews {
            let steps = plan_pool(&crew.members, crew.part.replicas, &self.bounds(crew).await);
            pauses.push((!crew.evicted.is_empty()).then_some(EVICTION_GAP));
            self.remove_planned(&muster.charter, crew, &steps, troubles.get(&crew.part.name))
                .await?;
            let memory = memory.parts.entry(crew.part.name.clone()).or_default();
            let removed = steps.remove.iter().filter(|(_, why)| *why != Removal::Finished);
            removed.for_each(|(uid, _)| memory.forget(*uid));
            pauses.push(self.make_members(crew, &steps.create, memory).await);
            pauses.extend([steps.again, self.change_members(crew, &steps.change, memory).await]);
        }
        pauses.push(self.write_note(muster, troubles, memory).await?);
        Ok(pauses.into_iter().flatten().min())
    }

    /// For a drain alone, members are taken down one at a time, and only if another host has room.
    async fn bounds(self: &Arc<Self>, crew: &Crew) -> Update {
        let mut update = crew.update();
        let mut outdated = crew.members.iter().filter(|one| !one.is_current);
        if !crew.evicted.is_empty() && outdated.all(|one| crew.evicted.contains(&one.uid)) {
            let vm = Arc::new(crew.part.member(crew.part.spec.name.clone(), 0));
            let has_room = self.why_nowhere(&vm).await.is_none();
            update.max_unavailable.0 = update.max_unavailable.0.min(has_room.into());
        }
        update
    }

    /// An owner's mark covers members that nobody had heard of when it was written.
    async fn remove_orphans(self: &Arc<Self>, owner: Uid) -> Result<()> {
        if !self.is_marked(owner).await? {
            return Ok(());
        }
        let why = |(uid, _)| (uid, "its pool or task is gone".to_owned());
        let orphans = self.state.lock().index.members(owner).map(why).collect();
        self.remove_members(orphans, Write::default()).await
    }

    async fn remove_planned(
        self: &Arc<Self>,
        charter: &Charter,
        crew: &Crew,
        steps: &Steps,
        trouble: Option<&Trouble>,
    ) -> Result<()> {
        let mut write = Write::default();
        if let Some(trouble) = trouble.filter(|_| steps.create.iter().any(|setbacks| *setbacks > 0))
        {
            write.events.push(self.warning(
                charter.subject(),
                "member-failed",
                trouble.message.clone(),
            ));
        }
        let why = |(uid, removal): &(Uid, Removal)| {
            let why = match removal {
                Removal::Finished => "it has finished, and is replaced".into(),
                Removal::Failed => "it has failed, and is replaced".into(),
                Removal::Outdated if crew.evicted.contains(uid) => {
                    "its host is being drained".into()
                }
                Removal::Outdated => format!("{} has changed", crew.part.spec.name),
                Removal::Surplus => format!("{} has more than it needs", crew.part.spec.name),
            };
            (*uid, why)
        };
        self.remove_members(steps.remove.iter().map(why).collect(), write).await
    }

    async fn remove_members(
        self: &Arc<Self>,
        all: Vec<(Uid, String)>,
        mut write: Write,
    ) -> Result<()> {
        for members in all.chunks(WRITES_IN_A_ROUND) {
            for (uid, why) in members {
                let index = &self.state.lock().index;
                let Some(entry) = index.vm(*uid).filter(|entry| entry.is_live()) else { continue };
                write.records.push(match entry.has_host(&index.fleet) {
                    true => Record::new(*uid, &Deletion { at: self.now() }),
                    false => Marks::of(*uid),
                });
                write.events.extend(entry.head.as_ref().map(|head| {
                    self.event(Subject::vm(&head.name, *uid), "deleted", format!("deleted: {why}"))
                }));
            }
            if !write.records.is_empty() {
                self.publish(std::mem::take(&mut write)).await?;
            }
        }
        Ok(())
    }

    /// Returns when to try again, if it is too soon or has failed.
    async fn make_members(
        self: &Arc<Self>,
        Crew { part, .. }: &Crew,
        setbacks: &[u32],
        memory: &mut PartMemory,
    ) -> Option<Duration> {
        let brake = memory.brake(part.replicas);
        if setbacks.is_empty() {
            // By then they may have lasted.
            return memory.creates.note(None).or(brake.map(|_| BRIEF));
        } else if let Some(left) = memory.creates.wait().max(brake.filter(|left| !left.is_zero())) {
            return Some(left);
        }
        let most = if memory.creates.is_failing() { 1 } else { WRITES_IN_A_ROUND };
        let names: Vec<_> = {
            let index = &self.state.lock().index;
            let is_free = |name: &Name| index.vm_named(name).is_none_or(|(_, vm)| !vm.is_live());
            part.names().filter(is_free).take(setbacks.len().min(most)).collect()
        };
        if names.is_empty() {
            let cause = format!("another VM is named {}; delete that one", part.spec.name);
            return memory.creates.note(Some(NodeError::Denied(cause)));
        }
        let create = async |(name, setbacks): (Name, u32)| {
            let spec = Arc::new(part.member(name, setbacks));
            self.create_unless_taken(&spec, Create::default())
                .await?
                .map_err(|_| changed_meanwhile())
        };
        // Each member of a group must know where the one before it went.
        let at_once = if part.spec.derived.group.is_some() { 1 } else { WRITES_AT_ONCE };
        let creates: Vec<_> = names.into_iter().zip(setbacks.to_vec()).map(&create).collect();
        let outcomes: Vec<_> = futures::stream::iter(creates).buffered(at_once).collect().await;
        memory.creates.note(outcomes.into_iter().find_map(Result::err))
    }

    /// Likewise.
    async fn change_members(
        self: &Arc<Self>,
        Crew { part, .. }: &Crew,
        uids: &[Uid],
        memory: &mut PartMemory,
    ) -> Option<Duration> {
        if let Some(left) = memory.changes.wait().filter(|_| !uids.is_empty()) {
            return Some(left);
        }
        let change = async |uid: Uid| {
            let records = self.bundle(uid).await?;
            let Intent { spec, .. } = Record::find(&records).ok_or_else(changed_meanwhile)?;
            self.rewrite(records, Arc::new(part.amend(&spec)), Create::default(), false)
                .await
                .map(drop)
        };
        let changes: Vec<_> = uids.iter().copied().take(WRITES_IN_A_ROUND).map(&change).collect();
        let outcomes: Vec<_> =
            futures::stream::iter(changes).buffered(WRITES_AT_ONCE).collect().await;
        let (mut fault, mut again) = (None, None);
        for (uid, outcome) in uids.iter().zip(outcomes) {
            match outcome {
                Err(NodeError::Invalid(_)) if part.update.is_some() => {
                    memory.unchangeable.insert(*uid);
                    again = Some(Duration::ZERO);
                }
                outcome => fault = fault.or(outcome.err()),
            }
        }
        again.into_iter().chain(memory.changes.note(fault)).min()
    }
}
