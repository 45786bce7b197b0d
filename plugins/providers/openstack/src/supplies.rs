//! Makes the volumes and the floating address that a server needs, before the server.
//!
//! shoal makes the volumes itself, since one that Nova makes has no mark, and is left behind if the
//! build fails. Like a server's create, each request is on disk before it is sent, and one with no
//! clear answer is not repeated until its result has had time to show.

use std::net::IpAddr;

use shoal_sdk::agent::context;
use shoal_sdk::agent::http::Request;
use shoal_sdk::provider::{Error, Result, Vm};

use crate::api::{Api, Reply, Service};
use crate::plan::{Lookups, Plan};
use crate::record::Record;
use crate::volumes::{self, Volume};
use crate::{OpenStack, floating};

/// The slot name for the floating address, used wherever a volume's slot could be.
pub(crate) const ADDRESS: &str = "address";
pub(crate) const IN_DOUBT: &str =
    "a request for a volume or an address got no clear answer; waiting to see if it made one";

/// What has been made for a server.
#[derive(Default)]
pub(crate) struct Supplies {
    /// The volumes, in the same order as in the plan.
    pub(crate) volumes: Vec<Volume>,
    pub(crate) address: Option<IpAddr>,
}

pub(crate) enum Progress {
    Ready(Supplies),
    Waiting(&'static str),
}

pub(crate) fn prepare(
    settings: &OpenStack,
    api: &Api,
    vm: &Vm,
    record: &mut Record,
) -> Result<Progress> {
    let plan = Plan::resolve(settings, vm, Lookups::Recent)?;
    let mut supplies = Supplies::default();
    if let Some(network) = &plan.external_network {
        let found = floating::list_own(api, Some(&vm.uid))?;
        let Some((ip, twins)) = found.split_first() else {
            let request = floating::create_request(api, vm, network)?;
            return request_supply(
                api,
                (vm, record),
                (Service::Neutron, ADDRESS, request),
                floating::refusal_error,
            );
        };
        record.saw(vm, ADDRESS)?;
        twins.iter().try_for_each(|twin| twin.release(api))?;
        supplies.address = Some(ip.address);
    }
    if plan.volumes.is_empty() {
        return Ok(Progress::Ready(supplies));
    }
    let mut found = volumes::list_own(api, Some(&vm.uid))?;
    for wanted in &plan.volumes {
        let Some(at) = found.iter().position(|volume| volume.slot() == wanted.slot) else {
            let image = Plan::image(api, vm, Lookups::Fresh)?;
            let source = (&image, plan.options.availability_zone.as_deref());
            let request = volumes::create_request(api, vm, wanted, source)?;
            let refusal = |reply: &Reply| volumes::refusal_error(wanted, reply);
            return request_supply(
                api,
                (vm, record),
                (Service::Cinder, &wanted.slot, request),
                refusal,
            );
        };
        record.saw(vm, &wanted.slot)?;
        supplies.volumes.push(found.remove(at));
    }
    for twin in found.iter().filter(|twin| twin.status == "available") {
        volumes::delete(api, twin)?;
    }
    if let Some(volume) = supplies.volumes.iter().find(|volume| volume.status == "error") {
        return Err(volumes::failure(api, volume)?);
    }
    match supplies.volumes.iter().find(|volume| volume.status != "available") {
        None => Ok(Progress::Ready(supplies)),
        Some(volume) if record.is_overdue(settings) => {
            let what = format!("Cinder still shows the volume {} as {}", volume.id, volume.status);
            Err(Error::Failed(settings.overdue(&what)))
        }
        Some(_) => Ok(Progress::Waiting("Cinder is making the volumes")),
    }
}

fn request_supply(
    api: &Api,
    (vm, record): (&Vm, &mut Record),
    (service, slot, request): (Service, &str, Request),
    refusal: impl FnOnce(&Reply) -> Error,
) -> Result<Progress> {
    if record.awaits_supply() {
        return Ok(Progress::Waiting(IN_DOUBT));
    }
    record.update(vm, |record| {
        record.expect_supply(slot);
        record.unanswered_supply = Some((slot.to_owned(), context::now_ms()));
        record.began_ms = Some(context::now_ms());
    })?;
    let (outcome, is_unclear) = match api.send(service, request) {
        Err(failure) => (Err(failure.error), failure.may_have_arrived),
        // The request stays in doubt until a list shows its result, since lists may lag behind.
        Ok(reply) if reply.status() < 300 => (Ok(()), true),
        Ok(reply) => (Err(refusal(&reply)), reply.status() >= 500),
    };
    if !is_unclear {
        record.update(vm, |record| record.unanswered_supply = None)?;
    }
    outcome.map(|()| Progress::Waiting("asking for the server's volumes and address"))
}
