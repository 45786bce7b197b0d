//! Reads `agent.toml` and checks it whole. Relative paths in it start from its directory.

mod address;
mod file;
mod starter;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use shoal_model::document::{Document, Invalid, typed};
use shoal_model::{Count, HostSettings, Memory, Name, Size};
use shoal_runtime::{Access, ProviderConfig, Secret};

use crate::Dir;
use file::{AgentFile, HostKeys, ProviderKeys};
pub(crate) use starter::starter;
pub use starter::{Choices, provider_section};

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) name: Name,
    pub(crate) listen: SocketAddr,
    /// Where others dial, as `host:port`.
    pub(crate) address: String,
    /// The agent's own machine first, then its remotes.
    pub(crate) hosts: Vec<HostConfig>,
}

#[derive(Debug)]
pub(crate) struct HostConfig {
    pub(crate) name: Name,
    pub(crate) remote: bool,
    pub(crate) settings: HostSettings,
    pub(crate) capacity: BTreeMap<String, u64>,
    pub(crate) providers: Vec<(Source, ProviderConfig)>,
}

/// Where a provider's code is. Its grants go to that code and no other.
#[derive(Debug)]
pub(crate) enum Source {
    Builtin,
    File(PathBuf),
}

impl Settings {
    pub(crate) fn load(dir: &Dir) -> Result<Self> {
        let path = dir.config_path();
        Self::parse(
            dir,
            &std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?,
        )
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
        let address = address::advertised(file.advertise.as_deref(), listen)
            .map_err(|cause| Invalid::at(["advertise"], cause))?;
        let mut machine = host(name.clone(), false, file.take_host_keys())?;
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
        Ok(Self { name, listen, address, hosts })
    }

    /// Refuses a provider that names no built-in. One whose file is missing only fails to load.
    pub(crate) fn check_plugins(&self, dir: &Dir, builtins: &[crate::Builtin]) -> Result<()> {
        for (source, config) in self.hosts.iter().flat_map(|host| &host.providers) {
            if let Source::Builtin = source {
                crate::Builtin::find(builtins, shoal_runtime::Kind::Provider, &config.plugin)
                    .map_err(|cause| {
                        anyhow::anyhow!(
                            "{}: [{}]: {cause}",
                            dir.config_path().display(),
                            config.access.section
                        )
                    })?;
            }
        }
        Ok(())
    }
}

fn host(name: Name, remote: bool, keys: HostKeys) -> Result<HostConfig, Invalid> {
    let HostKeys { control_plane_allowed, storage_classes, labels, capacity, defaults, prices } =
        keys;
    let control_plane_allowed = control_plane_allowed.unwrap_or(true);
    let prices = prices.into_iter().map(|(resource, price)| (resource, price.0)).collect();
    let settings =
        HostSettings { labels, defaults, prices, storage_classes, control_plane_allowed };
    settings.check()?;
    let amount = |(key, value): (String, Value)| {
        let amount = match &*key {
            "memory" | "memory_mib" => {
                typed(value).map(|Memory(size)| ("memory_mib".into(), size.mib))
            }
            "disk" => typed(value).map(|size: Size| ("disk_mib".into(), size.mib)),
            // As a custom resource it would be accepted, and the real one detected instead.
            slip if slip != "cpu"
                && ["cpu", "cpus", "mem", "memory", "disk"].contains(&&*slip.to_lowercase()) =>
            {
                Err(Invalid::whole("did you mean `cpu`, `memory` or `disk`?"))
            }
            _ => typed(value).map(|Count(count)| (key.clone(), count)),
        };
        amount.map_err(|fault| fault.under(&["capacity", &key]))
    };
    let capacity = capacity.into_iter().map(amount).collect::<Result<_, _>>()?;
    Ok(HostConfig { name, remote, settings, capacity, providers: Vec::new() })
}

fn provider(
    dir: &Dir,
    host: &Name,
    [table, key]: [&str; 2],
    keys: ProviderKeys,
) -> Result<(Source, ProviderConfig), Invalid> {
    let ProviderKeys { plugin, settings, mut secrets, mut allow, env, mut tls, proxy } = keys;
    let plugin = plugin.unwrap_or_else(|| key.to_owned());
    let (source, stem) = match plugin.contains('/') || plugin.to_lowercase().ends_with(".wasm") {
        true => (
            Source::File(dir.join(&plugin)),
            Path::new(&plugin).file_stem().unwrap_or_default().to_string_lossy(),
        ),
        false => (Source::Builtin, plugin.as_str().into()),
    };
    let named = |text: &str| text.parse::<Name>().map_err(|cause| Invalid::at(["plugin"], cause));
    let plugin = named(&stem)?;
    let name = if table == "remotes" { plugin.clone() } else { named(key)? };
    if tls.cert.is_some() != tls.key.is_some() {
        return Err(Invalid::at(["tls"], "give both `cert` and `key`, or neither"));
    }
    if proxy.as_ref().is_some_and(|proxy| {
        !proxy.parse::<http::Uri>().is_ok_and(|uri| uri.scheme_str() == Some("http"))
    }) {
        return Err(Invalid::at(["proxy"], "write it like http://proxy.example:3128"));
    }
    let secret_files = secrets.values_mut().filter_map(|secret| match secret {
        Secret::File(path) => Some(path),
        Secret::Env(_) => None,
    });
    for path in [&mut tls.ca, &mut tls.cert, &mut tls.key].into_iter().flatten().chain(secret_files)
    {
        *path = dir.join(&path);
    }
    for path in
        allow.programs.iter_mut().chain(&mut allow.sockets).filter(|path| path.contains('/'))
    {
        *path = dir.join(&path).to_string_lossy().into_owned();
    }
    let config = ProviderConfig {
        folder: dir.join("providers").join(&**host).join(&*name),
        image_dirs: image_dirs(&settings)?.iter().map(|path| dir.join(path)).collect(),
        access: Access { section: format!("{table}.{}", toml_key(key)), grants: allow, tls, proxy },
        host: host.clone(),
        name,
        plugin,
        settings,
        env,
        secrets,
    };
    Ok((source, config))
}

/// The one setting that the agent reads too, since it is what enforces it.
fn image_dirs(settings: &Map<String, Value>) -> Result<Vec<PathBuf>, Invalid> {
    let Some(folders) = settings.get("image_dirs") else { return Ok(Vec::new()) };
    serde_json::from_value(folders.clone())
        .map_err(|_| Invalid::at(["settings", "image_dirs"], "expected a list of folders"))
}

fn toml_key(key: &str) -> String {
    if key.contains(['.', ':']) { format!("\"{key}\"") } else { key.to_owned() }
}
