//! The flags of `service`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Debug, Subcommand)]
pub(crate) enum ServiceCommand {
    /// Start the agent now and at each boot, as the user who owns its directory
    Install(Install),
    /// Stop the agent and remove its service. Its VMs and its directory stay
    Uninstall(Place),
}

#[derive(Debug, Args)]
pub(crate) struct Install {
    /// Print the unit or job, and change nothing
    #[arg(long, conflicts_with = "root")]
    pub(crate) print: bool,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Debug, Args)]
pub(crate) struct Place {
    /// What runs services there
    #[arg(long, value_enum, default_value_t)]
    pub(crate) manager: Manager,
    /// Change the system under this folder, as when building an image
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub(crate) root: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Manager {
    #[cfg_attr(not(target_os = "macos"), default)]
    Systemd,
    #[cfg_attr(target_os = "macos", default)]
    Launchd,
}
