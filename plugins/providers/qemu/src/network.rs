//! A guest's one network interface, and what it may reach through it.

use shoal_sdk::agent::{GuestJob, HostAccess, notes};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::plan::Options;
use crate::ports::Forward;
use crate::{Qemu, bridge};

/// The note that a VM has booted behind the firewall, and so must never boot without it.
const GUARDED: &str = "guarded";

pub(crate) enum Network {
    /// QEMU's user-mode network, in which the guest's connections are QEMU's own.
    User { reach: NetworkAccess, forwards: Vec<Forward> },
    /// A port on the host's bridge of this name.
    Bridge(String),
}

/// What a guest on the user-mode network may connect to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NetworkAccess {
    Nothing,
    Internet,
    Outside,
    OutsideAndHost,
}

impl Network {
    /// The network that the VM asks for. This reads only the VM's options, since a guest keeps
    /// running after its boot files have gone.
    pub(crate) fn of(settings: &Qemu, vm: &Vm) -> Result<Self> {
        let Options { isolated, host_access, lan, bridge, ports, .. } = vm.options()?;
        let forwards = Forward::parse_all(&ports)?;
        let refuse = |option: &str, why| Err(Error::invalid(&format!("options.{option}"), why));
        if lan == Some(false) && (bridge.is_some() || host_access == Some(true)) {
            return refuse("lan", "a guest with `bridge` or `host_access` is on it; choose one");
        } else if lan == Some(true) && isolated {
            return refuse("lan", "an `isolated` guest reaches nothing; choose one");
        }
        // A lent VM does not get the access that a host gives its own cluster's guests by default.
        let has_lan = lan.unwrap_or(!vm.is_lent() || host_access == Some(true));
        let has_host = host_access.unwrap_or(settings.host_access && !vm.is_lent());
        let reach = match (bridge, isolated, host_access) {
            (_, true, Some(true)) => {
                return refuse("host_access", "an `isolated` guest reaches nothing; choose one");
            }
            (Some(_), true, _) => {
                return refuse("bridge", "an `isolated` guest reaches nothing; choose one");
            }
            (Some(_), _, Some(_)) => {
                let why = "the host's own firewall decides that on a `bridge`; leave it out";
                return refuse("host_access", why);
            }
            (Some(_), ..) if !forwards.is_empty() => {
                return refuse("ports", "a guest on a `bridge` has its own address; leave it out");
            }
            (Some(name), ..) => return Ok(Self::Bridge(name)),
            (None, true, _) => NetworkAccess::Nothing,
            (None, false, _) if !has_lan => NetworkAccess::Internet,
            (None, false, _) if has_host => NetworkAccess::OutsideAndHost,
            (None, false, _) => NetworkAccess::Outside,
        };
        Ok(Self::User { reach, forwards })
    }

    /// Refuses a VM that this host cannot give the network that it asks for.
    pub(crate) fn check(&self, settings: &Qemu, vm: &Vm) -> Result<()> {
        match self {
            Self::Bridge(name) => bridge::check(settings, name),
            Self::User { reach: NetworkAccess::Internet | NetworkAccess::Outside, .. }
                if !vm.has_run =>
            {
                GuestJob::check_firewall()
                    .map_err(|lack| Error::invalid("options", no_firewall_message(&lack)))
            }
            Self::User { .. } => Ok(()),
        }
    }

    /// Whether a guest that has not asked for its host's loopback reaches it all the same.
    pub(crate) fn is_unguarded(&self, vm: &Vm) -> Result<bool> {
        let wants_guard = matches!(
            self,
            Self::User { reach: NetworkAccess::Internet | NetworkAccess::Outside, .. }
        );
        Ok(wants_guard && !was_guarded(vm)?)
    }

    /// The filter for this boot's QEMU.
    pub(crate) fn firewall(&self, vm: &Vm) -> Result<Option<HostAccess>> {
        let Self::User { reach, .. } = self else { return Ok(None) };
        let was_guarded = was_guarded(vm)?;
        match (reach, GuestJob::check_firewall()) {
            (NetworkAccess::Nothing, _) | (NetworkAccess::OutsideAndHost, Err(_)) => Ok(None),
            (NetworkAccess::OutsideAndHost, Ok(())) => Ok(Some(HostAccess::Open)),
            (NetworkAccess::Internet | NetworkAccess::Outside, Ok(())) => {
                if !was_guarded {
                    notes::set(vm, GUARDED, &true)?;
                }
                let has_lan = *reach == NetworkAccess::Outside;
                Ok(Some(if has_lan { HostAccess::Closed } else { HostAccess::InternetOnly }))
            }
            // Let a VM that has always run with no firewall boot again. Its options cannot change,
            // so refusing it would cost its disk.
            (_, Err(_)) if vm.has_run && !was_guarded => Ok(None),
            (_, Err(lack)) => Err(Error::Failed(no_firewall_message(&lack))),
        }
    }

    /// QEMU's flags, each with its value.
    pub(crate) fn arguments(&self, settings: &Qemu, vm: &Vm) -> Vec<(&'static str, String)> {
        const DEVICE: &str = "virtio-net-pci,netdev=net,romfile=";
        match self {
            Self::Bridge(name) => {
                let device = ("-device", format!("{DEVICE},mac={}", bridge::mac_text(vm)));
                bridge::arguments(name).into_iter().chain([device]).collect()
            }
            Self::User { reach, forwards } => {
                let restrict = if *reach == NetworkAccess::Nothing { "on" } else { "off" };
                let rule =
                    |port: &Forward| format!(",hostfwd={}", port.rule(settings.ports_address));
                let rules: String = forwards.iter().map(rule).collect();
                vec![
                    ("-netdev", format!("user,id=net,restrict={restrict}{rules}")),
                    ("-device", DEVICE.into()),
                ]
            }
        }
    }
}

fn was_guarded(vm: &Vm) -> Result<bool> {
    Ok(notes::get(vm, GUARDED)?.unwrap_or(false))
}

fn no_firewall_message(lack: &str) -> String {
    format!(
        "this host cannot keep a guest from its loopback, since {lack}; set \
         `options.qemu.isolated`, or `options.qemu.host_access` to open the loopback and the LAN"
    )
}
