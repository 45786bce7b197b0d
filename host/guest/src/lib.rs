//! Ways into a guest: commands, ports and startup scripts. Nothing here knows of the cluster.

mod command;
mod end_mark;
mod hook;
mod pipe;
mod ports;
mod quoted;
mod script;
mod ssh;

pub use command::GuestAccess;
pub use pipe::{Frame, Opening, Pipe, Terminal, websocket, websocket_accept, websocket_key};
pub use ports::Forwarder;
pub use quoted::{Quoted, for_readers, in_full};
pub use script::{SCRIPT_TASK, SHELL, Script, run_script};
pub use ssh::{Credentials, HostKeys, Logins, Server, quote};
