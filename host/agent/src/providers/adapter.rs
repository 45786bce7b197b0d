//! Gives the node its hosts, with their providers loaded.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use shoal_guest::for_readers;
use shoal_model::derived::Group;
use shoal_model::image_cache::CachedImage;
use shoal_model::life::Reach;
use shoal_model::offer::{LoanAnswer, Terms};
use shoal_model::plugin::Kind;
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report, State};
use shoal_model::pull::PullProgress;
use shoal_model::{Digest, Name, Resources, Uid, clip};
use shoal_node::{HostSetup, Node, NodeError, Provider, ProviderSetup, Tenancy};
use shoal_runtime::{Jobs, ProviderConfig, ProviderPlugin, Runtime, read_plugin};
use tokio::sync::OnceCell;

use super::Builtin;
use super::access::AccessTable;
use super::guests::Guests;
use super::outages::Outages;
use crate::config::{HostConfig, Source};
use crate::logs::Spools;
use crate::run::Agent;

/// What one reading of `agent.toml` gives.
#[derive(Default)]
pub(crate) struct Hosts {
    pub(crate) setups: Vec<HostSetup>,
    /// By host and provider.
    pub(crate) providers: BTreeMap<(Name, Name), Arc<WasmProvider>>,
    pub(crate) hooks: Arc<BTreeMap<Name, Vec<String>>>,
}

/// A provider, or why it did not load. A broken one is never ready, and the rest go on.
pub(crate) struct WasmProvider {
    pub(crate) config: ProviderConfig,
    /// None if its file cannot be read.
    pub(crate) digest: Option<Digest>,
    /// Empty while code that the cluster stores has not been found.
    plugin: OnceCell<Result<ProviderPlugin, String>>,
    pub(crate) guests: Guests,
    pub(crate) spools: Arc<Spools>,
    /// As it last described itself.
    pub(crate) is_simulated: AtomicBool,
    outages: Mutex<Outages>,
    runtime: Runtime,
    cluster_id: String,
    node: Weak<Node>,
}

impl WasmProvider {
    pub(crate) async fn plugin(&self) -> Result<&ProviderPlugin, ProviderError> {
        let fetch = async || {
            let (node, digest) =
                self.node.upgrade().zip(self.digest).ok_or("the agent is stopping")?;
            let code = node.code(digest).await.map_err(|error| error.to_string())?;
            Ok::<_, String>(self.load(&code, &digest.to_string()).await)
        };
        let loaded = self.plugin.get_or_try_init(fetch).await.map_err(ProviderError::TryAgain)?;
        loaded.as_ref().map_err(|cause| ProviderError::TryAgain(cause.clone()))
    }

    async fn step_through_outages(
        &self,
        order: &Order,
        goal: Goal,
    ) -> Result<Report, ProviderError> {
        let plugin = self.plugin().await?;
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

    async fn load(&self, code: &[u8], label: &str) -> Result<ProviderPlugin, String> {
        let loaded = self.runtime.load_provider(self.config.clone(), &self.cluster_id, code).await;
        loaded.map_err(|error| format!("{label} {error}"))
    }
}

#[async_trait]
impl Provider for WasmProvider {
    async fn describe(&self) -> Result<Description, ProviderError> {
        let description = self.plugin().await?.describe().await?;
        self.is_simulated.store(description.simulated, Relaxed);
        Ok(description)
    }

    async fn validate(&self, order: &Order) -> Result<Resources, ProviderError> {
        self.plugin().await?.validate(&self.guests.prepare(order, true).await?).await
    }

    async fn step(&self, order: &Order, goal: Goal) -> Result<Report, ProviderError> {
        self.guests.end_old_scripts(order, goal).await?;
        if order.spec.needs_login() {
            // Its place in the table keeps its public keys from one step to the next.
            self.guests.access.of(order.uid);
        }
        let order = self.guests.prepare(order, goal == Goal::Running && !order.has_booted).await?;
        if goal == Goal::Stopped {
            self.save_console(&order).await;
        }
        let saved = if goal == Goal::Deleted { Some(self.save_logs(&order).await) } else { None };
        let report = self.step_through_outages(&order, goal).await?;
        if let Some(saved) = saved.filter(|_| report.state == State::Absent) {
            self.seal_logs(&order, saved).await;
            self.guests.forget(&order).await?;
        }
        Ok(report)
    }

    async fn visit(&self, order: &Order, before: &Reach) -> Reach {
        self.reach_guest(order, before).await.unwrap_or_else(|error| match before {
            // That a script has begun must never be forgotten.
            Reach::ScriptRuns => Reach::ScriptRuns,
            _ => {
                let command = format!("shoal exec {} -- true", order.spec.name);
                Reach::Waiting(clip(for_readers(&error, &command), 500))
            }
        })
    }

    async fn list(&self) -> Result<Vec<Owned>, ProviderError> {
        self.plugin().await?.list().await
    }

    async fn script_outcome(&self, order: &Order) -> Option<Reach> {
        self.guests.outcome(order).await
    }

    async fn pull(
        &self,
        key: &str,
        image: &str,
    ) -> Result<(PullProgress, Duration), ProviderError> {
        self.plugin().await?.pull(key, image).await
    }

    async fn image_cache(&self) -> Result<Vec<CachedImage>, ProviderError> {
        self.plugin().await?.image_cache().await
    }

    async fn prune_images(&self, dry_run: bool) -> Result<Vec<CachedImage>, ProviderError> {
        self.plugin().await?.prune_images(dry_run).await
    }

    async fn ensure_group(&self, group: &Group) -> Result<String, ProviderError> {
        self.plugin().await?.ensure_group(&group.name, &group.policy.to_string()).await
    }

    async fn remove_group(&self, name: &str) -> Result<(), ProviderError> {
        self.plugin().await?.remove_group(name).await
    }

    async fn list_groups(&self) -> Result<Vec<String>, ProviderError> {
        self.plugin().await?.list_groups().await
    }

    fn fronts_offer(&self) -> bool {
        matches!(self.plugin.get(), Some(Ok(plugin)) if plugin.fronts_offer())
    }

    async fn exchange(&self, answer: LoanAnswer) -> Result<Terms, ProviderError> {
        self.plugin().await?.exchange(answer).await
    }
}

impl Agent {
    /// A VM that one of this agent's hosts holds, and its provider.
    pub(crate) async fn tenant(
        &self,
        uid: Uid,
    ) -> Result<Option<(Tenancy, Arc<WasmProvider>)>, NodeError> {
        let Some(tenancy) = self.node.tenancy(uid).await? else { return Ok(None) };
        let key = (tenancy.host.clone(), tenancy.provider.clone());
        let missing =
            || NodeError::Unavailable(format!("{} no longer has the provider {}", key.0, key.1));
        let provider = self.hosts.lock().providers.get(&key).cloned().ok_or_else(missing)?;
        Ok(Some((tenancy, provider)))
    }

    /// Loads the providers, and detects the capacity of the machine where it is not given.
    pub(crate) async fn load_hosts(
        &self,
        configs: Vec<HostConfig>,
        hooks: BTreeMap<Name, Vec<String>>,
    ) -> anyhow::Result<Hosts> {
        let mut hosts = Hosts { hooks: Arc::new(hooks), ..Hosts::default() };
        for mut config in configs {
            if !config.remote {
                config.detect_capacity(self.dir.root())?;
            }
            let HostConfig { name, remote, settings, capacity, providers: configs, .. } = config;
            let folder = self.dir.join("providers").join(&*name);
            let guests = Guests {
                host_dirs: settings.host_dirs.clone(),
                hooks: hosts.hooks.clone(),
                // No provider's name begins with an underscore.
                scripts: Jobs(folder.join("_scripts/jobs")),
                access: Arc::new(AccessTable::new(folder.join("_host_keys"))),
                key_root: self.guest_key_root,
            };
            let mut providers = Vec::new();
            for (source, config) in configs {
                let (key, plugin) = (config.name.clone(), config.plugin.clone());
                let provider = Arc::new(self.load_provider(source, config, guests.clone()).await);
                hosts.providers.insert((name.clone(), key.clone()), provider.clone());
                providers.push(ProviderSetup {
                    name: key,
                    plugin,
                    digest: provider.digest,
                    provider,
                });
            }
            hosts.setups.push(HostSetup { name, remote, settings, capacity, providers });
        }
        Ok(hosts)
    }

    async fn load_provider(
        &self,
        source: Source,
        config: ProviderConfig,
        guests: Guests,
    ) -> WasmProvider {
        let mut provider = WasmProvider {
            config,
            guests,
            spools: self.spools.clone(),
            is_simulated: AtomicBool::new(false),
            outages: Mutex::default(),
            digest: None,
            plugin: OnceCell::new(),
            runtime: self.loader.runtime.clone(),
            cluster_id: self.authority.cluster_id(),
            node: Arc::downgrade(&self.node),
        };
        let (code, label) = match source.read(self.loader.builtins, &provider.config.plugin) {
            Code::AtHand(code, label) => (code, label),
            // Peers may have to send it, and they are not in sight yet.
            Code::Stored(digest) => return WasmProvider { digest: Some(digest), ..provider },
        };
        provider.digest = code.as_ref().ok().map(Digest::of);
        let plugin = async { provider.load(&code?, &label).await }.await;
        WasmProvider { plugin: plugin.into(), ..provider }
    }
}

pub(crate) enum Code {
    /// The code or why it cannot be read, and what to call it.
    AtHand(Result<Vec<u8>, String>, String),
    Stored(Digest),
}

impl Source {
    pub(crate) fn read(&self, builtins: &[Builtin], plugin: &Name) -> Code {
        match self {
            Self::Stored(digest) => Code::Stored(*digest),
            Self::Builtin => {
                let builtin = Builtin::find(builtins, Kind::Provider, plugin);
                Code::AtHand(builtin.map(Builtin::code), plugin.to_string())
            }
            Self::File(path) => {
                let label = path.display().to_string();
                let unread = |error| format!("cannot read {label}: {error}");
                Code::AtHand(read_plugin(path).map_err(unread), label)
            }
        }
    }
}
