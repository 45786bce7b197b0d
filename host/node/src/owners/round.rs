//! One round of a tender: it plans each part, and then removes, changes and makes members.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use shoal_cluster::kinds::Intent;
use shoal_cluster::{Marks, Record, Write};
use shoal_model::part::Part;
use shoal_model::{Name, Uid};

use super::memory::{BRIEF, Memory, PartMemory};
use super::{Charter, Crew, Role};
use crate::error::{NodeError, Result};
use crate::node::State;
use crate::vms::changed_meanwhile;
use crate::{Create, Node};

/// So that a change to the pool is heeded soon, however large that is.
pub(super) const WRITES_IN_A_ROUND: usize = 512;
const WRITES_AT_ONCE: usize = 64;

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
        // A create that loses its name is withdrawn, and must have started no VM by then.
        let is_unconfirmed = self.state.lock().index.provisional(uid).is_some();
        if is_unconfirmed && let Some(left) = memory.await_confirmation() {
            return Ok(Some(left));
        }
        self.remove_members(&muster.unwanted, Write::default()).await?;
        if role == Role::Cleaner {
            return Ok(None);
        } else if charter.is_deleting {
            if muster.unwanted.is_empty() && muster.leaving.is_empty() {
                let event = self.event(charter.subject(), "cleaned", "its members are gone".into());
                self.publish(Write::of([Marks::of(uid)]).with_event(event)).await?;
            }
            return Ok(None);
        }
        self.spare_resizable(&mut muster).await?;
        memory.watch(&mut muster.crews);
        // A member that refused a change in place is outdated from here on.
        muster.crews.iter_mut().for_each(|crew| crew.locate_outdated(&self.state.lock().index));
        let (mut pauses, troubles) = (Vec::new(), self.read_failures(&muster).await?);
        let mut is_contested = muster.crews.iter().any(|crew| memory.is_about_to_make(crew));
        for crew in &muster.crews {
            let memory = memory.parts.entry(crew.part.name.clone()).or_default();
            let steps = self.plan_crew(crew, memory, &mut is_contested).await;
            // Hosts were asked meanwhile, and the user may have taken a mistake back.
            if !muster.charter.is_latest(&self.state.lock().index) {
                return Ok(Some(Duration::ZERO));
            }
            self.remove_planned(&muster.charter, crew, &steps, troubles.get(&crew.part.name))
                .await?;
            memory.note_removals(crew, &steps.remove);
            pauses.push(self.make_members(crew, &steps.create, memory).await);
            pauses.extend([steps.again, self.change_members(crew, &steps.change, memory).await]);
            pauses.push(self.resize_member(crew, memory).await);
        }
        pauses.push(self.write_note(muster, troubles, memory).await?);
        Ok(pauses.into_iter().flatten().min())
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
        let names = match free_names(&self.state.lock(), part, setbacks.len().min(most)) {
            Ok(names) => names,
            Err(fault) => return memory.creates.note(Some(fault)),
        };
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

    /// Returns when to try again, if a change has failed.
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

/// Up to `count` names for new members. It fails if there is none.
fn free_names(state: &State, part: &Part, count: usize) -> Result<Vec<Name>> {
    let is_free = |name: &Name| state.index.vm_named(name).is_none_or(|(_, vm)| !vm.is_live());
    let mut names: Vec<_> = part.names().filter(is_free).take(count).collect();
    let mut cause = format!("another VM is named {}; delete that one", part.spec.name);
    if let Some(awaited) = names.iter().find(|name| is_still_in_use(state, name)) {
        cause = format!("the last {awaited} must be gone first, since the next takes its address");
        // A range of addresses need have room for no higher number.
        let surge = part.update.map_or(0, |update| update.max_surge.0.try_into().unwrap_or(0));
        let within = part.names().take(part.replicas.saturating_add(surge));
        let is_open = |name: &Name| is_free(name) && !is_still_in_use(state, name);
        names = within.filter(is_open).take(count).collect();
    }
    if names.is_empty() { Err(NodeError::Denied(cause)) } else { Ok(names) }
}

/// Whether a VM that is being deleted would clash with a new one of its name. A lost host is not
/// waited for.
fn is_still_in_use(state: &State, name: &Name) -> bool {
    state.index.vm_named(name).is_some_and(|(_, old)| {
        old.replicas().any(|(claim, copy)| copy.has_exclusive_name && !state.is_gone(claim.agent))
    })
}
