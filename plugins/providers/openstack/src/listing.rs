//! One list of this host's servers, shared by the steps of all its VMs.
//!
//! Invariant: a VM is never judged by a list that was asked for before its own last request.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{cache, context};
use shoal_sdk::provider::{Result, Vm};

use crate::api::{Api, Service};
use crate::owner;
use crate::record::{self, Record};
use crate::server::Server;

pub(crate) const LIFETIME: Duration = Duration::from_secs(30);
/// The cache key that is set while one call lists, and how long others may use the old list.
const LISTING: (&str, Duration) = ("listing", Duration::from_secs(5));

#[derive(Deserialize, Serialize)]
struct Listing {
    asked_ms: u64,
    servers: Vec<Server>,
}

fn key(api: &Api) -> String {
    format!("servers/{}", api.session().project)
}

pub(crate) fn fetch(api: &Api) -> Result<Vec<Server>> {
    let (asked_ms, tag, key) = (context::now_ms(), owner::tag(), key(api));
    cache::set(LISTING.0, &true, LISTING.1);
    let outcome = api.all(Service::Nova, ("/servers/detail", "servers"), &[("tags", &tag)]);
    cache::remove(LISTING.0);
    let mut servers: Vec<Server> = outcome.inspect_err(|_| cache::remove(&key))?;
    // Filter again, since Nova ignores a filter it does not accept, and shoal may delete these.
    servers.retain(|server| server.tags.contains(&tag) && server.exists());
    let listing = Listing { asked_ms, servers };
    if cache::get::<Listing>(&key).is_none_or(|other| other.asked_ms <= asked_ms) {
        cache::set(&key, &listing, LIFETIME);
    }
    Ok(listing.servers)
}

/// The last list, however old, without a call.
pub(crate) fn last(api: &Api) -> Vec<Server> {
    cache::get::<Listing>(&key(api)).map(|listing| listing.servers).unwrap_or_default()
}

pub(crate) fn cached_or_fetch(api: &Api, after_ms: u64, max_age: Duration) -> Result<Vec<Server>> {
    let will_do = |listing: &Listing| {
        listing.asked_ms > after_ms
            && (record::since(listing.asked_ms) < max_age
                || cache::get::<bool>(LISTING.0).is_some())
    };
    match cache::get(&key(api)).filter(will_do) {
        Some(listing) => Ok(listing.servers),
        None => fetch(api),
    }
}

/// The VM's server, and then any twins.
pub(crate) fn of_vm(api: &Api, vm: &Vm, record: &Record, max_age: Duration) -> Result<Vec<Server>> {
    let mut servers = cached_or_fetch(api, record.acted_ms, max_age)?;
    let is_known = |server: &Server| record.server_id.as_ref() == Some(&server.id);
    servers.retain(|server| server.uid() == Some(&vm.uid) || is_known(server));
    // A list silently omits a cell that is down and a server that lost its tags, so only a 404
    // shows that a server has gone.
    if let Some(id) = record.server_id.as_ref().filter(|_| !servers.iter().any(is_known)) {
        let reply = api.call(Service::Nova, "GET", &format!("/servers/{id}"))?;
        if !reply.is_gone() {
            servers.extend(Some(reply.ok()?.field("server")?).filter(Server::exists));
        }
    }
    servers.sort_by_key(|server| (!is_known(server), server.created.clone(), server.id.clone()));
    Ok(servers)
}
