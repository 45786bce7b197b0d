//! One round of a tender: it plans each part, and then removes, changes and makes members.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use shoal_cluster::kinds::{Deletion, Trouble};
use shoal_cluster::{Body, Marks, Record, Write};
use shoal_model::pool::Update;
use shoal_model::{Name, Subject, Uid};
use shoal_placement::{Health, Member, Removal, Steps, backoff, plan_pool};

use super::{Charter, Crew, Role};
use crate::error::{NodeError, Result};
use crate::node::instant;
use crate::{Create, Node};

/// A member that was ready for this long ends a run of failures.
const STEADY: Duration = Duration::from_secs(600);
/// A generation that a member tells of may have been lost with its only disk.
const NEWS_PATIENCE: Duration = Duration::from_secs(60);
/// So that a change to the pool is heeded soon, however large that is.
const WRITES_IN_A_ROUND: usize = 128;
const WRITES_AT_ONCE: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What a tender carries from one round to the next. A new tender does without it.
#[derive(Default)]
pub(super) struct Memory {
    watched: BTreeMap<Uid, Watch>,
    /// By part.
    pub(super) obstacles: BTreeMap<Name, Obstacle>,
    /// A generation that only members tell of, and since when.
    awaited: Option<([u64; 2], Instant)>,
    pub(super) noted_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Watch {
    health: Health,
    since: Instant,
    was_steady: bool,
}

/// Why a part's members could not be made or changed.
pub(super) struct Obstacle {
    pub(super) trouble: Option<Trouble>,
    stamp: u64,
    failures: u64,
    until: Instant,
}

impl Memory {
    /// Tells each member how long it has had its health.
    fn watch(&mut self, crews: &mut [Crew]) {
        let (earlier, now) = (std::mem::take(&mut self.watched), instant());
        for member in crews.iter_mut().flat_map(|crew| &mut crew.members) {
            let fresh = Watch { health: member.health, since: now, was_steady: false };
            let last = earlier.get(&member.uid).copied().unwrap_or(fresh);
            let was_steady =
                last.was_steady || (last.health == Health::Ready && now - last.since >= STEADY);
            let since = if last.health == member.health { last.since } else { now };
            (member.age, member.setbacks) =
                (now - since, if was_steady { 0 } else { member.setbacks });
            self.watched.insert(member.uid, Watch { since, was_steady, ..fresh });
        }
        self.obstacles.retain(|name, obstacle| {
            crews
                .iter()
                .any(|crew| (&crew.part.name, crew.part.owner.stamp) == (name, obstacle.stamp))
        });
    }

    /// How much longer to wait for a generation that is newer than the known one.
    fn await_news(&mut self, newest: [u64; 2]) -> Option<Duration> {
        let since =
            self.awaited.filter(|(rank, _)| *rank == newest).map_or_else(instant, |(_, at)| at);
        self.awaited = Some((newest, since));
        NEWS_PATIENCE.checked_sub(instant() - since).filter(|left| !left.is_zero())
    }
}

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
        let owner = format!("its {}, {},", charter.bundle.kind(), charter.bundle.name());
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
            let steps = plan_pool(&crew.members, crew.part.replicas, &crew.update());
            self.remove_planned(&muster.charter, crew, &steps, troubles.get(&crew.part.name))
                .await?;
            pauses.extend([steps.again, self.write_members(crew, &steps, memory).await]);
        }
        pauses.push(self.write_note(muster, troubles, memory).await?);
        Ok(pauses.into_iter().flatten().min())
    }

    /// An owner's mark covers members that nobody had heard of when it was written.
    async fn remove_orphans(self: &Arc<Self>, owner: Uid) -> Result<()> {
        if !self.bundle(owner).await?.iter().any(|record| record.kind == Marks::KIND) {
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

    /// Changes and makes members, and returns when to try again if that failed.
    async fn write_members(
        self: &Arc<Self>,
        crew: &Crew,
        steps: &Steps,
        memory: &mut Memory,
    ) -> Option<Duration> {
        let (part, now) = (&crew.part, instant());
        let last = memory.obstacles.get(&part.name);
        let is_due = !steps.create.is_empty() || !steps.change.is_empty();
        if let Some(last) = last.filter(|last| is_due && last.until > now) {
            return Some(last.until - now);
        }
        let failures = last.map_or(0, |last| last.failures);
        let most = if failures > 0 { 1 } else { WRITES_IN_A_ROUND };
        let names: Vec<_> = {
            let index = &self.state.lock().index;
            let is_free = |name: &Name| index.vm_named(name).is_none_or(|(_, vm)| !vm.is_live());
            part.names().filter(is_free).take(steps.create.len().min(most)).collect()
        };
        let mut fault = (names.is_empty() && !steps.create.is_empty()).then(|| {
            NodeError::Conflict(format!("another VM is named {}; delete that one", part.spec.name))
        });
        let create = async |(name, setbacks): (Name, u32)| {
            let spec = Arc::new(part.member(name, setbacks));
            let taken = |_| NodeError::Unavailable("another tender made it".into());
            self.create_unless_taken(&spec, Create::default()).await?.map(drop).map_err(taken)
        };
        let change = async |Member { uid, name, setbacks, .. }: Member| {
            let (records, spec) = (self.bundle(uid).await?, Arc::new(part.member(name, setbacks)));
            self.rewrite(records, spec, Create::default(), false).await.map(drop)
        };
        // Each member of a group must know where the one before it went.
        let at_once = if part.spec.derived.group.is_some() { 1 } else { WRITES_AT_ONCE };
        let creates: Vec<_> = names.into_iter().zip(steps.create.clone()).map(&create).collect();
        let stale = steps.change.iter().take(most);
        let stale = stale.filter_map(|uid| crew.members.iter().find(|member| member.uid == *uid));
        let changes: Vec<_> = stale.cloned().map(&change).collect();
        let mut outcomes: Vec<_> = futures::stream::iter(creates).buffered(at_once).collect().await;
        outcomes.extend(
            futures::stream::iter(changes).buffered(WRITES_AT_ONCE).collect::<Vec<_>>().await,
        );
        fault = fault.or(outcomes.into_iter().find_map(Result::err));
        let Some(fault) = fault else { return memory.obstacles.remove(&part.name).and(None) };
        let reason = match fault {
            NodeError::Invalid(_) => Some("invalid"),
            NodeError::Busy(_) => Some("queue-full"),
            NodeError::Conflict(_) if !steps.create.is_empty() => Some("name-taken"),
            _ => None,
        };
        let trouble =
            reason.map(|reason| Trouble { reason: reason.into(), message: fault.to_string() });
        let pause = backoff(FIRST_RETRY, failures, LONGEST_RETRY);
        let (stamp, until) = (part.owner.stamp, instant() + pause);
        memory
            .obstacles
            .insert(part.name.clone(), Obstacle { trouble, stamp, failures: failures + 1, until });
        Some(pause)
    }
}
