//! Notices a hypervisor that has ended, which the daemon goes on showing as CREATED.
//!
//! Firecracker ends when its guest reboots, and the daemon looks only at its next resync.
//! Invariant: a guest counts as down only if the same probe has succeeded before, so a firewall or
//! a missing route never makes it seem down.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use shoal_sdk::agent::{Connection, Fault, cache, notes};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::{SSH_PORT, addresses};

const NOTE: &str = "answered";
/// The port to probe. Nothing listens there, but a refusal shows that the guest is up. The SSH port
/// is avoided, since sshd logs connections that do not log in, and may block their source.
const DISCARD_PORT: u16 = 9;
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// How many silent probes mean a firewall. A guest that has just gone is silent too, for up to a
/// minute, until its ARP entry expires.
const SILENCES_OF_A_FIREWALL: u32 = 8;
/// The time between probes of a guest behind a firewall. A probe that is dropped takes seconds, and
/// tells nothing.
const PROBE_INTERVAL_BEHIND_A_FIREWALL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
enum ProbeResult {
    Up,
    Down,
    Silent,
}

/// An error if the guest is down. `vsock` is the hypervisor's socket, where it is on this machine.
pub(crate) fn check(vm: &Vm, vsock: Option<&str>) -> Result<()> {
    let key = format!("probed-{}", vm.uid);
    let (sign, what) = match (vsock, addresses::static_ip(vm)) {
        _ if cache::get(&key) == Some(true) => return Ok(()),
        (Some(path), _) => (probe_socket(path), "its hypervisor has ended".to_owned()),
        (None, Some(ip)) => (probe_address(ip), format!("nothing answers at {ip}")),
        (None, None) => return Ok(()),
    };
    let has_answered = notes::get(vm, NOTE)? == Some(true);
    match sign {
        ProbeResult::Up if !has_answered => notes::set(vm, NOTE, &true)?,
        ProbeResult::Down if has_answered => {
            return Err(Error::try_again(format!(
                "{what}, as after a guest's reboot or crash; flintlockd launches it again at its \
                 next resync, which a shorter --resync-period brings sooner"
            )));
        }
        _ => {}
    }
    let streak_key = format!("silences-{}", vm.uid);
    let streak =
        if sign == ProbeResult::Silent { cache::get(&streak_key).unwrap_or(0) + 1 } else { 0 };
    cache::set(&streak_key, &streak, 2 * PROBE_INTERVAL_BEHIND_A_FIREWALL);
    cache::set(
        &key,
        &true,
        if streak < SILENCES_OF_A_FIREWALL {
            PROBE_INTERVAL
        } else {
            PROBE_INTERVAL_BEHIND_A_FIREWALL
        },
    );
    Ok(())
}

fn probe_socket(path: &str) -> ProbeResult {
    match Connection::open(path) {
        Ok(_) => ProbeResult::Up,
        Err(fault) if fault_mentions(&fault, &["refused", "No such file"]) => ProbeResult::Down,
        Err(_) => ProbeResult::Silent,
    }
}

fn probe_address(ip: IpAddr) -> ProbeResult {
    let probe = |port| match Connection::open(&SocketAddr::new(ip, port).to_string()) {
        Ok(_) => ProbeResult::Up,
        Err(fault) if fault_mentions(&fault, &["refused"]) => ProbeResult::Up,
        Err(fault) if fault_mentions(&fault, &["No route to host", "Host is down"]) => {
            ProbeResult::Down
        }
        Err(_) => ProbeResult::Silent,
    };
    match probe(DISCARD_PORT) {
        // firewalld rejects a closed port with the same error, and leaves SSH open.
        ProbeResult::Down if probe(SSH_PORT) == ProbeResult::Down => ProbeResult::Down,
        ProbeResult::Down => ProbeResult::Silent,
        sign => sign,
    }
}

fn fault_mentions(fault: &Fault, words: &[&str]) -> bool {
    matches!(fault, Fault::Unreachable(cause) if words.iter().any(|word| cause.contains(word)))
}
