//! The whole of `agent.toml`, checked.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use shoal_model::Name;
use shoal_model::document::{Document, Invalid};
use shoal_model::plugin::Kind;

use super::address::{self, host_of};
use super::file::AgentFile;
use super::host::{HostConfig, parse_host};
use super::provider::{Source, parse_provider};
use crate::dir::{Dir, URL};
use crate::release::Builtin;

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
    pub(super) outbound_only: bool,
}

impl Identity {
    pub(crate) fn first_differing_key(&self, other: &Self) -> Option<&'static str> {
        let keys = [
            ("name", self.name != other.name),
            ("listen", self.listen != other.listen),
            ("advertise", self.advertise != other.advertise),
            ("outbound_only", self.outbound_only != other.outbound_only),
        ];
        keys.into_iter().find_map(|(key, differs)| differs.then_some(key))
    }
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
        let name =
            name.map_or_else(machine_name, Ok).map_err(|cause| Invalid::at(["name"], cause))?;
        let listen = address::parse_listen_address(file.listen.as_deref())
            .map_err(|cause| Invalid::at(["listen"], cause))?;
        let outbound_only = file.outbound_only;
        let address = (!outbound_only)
            .then(|| address::advertised_address(file.advertise.as_deref(), listen))
            .transpose()
            .map_err(|cause| Invalid::at(["advertise"], cause))?;
        let mut machine = parse_host(name.clone(), false, file.take_host_keys())?;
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
            machine.providers.push(
                parse_provider(dir, &name, section, keys).map_err(|fault| fault.under(&section))?,
            );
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
                parse_host(key.clone(), true, host_keys).map_err(|fault| fault.under(&section))?;
            remote.providers.push(
                parse_provider(dir, &key, section, provider_keys)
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
    pub(crate) fn check_plugins(&self, dir: &Dir, builtins: &[Builtin]) -> Result<()> {
        for (source, config) in self.hosts.iter().flat_map(|host| &host.providers) {
            if let Source::Builtin = source {
                Builtin::find(builtins, Kind::Provider, &config.plugin).map_err(|cause| {
                    anyhow::anyhow!("{}: {}: {cause}", dir.root().display(), config.access.section)
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn local_url(&self) -> String {
        let ip = match self.identity.listen.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("https://{}", SocketAddr::new(ip, self.identity.listen.port()))
    }

    /// Every name and address by which a client may reach this agent, for its certificate.
    pub(crate) fn reachable_as(&self) -> Vec<String> {
        let mut ips =
            vec![self.identity.listen.ip(), Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        if self.identity.listen.ip().is_unspecified() {
            ips.extend(shoal_os::machine::addresses());
        }
        let names = [
            host_of(
                self.address.as_ref().or(self.identity.advertise.as_ref()).map_or("", |one| one),
            ),
            "localhost",
            &self.identity.name,
            &shoal_os::machine::hostname(),
        ]
        .map(str::to_owned);
        let mut all: Vec<_> = names.into_iter().chain(ips.iter().map(IpAddr::to_string)).collect();
        all.retain(|name| ServerName::try_from(name.as_str()).is_ok());
        all.sort_unstable();
        all.dedup();
        all
    }
}

impl Dir {
    /// Where this directory's agent is reached from its own machine, by `agent.toml`.
    pub fn local_url(&self) -> Result<String> {
        Ok(Settings::load(self)?.local_url())
    }

    /// Where its agent last listened, and then [`Self::local_url`]. Both are tried, because
    /// `agent.toml` may have been changed or broken since the agent started.
    pub fn local_urls(&self) -> Result<Vec<String>> {
        let next = self.local_url();
        let Ok(last) = self.read(URL) else { return Ok(vec![next?]) };
        let next = next.ok().filter(|next| *next != last);
        Ok([last].into_iter().chain(next).collect())
    }
}

pub(super) fn machine_name() -> Result<Name, String> {
    let hostname = shoal_os::machine::hostname();
    let short = hostname.split('.').next().unwrap_or_default();
    short.parse().map_err(|cause| format!("the machine's name will not do: {cause}"))
}

/// Why a hook's program cannot be run.
pub(crate) fn hook_fault((hook, argv): (&Name, &Vec<String>)) -> Option<String> {
    let program = argv.first()?;
    let obstacle = shoal_os::process::obstacle_to(program.as_ref())?;
    Some(format!("the hook {hook} runs {program}, which {obstacle}"))
}
