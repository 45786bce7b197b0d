//! `./x plugin FOLDER`: builds the plugin in a folder, and leaves `NAME.wasm` there.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use shoal_builder::{Lock, Toolchain};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name the plugin's folder")?);
    let folder =
        folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()))?;
    let toolchain = Toolchain::find()?;
    let Some(package) =
        toolchain.packages(&folder)?.into_iter().find(|package| package.folder == folder)
    else {
        bail!("{} is not a crate with crate-type = [\"cdylib\"]", folder.display());
    };
    let path = folder.join(format!("{}.wasm", package.name));
    for code in
        toolchain.build(&folder, &folder.join("target"), &[&package.name], Lock::MayChange)?
    {
        std::fs::write(&path, code)?;
    }
    println!("{}", path.display());
    Ok(())
}
