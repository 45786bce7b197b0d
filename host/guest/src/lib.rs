//! Ways into a guest: commands, ports and startup scripts. Nothing here knows of the cluster.

mod command;
mod hook;
mod pipe;
mod script;
mod ssh;

pub use command::{Entrance, forward};
pub use pipe::{Frame, Opening, Pipe, Terminal, accept_key, request_key, websocket};
pub use script::{FAULT_MARK, SCRIPT_TASK, SHELL, Script, run_script};
pub use ssh::{Credentials, quote};
