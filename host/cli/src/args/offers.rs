//! The flags of `offer`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use shoal_model::life::Ttl;
use shoal_model::{Name, parse_duration};

use super::parse_pair;

#[derive(Debug, Subcommand)]
pub(crate) enum OfferCommand {
    /// Lend capacity to another cluster, and print the ticket that it imports
    Create(Box<NewOffer>),
    /// Print a new ticket for an offer of this cluster's
    Ticket {
        name: Name,
        #[command(flatten)]
        addresses: Addresses,
    },
    /// Borrow capacity: add an offer to this host's agent.toml, and have its agent take it up
    Import(Import),
    /// Let a borrowed offer take VMs
    Accept { name: Name },
    /// Turn a borrowed offer down. VMs that are on it leave
    Refuse(EndOfferArgs),
    /// End an offer, in either cluster. VMs that are on it leave
    Withdraw(EndOfferArgs),
}

#[derive(Debug, Args)]
pub(crate) struct NewOffer {
    pub(crate) name: Name,
    /// A percentage of the cluster's capacity
    #[arg(
        long,
        value_name = "PERCENT",
        required_unless_present = "quota",
        conflicts_with = "quota"
    )]
    pub(crate) share: Option<String>,
    /// A fixed amount, such as cpu=16,memory=64GiB
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = parse_pair)]
    pub(crate) quota: Vec<(String, String)>,
    /// A label that the borrower's host gets
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub(crate) labels: Vec<(String, String)>,
    /// Per hour, such as cpu=0.02,memory=0.004
    #[arg(
        long = "price",
        value_name = "NAME=PRICE",
        value_delimiter = ',',
        value_parser = parse_pair
    )]
    pub(crate) prices: Vec<(String, String)>,
    /// An image that the borrower may boot, or the start of many, as in 'ghcr.io/acme/*'
    #[arg(long = "image", value_name = "IMAGE")]
    pub(crate) images: Vec<String>,
    /// A storage class that the borrower may use; the first is its default [default: all]
    #[arg(long = "storage-class", value_name = "NAME")]
    pub(crate) storage_classes: Vec<Name>,
    /// A label that a host must have to be lent
    #[arg(long = "require", value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub(crate) requires: Vec<(String, String)>,
    /// A provider's option that the borrower may set
    #[arg(long = "open-option", value_name = "PLUGIN.KEY")]
    pub(crate) open_options: Vec<String>,
    /// How long VMs have to leave when it ends [default: 10m]
    #[arg(long)]
    pub(crate) grace: Option<Ttl>,
    /// Withdraw it after this long
    #[arg(long)]
    pub(crate) ttl: Option<Ttl>,
    #[command(flatten)]
    pub(crate) addresses: Addresses,
}

#[derive(Debug, Args)]
pub(crate) struct Addresses {
    /// Where the borrower dials an agent of this cluster [default: three that are in sight]
    #[arg(long = "address", value_name = "HOST:PORT")]
    pub(crate) addresses: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Import {
    /// What `shoal offer create` printed
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    pub(crate) ticket: Option<String>,
    /// A file with the ticket, or - for standard input
    #[arg(short, long)]
    pub(crate) file: Option<PathBuf>,
    /// What to call the offer and its host here [default: the lender's name for it]
    #[arg(long)]
    pub(crate) name: Option<Name>,
    /// Take no VMs there until `shoal offer accept`, nor after a price rises
    #[arg(long)]
    pub(crate) manual: bool,
    /// Only add the lines, for a later `shoal reload`
    #[arg(long)]
    pub(crate) no_reload: bool,
}

#[derive(Debug, Args)]
pub(crate) struct EndOfferArgs {
    pub(crate) name: Name,
    /// How long VMs have to leave [default: the offer's `grace`]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) deadline: Option<Duration>,
    /// End it now, with no word from the other cluster
    #[arg(long, conflicts_with = "deadline")]
    pub(crate) force: bool,
}
