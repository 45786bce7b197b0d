//! Makes a Go policy in the given folder, so that `./x lint` can vet the SDK with its bindings.

use std::path::PathBuf;

use anyhow::{Context, Result};
use shoal_builder::{Language, Project, Template};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name a folder")?);
    Project::create(&folder, Template::Policy, Language::Go).map(drop)
}
