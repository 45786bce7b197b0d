//! Moves one VM's server toward its goal.
//!
//! Invariant: a server that has run is deleted only when its VM is. One that failed before it ran
//! is deleted before the failure is reported, since it would hold quota and get no further step.
//! So are its volumes, ports and address.

use std::time::Duration;

use serde_json::{Value, json};
use shoal_sdk::agent::context;
use shoal_sdk::provider::{Error, Goal, Report, Result, State, Vm};

use crate::api::{Api, Service};
use crate::record::{self, Failure, Record};
use crate::server::{AddressKind, Power, Server};
use crate::sweep::{self, SweepOutcome, Volumes};
use crate::{OpenStack, create, floating, groups, handover, listing, quota, resize, turn};

pub(crate) const SOON: Duration = Duration::from_secs(1);
pub(crate) const WATCH: Duration = Duration::from_secs(10);
/// The wait before a delete is repeated. Nova forgets a delete when a compute host restarts.
const DELETE_AGAIN: Duration = Duration::from_secs(30);
const IN_DOUBT: &str = "a request to make the server got no clear answer; waiting to see if it did";
/// Statuses in which the guest runs, or will again with no help.
const BUSY: [&str; 7] =
    ["MIGRATING", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "REBOOT", "HARD_REBOOT", "PASSWORD"];

struct Step<'a> {
    settings: &'a OpenStack,
    api: Api<'a>,
    vm: &'a Vm,
    record: Record,
}

pub(crate) fn step(settings: &OpenStack, vm: &Vm, goal: Goal) -> Result<Report> {
    let api = Api::open(settings)?;
    let record = Record::load(&api, vm)?;
    let is_idle = goal == Goal::Running && record.is_settled && record.boot == vm.boot;
    let servers = listing::of_vm(&api, vm, &record, if is_idle { WATCH } else { SOON })?;
    Step { settings, api, vm, record }.move_toward(goal, &servers)
}

fn waiting_report(state: State, message: &str) -> Result<Report> {
    Ok(Report::new(state, message).again_in(SOON))
}

impl Step<'_> {
    fn move_toward(&mut self, goal: Goal, servers: &[Server]) -> Result<Report> {
        let on_the_way = if goal == Goal::Running { State::Starting } else { State::Stopping };
        let is_cleared_up = !servers.is_empty() || !self.record.is_in_doubt();
        // An unanswered create keeps its turn.
        if let (Some(group), Some(_), true) =
            (&self.vm.group, self.record.unanswered_ms, is_cleared_up)
        {
            turn::give_up(group, self.vm)?;
        }
        let Some((server, twins)) = servers.split_first() else {
            return match self.record.is_in_doubt() {
                true => waiting_report(on_the_way, IN_DOUBT),
                false => self.step_without_server(goal, on_the_way),
            };
        };
        self.record.update(self.vm, |record| {
            (record.server_id, record.unanswered_ms) = (Some(server.id.clone()), None);
            record.began_ms.get_or_insert_with(context::now_ms);
            record.has_volumes |= server.has_volumes();
            record.has_address |= server.allocated_address().is_some();
        })?;
        if self.record.has_volumes {
            handover::disown_detached(&self.api, self.vm, server, &mut self.record)?;
        }
        if goal == Goal::Deleted {
            if server.has_volumes() && !server.is_going() {
                handover::spare_unmarked(&self.api, self.vm, server)?;
            }
            self.delete(servers)?;
            return waiting_report(State::Stopping, "deleting the server");
        }
        if !self.vm.has_run && !self.record.has_been_up && self.record.failure.is_none() {
            let failure = self.failure_before_first_run(server)?;
            self.record.update(self.vm, |record| record.failure = failure)?;
        }
        if self.record.failure.is_some() {
            self.delete(servers)?;
            return waiting_report(on_the_way, "deleting a server that could not start");
        }
        self.delete(twins)?;
        let needs_resize = resize::is_needed(self.vm, server, &self.record);
        let (state, message) = match goal {
            _ if server.status == "VERIFY_RESIZE"
                && (needs_resize || self.record.resizing.is_some()) =>
            {
                resize::confirm(&self.api, server)?;
                self.record.acted(self.vm, |_| ())?;
                busy_status(on_the_way, server)
            }
            Goal::Running if self.record.boot < self.vm.boot => {
                self.boot_again(server, needs_resize)?
            }
            Goal::Running => watch(server)?,
            _ => self.stop(server)?,
        };
        if state == State::Running
            && server.allocated_address().is_some()
            && !self.record.is_associated
        {
            self.record.update(self.vm, |record| record.has_been_up = true)?;
            floating::associate(&self.api, self.vm, server)?;
            self.record.acted(self.vm, |record| record.is_associated = true)?;
        }
        self.record.update(self.vm, |record| record.is_settled = state == State::Running)?;
        let floating = match self.record.is_associated {
            true => floating::to_report(&self.api, self.vm, server),
            false => server.address(AddressKind::Floating),
        };
        let shortfall = resize::shortfall(self.vm, &self.record).filter(|_| message.is_empty());
        let report =
            server.report((state, shortfall.unwrap_or(&message)), self.settings.route, floating);
        Ok(match state {
            State::Running => report.again_in(WATCH),
            State::Starting | State::Stopping => report.again_in(SOON),
            _ => report,
        })
    }

    fn step_without_server(&mut self, goal: Goal, on_the_way: State) -> Result<Report> {
        const VANISHED: &str = "the server was deleted, and not by shoal";
        let Self { settings, api, vm, record } = self;
        let has_ended = record.server_id.is_some() || record.failure.is_some();
        if goal != Goal::Running || vm.has_run || has_ended {
            let may_hold_work = (vm.has_run || record.has_been_up) && goal != Goal::Deleted;
            let volumes = if may_hold_work { Volumes::Keep } else { Volumes::Delete };
            match sweep::sweep(settings, api, (vm, record), volumes)? {
                SweepOutcome::Waiting(message) => return waiting_report(on_the_way, &message),
                SweepOutcome::Kept(ids) => {
                    let rest = format!("the volumes {} go when the VM is deleted", ids.join(", "));
                    return Ok(Report::new(State::Failed, format!("{VANISHED}; {rest}")));
                }
                SweepOutcome::Clean if goal != Goal::Running => {
                    return Ok(Report::new(State::Absent, ""));
                }
                SweepOutcome::Clean if vm.has_run => {
                    return Ok(Report::new(State::Absent, VANISHED));
                }
                SweepOutcome::Clean if record.boot == vm.boot => {
                    return Err(record
                        .failure
                        .clone()
                        .map_or(Error::failed(VANISHED), Error::from));
                }
                SweepOutcome::Clean => {}
            }
        }
        record.update(vm, |record| {
            (record.server_id, record.failure, record.deleted_ms) = (None, None, None);
            (record.boot, record.is_associated, record.has_been_up) = (vm.boot, false, false);
        })?;
        let outcome = create::create(settings, api, vm, record);
        let failure = outcome.as_ref().err().and_then(Failure::of);
        if failure.is_none() || !record.has_supplies() {
            return outcome;
        }
        record.update(vm, |record| record.failure = failure)?;
        waiting_report(State::Starting, "removing what was made for a server that could not start")
    }

    /// Why a server that has not yet run must be given up, if it must.
    fn failure_before_first_run(&self, server: &Server) -> Result<Option<Failure>> {
        let cause = server.fault();
        let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
        // Nova's retries also run out when every host fails the build, but in a server group the
        // usual cause is a race with another member.
        let is_full = says(&["No valid host", "policy was violated"])
            || quota::is_reached(&cause)
            || self.vm.group.is_some() && says(&["Exceeded maximum number of retries"]);
        Ok(match (&*server.status, &self.vm.group) {
            // The server booted unseen, perhaps while the agent was away, so its disk may hold
            // work.
            ("ERROR", _) if server.launched_at.is_some() || server.power() == Power::On => None,
            ("BUILD", _) if self.record.is_overdue(self.settings) => {
                Some(Failure::Failed(self.settings.overdue("Nova is still building the server")))
            }
            // An earlier agent for this host made the server, and may have seen it run.
            ("ACTIVE", _) if self.record.acted_ms == 0 => None,
            ("ERROR", _) if is_full => Some(Failure::NoRoom(cause)),
            ("ERROR", _) => Some(Failure::Failed(cause)),
            ("ACTIVE", Some(group)) => {
                groups::breach(&self.api, group, server)?.map(Failure::NoRoom)
            }
            _ => None,
        })
    }

    /// Moves the server toward a new boot. A server that is on is shut down first, since each value
    /// of `vm.boot` is a boot of its own.
    fn boot_again(&mut self, server: &Server, needs_resize: bool) -> Result<(State, String)> {
        let boot = self.vm.boot;
        let action = match &*server.status {
            _ if server.task.is_some() => return Ok(busy_status(State::Starting, server)),
            "ACTIVE" if self.record.starting == Some(boot) => {
                self.record.update(self.vm, |record| record.boot = boot)?;
                return watch(server);
            }
            "ACTIVE" => {
                self.act(server, &json!({ "os-stop": null }))?;
                return Ok(busy_status(State::Starting, server));
            }
            "SHUTOFF" if needs_resize => {
                let message = resize::step(&self.api, self.vm, server, &mut self.record)?;
                return Ok((State::Starting, message));
            }
            "SHUTOFF" => json!({ "os-start": null }),
            "ERROR" | "PAUSED" | "SUSPENDED" => json!({ "reboot": { "type": "HARD" } }),
            "SHELVED" | "SHELVED_OFFLOADED" => json!({ "unshelve": null }),
            _ => return watch(server).map(|(_, message)| (State::Starting, message)),
        };
        if needs_resize {
            // Nova resizes only a server that is on or off. The error makes the agent back off.
            self.act(server, &action)?;
            let status = &server.status;
            return Err(Error::try_again(format!(
                "starting the server from {status}, to resize it"
            )));
        }
        self.record
            .update(self.vm, |record| (record.starting, record.resizing) = (Some(boot), None))?;
        self.act(server, &action)?;
        self.record.update(self.vm, |record| record.boot = boot)?;
        Ok((State::Starting, "Nova: powering-on".into()))
    }

    fn stop(&mut self, server: &Server) -> Result<(State, String)> {
        match &*server.status {
            _ if server.task.is_some() => Ok(busy_status(State::Stopping, server)),
            "ERROR" if server.power() == Power::Off => watch(server),
            "ACTIVE" | "ERROR" => {
                self.act(server, &json!({ "os-stop": null }))?;
                Ok((State::Stopping, "Nova: powering-off".into()))
            }
            "SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED" => {
                Ok((State::Stopped, String::new()))
            }
            _ => watch(server).map(|(_, message)| (State::Stopping, message)),
        }
    }

    fn act(&mut self, server: &Server, action: &Value) -> Result<()> {
        let outcome = self.api.post(&server.action_path(), action);
        self.record.acted(self.vm, |_| ())?;
        outcome?.ok().map(drop)
    }

    fn delete(&mut self, servers: &[Server]) -> Result<()> {
        let is_recent =
            self.record.deleted_ms.is_some_and(|sent| record::since(sent) < DELETE_AGAIN);
        for server in servers {
            if is_recent && server.is_going() {
                continue;
            }
            let outcome =
                self.api.call(Service::Nova, "DELETE", &format!("/servers/{}", server.id));
            self.record.acted(self.vm, |record| record.deleted_ms = Some(context::now_ms()))?;
            outcome?.ok_or_gone()?;
        }
        Ok(())
    }
}

fn busy_status(state: State, server: &Server) -> (State, String) {
    (state, format!("Nova: {}", server.task.as_ref().unwrap_or(&server.status.to_lowercase())))
}

/// The state and message to report for a server that should be running.
fn watch(server: &Server) -> Result<(State, String)> {
    Ok(match (&*server.status, &server.task) {
        ("ACTIVE", _) => (State::Running, String::new()),
        // A failed live migration, for one, leaves the guest running.
        ("ERROR", _) if server.power() == Power::On => {
            (State::Running, format!("the guest runs on, though {}", server.fault()))
        }
        ("ERROR", None) if server.power() == Power::Unclear => {
            let cause = server.fault();
            return Err(Error::try_again(format!(
                "{cause}; it does not say that the guest is off"
            )));
        }
        ("BUILD", _) => (State::Starting, "Nova is building the server".into()),
        ("REBUILD", _) | ("SHUTOFF" | "ERROR" | "SHELVED" | "SHELVED_OFFLOADED", Some(_)) => {
            busy_status(State::Starting, server)
        }
        ("SHUTOFF", None) => (State::Stopped, "the guest shut down".into()),
        ("ERROR", None) => (State::Failed, server.fault()),
        (status, _) if BUSY.contains(&status) => busy_status(State::Running, server),
        // Such as PAUSED: an operator's doing, which may be undone, so the VM has not ended.
        (status, _) => return Err(Error::try_again(format!("Nova shows the server as {status}"))),
    })
}
