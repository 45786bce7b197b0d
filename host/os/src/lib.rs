//! Code that differs between Linux and macOS. The crate has no C dependencies, so the code for both
//! systems can be checked on either.

pub mod files;
pub mod firewall;
pub mod machine;
pub mod macos;
pub mod process;
pub mod sockets;
pub mod systemd;
pub mod terminal;
pub mod termination;
pub mod users;
