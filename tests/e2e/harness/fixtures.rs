//! Test plugins and the test guest.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use shoal_builder::{Lock, Toolchain};

const PLUGINS: [&str; 4] = ["moody", "probe", "sloppy", "tunnel"];

static BUILT: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| build_plugins(&PLUGINS));

pub(crate) fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub(crate) fn build_plugins(names: &[&str]) -> Vec<Vec<u8>> {
    let toolchain = Toolchain::find().unwrap();
    toolchain.build(&in_checkout("plugins"), &build_folder(), names, Lock::Fixed).unwrap()
}

/// Kept between runs, so that the SDK's dependencies are built once.
pub(super) fn build_folder() -> PathBuf {
    std::env::var_os("SHOAL_PLUGIN_BUILD_DIR")
        .map_or_else(|| env!("CARGO_TARGET_TMPDIR").into(), PathBuf::from)
}

/// A component from `tests/plugins`.
pub(crate) fn plugin(name: &str) -> &'static [u8] {
    &BUILT[PLUGINS.iter().position(|known| *known == name).unwrap()]
}

/// For the guest's kernel, whose self-tests and hardening are slow when emulated.
pub(crate) const QUICK_BOOT: &str = "quiet cryptomgr.notests mitigations=off";

/// The folder with `vmlinuz` and `initrd`.
pub(crate) fn guest_folder() -> String {
    std::env::var("SHOAL_GUEST")
        .expect("run this through `./x test` or `./x e2e`, which build the guest")
}
