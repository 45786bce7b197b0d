//! Which addresses a program behind the firewall may dial.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::Ipv4Net;

use super::HostAccess;
use super::listeners::Listeners;

const DNS_PORT: u16 = 53;
/// The shared address space of RFC 6598, which carriers and mesh VPNs assign addresses from.
const SHARED_SPACE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);
/// Services that hand out a cloud host's own credentials, and are not on a link-local address.
const METADATA_SERVICES: [IpAddr; 9] = [
    // Alibaba, Azure and Oracle.
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    // Amazon twice, Google, Oracle, Scaleway and Linode.
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1)),
];

pub(super) struct Rules {
    access: HostAccess,
    listeners: Listeners,
}

impl Rules {
    pub(super) fn new(access: HostAccess) -> Self {
        Self { access, listeners: Listeners::default() }
    }

    /// Whether a connection to `to` is allowed. `caller` is the id of the thread that dials.
    pub(super) fn allow(&mut self, caller: u32, to: SocketAddr) -> bool {
        let ip = to.ip().to_canonical();
        let is_closed = match self.access {
            HostAccess::Open => {
                return !is_loopback(ip) || !self.listeners.is_sibling_port(caller, to.port());
            }
            HostAccess::Closed => is_host_only(ip),
            HostAccess::InternetOnly => {
                is_host_only(ip) || is_private(ip) || is_in_local_subnet(ip)
            }
        };
        // Read the file each time, since a laptop's name servers change with its network.
        let conf = || fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        !is_closed || (to.port() == DNS_PORT && parse_name_servers(&conf()).contains(&ip))
    }
}

fn is_host_only(ip: IpAddr) -> bool {
    is_loopback(ip) || is_link_local(ip) || METADATA_SERVICES.contains(&ip)
}

/// Whether `ip` is a private, multicast or broadcast address. Such an address leads into the
/// network of the machine's owner, whether or not it is on its link.
fn is_private(ip: IpAddr) -> bool {
    ip.is_multicast()
        || match ip {
            IpAddr::V4(ip) => ip.is_private() || ip.is_broadcast() || SHARED_SPACE.contains(&ip),
            IpAddr::V6(ip) => ip.is_unique_local(),
        }
}

/// Whether `ip` is in one of this machine's subnets. A LAN can have public addresses, especially in
/// IPv6.
fn is_in_local_subnet(ip: IpAddr) -> bool {
    crate::machine::subnets().map_or(true, |all| all.iter().any(|subnet| subnet.contains(&ip)))
}

/// Whether `ip` is loopback or the unspecified address, which Linux treats as loopback.
fn is_loopback(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}

/// Whether `ip` is link-local. Most clouds have their metadata service on such an address.
fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// The name servers in `resolv.conf`. If it lists none, resolvers ask the local machine.
fn parse_name_servers(conf: &str) -> Vec<IpAddr> {
    let read = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["nameserver", address, ..] => address.split('%').next()?.parse().ok(),
        _ => None,
    };
    let listed: Vec<_> = conf.lines().filter_map(read).collect();
    if listed.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { listed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_machine_and_its_link_is_closed() {
        let mut rules = Rules::new(HostAccess::Closed);
        for (address, is_allowed) in [
            ("127.0.0.1:22", false),
            ("127.9.9.9:22", false),
            ("0.0.0.0:22", false),
            ("[::1]:22", false),
            ("[::]:22", false),
            ("[::ffff:127.0.0.1]:22", false),
            ("169.254.7.7:80", false),
            ("[fe80::7]:80", false),
            ("127.9.9.9:53", false),
            ("192.0.2.7:22", true),
            ("[2001:db8::7]:22", true),
        ] {
            let to = address.parse().expect(address);
            assert_eq!(rules.allow(std::process::id(), to), is_allowed, "{address}");
        }
    }

    #[test]
    fn internet_only_also_closes_every_private_range() {
        let mut rules = Rules::new(HostAccess::InternetOnly);
        for (address, is_allowed) in [
            ("127.0.0.1:22", false),
            ("10.1.2.3:22", false),
            ("172.31.0.1:22", false),
            ("[::ffff:192.168.0.1]:22", false),
            ("100.127.0.1:22", false),
            ("224.0.0.251:5353", false),
            ("255.255.255.255:9", false),
            ("[fd12::7]:22", false),
            ("[ff02::1]:9", false),
            ("203.0.113.7:22", true),
            ("[2001:db8::7]:22", true),
        ] {
            let to = address.parse().expect(address);
            assert_eq!(rules.allow(std::process::id(), to), is_allowed, "{address}");
        }
    }

    #[test]
    fn name_servers_are_read_with_their_zones_and_without_comments() {
        let conf = "# nameserver 192.0.2.1\nnameserver\t127.0.0.53\r\nnameserver fe80::1%eth0\n";
        let all = |conf| Vec::from_iter(parse_name_servers(conf).iter().map(IpAddr::to_string));
        assert_eq!(all(conf), ["127.0.0.53", "fe80::1"]);
        assert_eq!(all("search example\n"), ["127.0.0.1"]);
    }
}
