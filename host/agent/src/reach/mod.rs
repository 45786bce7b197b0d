//! Logs, commands and ports of any guest in the cluster, through any agent.

mod client;
mod local;
mod log_reader;
mod logs;
mod wire;

pub(crate) use client::GuestClient;
pub(crate) use local::LocalGuests;
pub(crate) use logs::read_logs;
pub(crate) use wire::{LogQuery, host_lost};
