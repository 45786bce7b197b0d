//! Reads how one of tart's jobs ended, and says what to do about it.

use shoal_sdk::agent::{Exit, HostShutdown};
use shoal_sdk::provider::{Report, State};

/// A registry's answer is quoted in tart's complaint, and may be a whole page.
const MAX_CAUSE_CHARS: usize = 400;
/// How tart reports Apple's limit on macOS guests. New releases print the first phrase. Old
/// releases print the second, as does any release while it restores a saved state.
const OVER_LIMIT: &[&str] = &["number of VMs exceeds the system limit", "VZErrorDomain Code=6 "];
const SUSPENDED: &str = "snapshot created successfully";

/// Phrases in tart's output, each with advice for the user. The first match is used.
const ADVICE: [(&[&str], &str); 10] = [
    (
        OVER_LIMIT,
        "macOS runs two macOS guests at most, counting those of other programs; if fewer run, \
         restart the Mac",
    ),
    (
        &["-25308"],
        "the keychain with the registry's login is locked; unlock it, or give the login in this \
         provider's `settings.registries`",
    ),
    (
        // These errors do not mention the keychain, which only the system's log names.
        &["VZErrorDomain Code=1 \"The virtual machine failed to start", "VZErrorDomain Code=-9 "],
        "macOS 15 and later start no guest for root, nor while the login keychain is locked; log \
         the agent's user in automatically, or run `security unlock-keychain login.keychain` as \
         that user, and see `shoal doctor`",
    ),
    (
        &["softnet not found in PATH"],
        "install Softnet, and put its folder in `env.PATH` of this provider in agent.toml",
    ),
    (
        &["Softnet process terminated"],
        "Softnet must be setuid root, or allowed by sudo with no password",
    ),
    (
        &["AuthFailed", "code: 401", "code: 403"],
        "check the image's name, and the login in this provider's `settings.registries`",
    ),
    (&["that have Rosetta installed"], "run `softwareupdate --install-rosetta` on the Mac"),
    (&["code: 404"], "check the image's name and tag"),
    (&["Unknown option"], "upgrade tart, which is too old for this"),
    (&["No space left on device"], "free some space, as with `tart prune`"),
];

fn has_any(output: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| output.contains(phrase))
}

pub(crate) fn is_over_limit(output: &str, exit: Exit) -> bool {
    exit == Exit::Code(1) && has_any(output, OVER_LIMIT)
}

/// Why a job failed: tart's own words, and advice where there is some.
pub(crate) fn cause(output: &str, exit: Exit) -> String {
    // Usage follows an `Error:` line. Any other complaint comes last.
    let marked = output.lines().rev().find_map(|line| line.strip_prefix("Error: "));
    // Never quote the VNC server's URL, which contains its password.
    let last = output.lines().rfind(|line| !line.contains("vnc://"));
    let (Exit::Code(_), Some(line)) = (exit, marked.or(last)) else {
        return format!("tart {exit}");
    };
    let words: String = line.trim().chars().take(MAX_CAUSE_CHARS).collect();
    match ADVICE.iter().find(|(phrases, _)| has_any(output, phrases)) {
        Some((_, advice)) => format!("{words}; {advice}"),
        None => words,
    }
}

/// Whether `tart run` has begun to read a saved state, and not finished.
pub(crate) fn is_restoring(output: &str) -> bool {
    output.contains("restoring VM state") && !has_resumed(output)
}

pub(crate) fn has_resumed(output: &str) -> bool {
    output.contains("resuming VM")
}

/// Whether tart says that the guest stopped itself, which tart also says after a crash.
pub(crate) fn has_shut_down(output: &str) -> bool {
    output.contains("guest has stopped the virtual machine")
}

/// Reports on a `tart run` that ended unasked. tart exits with 0 even after a crash.
pub(crate) fn of_boot(output: &str, exit: Exit, with_host: Option<HostShutdown>) -> Report {
    let report = report_from_output(output, exit);
    match with_host {
        Some(HostShutdown::Clean) if output.contains(SUSPENDED) => {
            let mut report = Report::down_with_host(HostShutdown::Clean);
            report.message = "its host shut down, and the guest was suspended first".into();
            report
        }
        Some(how) if how == HostShutdown::Forced || report.state == State::Stopped => {
            Report::down_with_host(how)
        }
        _ => report,
    }
}

fn report_from_output(output: &str, exit: Exit) -> Report {
    let failed = |message: String| Report::new(State::Failed, message);
    if !exit.success() {
        let cause = cause(output, exit);
        return failed(match is_restoring(output) {
            true => format!("cannot resume: {cause}; `tart stop` discards the saved state"),
            false => cause,
        });
    }
    let faults = ["due to error", "disconnected with error"];
    if let Some(line) = output.lines().find(|line| has_any(line, &faults)) {
        failed(cause(line, exit))
    } else if has_shut_down(output) {
        Report::new(State::Stopped, "the guest shut down")
    } else if output.contains(SUSPENDED) {
        Report::new(State::Stopped, "it was suspended on its host")
    } else {
        failed("its power was cut on its host, as by `tart stop`".into())
    }
}
