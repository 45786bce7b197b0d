//! What shoal talks about: VMs, hosts, quantities, and the files that describe them. No I/O.

pub mod api;
pub mod decision;
pub mod document;
mod event;
mod host;
mod id;
pub mod life;
pub mod manifest;
mod name;
pub mod plugin;
pub mod policy;
pub mod provider;
mod quantity;
mod resources;
mod settings;
mod status;
pub mod swap;
mod text;
mod time;
mod vm;

pub use event::{Event, Severity, Subject};
pub use host::{Defaults, HostAdvert, HostSettings, ProviderStatus, StorageClass};
pub use id::{Digest, MemberId, Uid};
pub use name::Name;
pub use quantity::{Count, Memory, Price, Size};
pub use resources::{Resources, Want, read_amounts};
pub use settings::ClusterSettings;
pub use status::{Condition, Phase, Rejection, Rule};
pub use text::{chain, clip, nearest, plural};
pub use time::{Timestamp, format_duration, parse_duration};
pub use vm::{Labels, OnHostLost, Power, VmSpec};
