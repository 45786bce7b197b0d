//! The qemu provider, with real guests. Each is isolated, or inside a network namespace.

mod eviction;
mod guests;
mod host;
mod images;
mod mirror;
#[cfg(target_os = "linux")]
pub(super) mod network;
mod published;
mod resizing;
mod resuming;

use crate::harness::{Cluster, QUICK_BOOT, Shoal, assert_has, eventually, guest_folder, shoal};
use mirror::Mirror;

const PLUGIN: &str = "qemu";
const ROOM: &str = "capacity = { cpu = 8, memory = '2GiB' }\n";
const PROGRAM: &str =
    if cfg!(target_arch = "aarch64") { "qemu-system-aarch64" } else { "qemu-system-x86_64" };

/// A host's set-up for QEMU, with a web server that it may pull images from.
pub(crate) struct Lab {
    mirror: Mirror,
}

impl Lab {
    pub(crate) fn start() -> Self {
        Self { mirror: Mirror::start() }
    }

    /// The provider's table in `agent.toml`. More of its keys may follow.
    pub(crate) fn provider(&self) -> String {
        format!("[providers.qemu]\nplugin = '{PLUGIN}'\n{}", self.keys())
    }

    /// The manifest keys of a guest that takes SSH as admin, with the password admin or the keys
    /// of its `login`, and answers `hello` on port 80.
    pub(crate) fn vm(&self) -> String {
        guest("ssh=yes")
    }

    fn keys(&self) -> String {
        format!(
            "allow = {{ programs = ['{PROGRAM}', 'qemu-img'], origins = ['{}'], \
             sockets = ['127.0.0.1:*'] }}\nsettings.image_dirs = ['{}']\n",
            self.mirror.origin,
            guest_folder()
        )
    }

    /// One host of this name, with more keys for the provider.
    fn cluster(&self, host: &str, keys: &str) -> Cluster {
        Cluster::of(&[host], &format!("{ROOM}{}{keys}", self.provider()))
    }
}

fn guest(cmdline: &str) -> String {
    format!(
        "cpu = 1\nmemory = '128MiB'\noptions.qemu.kernel = 'vmlinuz'\noptions.qemu.initrd = 'initrd'\n\
         options.qemu.kernel_cmdline = '{QUICK_BOOT} {cmdline}'\noptions.qemu.isolated = true\n"
    )
}

fn manifest(name: &str, cmdline: &str, keys: &str) -> String {
    format!("[[vm]]\nname = '{name}'\n{}{keys}\n", guest(cmdline))
}

/// A guest with no network option but those in `keys`. It runs `script` as root, and then lets
/// `exec` in as root and prints `admin is root`. The script can hold no double quote.
fn root_manifest(name: &str, script: &str, keys: &str) -> String {
    let cmdline = format!(
        "{QUICK_BOOT} ssh=yes rdinit=/bin/busybox -- sh -c \"busybox mount -t devtmpfs dev /dev; \
         (until [ -s /tmp/dropbear.pid ]; do busybox sleep 0.2; done; {{ :; {script}\n}}; \
         sed -i s/:1000:1000:/:0:0:/ /etc/passwd; echo admin is root) & exec /init\""
    );
    format!(
        "[[vm]]\nname = '{name}'\ncpu = 1\nmemory = '128MiB'\noptions.qemu.kernel = 'vmlinuz'\n\
         options.qemu.initrd = 'initrd'\noptions.qemu.kernel_cmdline = '''{cmdline}'''\n{keys}\n"
    )
}

#[track_caller]
fn await_console(shoal: &Shoal, vm: &str, part: &str) {
    eventually(&format!("{vm} prints {part}"), || {
        shoal.run(&format!("logs {vm}")).stdout.contains(part).then_some(())
    });
}

#[test]
fn it_passes_the_conformance_suite_with_an_image_from_a_url() {
    let lab = Lab::start();
    let image = lab.mirror.publish("os.img", mirror::disk("virgin!"));
    let plan = format!(
        "port = 80\n[provider]\n{}[vm]\n{}image = '{image}'\noptions.qemu.ports = [80]\n\
         [failing_vm]\n{}image = '{}#sha256={}'",
        lab.keys(),
        guest(""),
        guest(""),
        lab.mirror.url("typo.img"),
        "0".repeat(64)
    );
    let report = shoal().input(plan).ok(&format!("plugin test {PLUGIN} -f -"));
    assert_has(report, "20 passed, 0 failed, 1 skipped");
}
