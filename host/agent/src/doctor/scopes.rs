//! Whether systemd gives each guest a scope of its own.

use shoal_model::checkup::Check;
use shoal_os::systemd;

const SCOPES: &str = "scopes";

/// Checks that scopes can be made. Returns None on a machine that does not run systemd. The call
/// blocks.
pub(super) fn check() -> Option<Check> {
    systemd::is_running().then(|| match systemd::check_scopes() {
        Ok(()) => Check::ok(SCOPES, "each VM that starts here gets a systemd scope of its own"),
        Err(cause) => Check::warning(
            SCOPES,
            format!("VMs share the agent's cgroup, since no scope can be made: {cause}"),
            "install the packages dbus and dbus-user-session, and run `shoal service install` again",
        ),
    })
}
