//! Gives each pool and task a tender: a pool's first keeper in sight, and a task's host.
//!
//! No tender is elected, so for a while there may be two. That is safe: both give a new member the
//! same name, which keepers let only one have, and whichever remains removes what is too much.

mod charter;
mod conditions;
mod declare;
mod health;
mod image_check;
mod losses;
mod memory;
mod muster;
mod note;
mod removal;
mod replacement;
mod resize;
mod round;
mod scale;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::rank_keepers;
use shoal_model::{Name, Uid};
use tokio::sync::Notify;

use crate::Node;
use crate::node::{State, nap};
use crate::start::Stage;
pub(crate) use charter::Charter;
use memory::Memory;
pub(crate) use muster::{Crew, Dismissal, DismissalKind, Muster};

/// Lets the changes of many members share a round.
const ROUND_GAP: Duration = Duration::from_millis(10);
/// A round looks at every member, so a large pool has fewer.
const GAP_FOR_EACH: Duration = Duration::from_micros(25);
/// For what wakes no tender, such as another VM giving up a name.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const RETRY_GAP: Duration = Duration::from_secs(2);

pub(crate) type Tenders = BTreeMap<Uid, Arc<Notify>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Tender,
    /// It only deletes members that are no longer wanted, since their tender may be away for days.
    Cleaner,
}

impl Node {
    pub(crate) fn review_owners(self: &Arc<Self>, state: &mut State) {
        state.index.owners().into_iter().for_each(|uid| self.review_owner(state, uid));
    }

    pub(crate) fn review_owner(self: &Arc<Self>, state: &mut State, uid: Uid) {
        if let Some(wake) = state.owners.get(&uid) {
            wake.notify_one();
        } else if self.role(state, uid).is_some() {
            let wake = Arc::new(Notify::new());
            state.owners.insert(uid, wake.clone());
            self.spawn(self.clone().tend_owner(uid, wake));
        }
    }

    /// A member has changed. That seldom changes who tends its owner, so most agents do no work.
    pub(crate) fn review_member_of(self: &Arc<Self>, state: &mut State, uid: Uid, member: Uid) {
        let index = &state.index;
        let host = index.vm(member).and_then(|entry| entry.head.as_ref()?.host.as_ref());
        let is_known = index.pools.get(uid).is_some() || index.tasks.get(uid).is_some();
        if state.owners.contains_key(&uid)
            || !is_known
            || host.is_some_and(|host| self.fronts(state, host))
        {
            self.review_owner(state, uid);
        }
    }

    fn is_first_keeper(&self, state: &State, name: &Name) -> bool {
        let keepers = rank_keepers(name.as_bytes(), self.listeners_in_sight(state).into_iter());
        keepers.first() == Some(&self.me)
    }

    fn role(&self, state: &State, uid: Uid) -> Option<Role> {
        // With half in sight it is about to repair. With fewer, it works from what it has.
        if !self.has_reached(Stage::Serving) || (state.peers.sees_half() && !state.may_judge()) {
            return None;
        }
        let index = &state.index;
        // The agent that made it will confirm or remove it, unless that has left.
        let will_be_settled =
            index.provisional(uid).is_some_and(|it| index.fleet.has_member_id(it.rank[1]));
        if index.pools.is_spare(uid, will_be_settled) || index.tasks.is_spare(uid, will_be_settled)
        {
            return None;
        }
        let live = || index.members(uid).filter(|(_, entry)| entry.is_live() || entry.may_finish);
        let has_one_here = || {
            let mut hosts = live().filter_map(|(_, entry)| entry.head.as_ref()?.host.as_ref());
            hosts.any(|host| self.fronts(state, host))
        };
        let Some(charter) = Charter::find(index, uid) else {
            let owner = live().find_map(|(_, entry)| entry.owner())?;
            let is_due =
                self.is_first_keeper(state, &owner.name) || (owner.is_task && has_one_here());
            return is_due.then_some(Role::Cleaner);
        };
        let is_keeper = || self.is_first_keeper(state, charter.blueprint.name());
        match charter.blueprint.host() {
            None => is_keeper().then_some(Role::Tender),
            Some(host) if self.fronts(state, host) => Some(Role::Tender),
            Some(host) if charter.is_deleting && is_keeper() => {
                Some(if index.fleet.hosts().contains_key(host) {
                    Role::Cleaner
                } else {
                    Role::Tender
                })
            }
            Some(_) => has_one_here().then_some(Role::Cleaner),
        }
    }

    async fn tend_owner(self: Arc<Self>, uid: Uid, wake: Arc<Notify>) {
        let mut memory = Memory::default();
        loop {
            let role = {
                let mut state = self.state.lock();
                let Some(role) = self.role(&state, uid) else {
                    return drop(state.owners.remove(&uid));
                };
                role
            };
            let pause = self.round(uid, role, &mut memory).await.unwrap_or_else(|error| {
                tracing::warn!("the pool or task {uid} cannot be tended for now: {error}");
                Some(RETRY_GAP)
            });
            let members = memory.members().try_into().unwrap_or(u32::MAX);
            tokio::time::sleep(ROUND_GAP + GAP_FOR_EACH * members).await;
            nap(&wake, pause.into_iter().chain([LONGEST_PAUSE]).min()).await;
        }
    }
}
