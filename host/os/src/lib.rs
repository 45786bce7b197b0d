//! What differs between Linux and macOS. It has no C dependencies, so both can be checked from one.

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
