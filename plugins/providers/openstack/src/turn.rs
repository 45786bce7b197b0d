//! Lets one member of a server group be built at a time. Nova's scheduler does not see a member
//! that is still being placed, so several at once collide or bunch up.
//!
//! Steps of different VMs run at once and share no lock. Each leaves a file and then looks for
//! the others' files, so two may both step back, but never both go on.

use std::time::Duration;

use shoal_sdk::agent::{context, files};
use shoal_sdk::provider::{Result, Vm};

use crate::api::Api;
use crate::lifecycle::SOON;
use crate::record::{self, DOUBT};
use crate::server::{Server, key};
use crate::{listing, owner};

const FOLDER: &str = "turns";

fn prefix(group: &str) -> String {
    owner::digest([group]) + "-"
}

fn path(group: &str, vm: &Vm) -> String {
    format!("{FOLDER}/{}{}", prefix(group), vm.uid)
}

/// Whether this VM may be made now. If so, [`give_up`] the turn once Nova has answered.
pub(crate) fn take(api: &Api, group: &str, vm: &Vm) -> Result<bool> {
    let is_quiet = |servers: Vec<Server>| {
        let mut members = servers.iter().filter(|one| one.noted(key::GROUP) == Some(group));
        // A build that has hung may take as long to be deleted.
        !members.any(|one| one.status == "BUILD" && !one.is_going())
    };
    if !is_quiet(listing::cached_or_fetch(api, 0, SOON)?) {
        return Ok(false);
    }
    files::write_json(&path(group, vm), &context::now_ms())?;
    let outcome = is_alone(group, vm).and_then(|alone| Ok(alone && is_quiet(listing::fetch(api)?)));
    if outcome != Ok(true) {
        give_up(group, vm)?;
    }
    outcome
}

fn is_alone(group: &str, vm: &Vm) -> Result<bool> {
    let (prefix, own) = (prefix(group), path(group, vm));
    for name in files::entries(FOLDER)?.iter().filter(|name| name.starts_with(&prefix)) {
        let path = format!("{FOLDER}/{name}");
        match files::read_json(&path) {
            _ if path == own => {}
            Ok(None) => {}
            Ok(Some(taken_ms)) if record::since(taken_ms) < DOUBT => return Ok(false),
            // This turn was left behind by a crash, or by a create that was never answered.
            _ => files::remove(&path)?,
        }
    }
    Ok(true)
}

pub(crate) fn give_up(group: &str, vm: &Vm) -> Result<()> {
    Ok(files::remove(&path(group, vm))?)
}

/// A random pause, so that two VMs that both stepped back do not collide again.
pub(crate) fn pause() -> Duration {
    SOON + Duration::from_millis(4 * u64::from(context::random(1)[0]))
}
