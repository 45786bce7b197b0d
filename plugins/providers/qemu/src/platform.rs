//! This machine's QEMU, and how it runs guests.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, Fault, cache, context};
use shoal_sdk::provider::{Error, Result};

use crate::{Qemu, tool};

/// What RHEL and its rebuilds call their only QEMU.
const RHEL_PROGRAM: &str = "qemu-kvm";
/// The cache's key for the name under which QEMU was last found.
const PROGRAM: &str = "program";
/// How long QEMU's name is cached. Each `describe` renews it, so this need only span two calls.
const REMEMBER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Accelerator {
    /// Hardware where it works, else emulation.
    #[default]
    Auto,
    Hardware,
    Emulation,
}

pub(crate) struct Platform {
    pub(crate) accelerator: &'static str,
    pub(crate) is_arm: bool,
    is_mac: bool,
}

impl Platform {
    pub(crate) fn detect(settings: &Qemu) -> Result<Self> {
        let machine = context::machine();
        let is_mac = machine.os == "macos";
        let accelerator = match (settings.accelerator, machine.virtualization) {
            (Accelerator::Emulation, _) | (Accelerator::Auto, false) => "tcg",
            (Accelerator::Hardware, false) => {
                return Err(Error::TryAgain(
                    "hardware virtualisation does not work for this user; enable it (on Linux, \
                     join the group kvm), or remove `settings.accelerator`"
                        .into(),
                ));
            }
            (_, true) if is_mac => "hvf",
            (_, true) => "kvm",
        };
        Ok(Self { accelerator, is_arm: machine.arch == "aarch64", is_mac })
    }

    pub(crate) fn is_accelerated(&self) -> bool {
        self.accelerator != "tcg"
    }

    /// QEMU, by the name that it has here.
    pub(crate) fn command(&self) -> Command {
        let program = cache::get::<String>(PROGRAM).or_else(|| {
            self.version().ok()?;
            cache::get(PROGRAM)
        });
        Command::new(program.unwrap_or_else(usual_program))
    }

    /// Finds QEMU, and returns the number of its version.
    pub(crate) fn version(&self) -> Result<String> {
        let ask = |program: String| {
            let command = Command::new(&program).arg("--version");
            command.timeout(Duration::from_secs(10)).output().map(|output| (program, output))
        };
        let found = ask(usual_program()).or_else(|usual| match ask(RHEL_PROGRAM.into()) {
            // Report the usual program's error, since RHEL's name would confuse users of other
            // hosts.
            Err(Fault::Denied(_)) => Err(usual),
            outcome => outcome,
        });
        let (program, output) = found.map_err(|fault| match fault {
            Fault::NotFound(cause) => Error::TryAgain(format!(
                "QEMU is not installed ({cause}); install the package {}",
                self.package()
            )),
            fault => fault.into(),
        })?;
        let banner = tool::answer(&output)
            .map_err(|cause| Error::TryAgain(format!("{program} does not run: {cause}")))?;
        cache::set(PROGRAM, &program, REMEMBER);
        Ok(banner.split_whitespace().nth(3).unwrap_or("of an unknown version").to_owned())
    }

    fn package(&self) -> &'static str {
        match (self.is_mac, self.is_arm) {
            (true, _) => "qemu",
            (false, true) => "qemu-system-arm (qemu-kvm on RHEL)",
            (false, false) => "qemu-system-x86 (qemu-kvm on RHEL)",
        }
    }
}

fn usual_program() -> String {
    format!("qemu-system-{}", context::machine().arch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_is_used_where_it_works() {
        let agent = shoal_sdk::testing::Agent::new();
        for (os, virtualization, accelerator, expected) in [
            ("linux", true, Accelerator::Auto, Some("kvm")),
            ("macos", true, Accelerator::Auto, Some("hvf")),
            ("linux", false, Accelerator::Auto, Some("tcg")),
            ("linux", true, Accelerator::Emulation, Some("tcg")),
            ("linux", false, Accelerator::Hardware, None),
        ] {
            agent.machine(os, "x86_64", virtualization);
            let platform = Platform::detect(&Qemu { accelerator, ..Qemu::default() });
            assert_eq!(platform.ok().map(|platform| platform.accelerator), expected);
        }
    }
}
