//! The flags of commands on VMs.

use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use serde_json::Value;
use shoal_model::life::Ttl;
use shoal_model::{Arch, Count, Memory, Name, Size};

use super::{Kind, Usage, parse_pair, parse_setting};

#[derive(Debug, Args)]
pub(crate) struct Run {
    pub(crate) name: Name,
    /// What to boot: NAME:VERSION from the catalogue, or a provider's own reference
    #[arg(long)]
    pub(crate) image: Option<String>,
    /// How many CPUs [default: the host's]
    #[arg(long)]
    pub(crate) cpu: Option<Count>,
    /// How much memory, such as 8GiB [default: the host's]
    #[arg(long)]
    pub(crate) memory: Option<Memory>,
    /// The disk's size [default: the image's]
    #[arg(long)]
    pub(crate) disk: Option<Size>,
    /// Use only this provider
    #[arg(long)]
    pub(crate) provider: Option<Name>,
    /// Use only hosts of this architecture: amd64 or arm64
    #[arg(long)]
    pub(crate) arch: Option<Arch>,
    /// Use only this host
    #[arg(long)]
    pub(crate) host: Option<Name>,
    /// A label that the host must have
    #[arg(long = "require", value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub(crate) requires: Vec<(String, String)>,
    /// A custom resource that the VM takes
    #[arg(long = "resource", value_name = "NAME=COUNT", value_parser = parse_pair)]
    pub(crate) resources: Vec<(String, String)>,
    /// A storage class that the host must have
    #[arg(long)]
    pub(crate) storage_class: Option<Name>,
    /// Use only hosts that allow control-plane VMs
    #[arg(long)]
    pub(crate) control_plane: bool,
    /// A label of the VM's own
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub(crate) labels: Vec<(String, String)>,
    /// Higher leaves the queue sooner
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    pub(crate) priority: i32,
    /// What to do when its host is lost
    #[arg(long, default_value = "wait", value_parser = ["wait", "replace"], ignore_case = true)]
    pub(crate) on_host_lost: String,
    /// Boot it again on the same disk when it ends
    #[arg(long, value_parser = ["never", "on-failure", "always"], ignore_case = true)]
    pub(crate) restart: Option<String>,
    /// Delete it this long after a host takes it
    #[arg(long)]
    pub(crate) ttl: Option<Ttl>,
    /// Whether a cached image will do
    #[arg(long, value_parser = ["if-not-present", "always"], ignore_case = true)]
    pub(crate) pull_policy: Option<String>,
    /// Data for cloud-init, which may be gzip
    #[arg(long, value_name = "FILE")]
    pub(crate) user_data_file: Option<PathBuf>,
    /// A script to run in the guest at each boot
    #[arg(long, value_name = "FILE")]
    pub(crate) script_file: Option<PathBuf>,
    /// What to do when the script returns 0
    #[arg(long, requires = "script_file", value_parser = ["keep", "stop", "delete"], ignore_case = true)]
    pub(crate) then: Option<String>,
    /// Never risk a second copy: only `host forget` lets it move
    #[arg(long)]
    pub(crate) at_most_once: bool,
    /// An option for a provider, such as qemu.kernel=vmlinuz. A value that is JSON is read as JSON
    #[arg(long = "option", value_name = "PLUGIN.KEY=VALUE", value_parser = parse_setting)]
    pub(crate) options: Vec<(String, Value)>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

#[derive(Debug, Default, Args)]
pub(crate) struct Delete {
    #[arg(ignore_case = true, required_unless_present = "files")]
    pub(crate) kind: Option<Kind>,
    #[arg(required_unless_present = "files")]
    pub(crate) names: Vec<Name>,
    /// Delete all that a manifest has, in place of a kind and names
    #[arg(short, long = "file", value_name = "FILE", conflicts_with = "kind")]
    pub(crate) files: Vec<PathBuf>,
    /// Forget it now, without waiting for its host, which removes it on return
    #[arg(long)]
    pub(crate) force: bool,
    /// List what would go, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

#[derive(Debug, Args)]
#[command(override_usage = "shoal scale [OPTIONS] [pool] <POOL> <REPLICAS>")]
pub(crate) struct Scale {
    // `read` checks how many words there are. If clap did, no flag could come between them.
    #[arg(hide = true)]
    words: Vec<String>,
    /// End busy members too, rather than letting them finish
    #[arg(long)]
    pub(crate) force: bool,
    /// Name the VMs and disks that it would destroy, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

impl Scale {
    /// Returns the pool's name and the replica count. The kind may come first, as it does for `get`
    /// and `wait`.
    pub(crate) fn read(&self) -> Result<(Name, u64), Usage> {
        let is_kind = |word: &str| ["pool", "pools"].contains(&&*word.to_lowercase());
        let wrong = || Usage("give a pool and a number, as in `shoal scale runners 6`".into());
        let (pool, replicas) = match &self.words[..] {
            [pool, replicas] => (pool, replicas),
            [kind, pool, replicas] if is_kind(kind) => (pool, replicas),
            _ => return Err(wrong()),
        };
        Ok((pool.parse().map_err(Usage)?, replicas.parse().map_err(|_| wrong())?))
    }
}

/// The two ends of a port forward, written as `[LOCAL:]REMOTE`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ports {
    pub(crate) local: u16,
    pub(crate) remote: u16,
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, remote) = text.split_once(':').unwrap_or((text, text));
        let ports = local.parse().ok().zip(remote.parse().ok().filter(|port| *port > 0));
        ports
            .map(|(local, remote)| Self { local, remote })
            .ok_or("write it like 8080:80, or 0:80 for any free port")
    }
}
