//! A running guest's IP address.

use std::net::Ipv4Addr;
use std::time::Duration;

use shoal_sdk::agent::cache;
use shoal_sdk::provider::{Result, Vm};

use crate::options::Options;
use crate::{boot, cli, inventory};

/// How long an answer is kept. A lease can change, and each miss takes tart a second.
const FRESH: Duration = Duration::from_secs(30);
/// For this long after a boot, every step asks again for the address of a guest that has none.
const EAGER: Duration = Duration::from_secs(120);
/// The limit on `tart ip`. tart's own wait does not bound a guest agent that never answers.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(8);

/// The guest's address. Call this only while the VM runs: for a stopped VM, tart gives an old
/// lease, which another VM may have by now.
pub(crate) fn find(vm: &Vm) -> Result<Option<String>> {
    let key = format!("{}.{}/ip", vm.uid, vm.boot);
    if let Some(known) = cache::get(&key) {
        return Ok(known);
    }
    // The host's DHCP server never sees a bridged guest, and ARP does not cross Softnet.
    let resolvers: &[&str] = match vm.options::<Options>()?.bridged {
        Some(_) => &["agent", "arp"],
        None => &["dhcp"],
    };
    let name = inventory::name(vm);
    let ip = resolvers.iter().find_map(|resolver| resolve(&name, resolver));
    if ip.is_some() || boot::up_for(vm)?.is_some_and(|time| time > EAGER) {
        cache::set(&key, &ip, FRESH);
    }
    Ok(ip)
}

/// Asks tart for the guest's address, through one resolver. A guest can make its agent say
/// anything, so only an address is taken.
fn resolve(name: &str, resolver: &str) -> Option<String> {
    let answer =
        cli::tart(["ip", name, "--resolver", resolver]).timeout(RESOLVE_TIMEOUT).text().ok()?;
    answer.parse::<Ipv4Addr>().is_ok().then_some(answer)
}
