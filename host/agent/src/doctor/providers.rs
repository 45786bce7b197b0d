//! Asks each provider, as an agent does, whether it is ready and can list its VMs.

use futures::future::join_all;
use shoal_model::checkup::Check;
use shoal_model::plural;
use shoal_model::provider::{Description, ProviderError};
use shoal_node::{Doubt, Node};
use shoal_runtime::{ProviderConfig, ProviderPlugin, Runtime};

use crate::config::{Settings, Source};
use crate::providers::{Code, CurrentHosts, WasmProvider};
use crate::setup::read_authority;
use crate::{Dir, Release};

const PROVIDER: &str = "provider";
/// The feature of a provider whose guests run at the CPU's own speed.
const ACCELERATED: &str = "accelerated";

pub(super) async fn check_loaded(node: &Node, hosts: &CurrentHosts) -> Vec<Check> {
    async fn check_one(provider: &WasmProvider) -> Check {
        check(
            &provider.plugin.config,
            provider.plugin.get().await.map_err(|fault| fault.to_string()),
        )
        .await
    }
    let hosts = hosts.get();
    let checks = Vec::from_iter(hosts.providers.values().map(|provider| check_one(provider)));
    let mut checks = warn_if_no_providers(join_all(checks).await);
    checks.extend(node.controllers.hosts.vms.doubts().into_iter().map(
        |Doubt { host, provider, message }| {
            let mend = "mend the provider or its settings, and run `shoal reload`; \
                    `shoal get vms` shows those VMs as unknown, and nothing replaces them";
            Check::fault(PROVIDER, message, mend).about(format!("{host}/{provider}"))
        },
    ));
    checks
}

pub(super) async fn load_and_check(dir: &Dir, release: Release, settings: Settings) -> Vec<Check> {
    // Other checks have said what is wrong with the CA or the disk.
    let (Ok(authority), Ok(runtime)) = (read_authority(dir), Runtime::new(dir.join("compiled")))
    else {
        return Vec::new();
    };
    let check_one = async |(source, config): (Source, ProviderConfig)| {
        let Code::AtHand(code, label) = source.read(release.builtins, &config.plugin) else {
            let message = "its code is in the cluster, so only a running agent can check it";
            return Check::warning(PROVIDER, message, "start the agent")
                .about(provider_label(&config));
        };
        let load = async {
            let loaded =
                runtime.load_provider(config.clone(), &authority.cluster_id(), &code?).await;
            loaded.map_err(|error| format!("{label} {error}"))
        };
        check(&config, load.await.as_ref().map_err(String::clone)).await
    };
    let providers = settings.hosts.into_iter().flat_map(|host| host.providers);
    warn_if_no_providers(join_all(providers.map(&check_one)).await)
}

fn warn_if_no_providers(mut checks: Vec<Check>) -> Vec<Check> {
    if checks.is_empty() {
        let mend = "install one, such as QEMU, add it to agent.toml, and run `shoal reload`";
        checks.push(Check::warning(PROVIDER, "there is none, so this host runs no VMs", mend));
    }
    checks
}

fn provider_label(config: &ProviderConfig) -> String {
    format!("{}/{}", config.host, config.name)
}

async fn check(config: &ProviderConfig, plugin: Result<&ProviderPlugin, String>) -> Check {
    let section = &config.access.section;
    let denial = plugin.as_ref().ok().and_then(|plugin| plugin.last_denial());
    let ask = async {
        let plugin = plugin.map_err(|cause| {
            (format!("it does not load: {cause}"), format!("mend `plugin` under {section}"))
        })?;
        let answers = async { Ok((plugin.describe().await?, plugin.list().await?.len())) };
        answers.await.map_err(|fault: ProviderError| {
            let mend = match plugin.fronts_offer() {
                true => format!("ask the lender; if the offer has ended, remove {section}"),
                false => format!("mend its back end, or {section}"),
            };
            (format!("it is not ready: {fault}"), mend)
        })
    };
    let check = match ask.await {
        Err((message, mend)) => {
            Check::fault(PROVIDER, message, format!("{mend}; then run `shoal reload`"))
        }
        Ok(_) if denial.is_some() => Check::warning(
            PROVIDER,
            format!("a call was denied: {}", denial.unwrap_or_default()),
            "grant that if it should be allowed, and either way run `shoal reload`",
        ),
        Ok((description, _)) if is_emulating(config, &description) => Check::warning(
            PROVIDER,
            format!("{}: without hardware virtualisation, guests are slow", description.backend),
            "turn it on in the firmware, and on Linux put the agent's user in the group kvm",
        ),
        Ok((description, vms)) => {
            Check::ok(PROVIDER, format!("{}, with {}", description.backend, plural(vms, "VM")))
        }
    };
    check.about(provider_label(config))
}

/// Whether a provider runs guests here without hardware virtualisation. One that runs no program
/// here has its guests elsewhere.
fn is_emulating(config: &ProviderConfig, description: &Description) -> bool {
    !config.access.grants.programs.is_empty()
        && !description.simulated
        && !description.features.iter().any(|feature| feature == ACCELERATED)
        && !shoal_os::machine::has_virtualization()
}
