//! The flags of `restore`.

use std::path::PathBuf;

use clap::Args;

use super::Identity;

#[derive(Debug, Args)]
pub(crate) struct Restore {
    /// What `shoal backup` wrote, or - for standard input
    pub(crate) file: PathBuf,
    /// Check the file and say what it holds, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Set aside the database that this directory has
    #[arg(long)]
    pub(crate) replace: bool,
    #[command(flatten)]
    pub(crate) identity: Identity,
}
