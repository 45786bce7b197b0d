//! Static addresses: one that is written out, or a replica's share of a range.
//!
//! Replica N takes the range's Nth address. Numbers are unique in a pool and are reused, so hosts
//! need not agree on anything, and a small range serves for ever.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::Deserialize;
use shoal_sdk::agent::notes;
use shoal_sdk::provider::Vm;

use crate::options::Options;
use crate::records::Record;
use crate::wire;

const NOTE: &str = "addresses";

/// The address of an interface, as `FIRST/PREFIX` or `FIRST-LAST/PREFIX`.
pub(crate) struct AddressSpan {
    first: IpAddr,
    last: Option<IpAddr>,
    pub(crate) prefix: u8,
}

#[derive(Deserialize)]
struct Membership {
    replica: Option<u32>,
}

/// The VM's replica number. A VM in no pool, and a pool's template, count as replica 0.
pub(crate) fn replica(vm: &Vm) -> u32 {
    vm.spec::<Membership>().ok().and_then(|it| it.replica).unwrap_or(0)
}

fn address_bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl AddressSpan {
    pub(crate) fn read(text: &str) -> Option<Self> {
        let (ips, prefix) = text.split_once('/')?;
        let mut ips = ips.splitn(2, '-').map(|ip| ip.trim().parse::<IpAddr>());
        let (first, last) = (ips.next()?.ok()?, ips.next().transpose().ok()?);
        let span = Self { first, last, prefix: prefix.parse().ok()? };
        (span.prefix <= span.width()).then_some(span)
    }

    /// The address, if this is a single address and not a range.
    pub(crate) fn single(&self) -> Option<IpAddr> {
        self.last.is_none().then_some(self.first)
    }

    fn width(&self) -> u8 {
        if self.first.is_ipv4() { 32 } else { 128 }
    }

    /// The address of a VM that exists, which may be from before a pool needed a range.
    pub(crate) fn of(&self, vm: &Vm) -> Option<IpAddr> {
        let Some(last) = self.last else { return Some(self.first) };
        let own = address_bits(self.first)
            .checked_add(replica(vm).into())
            .filter(|ip| *ip <= address_bits(last))?;
        Some(match self.first {
            IpAddr::V4(_) => Ipv4Addr::from_bits(own.try_into().ok()?).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(own).into(),
        })
    }

    /// The address for a new VM, or why it can have none.
    pub(crate) fn give(&self, vm: &Vm, gateway: Option<IpAddr>) -> Result<IpAddr, String> {
        let Self { first, prefix, .. } = *self;
        let (last, number) = match (self.last, replica(vm)) {
            (None, 0) => return Ok(first),
            (None, _) => {
                return Err("a pool's members cannot share one address; give a range, such as \
                            192.0.2.10-192.0.2.50/24, or for a pool of one, `max_surge = 0`"
                    .into());
            }
            (Some(last), number) => (last, number),
        };
        let host_mask = u128::MAX.checked_shr((128 - self.width() + prefix).into()).unwrap_or(0);
        let (range, is_v4) = (address_bits(first)..=address_bits(last), first.is_ipv4());
        if range.is_empty()
            || last.is_ipv4() != is_v4
            || address_bits(last) > address_bits(first) | host_mask
        {
            return Err(format!("the range must go upwards, within one /{prefix}"));
        }
        let ends = [address_bits(first) & !host_mask, address_bits(first) | host_mask];
        if is_v4 && prefix < 31 && ends.iter().any(|end| range.contains(end)) {
            return Err("the range has its subnet's first or last address; leave that out".into());
        }
        if let Some(gateway) = gateway.filter(|ip| range.contains(&address_bits(*ip))) {
            return Err(format!("the range has the gateway, {gateway}; leave that out"));
        }
        self.of(vm).ok_or_else(|| {
            let count = address_bits(last) - address_bits(first) + 1;
            format!("member {number} is beyond the range's {count} addresses; move its end up")
        })
    }
}

fn address_spans(vm: &Vm) -> impl Iterator<Item = AddressSpan> {
    let interfaces = vm.options::<Options>().ok().and_then(|options| options.interfaces);
    interfaces.into_iter().flatten().filter_map(|one| AddressSpan::read(&one.address?))
}

/// The first static address. The daemon never learns one that came by DHCP.
pub(crate) fn static_ip(vm: &Vm) -> Option<IpAddr> {
    address_spans(vm).find_map(|span| span.of(vm))
}

/// A static address, with the bridge that its interface names. One address may be on two bridges.
pub(crate) type BridgedAddress = (IpAddr, Option<String>);

/// Notes a new VM's addresses, since the daemon's records leave out the bridges.
pub(crate) fn note(vm: &Vm, bound: &[BridgedAddress]) -> shoal_sdk::provider::Result<()> {
    Ok(notes::set(vm, NOTE, bound)?)
}

/// Whether the record's VM has this address. If its bridge is unknown, every bridge counts.
pub(crate) fn is_held_by(record: &Record, address: &BridgedAddress) -> bool {
    let noted = || notes::get_by_uid::<Vec<BridgedAddress>>(&record.vm, NOTE).ok().flatten();
    record.addresses.contains(&address.0) && noted().is_none_or(|all| all.contains(address))
}

pub(crate) fn bridged_addresses(spec: &wire::Spec) -> Vec<BridgedAddress> {
    let bound = |one: &wire::Interface| {
        let ip = one.address.as_ref()?.cidr.split('/').next()?.parse().ok()?;
        Some((ip, one.overrides.as_ref().map(|it| it.bridge.clone())))
    };
    spec.interfaces.iter().filter_map(bound).collect()
}
