//! A server, as Nova shows it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shoal_sdk::provider::{Owned, Report, State, Vm};

use crate::{api, owner, quota};

/// Keys of a server's metadata.
pub(crate) mod key {
    pub(crate) const CPU: &str = "shoal:cpu";
    pub(crate) const MEMORY_MIB: &str = "shoal:memory_mib";
    pub(crate) const GROUP: &str = "shoal:group";
    pub(crate) const NETWORK: &str = "shoal:network";
    pub(crate) const NETWORK_ID: &str = "shoal:network_id";
    pub(crate) const FLOATING_IP: &str = "shoal:floating_ip";
    /// The image's id, noted on each server with volumes, since Nova shows none for a volume boot.
    pub(crate) const IMAGE: &str = "shoal:image";
    /// The image's minimum memory, which a resize must respect even if the image has gone.
    pub(crate) const MIN_RAM: &str = "shoal:min_ram";
    pub(crate) const BOOT_VOLUME_GIB: &str = "shoal:boot_volume_gib";
}

/// What the hypervisor last said of the guest, which an ERROR in `status` does not change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Power {
    On,
    Off,
    /// Paused, suspended or not known.
    Unclear,
}

/// The keys that note the size which a server was given for a VM.
pub(crate) fn size_metadata(vm: &Vm, boot_volume_gib: Option<u64>) -> Value {
    let mut metadata =
        json!({ key::CPU: vm.cpu.to_string(), key::MEMORY_MIB: vm.memory_mib.to_string() });
    if let Some(gib) = boot_volume_gib {
        metadata[key::BOOT_VOLUME_GIB] = gib.to_string().into();
    }
    metadata
}

/// A server in Nova's replies. Only `id` is sure to be there: a server in a cell that is down has
/// little else.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Server {
    pub(crate) id: String,
    pub(crate) status: String,
    pub(crate) created: String,
    /// What Nova is doing to the server, while `status` still shows the earlier state.
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub(crate) task: Option<String>,
    #[serde(rename = "OS-EXT-STS:power_state")]
    power_state: Option<u8>,
    /// None until it has booted.
    #[serde(rename = "OS-SRV-USG:launched_at")]
    pub(crate) launched_at: Option<String>,
    #[serde(rename = "hostId")]
    pub(crate) host_id: String,
    pub(crate) tags: Vec<String>,
    pub(crate) flavor: Size,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    metadata: BTreeMap<String, String>,
    /// An object, or `""` for a server on a volume.
    image: Value,
    addresses: BTreeMap<String, Vec<Address>>,
    fault: Option<Fault>,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    pub(crate) volumes: Vec<Attached>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Attached {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) delete_on_termination: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Size {
    pub(crate) vcpus: u64,
    pub(crate) ram: u64,
    pub(crate) disk: u64,
    pub(crate) original_name: String,
}

#[derive(Clone, Deserialize, Serialize)]
struct Address {
    addr: String,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Fault {
    message: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AddressKind {
    Fixed,
    Floating,
}

impl fmt::Display for AddressKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fixed => "fixed",
            Self::Floating => "floating",
        })
    }
}

impl Server {
    pub(crate) fn uid(&self) -> Option<&str> {
        self.tags.iter().find_map(|tag| tag.strip_prefix(owner::VM_TAG))
    }

    pub(crate) fn noted(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    pub(crate) fn noted_count(&self, key: &str) -> Option<u64> {
        self.noted(key)?.parse().ok()
    }

    /// The CPUs and memory of the VM that it was last sized for.
    pub(crate) fn admitted(&self) -> Option<(u64, u64)> {
        self.noted_count(key::CPU).zip(self.noted_count(key::MEMORY_MIB))
    }

    pub(crate) fn is_on_volume(&self) -> bool {
        self.noted(key::BOOT_VOLUME_GIB).is_some()
    }

    pub(crate) fn disk_gib(&self) -> u64 {
        self.noted_count(key::BOOT_VOLUME_GIB).unwrap_or(self.flavor.disk)
    }

    pub(crate) fn has_volumes(&self) -> bool {
        self.noted(key::IMAGE).is_some() && !self.volumes.is_empty()
    }

    pub(crate) fn has_volume(&self, id: &str) -> bool {
        self.volumes.iter().any(|volume| volume.id == id)
    }

    /// The floating address that shoal allocated for it.
    pub(crate) fn allocated_address(&self) -> Option<IpAddr> {
        self.noted(key::FLOATING_IP)?.parse().ok()
    }

    pub(crate) fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.values().flatten().any(|one| one.addr.parse() == Ok(ip))
    }

    pub(crate) fn power(&self) -> Power {
        match self.power_state {
            Some(1) => Power::On,
            // Nova's codes are 4 for shut down, and 6 for crashed.
            Some(4 | 6) | None => Power::Off,
            Some(_) => Power::Unclear,
        }
    }

    pub(crate) fn action_path(&self) -> String {
        format!("/servers/{}/action", self.id)
    }

    /// Whether the server counts as present. A `DELETED` server still counts, since it holds its
    /// quota until Nova stops showing it.
    pub(crate) fn exists(&self) -> bool {
        self.status != "SOFT_DELETED"
    }

    pub(crate) fn is_going(&self) -> bool {
        self.status == "DELETED" || self.task.as_deref() == Some("deleting")
    }

    pub(crate) fn fault(&self) -> String {
        let message = self.fault.as_ref().and_then(|fault| fault.message.as_deref());
        format!(
            "Nova put the server in ERROR: {}",
            api::one_line(message.unwrap_or("no cause given"))
        )
    }

    /// The server's address of this kind: on the VM's first network if it has one there, and IPv4
    /// before IPv6.
    pub(crate) fn address(&self, kind: AddressKind) -> Option<IpAddr> {
        let (kind, first) = (kind.to_string(), self.noted(key::NETWORK));
        let all = self.addresses.iter().flat_map(|(on, all)| all.iter().map(move |one| (on, one)));
        all.filter(|(_, one)| one.kind.as_deref().unwrap_or("fixed") == kind)
            .filter_map(|(on, one)| Some((Some(&**on) != first, one.addr.parse::<IpAddr>().ok()?)))
            .min_by_key(|(is_elsewhere, ip)| (*is_elsewhere, ip.is_ipv6()))
            .map(|(_, ip)| ip)
    }

    /// The server's entry in the provider's list of VMs. A VM with the host's default size may have
    /// been admitted with more than its flavor has.
    pub(crate) fn owned(&self, uid: &str) -> Owned {
        let (cpu, memory_mib) = self.admitted().unwrap_or_default();
        Owned::new(uid, self.flavor.vcpus.max(cpu), self.flavor.ram.max(memory_mib))
            .resource("disk_mib", self.disk_gib() * 1024)
            .resource(quota::INSTANCES, 1)
    }

    pub(crate) fn report(
        &self,
        (state, message): (State, &str),
        route: Option<AddressKind>,
        floating: Option<IpAddr>,
    ) -> Report {
        let mut report = Report::new(state, message);
        let kinds = route.into_iter().chain([AddressKind::Floating, AddressKind::Fixed]);
        let address = |kind| match kind {
            AddressKind::Floating => floating,
            AddressKind::Fixed => self.address(kind),
        };
        report.ip = kinds.filter_map(address).next().map(|ip| ip.to_string());
        report.image_fqn = self.image["id"].as_str().or(self.noted(key::IMAGE)).map(String::from);
        let volumes = Vec::from_iter(self.volumes.iter().map(|volume| &*volume.id)).join(",");
        let details = [
            ("server_id", &*self.id),
            ("flavor", &self.flavor.original_name),
            ("host_id", &self.host_id),
            ("volumes", &volumes),
            ("availability_zone", self.zone.as_deref().unwrap_or_default()),
        ];
        let known = details.into_iter().filter(|(_, value)| !value.is_empty());
        known.fold(report, |report, (key, value)| report.detail(key, value))
    }
}
