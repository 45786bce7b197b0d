//! TCP ports of the host that lead into a guest: those that it asked for, and the agent's routes.
//!
//! QEMU picks the free ports and is the only record of them. The cache only saves asking again.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use serde_json::Value;
use shoal_sdk::agent::{Status, cache};
use shoal_sdk::provider::{Error, Result, Route, Vm};

use crate::lifecycle::job;
use crate::monitor::Monitor;

const REMEMBER: Duration = Duration::from_secs(600);

/// An entry of `options.ports`.
#[derive(Clone, Copy)]
pub(crate) struct Forward {
    /// The host's port, or 0 for any free port.
    host: u16,
    guest: u16,
}

impl Forward {
    pub(crate) fn parse_all(entries: &[Value]) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for entry in entries {
            let refuse = |why| Error::invalid("options.ports", format!("{entry} {why}"));
            let new = Self::parse(entry).ok_or_else(|| {
                refuse("is not a port; write GUEST or \"HOST:GUEST\", each from 1 to 65535")
            })?;
            if all
                .iter()
                .any(|old| old.guest == new.guest || (old.host == new.host && new.host != 0))
            {
                return Err(refuse("repeats a port; give each once"));
            }
            all.push(new);
        }
        Ok(all)
    }

    fn parse(entry: &Value) -> Option<Self> {
        let text = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
        let port = |text: &str| text.parse().ok().filter(|port| *port != 0);
        Some(match text.split_once(':') {
            Some((host, guest)) => Self { host: port(host)?, guest: port(guest)? },
            None => Self { host: 0, guest: port(&text)? },
        })
    }

    /// This forward as a rule for QEMU's `hostfwd`.
    pub(crate) fn rule(self, address: Ipv4Addr) -> String {
        format!("tcp:{address}:{}-:{}", self.host, self.guest)
    }
}

/// Each guest port that is forwarded, and where the host listens for it.
fn listeners(monitor: &mut Monitor) -> Result<Vec<(u16, SocketAddrV4)>> {
    let read = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["TCP[HOST_FORWARD]", _, address, host, _, guest, ..] => {
            let address =
                if address == "*" { Ipv4Addr::UNSPECIFIED } else { address.parse().ok()? };
            Some((guest.parse().ok()?, SocketAddrV4::new(address, host.parse().ok()?)))
        }
        _ => None,
    };
    Ok(monitor.human("info usernet")?.lines().filter_map(read).collect())
}

/// The detail `port.GUEST`, with its address on the host, for each of `forwards`.
pub(crate) fn details(vm: &Vm, forwards: &[Forward]) -> Result<Vec<(String, String)>> {
    if forwards.is_empty() {
        return Ok(Vec::new());
    }
    let key = format!("ports:{}", job(&vm.uid, vm.boot).key());
    let details = match cache::get(&key) {
        Some(details) => details,
        None => {
            let all = listeners(&mut Monitor::open(&vm.uid)?)?;
            let find = |forward: &Forward| {
                // The agent's route may forward the same port on loopback, so prefer another
                // address.
                let mine = all.iter().filter(|(guest, _)| *guest == forward.guest);
                let (guest, at) = mine.min_by_key(|(_, at)| *at.ip() == Ipv4Addr::LOCALHOST)?;
                Some((format!("port.{guest}"), at.to_string()))
            };
            forwards.iter().filter_map(find).collect::<Vec<_>>()
        }
    };
    cache::set(&key, &details, REMEMBER);
    Ok(details)
}

/// A loopback port that leads to `port` in the guest, which is added if there is none.
pub(crate) fn route(vm: &Vm, port: u16) -> Result<Route> {
    let job = job(&vm.uid, vm.boot);
    // Check before using the cache, since another program may now have an ended QEMU's port.
    if job.poll()? != Status::Running {
        return Err(Error::try_again("the guest is not running"));
    }
    let key = format!("route:{}:{port}", job.key());
    if let Some(address) = cache::get(&key) {
        return Ok(Route::Tcp(address));
    }
    let mut monitor = Monitor::open(&vm.uid)?;
    let find = |monitor: &mut Monitor| -> Result<_> {
        let mut all = listeners(monitor)?.into_iter();
        Ok(all.find(|(guest, at)| *guest == port && *at.ip() == Ipv4Addr::LOCALHOST))
    };
    let (_, address) = match find(&mut monitor)? {
        Some(found) => found,
        None => {
            let rule = Forward { host: 0, guest: port }.rule(Ipv4Addr::LOCALHOST);
            let complaint = monitor.human(&format!("hostfwd_add net {rule}"))?;
            let refused = || Error::TryAgain(format!("QEMU did not forward {port}: {complaint}"));
            find(&mut monitor)?.ok_or_else(refused)?
        }
    };
    cache::set(&key, &address.to_string(), REMEMBER);
    Ok(Route::Tcp(address.to_string()))
}

/// Why QEMU did not start, if its output says that it could not listen.
pub(crate) fn conflict(output: &str) -> Option<String> {
    let (_, rule) = output.split_once("Could not set up host forwarding rule 'tcp:")?;
    // Parse the address rather than quote it, since a guest can print such a line too.
    let address: std::net::SocketAddr = rule.split_once('-')?.0.parse().ok()?;
    Some(format!("QEMU cannot listen on {address}; free that port, or change `options.qemu.ports`"))
}
