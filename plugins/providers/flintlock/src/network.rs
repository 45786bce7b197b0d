//! A VM's interfaces.

use std::collections::BTreeSet;
use std::net::IpAddr;

use shoal_sdk::provider::{Error, Result, Vm};

use crate::addresses::{self, AddressSpan};
use crate::names;
use crate::options::{Hypervisor, Interface};
use crate::plan::require;
use crate::wire::{self, Link};

/// On Firecracker the daemon adds this interface, through which cloud-init gets its data.
const METADATA_DEVICE: &str = "eth0";
const METADATA_MAC: [u8; 6] = [0xaa, 0xff, 0, 0, 0, 1];
/// The longest name that Linux allows for a network device.
const DEVICE_BYTES: usize = 15;

pub(crate) fn build_interfaces(
    vm: &Vm,
    given: Option<Vec<Interface>>,
    hypervisor: Hypervisor,
) -> Result<Vec<wire::Interface>> {
    let given = given.unwrap_or_else(|| vec![Interface::default()]);
    require(!given.is_empty(), "options.interfaces", "give at least one, or leave the key out")?;
    let is_firecracker = hypervisor == Hypervisor::Firecracker;
    let (mut devices, mut macs) = (BTreeSet::new(), BTreeSet::from([METADATA_MAC]));
    let convert = |(index, one): (usize, Interface)| {
        let field = |key: &str| format!("options.interfaces[{index}].{key}");
        let device = one.device.clone().unwrap_or_else(|| format!("eth{}", index + 1));
        let why = "use up to 15 of a-z, 0-9 and _, beginning with a letter";
        require(is_valid_device_name(&device), &field("device"), why)?;
        let why = "on Firecracker eth0 carries cloud-init's data; use eth1";
        require(!is_firecracker || device != METADATA_DEVICE, &field("device"), why)?;
        require(devices.insert(device.clone()), &field("device"), "another interface has it")?;

        let link = one.link.unwrap_or(Link::Tap);
        let why = "Firecracker has no macvtap; use tap, or hypervisor = \"cloudhypervisor\"";
        require(!is_firecracker || link == Link::Tap, &field("type"), why)?;
        if let Some(bridge) = &one.bridge {
            require(link == Link::Tap, &field("bridge"), "only a tap joins a bridge")?;
            require(
                is_valid_bridge_name(bridge),
                &field("bridge"),
                "give a device's name, such as br0",
            )?;
        }

        let why = "a pool's members cannot share one; leave it out, and each gets its own";
        require(one.mac.is_none() || addresses::replica(vm) == 0, &field("mac"), why)?;
        let mac = one.mac.as_deref().map_or(Some(names::mac(vm, &device)), parse_unicast_mac);
        let why = "give a unicast address, such as 02:00:00:00:00:01";
        let mac = mac.ok_or_else(|| Error::invalid(&field("mac"), why))?;
        require(macs.insert(mac), &field("mac"), "another interface has it")?;
        Ok(wire::Interface {
            device,
            link: link.into(),
            mac: mac.map(|byte| format!("{byte:02x}")).join(":"),
            address: build_address(vm, &one, field)?,
            overrides: one.bridge.map(|bridge| wire::Overrides { bridge }),
        })
    };
    given.into_iter().enumerate().map(convert).collect()
}

fn build_address(
    vm: &Vm,
    one: &Interface,
    field: impl Fn(&str) -> String,
) -> Result<Option<wire::Address>> {
    let Some(address) = &one.address else {
        let why = "it goes with a static `address`; add one, or leave this to DHCP";
        require(one.gateway.is_none(), &field("gateway"), why)?;
        require(one.nameservers.is_empty(), &field("nameservers"), why)?;
        return Ok(None);
    };
    let why = "give it with the length of its prefix, such as 192.0.2.10/24, or for a pool \
               192.0.2.10-192.0.2.50/24";
    let span = AddressSpan::read(address).ok_or_else(|| Error::invalid(&field("address"), why))?;
    let why = "give an IP address of the same family as `address`";
    let gateway = |text: &String| {
        let ip = text.parse().ok().or_else(|| AddressSpan::read(text)?.single());
        ip.ok_or_else(|| Error::invalid(&field("gateway"), why))
    };
    let (gateway, prefix) = (one.gateway.as_ref().map(gateway).transpose()?, span.prefix);
    let ip = span.give(vm, gateway).map_err(|why| Error::invalid(&field("address"), why))?;
    require(gateway.is_none_or(|it| it.is_ipv4() == ip.is_ipv4()), &field("gateway"), why)?;
    Ok(Some(wire::Address {
        cidr: format!("{ip}/{prefix}"),
        // The daemon insists on a prefix here too, and then ignores it.
        gateway_cidr: gateway.map(|gateway| format!("{gateway}/{prefix}")),
        nameservers: one.nameservers.iter().map(IpAddr::to_string).collect(),
    }))
}

fn parse_unicast_mac(text: &str) -> Option<[u8; 6]> {
    let byte = |pair: &str| {
        let is_pair = pair.len() == 2 && pair.chars().all(|c| c.is_ascii_hexdigit());
        u8::from_str_radix(pair, 16).ok().filter(|_| is_pair)
    };
    let bytes = text.split([':', '-']).map(byte).collect::<Option<Vec<_>>>()?;
    <[u8; 6]>::try_from(bytes).ok().filter(|mac| mac[0] & 1 == 0 && *mac != [0; 6])
}

fn is_valid_device_name(name: &str) -> bool {
    name.len() <= DEVICE_BYTES
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
}

fn is_valid_bridge_name(name: &str) -> bool {
    (1..=DEVICE_BYTES).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_graphic() && !"/:".contains(c))
}
