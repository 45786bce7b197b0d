//! The agent: a node with real links, storage and plugins, and the HTTP API in front of it.

mod api;
mod application;
mod backup;
mod certificate;
mod chunk;
mod client;
mod config;
mod console;
mod dir;
mod doctor;
mod installation;
mod link;
mod lobby;
mod metrics;
mod page;
mod pinned;
mod pki;
mod plugins;
mod protocol;
mod reload;
mod run;
mod server;
mod session;
mod setup;
mod store;
mod streams;

pub use backup::{Backup, Contents, restore};
pub use client::{Client, SendError};
pub use config::{Choices, provider_from, provider_section};
pub use dir::{Dir, read_secret};
pub use doctor::examine;
pub use installation::Installation;
pub use page::page_file;
pub use plugins::Builtin;
pub use run::{Release, run};
pub use setup::{Enrolment, init, join};
