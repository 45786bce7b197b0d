//! The flags of `account` and `context`.

use clap::Subcommand;
use shoal_model::Name;
use shoal_model::life::Ttl;

const ROLES: [&str; 4] = ["read", "write", "connect", "admin"];

#[derive(Debug, Subcommand)]
pub(crate) enum AccountCommand {
    /// Create an account, and print its token. That is not shown again
    Create {
        name: Name,
        /// Any role can read. write changes VMs, connect enters them and sees secrets, admin does all
        #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',', value_parser = ROLES, ignore_case = true)]
        roles: Vec<String>,
        /// How long it lasts [default: until it is deleted]
        #[arg(long)]
        ttl: Option<Ttl>,
        /// Print it as a bootstrap token for Orchard's command line
        #[arg(long)]
        orchard: bool,
    },
    /// Revoke an account's token, and print a new one
    Rotate {
        name: Name,
        /// Its roles from now on [default: those that it has]
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', value_parser = ROLES, ignore_case = true)]
        roles: Vec<String>,
        /// How long it lasts [default: as long as the last one was to]
        #[arg(long)]
        ttl: Option<Ttl>,
        /// Print it as a bootstrap token for Orchard's command line
        #[arg(long)]
        orchard: bool,
    },
    /// List the accounts
    List,
    /// Revoke accounts at every agent, and end their streams and sessions
    Delete {
        #[arg(required = true)]
        names: Vec<Name>,
    },
    /// Show whose token this is, and its roles
    Whoami,
    /// Print this token for `orchard context create --bootstrap-token`. It is good at any agent
    BootstrapToken,
}

#[derive(Debug, Subcommand)]
pub(crate) enum ContextCommand {
    /// Check --url, --ca and --token-file against the cluster, save them, and use them from now on
    Add {
        name: Name,
        /// Also save the URLs of other agents that listen, to fail over to
        #[arg(long)]
        discover: bool,
        /// In place of the context that has this name
        #[arg(long)]
        replace: bool,
    },
    /// Call this context's cluster from now on
    Use { name: Name },
    /// List the contexts
    List,
    /// Forget a context. Its token stays good until its account is deleted
    Delete { name: Name },
}
