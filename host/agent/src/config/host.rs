//! One host in `agent.toml`: the agent's own machine, or a remote.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use shoal_model::document::Invalid;
use shoal_model::{HostSettings, Name, read_amounts};
use shoal_runtime::ProviderConfig;

use super::capacity::{self, GivenDefaults};
use super::file::HostKeys;
use super::provider::Source;

#[derive(Debug)]
pub(crate) struct HostConfig {
    pub(crate) name: Name,
    pub(crate) remote: bool,
    pub(crate) settings: HostSettings,
    pub(crate) capacity: BTreeMap<String, u64>,
    pub(crate) providers: Vec<(Source, ProviderConfig)>,
    given_defaults: GivenDefaults,
}

impl HostConfig {
    /// Fills in what `agent.toml` leaves out for the agent's own machine, whose disks go in `dir`.
    pub(crate) fn detect_capacity(&mut self, dir: &Path) -> Result<()> {
        for (resource, detected) in capacity::detect(dir)? {
            self.capacity.entry(resource.into()).or_insert(detected);
        }
        self.settings.defaults = self.given_defaults.within(&self.capacity);
        Ok(())
    }
}

pub(super) fn parse_host(name: Name, remote: bool, keys: HostKeys) -> Result<HostConfig, Invalid> {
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
