//! Reads `agent.toml` and checks it whole. Relative paths in it start from its directory.

mod address;
mod capacity;
mod file;
mod provider;
mod starter;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use shoal_model::document::{Document, Invalid};
use shoal_model::plugin::Kind;
use shoal_model::{HostSettings, Name, read_amounts};
use shoal_runtime::ProviderConfig;

use crate::Dir;
use capacity::GivenDefaults;
use file::{AgentFile, HostKeys};
pub(crate) use provider::Source;
use provider::provider;
pub use provider::provider_from;
pub(crate) use starter::starter;
pub use starter::{Choices, provider_section};

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) identity: Identity,
    /// Where others dial, as `host:port`. None if it is outbound only.
    pub(crate) address: Option<String>,
    /// The agent's own machine first, then its remotes.
    pub(crate) hosts: Vec<HostConfig>,
    pub(crate) hooks: BTreeMap<Name, Vec<String>>,
}

/// The keys that a running agent cannot change.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) name: Name,
    pub(crate) listen: SocketAddr,
    advertise: Option<String>,
    outbound_only: bool,
}

impl Identity {
    pub(crate) fn differs_from(&self, other: &Self) -> Option<&'static str> {
        let keys = [
            ("name", self.name != other.name),
            ("listen", self.listen != other.listen),
            ("advertise", self.advertise != other.advertise),
            ("outbound_only", self.outbound_only != other.outbound_only),
        ];
        keys.into_iter().find_map(|(key, differs)| differs.then_some(key))
    }
}

#[derive(Debug)]
pub(crate) struct HostConfig {
    pub(crate) name: Name,
    pub(crate) remote: bool,
    pub(crate) settings: HostSettings,
    pub(crate) capacity: BTreeMap<String, u64>,
    pub(crate) providers: Vec<(Source, ProviderConfig)>,
    given_defaults: GivenDefaults,
}

impl Settings {
    pub(crate) fn load(dir: &Dir) -> Result<Self> {
        let path = dir.config_path();
        let bytes = shoal_os::files::read_at_most(&path, shoal_model::document::MAX_DOCUMENT_BYTES);
        Self::parse(dir, &bytes.with_context(|| format!("cannot read {}", path.display()))?)
    }

    pub(crate) fn parse(dir: &Dir, bytes: &[u8]) -> Result<Self> {
        let document = Document::parse(&dir.config_path().to_string_lossy(), bytes)?;
        Ok(Self::check(dir, document.read()?).map_err(|fault| document.blame(0, fault))?)
    }

    fn check(dir: &Dir, mut file: AgentFile) -> Result<Self, Invalid> {
        // A machine's own name may change, and a member's may not.
        let name = file.name.take().or_else(|| dir.joined_name().ok().filter(|_| dir.is_member()));
        let name = name
            .map_or_else(starter::machine_name, Ok)
            .map_err(|cause| Invalid::at(["name"], cause))?;
        let listen = address::listen(file.listen.as_deref())
            .map_err(|cause| Invalid::at(["listen"], cause))?;
        let outbound_only = file.outbound_only;
        let address = (!outbound_only)
            .then(|| address::advertised(file.advertise.as_deref(), listen))
            .transpose()
            .map_err(|cause| Invalid::at(["advertise"], cause))?;
        let mut machine = host(name.clone(), false, file.take_host_keys())?;
        machine.settings.host_dirs = file.host_dirs;
        machine.settings.check()?;
        for (hook, argv) in &mut file.hooks {
            let program = argv
                .first_mut()
                .ok_or_else(|| Invalid::at(["hooks", hook], "give a program and its arguments"))?;
            if program.contains('/') {
                *program = dir.join(&program).to_string_lossy().into_owned();
            }
        }
        for (key, keys) in file.providers {
            let section = ["providers", &key];
            machine
                .providers
                .push(provider(dir, &name, section, keys).map_err(|fault| fault.under(&section))?);
        }
        let mut hosts = vec![machine];
        for (key, keys) in file.remotes {
            let (section, (host_keys, provider_keys)) = (["remotes", &key], keys.split());
            if key == name {
                return Err(Invalid::at(
                    section,
                    "this is the agent's own name; give the remote another",
                ));
            }
            let mut remote =
                host(key.clone(), true, host_keys).map_err(|fault| fault.under(&section))?;
            remote.providers.push(
                provider(dir, &key, section, provider_keys)
                    .map_err(|fault| fault.under(&section))?,
            );
            hosts.push(remote);
        }
        // They run where the agent does, so they serve its remotes too.
        hosts
            .iter_mut()
            .for_each(|host| host.settings.hooks = file.hooks.keys().cloned().collect());
        Ok(Self {
            hooks: file.hooks,
            identity: Identity { name, listen, advertise: file.advertise, outbound_only },
            address,
            hosts,
        })
    }

    /// Refuses a provider that names no built-in. One whose file is missing only fails to load.
    pub(crate) fn check_plugins(&self, dir: &Dir, builtins: &[crate::Builtin]) -> Result<()> {
        for (source, config) in self.hosts.iter().flat_map(|host| &host.providers) {
            if let Source::Builtin = source {
                crate::Builtin::find(builtins, Kind::Provider, &config.plugin).map_err(
                    |cause| {
                        anyhow::anyhow!(
                            "{}: {}: {cause}",
                            dir.root().display(),
                            config.access.section
                        )
                    },
                )?;
            }
        }
        Ok(())
    }
}

fn host(name: Name, remote: bool, keys: HostKeys) -> Result<HostConfig, Invalid> {
    let HostKeys {
        arch,
        control_plane_allowed,
        storage_classes,
        labels,
        capacity,
        defaults,
        prices,
    } = keys;
    let control_plane_allowed = control_plane_allowed.unwrap_or(true);
    let prices = prices.into_iter().map(|(resource, price)| (resource, price.0)).collect();
    let settings = HostSettings {
        arch: arch.or_else(|| std::env::consts::ARCH.parse().ok().filter(|_| !remote)),
        labels,
        defaults: defaults.within(&BTreeMap::new()),
        prices,
        storage_classes,
        control_plane_allowed,
        ..HostSettings::default()
    };
    settings.check()?;
    let capacity = read_amounts("capacity", capacity)?;
    Ok(HostConfig {
        name,
        remote,
        settings,
        capacity,
        providers: Vec::new(),
        given_defaults: defaults,
    })
}

/// Why a hook's program cannot be run.
pub(crate) fn hook_fault((hook, argv): (&Name, &Vec<String>)) -> Option<String> {
    let program = argv.first()?;
    let obstacle = shoal_os::process::obstacle_to(program.as_ref())?;
    Some(format!("the hook {hook} runs {program}, which {obstacle}"))
}
