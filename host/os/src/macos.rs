//! The settings of macOS that keep guests from starting or from being reached.
//!
//! Each is asked of one of the system's own programs, which blocks. Other systems lack those, and
//! so have no version.

use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;

use crate::users::User;

/// How long a system program may take. `security` may show a dialog for a locked keychain, which
/// nobody answers on a headless Mac.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The DHCP server's settings, which macOS writes whenever it starts the shared network.
const DHCP_SERVER: &str = "/etc/bootpd.plist";
const VMNET: &str = "/Library/Preferences/SystemConfiguration/com.apple.vmnet.plist";
const USUAL_SUBNET: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(192, 168, 64, 0), 24);
const USUAL_LEASE: Duration = Duration::from_secs(86_400);
const PRIVACY_DOMAIN: &str = "com.apple.network.local-network";
const PRIVACY_KEYS: [&str; 2] =
    ["AllowedEthernetLocalNetworkAddresses", "AllowedWiFiLocalNetworkAddresses"];

/// The file whose `bootpd.DHCPLeaseTimeSecs` sets how long guests' leases last.
pub const SHARING: &str =
    "/Library/Preferences/SystemConfiguration/com.apple.InternetSharing.default.plist";

/// Returns a program's output, if it succeeded in time. The output is read only after the exit,
/// which is safe because none of these programs prints more than a pipe holds.
fn program_output(program: &str, args: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut child, began) = (command.spawn().ok()?, Instant::now());
    while child.try_wait().ok()?.is_none() && began.elapsed() < TIMEOUT {
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().ok();
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn read_property(file: &str, key: &str) -> Option<String> {
    program_output("plutil", &["-extract", key, "raw", "-o", "-", file])
}

/// The major version of macOS, such as 15, or `None` on another system.
pub fn major_version() -> Option<u32> {
    static VERSION: OnceLock<Option<u32>> = OnceLock::new();
    *VERSION.get_or_init(|| {
        program_output("sw_vers", &["-productVersion"])?.split('.').next()?.parse().ok()
    })
}

/// Whether this is macOS 15 or later, whose guests need a keychain and whose services need leave to
/// reach the local network.
pub fn is_sequoia_or_later() -> bool {
    major_version() >= Some(15)
}

/// Whether the user's keychain is unlocked. A login at the screen counts, since it unlocks the
/// keychain even though `security` would not report that to an SSH session or a service.
pub fn has_unlocked_keychain(user: User) -> bool {
    let name = user.name();
    let is_at_screen = |line: &str| line.split_whitespace().take(2).eq([&*name, "console"]);
    let show = ["security", "show-keychain-info", "login.keychain"];
    program_output("who", &[]).is_some_and(|sessions| sessions.lines().any(is_at_screen))
        || match user == User::current() {
            true => program_output(show[0], &show[1..]).is_some(),
            false => {
                program_output("sudo", &[&["-n", "-H", "-u", &name], &show[..]].concat()).is_some()
            }
        }
}

/// Whether some networks are exempt from Local Network privacy. Only root can read that.
pub fn exempts_local_networks() -> bool {
    PRIVACY_KEYS
        .iter()
        .any(|key| program_output("defaults", &["read", PRIVACY_DOMAIN, key]).is_some())
}

/// How to exempt the private networks, on a Mac with nobody to answer its dialog.
pub fn how_to_exempt_local_networks() -> String {
    let [wired, wireless] = PRIVACY_KEYS;
    format!(
        "run `sudo defaults write {PRIVACY_DOMAIN} {wired} -array 10.0.0.0/8 172.16.0.0/12 \
         192.168.0.0/16`, do the same for {wireless}, and restart the Mac"
    )
}

/// Where guests on the shared network get their addresses: those that were last served, or else the
/// one that is configured. macOS 26 may ignore the latter.
pub fn shared_subnets() -> Vec<Ipv4Net> {
    let subnet = |file, address: &str, mask: &str| {
        let address = read_property(file, address)?.parse().ok()?;
        let mask =
            read_property(file, mask).map_or(Ok(USUAL_SUBNET.netmask()), |it| it.parse()).ok()?;
        Some(Ipv4Net::with_netmask(address, mask).ok()?.trunc())
    };
    let served = Vec::from_iter((0..).map_while(|at: u32| {
        subnet(DHCP_SERVER, &format!("Subnets.{at}.net_address"), &format!("Subnets.{at}.net_mask"))
    }));
    match served.is_empty() {
        true => {
            vec![subnet(VMNET, "Shared_Net_Address", "Shared_Net_Mask").unwrap_or(USUAL_SUBNET)]
        }
        false => served,
    }
}

pub fn dhcp_lease() -> Duration {
    let seconds = read_property(SHARING, "bootpd.DHCPLeaseTimeSecs").and_then(|it| it.parse().ok());
    seconds.filter(|seconds| *seconds > 0).map_or(USUAL_LEASE, Duration::from_secs)
}
