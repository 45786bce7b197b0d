//! Steps a VM. Invariant: it is absent only on the lender's word, and with no create outstanding.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{context, notes};
use shoal_sdk::provider::{Error, Report, Result, State, Vm};

use crate::lender::{Call, Reply};
use crate::{Peer, order};

const CHANGING: Duration = Duration::from_millis(500);
const STEADY: Duration = Duration::from_secs(5);
/// The note with the time of the last create that may still be carried out.
const IN_DOUBT_SINCE: &str = "create";
/// How long an unanswered create stays in doubt, which is longer than the lender works on one.
pub(crate) const DOUBT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Phase {
    /// The lender's host gave the VM up before it ran.
    Pending,
    Starting,
    Running,
    Stopped,
    Failed,
    Deleting,
    #[serde(other)]
    Unknown,
}

/// A VM, as the lender shows it.
#[derive(Deserialize)]
pub(crate) struct Lent {
    pub(crate) phase: Phase,
    pub(crate) has_route: bool,
    message: String,
    #[serde(default)]
    host_lost: bool,
    ip: Option<String>,
    image_fqn: Option<String>,
    boot: u32,
    power: String,
}

/// The fields of a VM's spec that say what happens when its host is lost.
#[derive(Deserialize)]
struct HostLossPolicy {
    on_host_lost: Option<String>,
    #[serde(default)]
    at_most_once: bool,
}

impl Lent {
    fn report(self, vm: &Vm) -> Result<Report> {
        let HostLossPolicy { on_host_lost, at_most_once } = vm.spec()?;
        if self.host_lost && on_host_lost.as_deref() == Some("replace") && !at_most_once {
            return Ok(Report::new(State::Failed, "the lender has lost its host"));
        }
        let (state, again) = match self.phase {
            Phase::Pending if !vm.has_run => return Err(Error::NoRoom(self.message)),
            Phase::Pending | Phase::Unknown => return Err(Error::TryAgain(self.message)),
            Phase::Starting | Phase::Running if self.power == "stopped" => {
                (State::Stopping, Some(CHANGING))
            }
            Phase::Starting => (State::Starting, Some(CHANGING)),
            Phase::Running => (State::Running, Some(STEADY)),
            Phase::Stopped => (State::Stopped, None),
            Phase::Failed | Phase::Deleting => (State::Failed, None),
        };
        let mut report = Report::new(state, self.message);
        (report.ip, report.image_fqn, report.again_in) = (self.ip, self.image_fqn, again);
        Ok(report)
    }
}

impl Peer {
    pub(crate) fn look(&self, vm: &Vm) -> Result<Option<Lent>> {
        match self.send(Call::on(vm, "GET", ""))? {
            Reply::NoSuchVm => Ok(None),
            Reply::Gone(why) if !vm.has_run => Err(Error::NoRoom(why)),
            // What becomes of the VMs of an offer that has ended is for the agent to say.
            reply => reply.read().map(Some),
        }
    }

    pub(crate) fn run(&self, vm: &Vm) -> Result<Report> {
        let lent = match self.look(vm)? {
            None if vm.has_run => return Err(Error::failed("the lender has removed it")),
            None => self.create(vm)?,
            Some(lent) if lent.boot < vm.boot && lent.phase != Phase::Deleting => {
                let start = Call::on(vm, "POST", "/start").query("boot", Some(vm.boot.to_string()));
                self.send(start)?.read()?
            }
            Some(lent) => lent,
        };
        lent.report(vm)
    }

    fn create(&self, vm: &Vm) -> Result<Lent> {
        let call = Call::on(vm, "PUT", "").body(order::build(vm)?);
        let earlier: u64 = notes::get(vm, IN_DOUBT_SINCE)?.unwrap_or(0);
        // Written first, since the agent may die while the request is on its way.
        notes::set(vm, IN_DOUBT_SINCE, &context::now_ms())?;
        let mut is_in_doubt = false;
        let reply = self.send_noting(call, &mut is_in_doubt);
        notes::set(vm, IN_DOUBT_SINCE, &if is_in_doubt { context::now_ms() } else { earlier })?;
        reply?.for_create()?.read()
    }

    pub(crate) fn stop(&self, vm: &Vm) -> Result<Report> {
        match self.look(vm)? {
            None if vm.has_run => Ok(Report::new(State::Failed, "the lender has removed it")),
            None => absent_unless_in_doubt(vm),
            Some(lent) if lent.power == "stopped" || lent.phase == Phase::Deleting => {
                lent.report(vm)
            }
            Some(_) => self.send(Call::on(vm, "POST", "/stop"))?.read::<Lent>()?.report(vm),
        }
    }

    pub(crate) fn delete(&self, vm: &Vm) -> Result<Report> {
        match self.send(Call::on(vm, "DELETE", ""))? {
            Reply::NoSuchVm => absent_unless_in_doubt(vm),
            Reply::Gone(_) => Ok(Report::new(State::Absent, "")),
            reply => reply.done().map(|_| Report::new(State::Stopping, "").again_in(CHANGING)),
        }
    }
}

fn absent_unless_in_doubt(vm: &Vm) -> Result<Report> {
    let since: u64 = notes::get(vm, IN_DOUBT_SINCE)?.unwrap_or(0);
    // A clock that was set back must not make the wait longer.
    let waited = Duration::from_millis(context::now_ms().abs_diff(since));
    Ok(match since > 0 && waited < DOUBT {
        true => {
            Report::new(State::Stopping, "a create that had no answer may still be carried out")
                .again_in(STEADY)
        }
        false => Report::new(State::Absent, ""),
    })
}
