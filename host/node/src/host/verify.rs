//! Holds a provider's steps against its own list, so that one which is broken destroys nothing.
//!
//! Invariant: a VM that nobody deleted is gone only if the list agrees, and one that has run only
//! if this load of the provider had it before. Until then it is `unknown`, keeps its room, and is
//! not made anew. Deletes are held to the list too, but on a host with many VMs only a sample is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::Held;
use shoal_model::provider::{Goal, ProviderError, Report, State as Seen};
use shoal_model::{Name, Power, Uid, plural};
use tokio::time::timeout;

use super::Place;
use super::holding::Holding;
use super::inventory::{Inventory, Sighting};
use super::tend::Memory;
use super::wish::Wish;
use crate::node::State;
use crate::{Node, ProviderSetup};

/// A list may lag a moment behind a delete, and is asked for again so often before that is reported.
const QUIET_RELISTS: u8 = 2;
const RELIST_GAP: Duration = Duration::from_millis(500);
/// A provider that hangs must not hold up the reload that mends it.
const LAST_LIST_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a step brought no report that can be acted on.
pub(super) enum StepError {
    Provider(ProviderError),
    /// The provider said this of the VM, and its list has the VM.
    Inconsistent(String),
    /// The list lacks the VM, and may be that of another back end.
    Missing,
}

impl From<ProviderError> for StepError {
    fn from(error: ProviderError) -> Self {
        Self::Provider(error)
    }
}

/// The VMs about which one provider's word is not taken, for one reason.
#[derive(Debug)]
pub struct Doubt {
    pub host: Name,
    pub provider: Name,
    pub message: String,
}

fn bare_report(state: Seen, message: String, again: Option<Duration>) -> Report {
    let (ip, image_fqn, details) = Default::default();
    Report { state, message, ip, image_fqn, details, again }
}

/// A list's error says nothing about any one VM, whatever its kind.
fn unlisted(error: ProviderError) -> StepError {
    ProviderError::TryAgain(error.to_string()).into()
}

impl State {
    /// The VMs of one provider whose disks hold what their guests wrote.
    fn with_data(&self, me: shoal_model::MemberId, place: &Place) -> Vec<Uid> {
        let has_data = |uid: &Uid| {
            let entry = self.index.vm(*uid).filter(|entry| !entry.deleting);
            let copy = entry.and_then(|entry| entry.claim_of(&place.host, me)?.replica.as_ref());
            copy.is_some_and(|copy| copy.has_run && !copy.has_vanished)
        };
        let held = self.hosts.held.iter().filter(|(_, at)| *at == place);
        held.map(|(uid, _)| *uid).filter(has_data).collect()
    }
}

impl Node {
    /// Has each provider list its VMs, so that the one which replaces it can be held to that.
    pub(super) async fn close_inventories(&self) {
        let inventories = Vec::from_iter(self.state.lock().hosts.inventories.values().cloned());
        join_all(inventories.iter().map(|one| timeout(LAST_LIST_TIMEOUT, one.list()))).await;
    }

    /// Gives each provider of a new set-up an inventory.
    pub(super) fn open_inventories(&self, state: &mut State) {
        let mut inventories = BTreeMap::new();
        for host in &state.hosts.setups {
            for setup in &host.providers {
                let place = Place { host: host.name.clone(), provider: setup.name.clone() };
                let earlier = state.hosts.inventories.get(&place).map(Arc::as_ref);
                let inventory = Inventory::new(setup, &state.with_data(self.me, &place), earlier);
                inventories.insert(place, Arc::new(inventory));
            }
        }
        state.hosts.inventories = inventories;
    }

    pub(super) fn inventory_of(&self, place: &Place) -> Option<Arc<Inventory>> {
        self.state.lock().hosts.inventories.get(place).cloned()
    }

    /// Steps a VM, and returns the report unless there is cause to doubt it.
    pub(super) async fn step_and_verify(
        &self,
        uid: Uid,
        holding: &mut Holding,
        goal: Goal,
        inventory: &Inventory,
        memory: &mut Memory,
    ) -> Result<Report, StepError> {
        let sight = self.look_before_step(uid, holding, goal, inventory, memory).await;
        holding.was_listed |= inventory.has_listed(uid);
        if let Some(report) = sight? {
            return Ok(report);
        }
        self.join_group(holding, goal, &*inventory.provider).await?;
        let outcome = inventory.provider.step(&holding.order(uid), goal).await;
        if outcome.as_ref().is_ok_and(|report| report.state == Seen::Absent) {
            // Only a deleted VM gets the mark by which a later list would find it out.
            let is_deleted = || self.state.lock().index.vm(uid).is_none_or(|entry| entry.deleting);
            let is_first_try = goal == Goal::Deleted && memory.relists == 0;
            if is_first_try && is_deleted() && inventory.spend_trust() {
                return Ok(outcome?);
            }
            let listed = inventory.list().await.map_err(unlisted)?;
            if !listed.contains_key(&uid) {
                if holding.held.has_run && goal == Goal::Deleted {
                    inventory.trust_deletes(listed.len());
                } else if holding.held.has_run {
                    self.check_absence(uid, holding, inventory, listed.is_empty())?;
                }
                return Ok(outcome?);
            }
            inventory.distrust_deletes();
            memory.relists = memory.relists.saturating_add(1);
            return match goal == Goal::Deleted && memory.relists <= QUIET_RELISTS {
                true => Ok(bare_report(Seen::Stopping, String::new(), Some(RELIST_GAP))),
                false => Err(StepError::Inconsistent("is absent".into())),
            };
        }
        if goal == Goal::Running {
            check_ending(uid, holding, inventory, &outcome).await?;
        }
        let report = outcome?;
        // Its next boot can then tell a disk that has gone from a list that never had it.
        let may_boot_again = matches!(report.state, Seen::Stopped | Seen::Failed);
        let is_unlisted = holding.held.has_run && inventory.sighting(uid).is_none();
        if may_boot_again && goal != Goal::Deleted && is_unlisted {
            inventory.list().await.ok();
            holding.was_listed |= inventory.has_listed(uid);
        }
        Ok(report)
    }

    /// Keeps a VM that has run from a provider that lacks it, which might make it a blank disk.
    /// The list is consulted before the first step of each load, and before each boot.
    async fn look_before_step(
        &self,
        uid: Uid,
        holding: &Holding,
        goal: Goal,
        inventory: &Inventory,
        memory: &mut Memory,
    ) -> Result<Option<Report>, StepError> {
        let is_booting = goal == Goal::Running
            && holding.held.started_at.is_none()
            && memory.listed_for != Some(holding.boot());
        let is_due = is_booting || inventory.is_awaited(uid);
        if !is_due || !holding.held.has_run || goal == Goal::Deleted {
            return Ok(None);
        }
        let listed = match inventory.list().await {
            // A guest must be stoppable, whatever else is wrong.
            Err(_) if goal == Goal::Stopped => return Ok(None),
            listed => listed.map_err(unlisted)?,
        };
        // Some providers list none of their VMs, and then only a step can find one.
        if listed.contains_key(&uid) || !(holding.was_listed || inventory.has_listed(uid)) {
            memory.listed_for = Some(holding.boot());
            return Ok(None);
        } else if inventory.sighting(uid) != Some(Sighting::Listed) {
            return Err(StepError::Missing);
        }
        self.check_absence(uid, holding, inventory, listed.is_empty())?;
        let provider = &holding.held.provider;
        let message = format!("the VM's disk is gone: {provider} no longer has it; delete the VM");
        Ok(Some(bare_report(Seen::Absent, message, None)))
    }

    /// Whether a VM that has run, and that its provider's list lacks, can be taken as gone.
    fn check_absence(
        &self,
        uid: Uid,
        holding: &Holding,
        inventory: &Inventory,
        is_list_empty: bool,
    ) -> Result<(), StepError> {
        if is_list_empty {
            // Several VMs seldom go at once. More likely their volume or their back end has.
            let others = self.state.lock().with_data(self.me, &holding.place());
            if others.len() > 1 {
                inventory.await_again(&others);
            }
        }
        if inventory.is_awaited(uid) { Err(StepError::Missing) } else { Ok(()) }
    }

    /// Repeats a stop once after the agent's start. If its directory is an older copy, the guest may
    /// have been started since, and would otherwise run on while it is shown as stopped.
    pub(super) async fn confirm_stop(&self, uid: Uid, holding: &mut Holding, wish: &Wish) {
        let is_first_look = self.state.lock().hosts.resumed.remove(&uid);
        let is_stopped = holding.power == Power::Stopped && holding.held.ended;
        if is_first_look
            && is_stopped
            && holding.held.has_run
            && wish.power.is_some()
            && let Some(inventory) = self.inventory_of(&holding.place())
            && let Ok(report) = inventory.provider.step(&holding.order(uid), Goal::Stopped).await
        {
            let is_on = matches!(report.state, Seen::Starting | Seen::Running | Seen::Stopping);
            holding.held.ended = !is_on;
        }
    }

    /// Keeps track of the VMs that `doctor` must tell of.
    pub(super) fn note_doubt(&self, uid: Uid, Holding { spec, held, .. }: &Holding) {
        let doubted = &mut self.state.lock().hosts.doubted;
        match [Held::INCONSISTENT, Held::MISSING].into_iter().find(|it| *it == held.reason) {
            Some(reason) => doubted.insert(uid, (reason, spec.name.clone())),
            None => doubted.remove(&uid),
        };
    }

    /// Each provider of this agent whose word about some of its VMs is not taken.
    pub fn doubts(&self) -> Vec<Doubt> {
        let hosts = &self.state.lock().hosts;
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (uid, (reason, name)) in &hosts.doubted {
            if let Some(place) = hosts.held.get(uid) {
                names.entry((place.clone(), *reason)).or_default().push(name);
            }
        }
        let doubt = |((Place { host, provider }, reason), names): ((_, &str), Vec<&Name>)| {
            let (count, first) = (plural(names.len(), "VM"), names[0]);
            let message = match reason {
                Held::MISSING => format!("its list lacks {count} that it had, such as {first}"),
                _ => format!("its steps and its list disagree about {count}, such as {first}"),
            };
            Doubt { host, provider, message }
        };
        names.into_iter().map(doubt).collect()
    }

    /// Finds the deleted VMs that a provider has after all, as from a create that was carried out
    /// very late. They count as unknown VMs do, until the next survey has them adopted and removed.
    pub(super) async fn find_strays(&self, host: &Name, setup: &ProviderSetup) {
        let place = Place { host: host.clone(), provider: setup.name.clone() };
        let Some(inventory) = self.inventory_of(&place) else { return };
        let Ok(listed) = inventory.list().await else { return };
        let held = {
            let hosts = &self.state.lock().hosts;
            let held = BTreeSet::from_iter(hosts.held.keys().copied());
            inventory.keep_only(&held);
            held
        };
        for (uid, owned) in listed.iter().filter(|(uid, _)| !held.contains(uid)) {
            if self.is_marked(*uid).await.unwrap_or(false) {
                self.with_survey(host, setup, |survey| {
                    let unknown = survey.unknown.as_mut();
                    let unknown = unknown.filter(|all| all.iter().all(|one| one.uid != owned.uid));
                    unknown.into_iter().for_each(|all| all.push(owned.clone()));
                });
            }
        }
    }
}

/// Doubts the end of a boot that was seen to run, where the provider itself is the likelier cause:
/// it finds invalid what it has been running, or its code is new and has never seen the guest run.
async fn check_ending(
    uid: Uid,
    holding: &mut Holding,
    inventory: &Inventory,
    outcome: &Result<Report, ProviderError>,
) -> Result<(), StepError> {
    let ran_under = holding.ran_under.or(inventory.ran_under(uid));
    let is_new_code = ran_under.is_some_and(|digest| Some(digest) != inventory.digest);
    let claim = match outcome {
        Ok(report) if report.state == Seen::Running => {
            inventory.note_running(uid);
            holding.ran_under = None;
            return Ok(());
        }
        Err(ProviderError::Failed(_) | ProviderError::Invalid(_))
        | Ok(Report { state: Seen::Failed | Seen::Stopped, .. })
            if inventory.is_awaited(uid) =>
        {
            return Err(StepError::Missing);
        }
        _ if holding.held.started_at.is_none() => return Ok(()),
        Err(ProviderError::Invalid(cause)) => format!("is invalid ({cause})"),
        _ if !is_new_code => return Ok(()),
        Err(ProviderError::Failed(cause)) => format!("has failed ({cause})"),
        Ok(Report { state: Seen::Failed, message, .. }) => format!("has failed ({message})"),
        Ok(Report { state: Seen::Stopped, .. }) => "has shut down".into(),
        _ => return Ok(()),
    };
    // Stored with the doubt, which must outlast a restart of the agent.
    holding.ran_under = ran_under;
    match inventory.list().await.map_err(unlisted)?.contains_key(&uid) {
        true => Err(StepError::Inconsistent(claim)),
        false => Ok(()),
    }
}
