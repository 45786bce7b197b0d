//! Asks Nova for a server, at most once.
//!
//! Nova has no idempotent create. So the attempt is on disk before it is sent, and one with no
//! clear answer is not repeated until its server has had time to show under the VM's tag.

use shoal_sdk::agent::context;
use shoal_sdk::provider::{Error, Report, Result, State, Vm};

use crate::api::{Api, Reply};
use crate::lifecycle::SOON;
use crate::plan::{Lookups, Plan};
use crate::record::Record;
use crate::server::Server;
use crate::supplies::{self, Progress, Supplies};
use crate::{OpenStack, quota, turn};

/// Words in Nova's refusals, and the field that each is about.
const FIELDS: [(&str, &str); 7] = [
    ("zero disk", "options.boot_volume"),
    ("key_name", "options.key_name"),
    ("security group", "options.security_groups"),
    ("availability zone", "options.availability_zone"),
    ("flavor", "options.flavor"),
    ("network", "options.networks"),
    ("image", "image"),
];

pub(crate) fn create(
    settings: &OpenStack,
    api: &Api,
    vm: &Vm,
    record: &mut Record,
) -> Result<Report> {
    let supplies = match supplies::prepare(settings, api, vm, record)? {
        Progress::Ready(supplies) => supplies,
        Progress::Waiting(message) => {
            return Ok(Report::new(State::Starting, message).again_in(SOON));
        }
    };
    let Some(group) = &vm.group else { return send(settings, api, (vm, &supplies), record) };
    if !turn::take(api, group, vm)? {
        let message = "waiting for another member of its server group to be built";
        return Ok(Report::new(State::Starting, message).again_in(turn::pause()));
    }
    let outcome = send(settings, api, (vm, &supplies), record);
    if !record.is_in_doubt() {
        turn::give_up(group, vm)?;
    }
    outcome
}

fn send(
    settings: &OpenStack,
    api: &Api,
    (vm, supplies): (&Vm, &Supplies),
    record: &mut Record,
) -> Result<Report> {
    let body = Plan::resolve(settings, vm, Lookups::Fresh)?.request(vm, supplies)?;
    record.acted(vm, |record| {
        (record.unanswered_ms, record.began_ms) =
            (Some(context::now_ms()), Some(context::now_ms()));
    })?;
    let (outcome, is_unclear) = match api.post("/servers", &body) {
        Err(failure) => (Err(failure.error), failure.may_have_arrived),
        Ok(reply) if reply.status() < 300 => {
            let server = reply.field::<Server>("server");
            let is_unclear = server.is_err();
            (server.map(|server| server.id), is_unclear)
        }
        // A proxy may give up on a request that Nova goes on with.
        Ok(reply) => (Err(refusal_error(&reply)), reply.status() >= 500),
    };
    record.acted(vm, |record| {
        record.server_id = outcome.clone().ok();
        record.unanswered_ms = is_unclear.then(context::now_ms);
    })?;
    let report = Report::new(State::Starting, "Nova is building the server");
    Ok(report.detail("server_id", outcome?).again_in(SOON))
}

fn refusal_error(reply: &Reply) -> Error {
    let message = reply.message().to_lowercase().replace("security_group", "security group");
    let says = |word: &str| message.contains(word);
    let field = FIELDS.iter().find(|(word, _)| says(word)).map(|(_, field)| field);
    match (reply.status(), field) {
        (403, _) if says("quota") || says("exceeded") => Error::no_room(reply.cause()),
        (400 | 403, _) if quota::is_reached(&message) => Error::no_room(reply.cause()),
        (400 | 403, Some(field)) => Error::invalid(field, reply.traceable_cause()),
        (409, Some(field)) if says("multiple") => Error::invalid(field, reply.traceable_cause()),
        (400 | 403 | 413, _) => Error::failed(reply.traceable_cause()),
        _ => reply.error(),
    }
}
