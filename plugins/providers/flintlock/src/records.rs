//! The daemon's records of this host's VMs. One list, kept for a moment, serves them all.
//!
//! Invariant: a kept list may show that a VM exists, and never that it does not.

use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{cache, context};
use shoal_sdk::provider::{Result, Vm};

use crate::endpoint::Endpoint;
use crate::wire::{self, Link, Mount, Stage};
use crate::{addresses, grpc, names};

const LIST_KEY: &str = "list";
/// Present while a call is listing, so that the others use the last list and do not all ask.
const LISTING_KEY: &str = "listing";
const LIST_LIFETIME: Duration = Duration::from_secs(30);

/// The daemon's record of one microVM, without the metadata, which is large and secret.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// The daemon's uid for it. These sort by age.
    pub(crate) uid: String,
    /// shoal's uid for its VM.
    pub(crate) vm: String,
    pub(crate) cpu: u64,
    pub(crate) memory_mib: u64,
    pub(crate) stage: Stage,
    /// Attempts in a row that failed.
    pub(crate) failures: i32,
    /// The first image that the daemon has not unpacked, which is all that it tells of a failure.
    pub(crate) awaited_image: Option<String>,
    /// The root volume's image, if a digest names it. The daemon does not say what a tag meant.
    pub(crate) exact_image: Option<String>,
    /// The first interface whose end on the host the daemon has not made, and whether it is a tap.
    pub(crate) awaited_interface: Option<(String, bool)>,
    pub(crate) addresses: Vec<IpAddr>,
    /// The hypervisor's socket for the guest's vsock.
    pub(crate) vsock: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct List {
    asked_ms: u64,
    records: Vec<Record>,
}

impl Record {
    /// Reads a record, or returns `None` if the microVM is not marked as this host's.
    pub(crate) fn read(microvm: wire::MicroVm, owner: &str) -> Option<Self> {
        let (spec, status) = (microvm.spec?, microvm.status.unwrap_or_default());
        let mark =
            |key| String::from_utf8(BASE64_STANDARD.decode(spec.metadata.get(key)?).ok()?).ok();
        mark(names::OWNER_KEY).filter(|marked| marked == owner)?;
        let root_image = spec.root_volume.as_ref().and_then(image_of);
        let is_missing = |one: &&wire::Interface| {
            status.interfaces.get(&one.device).is_none_or(|end| end.index == 0)
        };
        let awaited = spec.interfaces.iter().find(is_missing);
        Some(Self {
            uid: spec.uid.clone()?,
            vm: mark(names::UID_KEY)?,
            cpu: spec.vcpu.try_into().unwrap_or(0),
            memory_mib: spec.memory_mib.try_into().unwrap_or(0),
            stage: status.stage(),
            failures: status.failures,
            awaited_image: awaited_image(&spec, &status).cloned(),
            exact_image: root_image.filter(|image| image.contains('@')).cloned(),
            awaited_interface: awaited.map(|one| (one.device.clone(), one.link() == Link::Tap)),
            addresses: addresses::bridged_addresses(&spec).into_iter().map(|(ip, _)| ip).collect(),
            vsock: Some(status.vsock_path).filter(|path| path.starts_with('/')),
        })
    }
}

fn image_of(volume: &wire::Volume) -> Option<&String> {
    volume.source.as_ref()?.image.as_ref()
}

/// The first image that is not yet unpacked. The daemon unpacks the volumes in order, then the
/// kernel, then the initrd.
fn awaited_image<'a>(spec: &'a wire::Spec, status: &wire::Status) -> Option<&'a String> {
    let volumes = spec.root_volume.iter().chain(&spec.volumes).filter_map(|volume| {
        let mount = status.volumes.get(&volume.id).and_then(|one| one.mount.as_ref());
        Some((image_of(volume)?, mount))
    });
    let kernel = spec.kernel.iter().map(|kernel| (&kernel.image, status.kernel.as_ref()));
    let initrd = spec.initrd.iter().map(|initrd| (&initrd.image, status.initrd.as_ref()));
    let is_missing = |mount: Option<&Mount>| mount.is_none_or(|mount| mount.source.is_empty());
    volumes.chain(kernel).chain(initrd).find(|(_, mount)| is_missing(*mount)).map(|pair| pair.0)
}

fn fetch_records(endpoint: &Endpoint, id: Option<String>) -> Result<Vec<Record>> {
    let (request, owner) =
        (wire::ListRequest { namespace: names::namespace(), id }, names::owner());
    let reply: wire::ListReply = grpc::call(endpoint, "ListMicroVMs", &request)?;
    Ok(reply.microvms.into_iter().filter_map(|one| Record::read(one, &owner)).collect())
}

/// Asks the daemon for all of this host's records.
pub(crate) fn all(endpoint: &Endpoint) -> Result<Vec<Record>> {
    let asked_ms = context::now_ms();
    cache::set(LISTING_KEY, &true, grpc::CALL_TIMEOUT);
    let list = fetch_records(endpoint, None).map(|records| List { asked_ms, records });
    match &list {
        Ok(list) => cache::set(LIST_KEY, list, LIST_LIFETIME),
        Err(_) => cache::remove(LIST_KEY),
    }
    cache::remove(LISTING_KEY);
    Ok(list?.records)
}

/// The VM's records, oldest first, from a list up to `age` old. If that list lacks an `expected`
/// record, the daemon is asked again.
pub(crate) fn of(
    endpoint: &Endpoint,
    vm: &Vm,
    age: Duration,
    expected: impl Fn(&Record) -> bool,
) -> Result<Vec<Record>> {
    let is_usable = |list: &List| {
        Duration::from_millis(context::now_ms().abs_diff(list.asked_ms)) < age
            || cache::get(LISTING_KEY) == Some(true)
    };
    let mut records = match cache::get(LIST_KEY).filter(is_usable) {
        Some(list) => list.records,
        None => all(endpoint)?,
    };
    if !records.iter().any(|record| record.vm == vm.uid && expected(record)) {
        records = fetch_records(endpoint, Some(names::id(vm)))?;
    }
    records.retain(|record| record.vm == vm.uid);
    records.sort_by(|one, other| one.uid.cmp(&other.uid));
    Ok(records)
}
