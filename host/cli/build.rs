//! Builds the built-in plugins from source, and writes the table that embeds them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use shoal_builder::{Lock, Package, Toolchain};

/// Has the linker keep one copy of functions that are alike. Only some linkers can.
const FOLD: &str = "-Wl,--icf=all";

fn main() -> Result<()> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let sources = [
        "plugins/Cargo.toml",
        "plugins/Cargo.lock",
        "plugins/policies",
        "plugins/providers",
        "sdk/rust",
        "wit",
    ];
    for source in sources {
        println!("cargo::rerun-if-changed=../../{source}");
    }
    println!("cargo::rerun-if-env-changed=SHOAL_COMMIT");
    println!("cargo::rerun-if-env-changed=SHOAL_PLUGIN_BUILD_DIR");
    println!("cargo::rustc-env=SHOAL_COMMIT={}", commit(&root));

    if can_fold(&out) {
        println!("cargo::rustc-link-arg-bins={FOLD}");
    }

    let (toolchain, workspace) = (Toolchain::find()?, root.join("plugins"));
    let mut packages = toolchain.packages(&workspace)?;
    packages.retain(|package| is_in(package, "policies") || is_in(package, "providers"));
    let names: Vec<_> = packages.iter().map(|package| &*package.name).collect();
    let build_dir =
        env::var_os("SHOAL_PLUGIN_BUILD_DIR").map_or_else(|| out.join("plugins"), PathBuf::from);
    let mut table = String::from("&[");
    for (package, code) in
        packages.iter().zip(toolchain.build(&workspace, &build_dir, &names, Lock::Fixed)?)
    {
        let path = out.join(&package.name).with_extension("deflated");
        fs::write(&path, miniz_oxide::deflate::compress_to_vec(&code, 9))?;
        let list = |key: &str| {
            package.metadata[key]
                .as_array()
                .map_or("[]".into(), |_| package.metadata[key].to_string())
        };
        writeln!(
            table,
            "Builtin {{ name: {:?}, kind: Kind::{}, deflated: include_bytes!({path:?}), programs: &{}, sockets: &{}, image_dirs: &{} }},",
            package.name,
            if is_in(package, "policies") { "Policy" } else { "Provider" },
            list("programs"),
            list("sockets"),
            list("image_dirs"),
        )?;
    }
    Ok(fs::write(out.join("builtins.rs"), table + "]")?)
}

fn can_fold(out: &Path) -> bool {
    let link = || {
        let source = out.join("empty.rs");
        fs::write(&source, "fn main() {}")?;
        let mut rustc = Command::new(env::var("RUSTC")?);
        rustc.arg(source).arg("--out-dir").arg(out).arg(format!("-Clink-arg={FOLD}"));
        anyhow::Ok(rustc.output()?.status.success())
    };
    // With another linker or other flags, this trial would show nothing.
    let is_plain = ["RUSTC_LINKER", "CARGO_ENCODED_RUSTFLAGS"]
        .iter()
        .all(|name| env::var_os(name).is_none_or(|value| value.is_empty()));
    is_plain && env::var_os("HOST") == env::var_os("TARGET") && link().unwrap_or(false)
}

fn is_in(package: &Package, group: &str) -> bool {
    package.folder.parent().is_some_and(|parent| parent.ends_with(group))
}

fn commit(root: &Path) -> String {
    let git = || {
        let output = Command::new("git")
            .current_dir(root)
            .args(["rev-parse", "--short=12", "HEAD"])
            .output()
            .ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    env::var("SHOAL_COMMIT")
        .ok()
        .filter(|commit| !commit.is_empty())
        .or_else(git)
        .unwrap_or_else(|| "unknown".into())
}
