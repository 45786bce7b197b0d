//! The agent: a node with real links, storage and plugins, and the HTTP API in front of it.

mod api;
mod application;
mod backup;
mod certificate;
mod client;
mod clock;
mod config;
mod connections;
mod dir;
mod doctor;
mod installation;
mod link;
mod metrics;
mod page;
mod pinned;
mod pki;
mod policies;
mod protocol;
mod providers;
mod reach;
mod release;
mod run;
mod server;
mod setup;
mod spool;
mod store;

pub use backup::{Backup, Contents, restore};
pub use client::{Client, SendError};
pub use config::{Choices, provider_from, provider_section};
pub use dir::{Dir, read_secret};
pub use doctor::{check_mac_set_up, examine};
pub use installation::Installation;
pub use page::page_file;
pub use release::{Builtin, Release};
pub use run::run;
pub use setup::{Enrolment, init, join};
