//! The conformance suite: what an agent relies on in any provider, tried on its real back end.

mod checks;
mod harness;
mod optional;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};
use shoal_agent::{Dir, provider_from};
use shoal_model::document::{Document, FileError, Invalid};
use shoal_model::{Name, VmSpec};
use shoal_runtime::{LoadError, ProviderConfig, Runtime};

use crate::{Finding, Observer};
use checks::Check;
use harness::Harness;

/// A `conformance.toml`, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    provider: Map<String, Value>,
    vm: Map<String, Value>,
    failing_vm: Option<Map<String, Value>>,
    port: Option<u16>,
}

/// How to configure the provider, and what to ask of it.
pub struct Plan {
    config: ProviderConfig,
    vm: Arc<VmSpec>,
    failing_vm: Option<Arc<VmSpec>>,
    /// A port that the guest of `vm` listens on.
    port: Option<u16>,
}

impl Plan {
    /// Reads a plan. Paths in `file` are relative to `folder`. `programs` are granted if the file
    /// has no `allow`, and `given` holds settings from the command line.
    pub fn read(
        file: &Document,
        folder: &Path,
        (plugin, programs): (&Name, Vec<String>),
        given: Map<String, Value>,
    ) -> Result<Self> {
        let (File { mut provider, vm, failing_vm, port }, dir) =
            (file.read()?, Dir::new(Some(folder))?);
        provider.entry("allow").or_insert_with(|| serde_json::json!({ "programs": programs }));
        if let Value::Object(settings) = provider.entry("settings").or_insert(Map::new().into()) {
            settings.extend(given);
        }
        let blame = |key| move |fault: Invalid| file.blame(0, fault.under(&[key]));
        let spec = |key, mut entry: Map<String, Value>| {
            entry.entry("name").or_insert("plugin-test".into());
            let mut spec = VmSpec::from_value(entry.into()).map_err(blame(key))?;
            // File the options under the plugin's current name, since its file may have been
            // renamed.
            if let Some((_, options)) = spec.options.pop_first() {
                let several = || blame(key)(Invalid::at(["options"], "give only this plugin's"));
                spec.options.is_empty().then_some(()).ok_or_else(several)?;
                spec.options.insert(plugin.clone(), options);
            }
            Ok::<_, FileError>(Arc::new(spec))
        };
        let mut config = provider_from(&dir, plugin, provider.into()).map_err(blame("provider"))?;
        config.access.section = format!("[provider] in {}", file.name());
        let failing_vm = failing_vm.map(|entry| spec("failing_vm", entry)).transpose()?;
        Ok(Self { config, vm: spec("vm", vm)?, failing_vm, port })
    }
}

/// The conformance suite. It poses as a separate cluster, so a sound provider touches no real VM.
pub struct Suite(Harness);

impl Suite {
    /// Loads the provider. `patience` is how long each VM may take to reach each goal.
    pub async fn open(
        runtime: Runtime,
        code: Vec<u8>,
        plan: Plan,
        patience: Duration,
    ) -> Result<Self, LoadError> {
        Harness::open(runtime, code, plan, patience).await.map(Self)
    }

    /// Runs every check. Call [`close`](Self::close) afterwards, even if this is cancelled.
    pub async fn run(&mut self, observer: &mut impl Observer) {
        let (harness, mut blocker) = (&mut self.0, None);
        for check in Check::ALL {
            let name = check.name();
            if let Some(why) = blocker.or_else(|| check.skip_reason(harness)) {
                observer.found(Finding::skipped(name, why));
                continue;
            }
            observer.progress(name);
            harness.record_leftovers().await;
            let fault = check.run(harness).await.err();
            // Clean up without judging the provider: deletion has checks of its own.
            harness.remove_all().await;
            blocker = fault.as_ref().and(check.reason_to_skip_rest());
            observer
                .found(Finding::of(name, Vec::from_iter(fault.map(|fault| format!("{fault:#}")))));
        }
    }

    /// Removes what is left, and returns the uids of the VMs that the provider would not remove.
    pub async fn close(self) -> Vec<String> {
        self.0.close().await
    }
}
