//! The commands and their flags.

mod accounts;
mod offers;
mod plugins;
mod service;
mod tips;
mod upkeep;
mod vms;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use serde_json::Value;
use shoal_model::{Name, parse_duration};

pub(crate) use accounts::{AccountCommand, ContextCommand};
pub(crate) use offers::{Addresses, EndOfferArgs, Import, NewOffer, OfferCommand};
pub(crate) use plugins::{
    Candidate, Language, PluginCommand, PluginKind, PolicyCommand, Settings, Test,
};
pub(crate) use service::{Install, Manager, Place, ServiceCommand};
pub(crate) use upkeep::{Forget, Restore};
pub(crate) use vms::{Delete, Ports, Run, Scale};

/// A usage mistake that is found only after parsing. The exit code is 2, as for clap's errors.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

/// Runs virtual machines on a fleet of hosts with no controller.
#[derive(Debug, Parser)]
#[command(name = "shoal", version, after_help = "To try it on this machine: shoal dev")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

impl Cli {
    /// Parses the command line. Exits if it is wrong, or only asks for help.
    pub(crate) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
            tips::with_tip(error, &Vec::from_iter(words)).exit()
        })
    }
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// An agent's directory [env: SHOAL_DIR] [default: ~/.shoal, or /var/lib/shoal for root]
    #[arg(long, global = true)]
    pub(crate) dir: Option<PathBuf>,
    /// A saved cluster to call [env: SHOAL_CONTEXT] [default: the one in use]
    #[arg(long, global = true, value_name = "NAME", conflicts_with = "dir")]
    pub(crate) context: Option<String>,
    /// Agents to call, with commas between [env: SHOAL_URL] [default: the context's, or the directory's own]
    #[arg(long, global = true)]
    pub(crate) url: Option<String>,
    /// The cluster's ca.pem [env: SHOAL_CA]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) ca: Option<PathBuf>,
    /// A file with the token, in place of SHOAL_TOKEN; for `join`, with the invitation
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) token_file: Option<PathBuf>,
    /// How to print results
    #[arg(short, long, global = true, value_enum, default_value_t, ignore_case = true)]
    pub(crate) output: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Kind {
    #[value(alias = "vms")]
    Vm,
    #[value(alias = "pools")]
    Pool,
    #[value(alias = "tasks")]
    Task,
    #[value(alias = "images")]
    Image,
    #[value(alias = "offers")]
    Offer,
    #[value(alias = "hosts")]
    Host,
    #[value(alias = "events")]
    Event,
    #[value(alias = "policies")]
    Policy,
    #[value(alias = "plugins")]
    Plugin,
    #[value(alias = "accounts")]
    Account,
    #[value(alias = "decisions")]
    Decision,
    Cluster,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Start a new cluster with this host as its first member
    Init(Identity),
    /// Print an invitation for other hosts to join with
    Invite {
        /// How many hosts it admits
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=500))]
        uses: u32,
        /// How long it lasts
        #[arg(long, default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
    },
    /// Make this host a member of a cluster
    Join {
        /// What `shoal invite` printed; or give --token-file
        token: Option<String>,
        /// Take the place of the member with this name, whose directory was lost or damaged
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        identity: Identity,
    },
    /// Run this host's agent. Stopping it stops no VM
    Agent {
        /// Exit when standard input closes, so that it cannot outlive whatever started it
        #[arg(long, hide = true)]
        attached: bool,
        /// json writes one object to a line
        #[arg(long, env = "SHOAL_LOG_FORMAT", value_enum, default_value_t, ignore_case = true)]
        log_format: LogFormat,
    },
    /// Have one agent take up changes to its agent.toml and its providers, stopping no VM
    Reload {
        /// Take a provider that is not ready or does not list its VMs, and a hook that cannot run
        #[arg(long)]
        force: bool,
    },
    /// Have the system run this host's agent, now and at each boot
    #[command(subcommand)]
    Service(ServiceCommand),
    /// Check one host's set-up, peers and providers, and say how to mend each fault
    Doctor,
    /// Run a throwaway cluster on this machine until interrupted
    Dev(Dev),
    /// Create or update the VMs, pools, tasks, images and offers in a manifest
    #[command(group = ArgGroup::new("input").required(true).multiple(true))]
    Apply {
        /// A TOML, YAML or JSON file, one that `convert` takes, or - for standard input
        #[arg(short, long = "file", group = "input", value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The same as --file
        #[arg(group = "input", value_name = "FILE")]
        more: Vec<PathBuf>,
        /// Say what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// At a terminal, do not ask before destroying the disk of a VM or of a task's member
        #[arg(short, long)]
        yes: bool,
    },
    /// Print the shoal manifest for another system's, and list what it leaves out
    Convert {
        /// A file of Orchard, Liquid Metal, Gardener, KubeGems or Liqo, or - for standard input
        #[arg(short, long = "file", required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Print only the lines for agent.toml that add the hosts which the files name
        #[arg(long)]
        remotes: bool,
        /// Convert Orchard's VMs for a cluster that has no tart host
        #[arg(long)]
        no_tart: bool,
    },
    /// Create one VM
    Run(Box<Run>),
    /// List things, or show one
    Get {
        #[arg(ignore_case = true)]
        kind: Kind,
        /// For events, what they are about
        name: Option<Name>,
        /// List only this many: the first, or for decisions the latest
        #[arg(long, conflicts_with = "name", value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: Option<u16>,
        /// Go on, and print each change, until interrupted
        #[arg(short, long, conflicts_with = "limit")]
        watch: bool,
        /// List the VMs that are gone, newest first, with how each ended. NAME may be a uid
        #[arg(long, conflicts_with = "watch")]
        ended: bool,
    },
    /// Show one thing in full, with its events
    Describe {
        #[arg(ignore_case = true)]
        kind: Kind,
        name: Option<Name>,
    },
    /// Delete VMs, pools or tasks, with their disks; or offers, catalogue images, pushed plugins or accounts
    Delete(Delete),
    /// Wait until a VM, pool, task, offer or host is in a state
    Wait {
        #[arg(ignore_case = true)]
        kind: Kind,
        name: Name,
        /// A phase or a condition, such as running or ready; placed, finished or deleted; for a host, up, unreachable or lost
        #[arg(long = "for", value_name = "STATE")]
        state: String,
        /// When to give up
        #[arg(long, default_value = "5m", value_parser = parse_duration)]
        timeout: Duration,
    },
    /// Print a VM's console, and its script's output
    Logs {
        /// A name or a uid. The VM may be gone
        vm: Name,
        /// Print those of the VM that had the name before
        #[arg(short, long)]
        previous: bool,
        /// Keep printing until the guest ends
        #[arg(short, long)]
        follow: bool,
        /// Print just one of the two
        #[arg(long, value_parser = ["console", "script"])]
        only: Option<String>,
    },
    /// Run a command in a guest, and exit with its code
    Exec {
        vm: Name,
        /// Give the command a terminal
        #[arg(short, long)]
        tty: bool,
        /// Each word is passed as it is; for a pipe or a variable, use sh -c
        #[arg(required = true, last = true)]
        command: Vec<String>,
    },
    /// Open a shell in a guest
    Ssh { vm: Name },
    /// Pass connections to a local port on to a guest's, until interrupted
    PortForward {
        vm: Name,
        #[arg(value_name = "[LOCAL:]REMOTE")]
        ports: Ports,
        /// The local address to listen on
        #[arg(long, default_value = "127.0.0.1")]
        address: std::net::IpAddr,
    },
    /// Forget a guest's pinned SSH host key, after you have changed it
    ResetHostKey { vm: Name },
    /// Stop a VM, keeping its disk and its room
    Stop { vm: Name },
    /// Boot a VM that is stopped or has failed, on the same disk
    Start { vm: Name },
    /// Set how many members a pool has
    Scale(Scale),
    /// Open the web page in a browser, and serve it on loopback until interrupted
    Ui {
        /// The local port [default: any that is free]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
        /// Only print the link
        #[arg(long)]
        no_open: bool,
    },
    /// Fetch images to hosts, or remove those that no VM uses
    #[command(subcommand)]
    Image(ImageCommand),
    /// Lend capacity to another cluster, or borrow some
    #[command(subcommand)]
    Offer(OfferCommand),
    /// Show why a VM went to its host, or why it is queued
    Explain { vm: Name },
    /// Write, test and store policies and providers
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// Show, try or swap the policy that ranks hosts
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Write the running cluster to one private file
    Backup {
        /// Or - for standard output
        file: PathBuf,
    },
    /// Found a cluster again from a backup, with this host as its first member
    Restore(Restore),
    /// Take a host out of service, or out of the cluster
    #[command(subcommand)]
    Host(HostCommand),
    /// Show or change the cluster's settings
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Issue and revoke tokens
    #[command(subcommand)]
    Account(AccountCommand),
    /// Save clusters to call, and switch between them
    #[command(subcommand)]
    Context(ContextCommand),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(name = shoal_runtime::HELPER_COMMAND, hide = true)]
    Helper { args: Vec<OsString> },
}

impl Command {
    /// Whether the command acts on this machine, rather than calling a cluster by address.
    pub(crate) fn is_local(&self) -> bool {
        matches!(
            self,
            Self::Init(_)
                | Self::Join { .. }
                | Self::Agent { .. }
                | Self::Restore(_)
                | Self::Service(_)
                | Self::Dev(_)
                | Self::Offer(OfferCommand::Import(_))
        )
    }
}

/// For a new agent.toml. Where there is one already, it decides.
#[derive(Debug, Args)]
pub(crate) struct Identity {
    /// This host's name in the cluster [default: the machine's]
    #[arg(long)]
    pub(crate) name: Option<Name>,
    /// The address to listen on [default: 0.0.0.0:7440]
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) listen: Option<String>,
    /// Where other hosts dial this one [default: detected]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) advertise: Option<String>,
    /// For a host that joins from behind NAT: it dials other members, and is never dialled
    #[arg(long, conflicts_with = "advertise")]
    pub(crate) outbound_only: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Dev {
    /// How many agents to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub(crate) hosts: u16,
    /// qemu boots real guests; sim only pretends to
    #[arg(long, default_value = "sim")]
    pub(crate) provider: Name,
    /// Where guests' kernels and disk images are
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) image_dir: PathBuf,
    /// The first port to try
    #[arg(long, default_value_t = 7440, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) port: u16,
}

#[derive(Debug, Subcommand)]
pub(crate) enum ImageCommand {
    /// Have hosts fetch an image, so that VMs start sooner. It goes on if this is interrupted
    Pull {
        /// NAME:VERSION from the catalogue, or a provider's own reference
        image: String,
        /// Only on this host [default: on all that can]
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<Name>,
        /// Only for this provider
        #[arg(long)]
        provider: Option<Name>,
    },
    /// Remove the cached images that no VM uses, and abandoned downloads
    Prune {
        /// Only on this host [default: on all that can]
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<Name>,
        /// Say what would go, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum HostCommand {
    /// Have hosts take no new VMs. Those that they have stay
    Cordon {
        #[arg(required = true)]
        names: Vec<Name>,
    },
    /// Have hosts take VMs again, and end their drains
    Uncordon {
        #[arg(required = true)]
        names: Vec<Name>,
    },
    /// Cordon a host, move the VMs that may be replaced, let busy ones finish, and name the rest
    Drain {
        name: Name,
        /// When to stop waiting. The drain goes on, as it does if this is interrupted
        #[arg(long, value_parser = parse_duration)]
        timeout: Option<Duration>,
        /// Name the VMs and disks that it would destroy, and change nothing
        #[arg(long, conflicts_with = "timeout")]
        dry_run: bool,
    },
    /// Remove a host that is gone for good, with its agent's key and remotes
    Forget(Forget),
}

#[derive(Debug, Subcommand)]
pub(crate) enum ClusterCommand {
    /// Change settings: lost_after (default 3m), queue_limit (default 50000), keep_ended (default 72h) or keep_ended_size (default 1GiB)
    Set {
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_pair)]
        settings: Vec<(String, String)>,
    },
    /// Show the settings, and how many members are in sight
    Status,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn parse_setting(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = parse_pair(text)?;
    Ok((key, serde_json::from_str(&value).unwrap_or(Value::String(value))))
}
