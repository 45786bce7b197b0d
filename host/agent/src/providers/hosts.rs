//! The hosts that `agent.toml` describes, with their providers loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use shoal_model::{Digest, Name, Uid};
use shoal_node::{HostSetup, Node, NodeError, ProviderSetup, Tenancy};
use shoal_runtime::Jobs;

use super::access::AccessTable;
use super::adapter::WasmProvider;
use super::guests::GuestSettings;
use super::plugin::PluginLoader;
use crate::config::HostConfig;
use crate::dir::Dir;
use crate::spool::Spools;

/// What one reading of `agent.toml` gives.
#[derive(Default)]
pub(crate) struct Hosts {
    pub(crate) setups: Vec<HostSetup>,
    /// By host and provider.
    pub(crate) providers: BTreeMap<(Name, Name), Arc<WasmProvider>>,
    pub(crate) hooks: Arc<BTreeMap<Name, Vec<String>>>,
}

/// The [`Hosts`] that are in force. A reload replaces them all at once.
pub(crate) struct CurrentHosts {
    node: Arc<Node>,
    hosts: Mutex<Arc<Hosts>>,
}

#[derive(Clone)]
pub(crate) struct HostLoader {
    pub(crate) dir: Dir,
    pub(crate) plugins: PluginLoader,
    pub(crate) spools: Arc<Spools>,
    /// The SSH keys of a guest that has no seed of its own are derived from this.
    pub(crate) guest_key_root: Digest,
}

impl CurrentHosts {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { node, hosts: Mutex::default() }
    }

    pub(crate) fn get(&self) -> Arc<Hosts> {
        self.hosts.lock().clone()
    }

    pub(crate) fn set(&self, hosts: Hosts) {
        *self.hosts.lock() = Arc::new(hosts);
    }

    /// A VM that one of these hosts holds, and its provider.
    pub(crate) async fn find_vm(
        &self,
        uid: Uid,
    ) -> Result<Option<(Tenancy, Arc<WasmProvider>)>, NodeError> {
        let Some(tenancy) = self.node.controllers.hosts.vms.tenancy(uid).await? else {
            return Ok(None);
        };
        let key = (tenancy.host.clone(), tenancy.provider.clone());
        let missing =
            || NodeError::Unavailable(format!("{} no longer has the provider {}", key.0, key.1));
        let provider = self.get().providers.get(&key).cloned().ok_or_else(missing)?;
        Ok(Some((tenancy, provider)))
    }
}

impl HostLoader {
    /// Loads the providers, and detects the capacity of the machine where it is not given.
    pub(crate) async fn load(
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
            let guests = GuestSettings {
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
                let loaded = self.plugins.load(&source, config).await;
                let digest = loaded.digest;
                let provider =
                    Arc::new(WasmProvider::new(loaded, guests.clone(), self.spools.clone()));
                hosts.providers.insert((name.clone(), key.clone()), provider.clone());
                providers.push(ProviderSetup { name: key, plugin, digest, provider });
            }
            hosts.setups.push(HostSetup { name, remote, settings, capacity, providers });
        }
        Ok(hosts)
    }
}
