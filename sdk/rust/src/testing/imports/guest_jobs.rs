//! Jobs that are guests, on top of those that run nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{check_key, files, jobs, with};
use crate::agent::{Fault, GuestJob, HostShutdown, ShutdownRequest, Status};

#[derive(Default)]
pub(in crate::testing) struct Guests {
    pub(in crate::testing) by_key: BTreeMap<String, (GuestJob, Option<HostShutdown>)>,
    /// The keys of those that have been asked to shut down.
    pub(in crate::testing) asked: BTreeSet<String>,
    /// What the host lacks, if it has no firewall.
    pub(in crate::testing) no_firewall: Option<String>,
}

pub(crate) fn start(key: &str, guest: &GuestJob) -> Result<(), Fault> {
    if let ShutdownRequest::Send { socket, .. } = &guest.shutdown {
        files::inner_path(socket)?;
    }
    let is_new = jobs::poll(key)? == Status::Absent;
    jobs::start(key, &guest.command)?;
    if is_new {
        with(|world| world.guests.by_key.insert(key.to_owned(), (guest.clone(), None)));
    }
    Ok(())
}

pub(crate) fn check_firewall() -> Result<(), String> {
    with(|world| world.guests.no_firewall.clone()).map_or(Ok(()), Err)
}

pub(crate) fn is_supervised(key: &str) -> Result<bool, Fault> {
    check_key(key).map(|()| true)
}

pub(crate) fn shut_down(key: &str) -> Result<bool, Fault> {
    let runs = jobs::poll(key)? == Status::Running;
    with(|world| {
        let heeds = runs && world.guests.by_key.contains_key(key);
        world.guests.asked.extend(heeds.then(|| key.to_owned()));
        Ok(heeds)
    })
}

pub(crate) fn start_terminal(key: &str) -> Result<String, Fault> {
    check_key(key)?;
    with(|world| _ = world.jobs.by_key.entry(key.to_owned()).or_default());
    Ok(format!("/jobs/{key}/terminal"))
}

pub(crate) fn ended_by_host(key: &str) -> Result<Option<HostShutdown>, Fault> {
    check_key(key)?;
    Ok(with(|world| world.jobs.by_key.get(key).and(world.guests.by_key.get(key))?.1))
}
