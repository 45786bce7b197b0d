//! The server groups that a back end keeps: made for a first member, and removed after the last.
//!
//! Nothing is stored of them. A group is found by its name, which follows from its pool.

use shoal_model::Name;
use shoal_model::provider::{GROUPS_FEATURE, Goal, ProviderError};
use tokio::sync::OwnedMutexGuard;

use super::holding::Holding;
use crate::node::instant;
use crate::{Node, Provider, ProviderSetup};

impl Node {
    async fn grouping_turn(&self, host: &Name) -> Option<OwnedMutexGuard<()>> {
        let turn = self.state.lock().hosts.local.get(host)?.grouping.clone();
        Some(turn.lock_owned().await)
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
