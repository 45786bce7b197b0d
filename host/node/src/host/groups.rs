//! The server groups that a back end keeps: made for a first member, and removed after the last.
//!
//! Nothing is stored of them. A group is found by its name, which follows from its pool.

use std::sync::Arc;

use shoal_model::derived::Group;
use shoal_model::provider::{GROUPS_FEATURE, Goal, ProviderError};
use shoal_model::{Name, Uid};
use tokio::sync::OwnedMutexGuard;

use super::holding::Holding;
use crate::node::instant;
use crate::peers::{Request, Response};
use crate::{Node, Provider, ProviderSetup};

impl Node {
    async fn grouping_turn(&self, host: &Name) -> Option<OwnedMutexGuard<()>> {
        let turn = self.state.lock().hosts.local.get(host)?.grouping.clone();
        Some(turn.lock_owned().await)
    }

    /// Whether a VM that an earlier member left on a host may be in a group. The host's book has the
    /// group of no such VM until it is adopted, and never that of one whose records are gone.
    pub(super) async fn may_have_inherited(self: &Arc<Self>, host: &Name, group: &Group) -> bool {
        let (mut unlisted, mut remnants) = (Vec::new(), Vec::new());
        {
            let state = self.state.lock();
            let found = state.hosts.local.get(host).into_iter().flat_map(|local| local.unknown());
            for uid in found.filter_map(|owned| owned.uid.parse::<Uid>().ok()) {
                match state.index.vm(uid).and_then(|entry| entry.head.as_ref()) {
                    Some(head) if head.labels.contains(&group.label()) => return true,
                    Some(_) => {}
                    // Its records may be with peers that this agent has yet to catch up with.
                    None if !state.may_judge() => return true,
                    None => unlisted.push(uid),
                }
            }
            let held = state.hosts.held.iter().filter(|(_, place)| place.host == *host);
            remnants.extend(held.map(|(uid, _)| *uid).filter(|uid| state.index.vm(*uid).is_none()));
        }
        for uid in &unlisted {
            if self.is_marked(*uid).await.unwrap_or(true) {
                return true;
            }
        }
        if !unlisted.is_empty() && self.is_known_to_a_peer(unlisted).await {
            return true;
        }
        for uid in remnants {
            let is_nameless = |holding: Holding| *holding.spec.name == uid.to_string();
            if self.read_holding(uid).await.map_or(true, |held| held.is_some_and(is_nameless)) {
                return true;
            }
        }
        false
    }

    /// Catching up takes only half of the members, and a record may be with any one of the rest.
    async fn is_known_to_a_peer(self: &Arc<Self>, uids: Vec<Uid>) -> bool {
        let answers = self.ask_everyone(Request::Fetch { uids }).await;
        answers.iter().any(
            |(_, answer)| matches!(answer, Response::Fetched { records, .. } if !records.is_empty()),
        )
    }

    /// Gets the id of the VM's group, before the VM is made.
    pub(super) async fn join_group(
        &self,
        holding: &mut Holding,
        goal: Goal,
        provider: &dyn Provider,
    ) -> Result<(), ProviderError> {
        let is_due = holding.needs_group && holding.held.group_id.is_none();
        if let Some(group) = holding.spec.derived.group.as_ref().filter(|_| is_due)
            && goal != Goal::Deleted
        {
            let _turn = self.grouping_turn(&holding.host).await;
            holding.held.group_id = Some(provider.ensure_group(group).await?);
        }
        Ok(())
    }

    /// Removes a group, unless a VM here is in it or is about to be.
    pub(super) async fn drop_group(&self, host: &Name, provider: &Name, group: &Name) {
        let _turn = self.grouping_turn(host).await;
        let is_unused = self
            .state
            .lock()
            .hosts
            .local
            .get(host)
            .is_some_and(|one| !one.book.has_group(group, instant()));
        if let Some(provider) = self.provider_of(host, provider).filter(|_| is_unused)
            && let Err(error) = provider.remove_group(group).await
        {
            tracing::debug!("{host}: the server group {group} stays for now: {error}");
        }
    }

    /// Finds the groups that a crash or a fault left behind.
    pub(super) async fn sweep_groups(&self, host: &Name, setup: &ProviderSetup) {
        let keeps_groups = self.read_survey(host, &setup.name, |survey| {
            let mut features = survey.description.features.iter();
            survey.fault.is_none() && features.any(|feature| feature == GROUPS_FEATURE)
        });
        if keeps_groups && let Ok(groups) = setup.provider.list_groups().await {
            for group in groups.iter().filter_map(|name| name.parse().ok()) {
                self.drop_group(host, &setup.name, &group).await;
            }
        }
    }
}
