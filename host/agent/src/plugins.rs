//! Gives the node its policies and providers, from the runtime.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use shoal_model::policy::{PolicyChoice, Question, Verdict};
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report};
use shoal_model::{Name, Resources};
use shoal_node::{HostSetup, Policies, Policy, Provider, ProviderSetup};
use shoal_runtime::{Kind, PolicyPlugin, ProviderConfig, ProviderPlugin, Runtime};

use crate::Dir;
use crate::config::{HostConfig, Source};

/// A plugin that the binary carries. It is loaded, limited and granted like any other.
#[derive(Debug)]
pub struct Builtin {
    pub name: &'static str,
    pub kind: Kind,
    pub code: &'static [u8],
    /// What a new `agent.toml` grants it, if the first is installed. `{arch}` is the CPU's.
    pub programs: &'static [&'static str],
    /// Its `settings.image_dirs` in a new `agent.toml`.
    pub image_dirs: &'static [&'static str],
}

impl Builtin {
    pub fn find<'a>(builtins: &'a [Self], kind: Kind, name: &str) -> Result<&'a Self, String> {
        let of_kind = || builtins.iter().filter(|builtin| builtin.kind == kind);
        of_kind().find(|builtin| builtin.name == name).ok_or_else(|| {
            let names: Vec<_> = of_kind().map(|builtin| builtin.name).collect();
            format!(
                "there is no built-in {kind} named {name}; name {} or a .wasm file",
                names.join(", ")
            )
        })
    }

    pub(crate) fn programs(&self) -> impl Iterator<Item = String> {
        self.programs.iter().map(|program| program.replace("{arch}", std::env::consts::ARCH))
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.programs()
            .next()
            .is_some_and(|program| shoal_os::process::find_program(Path::new(&program)).is_some())
    }
}

#[derive(Clone)]
pub(crate) struct Loader {
    pub(crate) runtime: Runtime,
    pub(crate) builtins: &'static [Builtin],
}

#[async_trait]
impl Policies for Loader {
    async fn load(
        &self,
        choice: &PolicyChoice,
        code: Option<Vec<u8>>,
    ) -> Result<Arc<dyn Policy>, String> {
        let code = match &code {
            Some(code) => code,
            None => Builtin::find(self.builtins, Kind::Policy, &choice.name)?.code,
        };
        match self.runtime.load_policy(choice, code).await {
            Ok(plugin) => Ok(Arc::new(WasmPolicy(plugin))),
            Err(error) => Err(format!("the policy {} {error}", choice.name)),
        }
    }
}

struct WasmPolicy(PolicyPlugin);

#[async_trait]
impl Policy for WasmPolicy {
    async fn rank(&self, question: Question) -> Result<Vec<Verdict>, String> {
        self.0.rank(question).await
    }
}

/// A provider, or why it did not load. A broken one is never ready, and the rest go on.
pub(crate) struct WasmProvider(Result<ProviderPlugin, String>);

/// By host and provider.
pub(crate) type Providers = BTreeMap<(Name, Name), Arc<WasmProvider>>;

impl WasmProvider {
    pub(crate) fn plugin(&self) -> Result<&ProviderPlugin, ProviderError> {
        self.0.as_ref().map_err(|cause| ProviderError::TryAgain(cause.clone()))
    }
}

#[async_trait]
impl Provider for WasmProvider {
    async fn describe(&self) -> Result<Description, ProviderError> {
        self.plugin()?.describe().await
    }

    async fn validate(&self, order: &Order) -> Result<Resources, ProviderError> {
        self.plugin()?.validate(order).await
    }

    async fn step(&self, order: &Order, goal: Goal) -> Result<Report, ProviderError> {
        self.plugin()?.step(order, goal).await
    }

    async fn list(&self) -> Result<Vec<Owned>, ProviderError> {
        self.plugin()?.list().await
    }
}

impl Loader {
    /// Loads a host's providers, and detects the capacity of a machine where it is not given.
    pub(crate) async fn host(
        &self,
        dir: &Dir,
        cluster_id: &str,
        host: HostConfig,
        all: &mut Providers,
    ) -> anyhow::Result<HostSetup> {
        let HostConfig { name, remote, settings, mut capacity, providers: configs } = host;
        if !remote {
            use shoal_os::machine::{cpus, disk_mib, memory_mib};
            let memory = memory_mib().context("cannot detect the machine's memory")?;
            let disk = disk_mib(dir.root()).context("cannot detect the size of the disk")?;
            for (resource, detected) in
                [("cpu", cpus()), ("memory_mib", memory), ("disk_mib", disk)]
            {
                capacity.entry(resource.into()).or_insert(detected);
            }
        }
        let mut providers = Vec::new();
        for (source, config) in configs {
            let (key, plugin) = (config.name.clone(), config.plugin.clone());
            let provider = Arc::new(WasmProvider(self.provider(source, config, cluster_id).await));
            all.insert((name.clone(), key.clone()), provider.clone());
            providers.push(ProviderSetup { name: key, plugin, provider });
        }
        Ok(HostSetup { name, remote, settings, capacity, providers })
    }

    async fn provider(
        &self,
        source: Source,
        config: ProviderConfig,
        cluster_id: &str,
    ) -> Result<ProviderPlugin, String> {
        let (code, label) = match source {
            Source::Builtin => (
                Builtin::find(self.builtins, Kind::Provider, &config.plugin)?.code.to_vec(),
                config.plugin.to_string(),
            ),
            Source::File(path) => {
                let code = shoal_runtime::read_plugin(&path)
                    .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
                (code, path.display().to_string())
            }
        };
        self.runtime
            .load_provider(config, cluster_id, &code)
            .await
            .map_err(|error| format!("{label} {error}"))
    }
}
