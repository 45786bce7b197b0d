//! Presents a plugin to the node as a provider, and adds what the agent does around each step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use shoal_guest::for_readers;
use shoal_model::derived::Group;
use shoal_model::image_cache::CachedImage;
use shoal_model::life::Reach;
use shoal_model::offer::{LoanAnswer, Terms};
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report, State};
use shoal_model::pull::PullProgress;
use shoal_model::{Resources, clip};
use shoal_node::Provider;

use super::guests::{GuestSettings, Guests};
use super::outages::Outages;
use super::plugin::Plugin;
use super::recorder::Recorder;
use crate::spool::Spools;

pub(crate) struct WasmProvider {
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) guests: Guests,
    pub(crate) recorder: Recorder,
    outages: Mutex<Outages>,
}

impl WasmProvider {
    pub(super) fn new(plugin: Plugin, settings: GuestSettings, spools: Arc<Spools>) -> Self {
        let plugin = Arc::new(plugin);
        let recorder = Recorder::new(plugin.clone(), settings.scripts.clone(), spools);
        let guests = Guests::new(settings, plugin.clone(), recorder.clone());
        Self { plugin, guests, recorder, outages: Mutex::default() }
    }

    async fn step_through_outages(
        &self,
        order: &Order,
        goal: Goal,
    ) -> Result<Report, ProviderError> {
        let plugin = self.plugin.get().await?;
        let outcome = plugin.step(order, goal).await;
        let mut outages = self.outages.lock();
        if let Err(ProviderError::TryAgain(cause)) = &outcome
            && !plugin.is_lasting(cause)
            && let Some(report) =
                outages.bridge((order, goal), plugin.delayed_until(order, goal), Instant::now())
        {
            return Ok(report);
        }
        outages.note(order, goal, outcome.as_ref().ok());
        outcome
    }
}

#[async_trait]
impl Provider for WasmProvider {
    async fn describe(&self) -> Result<Description, ProviderError> {
        self.plugin.describe().await
    }

    async fn validate(&self, order: &Order) -> Result<Resources, ProviderError> {
        self.plugin.get().await?.validate(&self.guests.prepare(order, true).await?).await
    }

    async fn step(&self, order: &Order, goal: Goal) -> Result<Report, ProviderError> {
        self.guests.end_old_scripts(order, goal).await?;
        if order.spec.needs_login() {
            // Enters the VM in the table that caches its public keys from one step to the next.
            self.guests.access(order.uid);
        }
        let order = self.guests.prepare(order, goal == Goal::Running && !order.has_booted).await?;
        if goal == Goal::Stopped {
            self.recorder.save_console(&order).await;
        }
        let saved =
            if goal == Goal::Deleted { Some(self.recorder.save_logs(&order).await) } else { None };
        let report = self.step_through_outages(&order, goal).await?;
        if let Some(saved) = saved.filter(|_| report.state == State::Absent) {
            self.recorder.seal_logs(&order, saved).await;
            self.guests.forget(&order).await?;
        }
        Ok(report)
    }

    async fn visit(&self, order: &Order, before: &Reach) -> Reach {
        self.guests.reach(order, before).await.unwrap_or_else(|error| match before {
            // That a script has begun must never be forgotten.
            Reach::ScriptRuns => Reach::ScriptRuns,
            _ => {
                let command = format!("shoal exec {} -- true", order.spec.name);
                Reach::Waiting(clip(for_readers(&error, &command), 500))
            }
        })
    }

    async fn list(&self) -> Result<Vec<Owned>, ProviderError> {
        self.plugin.get().await?.list().await
    }

    async fn script_outcome(&self, order: &Order) -> Option<Reach> {
        self.guests.script_outcome(order).await
    }

    async fn pull(
        &self,
        key: &str,
        image: &str,
    ) -> Result<(PullProgress, Duration), ProviderError> {
        self.plugin.get().await?.pull(key, image).await
    }

    async fn image_cache(&self) -> Result<Vec<CachedImage>, ProviderError> {
        self.plugin.get().await?.image_cache().await
    }

    async fn prune_images(&self, dry_run: bool) -> Result<Vec<CachedImage>, ProviderError> {
        self.plugin.get().await?.prune_images(dry_run).await
    }

    async fn ensure_group(&self, group: &Group) -> Result<String, ProviderError> {
        self.plugin.get().await?.ensure_group(&group.name, &group.policy.to_string()).await
    }

    async fn remove_group(&self, name: &str) -> Result<(), ProviderError> {
        self.plugin.get().await?.remove_group(name).await
    }

    async fn list_groups(&self) -> Result<Vec<String>, ProviderError> {
        self.plugin.get().await?.list_groups().await
    }

    fn fronts_offer(&self) -> bool {
        self.plugin.fronts_offer()
    }

    async fn exchange(&self, answer: LoanAnswer) -> Result<Terms, ProviderError> {
        self.plugin.get().await?.exchange(answer).await
    }
}
