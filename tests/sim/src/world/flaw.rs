//! A provider that is broken, in front of a back end that is sound.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use shoal_model::derived::Group;
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report, State};
use shoal_model::pull::PullProgress;
use shoal_model::{Digest, Resources};
use shoal_node::Actor;
use shoal_node::Provider;

use crate::{Sim, trace};

/// A way in which a provider is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Each step reports this state, and does nothing.
    Says(State),
    /// Each step gives the error `failed`.
    Fails,
    /// Each step gives the error `invalid`.
    Refuses,
    /// Each step gives the error `no-room`, unless it is to delete.
    HasNoRoom,
    /// Each step says `absent`, and the list is an error.
    CannotList,
    /// The provider points at the wrong back end, which is empty.
    Misled,
    /// The provider's list is empty, and its steps are sound.
    ListsNothing,
    /// The provider creates a missing VM again, even though the VM has already run.
    Recreates,
    /// The provider is sound, and lacks the feature `resize`.
    CannotResize,
}

/// A provider that adds one [`Flaw`] to a sound provider.
struct FlawedProvider(Arc<dyn Provider>, Flaw);

#[async_trait]
impl Provider for FlawedProvider {
    async fn describe(&self) -> Result<Description, ProviderError> {
        let mut description = self.0.describe().await?;
        description.features.retain(|word| word != "resize" || self.1 != Flaw::CannotResize);
        Ok(description)
    }

    async fn validate(&self, order: &Order) -> Result<Resources, ProviderError> {
        self.0.validate(order).await
    }

    async fn step(&self, order: &Order, goal: Goal) -> Result<Report, ProviderError> {
        let state = match self.1 {
            Flaw::Says(state) => state,
            Flaw::CannotList | Flaw::Misled => State::Absent,
            Flaw::Fails => return Err(ProviderError::Failed("it is broken".into())),
            Flaw::Refuses => return Err(ProviderError::Invalid("it is broken".into())),
            Flaw::HasNoRoom if goal != Goal::Deleted => {
                return Err(ProviderError::NoRoom("it is broken".into()));
            }
            Flaw::Recreates => {
                return self.0.step(&Order { has_run: false, ..order.clone() }, goal).await;
            }
            _ => return self.0.step(order, goal).await,
        };
        let (message, ip, image_fqn, details, again) = Default::default();
        Ok(Report { state, message, ip, image_fqn, details, again })
    }

    async fn list(&self) -> Result<Vec<Owned>, ProviderError> {
        match self.1 {
            Flaw::CannotList => Err(ProviderError::Failed("it cannot list".into())),
            Flaw::Misled | Flaw::ListsNothing => Ok(Vec::new()),
            _ => self.0.list().await,
        }
    }

    async fn pull(
        &self,
        key: &str,
        image: &str,
    ) -> Result<(PullProgress, Duration), ProviderError> {
        self.0.pull(key, image).await
    }

    async fn ensure_group(&self, group: &Group) -> Result<String, ProviderError> {
        self.0.ensure_group(group).await
    }

    async fn remove_group(&self, name: &str) -> Result<(), ProviderError> {
        self.0.remove_group(name).await
    }

    async fn list_groups(&self) -> Result<Vec<String>, ProviderError> {
        self.0.list_groups().await
    }
}

impl Sim {
    /// Takes a VM out of its back end's sight, until what this returns is called.
    pub fn hide_vm(&self, uid: shoal_model::Uid) -> impl FnOnce() + use<> {
        let (backend, machine) = self.judge.copies(uid).remove(0);
        backend.machines.lock().remove(&uid);
        move || drop(backend.machines.lock().insert(uid, machine))
    }

    /// Reloads an agent's providers with this flaw, or with none. Each flaw has its own digest.
    pub async fn reload_with(&self, agent: &str, flaw: Option<Flaw>) {
        trace::say(agent, format_args!("provider: reloaded with {flaw:?}"));
        let mut hosts = self.agent(agent).hosts();
        for setup in hosts.iter_mut().flat_map(|host| &mut host.providers) {
            setup.digest = Some(Digest::of(format!("{flaw:?}")));
            if let Some(flaw) = flaw {
                setup.provider = Arc::new(FlawedProvider(setup.provider.clone(), flaw));
            }
        }
        self.ask(agent, async |node| {
            node.controllers.hosts.reconfigure(Actor::Agent, hosts, String::new()).await
        })
        .await
        .unwrap();
    }
}
