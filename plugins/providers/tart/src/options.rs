//! A VM's `options.tart`: what each may be, and which tart it needs.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use shoal_sdk::json;
use shoal_sdk::provider::{Error, Result, Vm};

use crate::cli::{Os, Version};
use crate::exposed::ExposedPort;
use crate::extra_disks::ExtraDisk;

/// In Softnet's lists, the Mac's own address on the guests' network.
const HOST_ALIAS: &str = "@host";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) os: Os,
    pub(crate) headless: Option<bool>,
    softnet: Option<bool>,
    pub(crate) softnet_allow: Vec<String>,
    pub(crate) softnet_block: Vec<String>,
    pub(crate) softnet_expose: Vec<ExposedPort>,
    pub(crate) bridged: Option<String>,
    pub(crate) nested: bool,
    pub(crate) suspendable: bool,
    pub(crate) random_serial: bool,
    /// tart cannot set a guest up, so its SSH server is wherever the image put it.
    pub(crate) ssh_port: Option<NonZeroU16>,
    pub(crate) disks: Vec<ExtraDisk>,
    pub(crate) root_disk: RootDisk,
    pub(crate) rosetta: bool,
    pub(crate) display: Option<String>,
    pub(crate) vnc: bool,
    pub(crate) serial_console: bool,
    /// `no_audio` and `no_clipboard` can only decline what the host's settings share.
    pub(crate) no_audio: bool,
    pub(crate) no_clipboard: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RootDisk {
    sync: Option<SyncMode>,
    caching: Option<Caching>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum SyncMode {
    None,
    Fsync,
    Full,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Caching {
    Automatic,
    Cached,
    Uncached,
}

impl RootDisk {
    /// As `--root-disk-opts` takes them.
    pub(crate) fn words(&self) -> Vec<String> {
        let given = [("sync", json!(self.sync)), ("caching", json!(self.caching))];
        given.iter().filter_map(|(key, word)| Some(format!("{key}={}", word.as_str()?))).collect()
    }
}

fn refuse<T>(option: &str, why: impl std::fmt::Display) -> Result<T> {
    Err(Error::invalid(&format!("options.{option}"), why.to_string()))
}

impl Options {
    pub(crate) fn checked(vm: &Vm) -> Result<Self> {
        let mut options: Self = vm.options()?;
        // tart's shared network would let a borrower into the lender's LAN.
        options.softnet.get_or_insert(vm.is_lent() && options.bridged.is_none());
        options.check_network()?;
        options.check_devices()?;
        Ok(options)
    }

    pub(crate) fn uses_softnet(&self) -> bool {
        self.softnet == Some(true)
            || !self.softnet_allow.is_empty()
            || !self.softnet_block.is_empty()
            || !self.softnet_expose.is_empty()
    }

    /// Refuses an option that this host's tart lacks. tart is asked only if one may be too new.
    pub(crate) fn check_version(&self) -> Result<()> {
        let has_unit = self.display.as_ref().is_some_and(|size| size.contains('p'));
        let needs = [
            ("nested", self.nested, [2, 20, 0]),
            ("root_disk.caching", self.root_disk.caching.is_some(), [2, 21, 0]),
            ("softnet_expose", !self.softnet_expose.is_empty(), [2, 23, 0]),
            ("softnet_block", !self.softnet_block.is_empty(), [2, 30, 0]),
            ("display", has_unit, [2, 30, 0]),
        ];
        for (option, _, oldest) in needs.into_iter().filter(|(_, is_used, _)| *is_used) {
            let version = Version::recent()?;
            if let Some(oldest) = version.lacks(oldest) {
                let why =
                    format!("it needs tart {oldest}, and this host has {version}; upgrade it");
                return refuse(option, why);
            }
        }
        Ok(())
    }

    fn check_network(&self) -> Result<()> {
        for (option, networks) in
            [("softnet_allow", &self.softnet_allow), ("softnet_block", &self.softnet_block)]
        {
            if let Some(odd) = networks.iter().find(|it| !is_ipv4_cidr(it) && *it != HOST_ALIAS) {
                let advice = "write it like 192.0.2.0/24, or @host for the Mac";
                return refuse(option, format!("{odd:?} is not an IPv4 network; {advice}"));
            }
        }
        for (at, ExposedPort { host, .. }) in self.softnet_expose.iter().enumerate() {
            if self.softnet_expose[..at].iter().any(|earlier| earlier.host == *host) {
                return refuse("softnet_expose", format!("port {host} is there twice; keep one"));
            }
        }
        match &self.bridged {
            Some(name) if name.trim().is_empty() || name.contains(char::is_control) => {
                refuse("bridged", "name one of the host's interfaces, such as en0")
            }
            Some(_) if self.uses_softnet() => {
                refuse("bridged", "a bridged guest cannot use Softnet too; choose one")
            }
            _ => Ok(()),
        }
    }

    fn check_devices(&self) -> Result<()> {
        if let Some(odd) = self.display.as_ref().filter(|size| !is_valid_display_size(size)) {
            return refuse("display", format!("{odd:?} is no size; write it like 1920x1080"));
        }
        if self.vnc && self.headless == Some(false) {
            return refuse("vnc", "it takes the place of the window; leave `headless` out");
        }
        let for_linux = [
            ("nested", self.nested),
            ("rosetta", self.rosetta),
            ("serial_console", self.serial_console),
        ];
        let for_macos = [("suspendable", self.suspendable), ("random_serial", self.random_serial)];
        let (foreign, why) = match self.os {
            Os::Darwin => {
                (&for_linux[..], "it is for Linux guests; if this is one, set `os` to `linux`")
            }
            Os::Linux => (&for_macos[..], "it is for macOS guests; leave it out"),
        };
        foreign.iter().find(|(_, is_on)| *is_on).map_or(Ok(()), |(option, _)| refuse(option, why))
    }
}

fn is_ipv4_cidr(text: &str) -> bool {
    text.split_once('/').is_some_and(|(address, bits)| {
        let is_prefix = !bits.starts_with('+') && bits.parse::<u8>().is_ok_and(|bits| bits <= 32);
        is_prefix && address.parse::<Ipv4Addr>().is_ok()
    })
}

/// Checks a display size, since tart silently keeps the old size if it cannot parse the new.
fn is_valid_display_size(text: &str) -> bool {
    let size = text.strip_suffix("px").or(text.strip_suffix("pt")).unwrap_or(text);
    let sides = size.split_once('x').map(<[&str; 2]>::from);
    sides.is_some_and(|sides| sides.iter().all(|side| side.parse::<NonZeroU16>().is_ok()))
}
