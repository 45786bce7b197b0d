//! The commands under `plugin` and `policy`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Map, Value};
use shoal_model::{Name, parse_duration};

use super::{Usage, parse_setting};

#[derive(Debug, Subcommand)]
pub(crate) enum PluginCommand {
    /// Make a folder with a plugin that builds and passes its tests
    New {
        /// The folder, which names the plugin too
        name: PathBuf,
        #[arg(long, ignore_case = true)]
        kind: PluginKind,
        /// Providers are written in Rust
        #[arg(long, default_value = "rust", ignore_case = true)]
        lang: Language,
    },
    /// Build the plugin in a folder, and leave NAME.wasm there
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Run a policy on its cases, or a provider through the conformance suite
    Test(Test),
    /// Show what a plugin is, and what it may ask of an agent
    Inspect {
        /// A .wasm file, a plugin's folder or a built-in's name
        #[arg(default_value = ".")]
        plugin: PathBuf,
    },
    /// Store a plugin in the cluster, for `policy set` to name or agent.toml to give by digest
    Push {
        /// A .wasm file, or a plugin's folder, which is built first
        #[arg(default_value = ".")]
        plugin: PathBuf,
        /// What to call it [default: the file's stem]
        #[arg(long)]
        name: Option<Name>,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum PluginKind {
    Policy,
    Provider,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Language {
    Rust,
    Go,
    Python,
}

#[derive(Debug, Args)]
pub(crate) struct Test {
    /// A plugin's folder, which is built and unit-tested first; a .wasm file; or a built-in's name
    #[arg(default_value = ".")]
    pub(crate) plugin: PathBuf,
    /// Cases or exported decisions, or a provider's set-up; - is standard input
    /// [default: the folder's cases.toml and cases/, or its conformance.toml]
    #[arg(short, long = "file", value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) settings: Settings,
    /// How long a provider's VM may take to start, stop or go
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    pub(crate) timeout: Duration,
}

#[derive(Debug, Subcommand)]
pub(crate) enum PolicyCommand {
    /// Swap the policy on every agent, while VMs go on being placed
    Set(Candidate),
    /// Show what a policy would do differently with recent VMs and the queue, changing nothing
    Simulate {
        #[command(flatten)]
        candidate: Candidate,
        /// How many recent decisions to replay, and how many queued VMs
        #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
    },
    /// Run a policy beside the live one; with no policy, show how it compares so far
    Shadow {
        /// As for `policy set`
        #[arg(value_name = "NAME-OR-FILE")]
        policy: Option<PathBuf>,
        #[command(flatten)]
        settings: Settings,
        /// Stop it, and show its last counts
        #[arg(long, conflicts_with_all = ["policy", "pairs"])]
        stop: bool,
    },
    /// Go back to the policy before this one, with its settings
    Rollback {
        /// A generation from `policy history`; 0 is the default policy
        #[arg(long, value_name = "GENERATION")]
        to: Option<u64>,
    },
    /// Show the policy, and which each agent uses
    Status,
    /// List who set which policy, and when
    History,
}

#[derive(Debug, Args)]
pub(crate) struct Candidate {
    /// spread, binpack, cheapest, warm, a pushed plugin, or a .wasm file
    #[arg(value_name = "NAME-OR-FILE")]
    pub(crate) policy: PathBuf,
    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(Debug, Args)]
pub(crate) struct Settings {
    /// One of the plugin's settings. The value is JSON if it parses as such, else text
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_setting)]
    pairs: Vec<(String, Value)>,
}

impl Settings {
    pub(crate) fn into_map(self) -> Result<Map<String, Value>, Usage> {
        let mut map = Map::new();
        for (key, value) in self.pairs {
            if map.insert(key.clone(), value).is_some() {
                return Err(Usage(format!("{key} is given twice; keep one")));
            }
        }
        Ok(map)
    }
}
