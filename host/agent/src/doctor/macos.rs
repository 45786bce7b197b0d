//! What stops a Mac that has nobody at its screen from starting guests, or from reaching them.

use std::time::Duration;

use shoal_model::checkup::Check;
use shoal_model::plugin::Kind;
use shoal_os::macos;
use shoal_os::users::User;
use shoal_runtime::{Access, Route};

use crate::config::Settings;
use crate::{Builtin, Dir, Release};

const MACOS: &str = "macos";
const LOCAL_NETWORK: &str = "local-network";
/// The longest DHCP lease that gets no warning. With longer leases, a busy Mac uses up its 250 or
/// so addresses.
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

/// Checks a Mac's set-up for `init`, `join` and `service install`, before any connection has been
/// tried. Empty unless this is a Mac. It blocks.
pub fn check_mac_set_up(dir: &Dir, release: Release) -> Vec<Check> {
    let mut checks = check_guests(dir, release);
    if macos::is_sequoia_or_later() && !macos::exempts_local_networks() {
        let message = "macOS keeps a service from its guests and its peers, unless their networks \
                       are exempt from Local Network privacy";
        let mend = format!("unless you already have, {}", macos::how_to_exempt_local_networks());
        checks.push(Check::warning(MACOS, message, mend).about(LOCAL_NETWORK));
    }
    checks
}

/// Checks a Mac's guests and its Local Network privacy. Only root can read what is exempt, so
/// `doctor` goes by what has happened to connections, those of the `earlier` checks among them.
/// Empty unless this is a Mac. It blocks.
pub(super) fn check(dir: &Dir, release: Release, earlier: &[Check]) -> Vec<Check> {
    let mut checks = check_guests(dir, release);
    if !macos::is_sequoia_or_later() {
        return checks;
    }
    let is_unroutable = |check: &&Check| {
        check.message.contains("this host cannot dial")
            && check.message.contains("No route to host")
    };
    let peer = earlier.iter().find(is_unroutable).and_then(|check| check.subject.clone());
    let check = match peer.or(Route::last_unroutable().map(|at| format!("the guest at {at}"))) {
        Some(whom) => Check::warning(
            MACOS,
            format!("there is no route to {whom}, which is how Local Network privacy refuses"),
            format!("if that is up, {}", macos::how_to_exempt_local_networks()),
        ),
        None => Check::ok(MACOS, "Local Network privacy has refused no recent connection"),
    };
    checks.push(check.about(LOCAL_NETWORK));
    checks
}

fn check_guests(dir: &Dir, release: Release) -> Vec<Check> {
    let settings = macos::major_version().and_then(|_| Settings::load(dir).ok());
    let providers = settings.into_iter().flat_map(|it| it.hosts).flat_map(|host| host.providers);
    let uses_vmnet = |plugin: &str| {
        Builtin::find(release.builtins, Kind::Provider, plugin).is_ok_and(Builtin::uses_vmnet)
    };
    let configs = providers.map(|(_, config)| config).filter(|config| uses_vmnet(&config.plugin));
    let mut checks =
        Vec::from_iter(configs.map(|config| check_subnet_granted(&config.access).about("subnet")));
    if checks.is_empty() {
        return checks;
    }
    checks.push(check_dhcp_lease().about("dhcp"));
    if macos::is_sequoia_or_later() {
        checks.push(check_service_user(dir));
    }
    checks
}

/// Checks that the service's user can start guests. The service runs as the owner of its directory.
fn check_service_user(dir: &Dir) -> Check {
    let owner = User::owning(dir.root()).unwrap_or_else(|_| User::current());
    let (name, path) = (owner.name(), shoal_guest::quote(&dir.root().to_string_lossy()));
    if owner.is_root() {
        let mend = format!(
            "give it to another user with `sudo chown -R USER {path}`, and then run \
             `sudo shoal service install --dir {path}`"
        );
        let message = "the agent is root's, and root cannot start guests of macOS 15 or later";
        return Check::fault(MACOS, message, mend).about("user");
    }
    let check = match macos::has_unlocked_keychain(owner) {
        true => Check::ok(MACOS, format!("the login keychain of {name} is unlocked")),
        false => Check::warning(
            MACOS,
            format!("the login keychain of {name} is locked or missing, so no guest may start"),
            format!(
                "have macOS log {name} in automatically; or as {name}, after each restart, run \
                 `security unlock-keychain login.keychain`"
            ),
        ),
    };
    check.about("keychain")
}

/// Checks that a provider is granted its guests' subnet. Other programs may have shared networks of
/// their own, so one that is granted will do.
fn check_subnet_granted(access: &Access) -> Check {
    let subnets = macos::shared_subnets();
    let granted = subnets.iter().find(|subnet| {
        let mut ends = subnet.hosts().take(1).chain(subnet.hosts().next_back());
        ends.all(|ip| access.grants.admits_socket(&format!("{ip}:22")))
    });
    if let Some(subnet) = granted {
        return Check::ok(MACOS, format!("guests are on {subnet}, which is granted"));
    }
    let mut wider = access.grants.clone();
    wider.sockets.extend(subnets.iter().map(|subnet| format!("{subnet}:*")));
    let names = Vec::from_iter(subnets.iter().map(ToString::to_string)).join(" or ");
    Check::warning(
        MACOS,
        format!("guests that are not bridged are on {names}, which is not granted"),
        format!("give {} this line, and run `shoal reload`: {wider}", access.section),
    )
}

fn check_dhcp_lease() -> Check {
    let lease = macos::dhcp_lease();
    let lasts = format!("a guest's lease lasts {} minutes", lease.as_secs() / 60);
    if lease <= LONGEST_LEASE {
        return Check::ok(MACOS, lasts);
    }
    Check::warning(
        MACOS,
        format!("{lasts}, so about 250 VMs in that time use up every address"),
        format!(
            "run `sudo defaults write {} bootpd -dict DHCPLeaseTimeSecs -int 600`",
            macos::SHARING
        ),
    )
}
