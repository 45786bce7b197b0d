//! Runs a test again in network and mount namespaces of its own, which reach nothing outside.

use std::io::Write;
use std::process::Command;

const INSIDE: &str = "SHOAL_TEST_SANDBOX";

pub(super) fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs a shell command that must succeed.
#[track_caller]
pub(crate) fn sh(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--mount"]);
    command
}

/// The body of a `#[test]`. It is skipped, and says why, unless the shell command `needs` works in
/// such a sandbox.
pub(crate) fn in_sandbox(needs: &str, body: impl FnOnce()) {
    if is_inside() {
        sh("ip link set lo up");
        return body();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let obstacle =
        match unshare().args(["sh", "-ec", &format!("ip link set lo up; {needs}")]).output() {
            Ok(output) if output.status.success() => None,
            Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
            Err(error) => Some(format!("unshare: {error}")),
        };
    if let Some(obstacle) = obstacle {
        // Not by a macro, whose output the harness would hide.
        let note = format!("SKIPPED {test}: it needs Linux namespaces and their tools: {obstacle}");
        writeln!(std::io::stderr(), "{note}").ok();
        // A run that was asked for by name must not pass by doing nothing.
        return assert!(std::env::var_os("SHOAL_CHAOS_SECONDS").is_none(), "{note}");
    }
    let mut again = unshare();
    again.arg(std::env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);
    let output = again.env(INSIDE, "1").output().unwrap();
    let [said, cause] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    said.lines().filter(|line| line.starts_with("  ")).for_each(|line| println!("{line}"));
    assert!(output.status.success() && said.contains("1 passed"), "{cause}");
}
