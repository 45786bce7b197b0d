//! The parts of flintlockd's v1alpha1 messages that this provider uses.

use std::collections::BTreeMap;

use prost::{Enumeration, Message};

#[derive(Message)]
pub(crate) struct CreateRequest {
    #[prost(message, optional, tag = "1")]
    pub(crate) spec: Option<Spec>,
}

#[derive(Message)]
pub(crate) struct CreateReply {
    #[prost(message, optional, tag = "1")]
    pub(crate) microvm: Option<MicroVm>,
}

#[derive(Message)]
pub(crate) struct DeleteRequest {
    #[prost(string, tag = "1")]
    pub(crate) uid: String,
}

#[derive(Message)]
pub(crate) struct ListRequest {
    #[prost(string, tag = "1")]
    pub(crate) namespace: String,
    #[prost(string, optional, tag = "2")]
    pub(crate) id: Option<String>,
}

#[derive(Message)]
pub(crate) struct ListReply {
    #[prost(message, repeated, tag = "1")]
    pub(crate) microvms: Vec<MicroVm>,
}

#[derive(Message)]
pub(crate) struct MicroVm {
    #[prost(message, optional, tag = "2")]
    pub(crate) spec: Option<Spec>,
    #[prost(message, optional, tag = "3")]
    pub(crate) status: Option<Status>,
}

/// A microVM's spec. Its metadata is secret, so `Debug` shows only the id.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Spec {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) namespace: String,
    #[prost(int32, tag = "4")]
    pub(crate) vcpu: i32,
    #[prost(int32, tag = "5")]
    pub(crate) memory_mib: i32,
    #[prost(message, optional, tag = "6")]
    pub(crate) kernel: Option<Kernel>,
    #[prost(message, optional, tag = "7")]
    pub(crate) initrd: Option<Initrd>,
    #[prost(message, optional, tag = "8")]
    pub(crate) root_volume: Option<Volume>,
    #[prost(message, repeated, tag = "9")]
    pub(crate) volumes: Vec<Volume>,
    #[prost(message, repeated, tag = "10")]
    pub(crate) interfaces: Vec<Interface>,
    /// Each value is in base64.
    #[prost(btree_map = "string, string", tag = "11")]
    pub(crate) metadata: BTreeMap<String, String>,
    #[prost(string, optional, tag = "15")]
    pub(crate) uid: Option<String>,
    #[prost(string, optional, tag = "16")]
    pub(crate) hypervisor: Option<String>,
    /// A daemon before 0.11 ignores it.
    #[prost(bool, tag = "17")]
    pub(crate) allow_guest_agent: bool,
}

impl std::fmt::Debug for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spec").field("id", &self.id).finish_non_exhaustive()
    }
}

#[derive(Message)]
pub(crate) struct Kernel {
    #[prost(string, tag = "1")]
    pub(crate) image: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) cmdline: BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    pub(crate) filename: String,
    #[prost(bool, tag = "4")]
    pub(crate) add_network_config: bool,
}

#[derive(Message)]
pub(crate) struct Initrd {
    #[prost(string, tag = "1")]
    pub(crate) image: String,
    #[prost(string, tag = "2")]
    pub(crate) filename: String,
}

/// A microVM's volume. It has no mount point: given one, the daemon rewrites vendor-data and drops
/// the login.
#[derive(Message)]
pub(crate) struct Volume {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(bool, tag = "2")]
    pub(crate) read_only: bool,
    #[prost(message, optional, tag = "4")]
    pub(crate) source: Option<Source>,
}

#[derive(Message)]
pub(crate) struct Source {
    #[prost(string, optional, tag = "1")]
    pub(crate) image: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub(crate) host_dir: Option<String>,
}

#[derive(Message)]
pub(crate) struct Interface {
    #[prost(string, tag = "1")]
    pub(crate) device: String,
    #[prost(enumeration = "Link", tag = "2")]
    pub(crate) link: i32,
    #[prost(string, tag = "4")]
    pub(crate) mac: String,
    #[prost(message, optional, tag = "5")]
    pub(crate) address: Option<Address>,
    #[prost(message, optional, tag = "6")]
    pub(crate) overrides: Option<Overrides>,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Link {
    Macvtap = 0,
    Tap = 1,
}

#[derive(Message)]
pub(crate) struct Address {
    #[prost(string, tag = "1")]
    pub(crate) cidr: String,
    #[prost(string, optional, tag = "2")]
    pub(crate) gateway_cidr: Option<String>,
    #[prost(string, repeated, tag = "3")]
    pub(crate) nameservers: Vec<String>,
}

#[derive(Message)]
pub(crate) struct Overrides {
    /// Always written, since the daemon exits if it is missing.
    #[prost(string, required, tag = "1")]
    pub(crate) bridge: String,
}

#[derive(Message)]
pub(crate) struct Status {
    #[prost(enumeration = "Stage", tag = "1")]
    pub(crate) stage: i32,
    #[prost(btree_map = "string, message", tag = "2")]
    pub(crate) volumes: BTreeMap<String, VolumeStatus>,
    #[prost(message, optional, tag = "3")]
    pub(crate) kernel: Option<Mount>,
    #[prost(message, optional, tag = "4")]
    pub(crate) initrd: Option<Mount>,
    /// By the guest's name for the device.
    #[prost(btree_map = "string, message", tag = "5")]
    pub(crate) interfaces: BTreeMap<String, InterfaceStatus>,
    #[prost(int32, tag = "6")]
    pub(crate) failures: i32,
    #[prost(string, tag = "7")]
    pub(crate) vsock_path: String,
}

#[derive(PartialEq, Message)]
pub(crate) struct InterfaceStatus {
    /// The host's index for its end, which is 0 until that has been made.
    #[prost(int32, tag = "2")]
    pub(crate) index: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration, serde::Serialize, serde::Deserialize)]
pub(crate) enum Stage {
    Pending = 0,
    Created = 1,
    Failed = 2,
    Deleting = 3,
}

#[derive(PartialEq, Message)]
pub(crate) struct VolumeStatus {
    #[prost(message, optional, tag = "1")]
    pub(crate) mount: Option<Mount>,
}

#[derive(PartialEq, Message)]
pub(crate) struct Mount {
    #[prost(string, tag = "2")]
    pub(crate) source: String,
}
