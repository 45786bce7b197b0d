//! `options.flintlock`, as the user wrote it.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::wire::Link;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) kernel: Option<File>,
    pub(crate) initrd: Option<File>,
    /// A table, or text.
    pub(crate) kernel_cmdline: Value,
    pub(crate) root_volume: Volume,
    pub(crate) volumes: Vec<Volume>,
    pub(crate) interfaces: Option<Vec<Interface>>,
    pub(crate) hypervisor: Option<Hypervisor>,
    pub(crate) guest_agent: bool,
}

/// A file in an OCI image.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) image: String,
    pub(crate) filename: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Volume {
    pub(crate) id: Option<String>,
    pub(crate) image: Option<String>,
    pub(crate) read_only: bool,
    pub(crate) mount_point: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Interface {
    pub(crate) device: Option<String>,
    #[serde(rename = "type")]
    pub(crate) link: Option<Link>,
    pub(crate) mac: Option<String>,
    pub(crate) address: Option<String>,
    pub(crate) gateway: Option<String>,
    pub(crate) nameservers: Vec<IpAddr>,
    pub(crate) bridge: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Hypervisor {
    #[default]
    Firecracker,
    #[serde(alias = "cloud-hypervisor")]
    CloudHypervisor,
}

impl Hypervisor {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Firecracker => "firecracker",
            Self::CloudHypervisor => "cloudhypervisor",
        }
    }
}
