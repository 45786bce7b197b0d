//! A guest on one of the host's bridges, and the address that it has there.
//!
//! The address comes from whatever serves that network, which shoal knows nothing of. So QEMU
//! mirrors the guest's traffic into a small ring in its own memory, until an address shows in it.

use std::net::Ipv4Addr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use shoal_sdk::agent::{Status, cache, context, notes};
use shoal_sdk::provider::{Error, Result, Route, Vm};

use crate::lifecycle::job;
use crate::monitor::Monitor;
use crate::{Qemu, hash};

const RING_BYTES: u32 = 64 << 10;
/// The note with the last address that was seen, and the boot that it was seen in.
const ADDRESS: &str = "address";
/// How long an address is trusted before the mirror is turned on again.
const RECHECK: Duration = Duration::from_secs(60);
/// How long the known address must then go unseen before another takes its place.
const MOVED_AFTER_MS: u64 = 60_000;
/// The ethertype of IPv4, and the first byte of its usual header.
const IPV4: [u8; 3] = [8, 0, 0x45];
/// The ethertype and the fixed start of an ARP packet for IPv4 over Ethernet.
const ARP: [u8; 9] = [8, 6, 0, 1, 8, 0, 6, 4, 0];
/// DHCP's ports from server to client, and then how a reply begins after the UDP header.
const DHCP_PORTS: [u8; 4] = [0, 67, 0, 68];
const DHCP_REPLY: [u8; 3] = [2, 1, 6];

pub(crate) fn check(settings: &Qemu, name: &str) -> Result<()> {
    if settings.bridges.iter().any(|listed| listed == name) {
        return Ok(());
    }
    let offered = match &settings.bridges[..] {
        [] => "none".to_owned(),
        listed => listed.join(", "),
    };
    let why = format!(
        "this host offers {offered}, and not {name:?}; add it to this provider's `settings.bridges`"
    );
    Err(Error::invalid("options.bridge", why))
}

/// The guest's MAC address, which is the same at every boot so that the guest keeps its lease. The
/// first byte, `02`, marks an address that no vendor owns.
fn mac(vm: &Vm) -> [u8; 6] {
    let number = u64::from_str_radix(&hash::short(&vm.uid), 16).unwrap_or_default();
    let [_, _, _, a, b, c, d, e] = number.to_be_bytes();
    [2, a, b, c, d, e]
}

pub(crate) fn mac_text(vm: &Vm) -> String {
    mac(vm).map(|byte| format!("{byte:02x}")).join(":")
}

/// QEMU's flags for the host's side. Its bridge helper makes the port.
pub(crate) fn arguments(name: &str) -> [(&'static str, String); 3] {
    [
        ("-netdev", format!("bridge,id=net,br={}", name.replace(',', ",,"))),
        ("-chardev", format!("ringbuf,id=ring,size={RING_BYTES}")),
        ("-object", "filter-mirror,id=mirror,netdev=net,outdev=ring".into()),
    ]
}

/// Why QEMU did not start, if its output says that it could not join the bridge.
pub(crate) fn refusal(output: &str, may_quote: bool) -> Option<String> {
    let lines: Vec<_> = output.lines().collect();
    let at = lines.iter().position(|line| line.contains("bridge helper failed"))?;
    let cause =
        if may_quote { lines[at.saturating_sub(1)].trim() } else { "`shoal logs` says why" };
    Some(format!(
        "QEMU cannot join the bridge: {cause}. The bridge must exist, /etc/qemu/bridge.conf \
         (/etc/qemu-kvm/bridge.conf on RHEL) must have `allow NAME`, and unless the agent is root, \
         qemu-bridge-helper must be setuid"
    ))
}

/// The guest's IPv4 address, once it has used one in this boot.
pub(crate) fn address(vm: &Vm) -> Result<Option<Ipv4Addr>> {
    let key = |what| format!("{what}:{}", job(&vm.uid, vm.boot).key());
    if let Some(fresh) = cache::get(&key("address")) {
        return Ok(Some(fresh));
    }
    let known = notes::get::<(Ipv4Addr, u32)>(vm, ADDRESS)?.filter(|(_, boot)| *boot == vm.boot);
    let known = known.map(|(address, _)| address);
    // A monitor that is busy says nothing about the guest, so keep the known address.
    let Ok(frames) = empty_ring(vm) else { return Ok(known) };
    let now_ms = context::now_ms();
    let unseen_since_ms = cache::get(&key("unseen")).unwrap_or(now_ms);
    let has_moved = now_ms.saturating_sub(unseen_since_ms) >= MOVED_AFTER_MS;
    let seen = choose(&sightings(&frames, mac(vm)), known, has_moved);
    // The mirror slows the network, so it is on only while an address is being looked for.
    set_mirror(vm, seen.is_none()).ok();
    let Some(seen) = seen else {
        cache::set(&key("unseen"), &unseen_since_ms, RECHECK);
        return Ok(known);
    };
    if known != Some(seen) {
        notes::set(vm, ADDRESS, &(seen, vm.boot))?;
    }
    cache::remove(&key("unseen"));
    cache::set(&key("address"), &seen, RECHECK);
    Ok(Some(seen))
}

fn empty_ring(vm: &Vm) -> Result<Vec<u8>> {
    let read = json!({ "device": "ring", "size": RING_BYTES, "format": "base64" });
    let encoded = Monitor::open(&vm.uid)?.execute("ringbuf-read", read)?;
    Ok(BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default())
}

fn set_mirror(vm: &Vm, is_on: bool) -> Result<()> {
    let status = if is_on { "on" } else { "off" };
    let switch = json!({ "path": "/objects/mirror", "property": "status", "value": status });
    Monitor::open(&vm.uid)?.execute("qom-set", switch).map(drop)
}

/// The way in which an IP address showed in the guest's traffic.
#[derive(Clone, Copy, PartialEq)]
enum Sighting {
    /// DHCP gave it to the guest.
    Lease,
    /// The guest spoke ARP from it.
    Arp,
    /// The guest sent a packet from it, perhaps only as a router.
    Packet,
}

/// Each IP address that `frames` show for this MAC, oldest first. The ring may begin in the middle
/// of a frame, so it is searched and not parsed.
fn sightings(frames: &[u8], mac: [u8; 6]) -> Vec<(Sighting, Ipv4Addr)> {
    let sighting_at = |at: usize| {
        let has = |offset: usize, bytes: &[u8]| {
            frames.get(at + offset..).is_some_and(|rest| rest.starts_with(bytes))
        };
        let (kind, offset) = if has(0, &DHCP_PORTS) && has(8, &DHCP_REPLY) && has(36, &mac) {
            (Sighting::Lease, 24)
        } else if has(0, &mac) && has(6, &ARP) && has(16, &mac) {
            (Sighting::Arp, 22)
        } else {
            (has(0, &mac) && has(6, &IPV4)).then_some((Sighting::Packet, 20))?
        };
        let address = Ipv4Addr::from(*frames.get(at + offset..)?.first_chunk::<4>()?);
        // The agent dials this address, so accept only one that the guest could reach by itself.
        let is_special = address.is_unspecified()
            || address.is_loopback()
            || address.is_link_local()
            || address.is_multicast()
            || address.is_broadcast();
        (!is_special).then_some((kind, address))
    };
    (0..frames.len()).filter_map(sighting_at).collect()
}

/// Picks the guest's address. A guest may have several addresses, so the known one gives way only
/// to a new lease, or once the guest `has_moved`: it has not used that address for a while.
fn choose(
    sightings: &[(Sighting, Ipv4Addr)],
    known: Option<Ipv4Addr>,
    has_moved: bool,
) -> Option<Ipv4Addr> {
    let last = |wanted| sightings.iter().rfind(|(kind, _)| *kind == wanted).map(|(_, it)| *it);
    let confirmed = known.filter(|known| sightings.iter().any(|(_, address)| address == known));
    let other = last(Sighting::Arp).filter(|_| known.is_none() || has_moved);
    last(Sighting::Lease).or(confirmed).or(other)
}

pub(crate) fn route(vm: &Vm, port: u16) -> Result<Route> {
    if job(&vm.uid, vm.boot).poll()? != Status::Running {
        return Err(Error::try_again("the guest is not running"));
    }
    let none = "the guest has no address yet; if that lasts, check that its bridge has DHCP";
    let address = address(vm)?.ok_or_else(|| Error::try_again(none))?;
    Ok(Route::Tcp(format!("{address}:{port}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINE: [u8; 6] = [2, 1, 2, 3, 4, 5];
    const OTHER: [u8; 6] = [2, 9, 9, 9, 9, 9];

    fn arp(mac: [u8; 6], from: [u8; 4]) -> Vec<u8> {
        [&[0xff; 6][..], &mac, &ARP, &[1], &mac, &from, &[0; 10]].concat()
    }

    fn lease(mac: [u8; 6], given: [u8; 4]) -> Vec<u8> {
        [&DHCP_PORTS[..], &[0; 4], &DHCP_REPLY, &[0; 13], &given, &[0; 8], &mac].concat()
    }

    fn packet(mac: [u8; 6], from: [u8; 4]) -> Vec<u8> {
        [&OTHER[..], &mac, &IPV4, &[0; 11], &from].concat()
    }

    #[test]
    fn the_address_is_the_guests_own_and_a_second_one_does_not_unseat_it() {
        let (old, new) = ([192, 0, 2, 7], [192, 0, 2, 8]);
        for (frames, known, has_moved, expected) in [
            (vec![arp(MINE, old), arp(MINE, new), arp(OTHER, old)], None, false, Some(new)),
            (
                vec![lease(MINE, new), lease(OTHER, old), arp(MINE, old)],
                Some(old),
                false,
                Some(new),
            ),
            (
                vec![arp(MINE, [127, 0, 0, 1]), arp(MINE, [0; 4]), packet(MINE, new)],
                None,
                false,
                None,
            ),
            (vec![arp(MINE, old)[..30].to_vec()], None, false, None),
            (vec![arp(MINE, new)], Some(old), false, None),
            (vec![packet(MINE, old), arp(MINE, new)], Some(old), true, Some(old)),
            (vec![arp(MINE, new)], Some(old), true, Some(new)),
        ] {
            let chosen =
                choose(&sightings(&frames.concat(), MINE), known.map(Into::into), has_moved);
            assert_eq!(chosen, expected.map(Ipv4Addr::from), "{frames:?}");
        }
    }
}
