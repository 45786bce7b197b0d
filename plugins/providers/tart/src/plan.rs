//! Turns a VM's spec into tart's arguments, refusing by name what tart cannot do.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Command, GuestJob, ShutdownRequest};
use shoal_sdk::provider::{Error, HostDir, Result, Vm};

use crate::cli::{self, Os};
use crate::options::Options;
use crate::reference::Reference;
use crate::{SLOTS, Tart, inventory};

/// The time for writing a guest's memory to disk as its host shuts down. launchd waits a little
/// longer.
const SUSPEND_WITH_HOST: Duration = Duration::from_secs(160);

#[derive(Deserialize)]
struct Spec {
    #[serde(default)]
    resources: BTreeMap<String, u64>,
}

pub(crate) struct Plan {
    pub(crate) image: Reference,
    /// What the spec's own `resources` ask for, as a manifest from Orchard does.
    pub(crate) slots_asked: u64,
    pub(crate) options: Options,
    pub(crate) disk_gb: Option<u16>,
    shares: Vec<String>,
}

impl Plan {
    pub(crate) fn of(vm: &Vm) -> Result<Self> {
        let options = Options::checked(vm)?;
        check_guest_set_up(vm)?;
        if vm.cpu > u16::MAX.into() {
            return Err(Error::invalid("cpu", format!("tart allows {} at most", u16::MAX)));
        }
        let no_image = || Error::invalid("image", "tart boots a copy of an image; name one");
        Ok(Self {
            image: Reference::parse(&vm.image().ok_or_else(no_image)?)?,
            slots_asked: vm.spec::<Spec>()?.resources.get(SLOTS).copied().unwrap_or(0),
            options,
            disk_gb: vm.disk_mib.map(gigabytes).transpose()?,
            shares: vm.host_dirs()?.iter().map(share).collect::<Result<_>>()?,
        })
    }

    /// All that the VM takes of [`SLOTS`].
    pub(crate) fn slots(&self) -> u64 {
        self.slots_asked.max((self.options.os == Os::Darwin).into())
    }

    /// Checks `options.os` against the image. A macOS guest that passed for Linux would take a slot
    /// that nobody counts.
    pub(crate) fn check_os(&self, found: Os) -> Result<()> {
        let why = match (self.options.os, found) {
            (Os::Linux, Os::Darwin) => "the image is macOS; leave this out",
            (Os::Darwin, Os::Linux) if self.options.suspendable => {
                "the image is Linux, which tart cannot suspend; say `linux`, without `suspendable`"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("options.os", why))
    }

    /// The `tart set` for a new VM. It draws a new MAC, or clones on two hosts would share one.
    pub(crate) fn set(&self, vm: &Vm, name: &str) -> Command {
        let serial = self.options.random_serial.then_some("--random-serial");
        let display = self.options.display.iter().map(|size| format!("--display={size}"));
        self.set_size(vm, name).arg("--random-mac").args(serial).args(display)
    }

    pub(crate) fn set_size(&self, vm: &Vm, name: &str) -> Command {
        let (cpu, memory) = (vm.cpu.to_string(), vm.memory_mib.to_string());
        cli::tart(["set", name, "--cpu", &cpu, "--memory", &memory])
            .args(self.disk_gb.map(|gb| format!("--disk-size={gb}")))
    }

    /// One boot, with the way in which it is shut down. `devices` are further flags.
    pub(crate) fn guest_job(&self, settings: &Tart, vm: &Vm, devices: Vec<String>) -> GuestJob {
        let name = &inventory::name(vm);
        let run = self.run(settings).args(devices).arg(name);
        let job = |request| GuestJob::new(vm, run, request).grace(settings.stop_grace());
        match self.options.os {
            _ if self.options.suspendable => {
                job(ShutdownRequest::Run(cli::tart(["suspend", name]))).grace(SUSPEND_WITH_HOST)
            }
            Os::Linux => job(ShutdownRequest::Sigusr2),
            // For SIGUSR2, which is the power button, macOS only shows a dialog.
            Os::Darwin => {
                let halt = cli::tart(["exec", name]).args(["sudo", "-n", "shutdown", "-h", "now"]);
                job(ShutdownRequest::Run(halt))
            }
        }
    }

    /// The `tart run` command. Users' text follows a `=`, where it cannot be taken for a flag.
    fn run(&self, settings: &Tart) -> Command {
        let options = &self.options;
        let flags = [
            ("--no-graphics", options.headless.unwrap_or(true)),
            ("--no-audio", options.no_audio || !settings.share_audio),
            ("--no-clipboard", options.no_clipboard || !settings.share_clipboard),
            ("--net-softnet", options.uses_softnet()),
            ("--nested", options.nested),
            ("--suspendable", options.suspendable),
            ("--rosetta=rosetta", options.rosetta),
            ("--vnc-experimental", options.vnc),
        ];
        let list = |flag: &str, items: &[String]| {
            (!items.is_empty()).then(|| format!("{flag}={}", items.join(",")))
        };
        let exposed = Vec::from_iter(options.softnet_expose.iter().map(ToString::to_string));
        cli::tart(["run"])
            .args(flags.into_iter().filter_map(|(flag, is_on)| is_on.then_some(flag)))
            .args(list("--net-softnet-allow", &options.softnet_allow))
            .args(list("--net-softnet-block", &options.softnet_block))
            .args(list("--net-softnet-expose", &exposed))
            .args(list("--root-disk-opts", &options.root_disk.words()))
            .args(options.bridged.iter().map(|interface| format!("--net-bridged={interface}")))
            .args(self.shares.iter().map(|share| format!("--dir={share}")))
    }
}

fn check_guest_set_up(vm: &Vm) -> Result<()> {
    if vm.user_data()?.is_some() {
        return Err(Error::invalid("user_data", "tart has no cloud-init; use a `startup` script"));
    }
    if vm.login()?.is_some_and(|login| !login.ssh_keys.is_empty()) {
        let why = "tart cannot install keys; give the `password` of an account in the image";
        return Err(Error::invalid("login.ssh_keys", why));
    }
    Ok(())
}

/// Converts MiB to GB, since tart counts disks in powers of ten. It rounds up, so that the guest
/// has all that it asked for.
fn gigabytes(mib: u64) -> Result<u16> {
    let too_big = |_| Error::invalid("disk", "tart allows 59TiB at most");
    (u128::from(mib) << 20).div_ceil(1_000_000_000).try_into().map_err(too_big)
}

/// The value of a `--dir`, which has no way to escape anything.
fn share(dir: &HostDir) -> Result<String> {
    let HostDir { name, path, read_only, .. } = dir;
    let is_option = |part: &str| part == "ro" || part.starts_with("tag=");
    let why = if name == "http" || name == "https" {
        format!("tart would take the name {name} for a URL to download; choose another")
    } else if !path.starts_with('/') || path.contains(':') || path.split(',').any(is_option) {
        format!("tart would misread {path:?}; share an absolute path with no `:`, `,ro` or `,tag=`")
    } else {
        return Ok(format!("{name}:{path}{}", if *read_only { ":ro" } else { "" }));
    };
    Err(Error::invalid("host_dirs", why))
}
