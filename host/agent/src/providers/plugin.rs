//! A provider's plugin. Code that the cluster stores is fetched and loaded at its first use.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shoal_model::plugin::Kind;
use shoal_model::provider::{Description, ProviderError};
use shoal_model::{Digest, Name};
use shoal_node::Node;
use shoal_runtime::{ProviderConfig, ProviderPlugin, Runtime, read_plugin};
use tokio::sync::OnceCell;

use crate::config::Source;
use crate::release::Builtin;

/// What it takes to load any of one agent's providers.
#[derive(Clone)]
pub(crate) struct PluginLoader {
    pub(crate) runtime: Runtime,
    pub(crate) builtins: &'static [Builtin],
    pub(crate) cluster_id: String,
    /// Weak, because the node owns its providers.
    pub(crate) node: Weak<Node>,
}

/// A provider's plugin, with its configuration. A plugin that does not load is never ready, and the
/// agent's other providers go on.
pub(crate) struct Plugin {
    pub(crate) config: ProviderConfig,
    /// None if its file cannot be read.
    pub(crate) digest: Option<Digest>,
    /// Empty while code that the cluster stores has not been found.
    loaded: OnceCell<Result<ProviderPlugin, String>>,
    is_simulated: AtomicBool,
    loader: PluginLoader,
}

impl PluginLoader {
    pub(super) async fn load(&self, source: &Source, config: ProviderConfig) -> Plugin {
        let (digest, loaded) = match source.read(self.builtins, &config.plugin) {
            Code::AtHand(code, label) => {
                let digest = code.as_ref().ok().map(Digest::of);
                let loaded = async { self.instantiate(&config, &code?, &label).await }.await;
                (digest, loaded.into())
            }
            // Peers may have to send it, and they are not in sight yet.
            Code::Stored(digest) => (Some(digest), OnceCell::new()),
        };
        Plugin { config, digest, loaded, is_simulated: false.into(), loader: self.clone() }
    }

    async fn instantiate(
        &self,
        config: &ProviderConfig,
        code: &[u8],
        label: &str,
    ) -> Result<ProviderPlugin, String> {
        let loaded = self.runtime.load_provider(config.clone(), &self.cluster_id, code).await;
        loaded.map_err(|error| format!("{label} {error}"))
    }
}

impl Plugin {
    pub(crate) async fn get(&self) -> Result<&ProviderPlugin, ProviderError> {
        let fetch = async || {
            let (node, digest) =
                self.loader.node.upgrade().zip(self.digest).ok_or("the agent is stopping")?;
            let code = node.code.get(digest).await.map_err(|error| error.to_string())?;
            Ok::<_, String>(self.loader.instantiate(&self.config, &code, &digest.to_string()).await)
        };
        let loaded = self.loaded.get_or_try_init(fetch).await.map_err(ProviderError::TryAgain)?;
        loaded.as_ref().map_err(|cause| ProviderError::TryAgain(cause.clone()))
    }

    pub(super) async fn describe(&self) -> Result<Description, ProviderError> {
        let description = self.get().await?.describe().await?;
        self.is_simulated.store(description.simulated, Relaxed);
        Ok(description)
    }

    /// Whether its latest description said that its VMs are simulated.
    pub(super) fn is_simulated(&self) -> bool {
        self.is_simulated.load(Relaxed)
    }

    pub(super) fn fronts_offer(&self) -> bool {
        matches!(self.loaded.get(), Some(Ok(plugin)) if plugin.fronts_offer())
    }
}

/// A plugin's code, or the digest under which the cluster stores it.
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
