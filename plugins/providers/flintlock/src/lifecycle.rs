//! Moves a VM toward its goal.
//!
//! The daemon makes a new VM for every create, and one that fails may still leave a record. So a
//! create is noted on disk before it is sent, and until its record shows or it is long overdue, no
//! other is sent and the VM is not absent. A record that comes later even than that is removed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{cache, context, files, notes};
use shoal_sdk::provider::{Error, Report, Result, State, Vm};

use crate::endpoint::Endpoint;
use crate::grpc::{self, Failure};
use crate::records::{self, Record};
use crate::wire::{self, Stage};
use crate::{Flintlock, addresses, liveness, names, plan};

const NOTE: &str = "create";
/// The note with the endpoint at which the VM's record was last seen.
const HOME: &str = "endpoint";
/// How long an unanswered create may still take effect: three times the daemon's deadline.
const OVERDUE: Duration = grpc::CALL_TIMEOUT.saturating_mul(3);
const WHILE_CHANGING: Duration = Duration::from_millis(500);
const WHILE_SETTLED: Duration = Duration::from_secs(5);
/// The wait before repeating a delete. Each delete interrupts the daemon's count of failures, and
/// gives its only worker more to do.
const BETWEEN_DELETES: Duration = Duration::from_secs(30);
/// A new VM fails after this many failed attempts to make an interface. The daemon would try for
/// 18 minutes. A second attempt allows for a bridge that is coming up.
const NETWORK_ATTEMPTS: i32 = 2;
/// Errors that the daemon gives before it stores anything, each with the field at fault.
const REFUSALS: [(&str, &str); 4] = [
    ("isn't available", "options.hypervisor"),
    ("not supported by the microvm provider", "options.hypervisor"),
    ("validation failures found", "options"),
    ("adding instance data", "name"),
];

/// How far the VM's create request has got, as noted on disk.
#[derive(Default, PartialEq, Serialize, Deserialize)]
enum Create {
    #[default]
    Unsent,
    SentAtMs(u64),
    /// The uid of the record that is the VM.
    Made(String),
}

impl Create {
    fn read(vm: &Vm) -> Result<Self> {
        Ok(notes::get(vm, NOTE)?.unwrap_or_default())
    }

    fn write(&self, vm: &Vm) -> Result<()> {
        Ok(notes::set(vm, NOTE, self)?)
    }

    fn may_yet_land(&self) -> bool {
        let since = |ms: u64| Duration::from_millis(context::now_ms().abs_diff(ms));
        matches!(self, Self::SentAtMs(ms) if since(*ms) < OVERDUE)
    }

    fn is_for_record(&self, record: &Record) -> bool {
        matches!(self, Self::Made(uid) if *uid == record.uid)
    }

    /// Which of the VM's records is the VM.
    fn choose<'a>(&self, vm: &Vm, records: &'a [Record]) -> Option<&'a Record> {
        let live = records.iter().filter(|record| record.stage != Stage::Deleting);
        match live.clone().find(|record| self.is_for_record(record)) {
            // The VM has run and its record is gone. Any other record would have a different disk.
            None if vm.has_run && matches!(self, Self::Made(_)) => None,
            None => {
                live.min_by_key(|one| (one.stage != Stage::Created, one.stage == Stage::Failed))
            }
            made => made,
        }
    }
}

fn find_records(endpoint: &Endpoint, vm: &Vm, create: &Create) -> Result<Vec<Record>> {
    let age = if vm.has_run { WHILE_SETTLED } else { WHILE_CHANGING };
    check_same_endpoint(
        endpoint,
        vm,
        records::of(endpoint, vm, age, |record| create.is_for_record(record))?,
    )
}

/// Fails if the VM is missing here but was last seen at another endpoint, since a different daemon
/// cannot show that the VM has gone.
fn check_same_endpoint(endpoint: &Endpoint, vm: &Vm, records: Vec<Record>) -> Result<Vec<Record>> {
    let (home, here) = (notes::get::<String>(vm, HOME)?, endpoint.to_string());
    match home {
        Some(home) if home == here => {}
        Some(home) if records.is_empty() => {
            return Err(Error::try_again(format!(
                "the VM is at {home}, and flintlockd at {here} does not have it; put settings.endpoint back"
            )));
        }
        _ => notes::set(vm, HOME, &here)?,
    }
    Ok(records)
}

pub(crate) fn run(settings: &Flintlock, vm: &Vm) -> Result<Report> {
    let (endpoint, create) = (&settings.endpoint, Create::read(vm)?);
    let records = find_records(endpoint, vm, &create)?;
    let chosen = create.choose(vm, &records);
    if let Some(record) = chosen.filter(|record| !create.is_for_record(record)) {
        Create::Made(record.uid.clone()).write(vm)?;
    }
    for other in records.iter().filter(|one| chosen.is_none_or(|chosen| chosen.uid != one.uid)) {
        remove(endpoint, other)?;
    }
    match chosen {
        Some(record) => observe(endpoint, vm, record),
        None if vm.has_run => Ok(Report::new(
            State::Absent,
            "it was deleted from flintlockd, and its volumes with it; delete it and make another",
        )),
        // Wait for the earlier record to go, since it still holds the VM's addresses.
        None if !records.is_empty() => {
            Ok(waiting_report(State::Starting, "an earlier copy is going"))
        }
        None if create.may_yet_land() => Ok(waiting_report(State::Starting, UNANSWERED)),
        None => send_create(settings, vm),
    }
}

const UNANSWERED: &str = "flintlockd did not confirm a create, which may yet take effect";

fn waiting_report(state: State, message: &str) -> Report {
    Report::new(state, message).again_in(WHILE_CHANGING)
}

fn observe(endpoint: &Endpoint, vm: &Vm, record: &Record) -> Result<Report> {
    let is_new = record.stage != Stage::Created && !vm.has_run;
    let is_stuck = record.awaited_image.is_none() && record.awaited_interface.is_some();
    if is_new && is_stuck && record.failures >= NETWORK_ATTEMPTS {
        // Left alone, the daemon might yet launch a VM that is shown as failed.
        remove(endpoint, record)?;
        return Ok(Report::new(State::Failed, describe_failure(record)));
    }
    let report = build_report(vm, record);
    if report.state == State::Running && vm.has_run {
        liveness::check(vm, record.vsock.as_deref())?;
    }
    Ok(report)
}

/// The socket that leads to the guest agent.
pub(crate) fn vsock(endpoint: &Endpoint, vm: &Vm) -> Result<String> {
    let create = Create::read(vm)?;
    let records = records::of(endpoint, vm, WHILE_SETTLED, |record| record.vsock.is_some())?;
    match create.choose(vm, &records).filter(|record| record.stage == Stage::Created) {
        Some(record) => record.vsock.clone().ok_or_else(|| {
            let why = "flintlockd gave the VM no vsock; upgrade it to 0.11, and make the VM again";
            Error::invalid("options.guest_agent", why)
        }),
        None => Err(Error::try_again("flintlockd has not launched the VM")),
    }
}

fn send_create(settings: &Flintlock, vm: &Vm) -> Result<Report> {
    let spec = plan::build_spec(settings, vm)?;
    let (wanted, request) =
        (addresses::bridged_addresses(&spec), wire::CreateRequest { spec: Some(spec) });
    // Two VMs that are given one address may be made at the same time.
    let alone = (!wanted.is_empty()).then(|| files::lock("addresses")).transpose()?;
    if alone.is_some() {
        let all = records::all(&settings.endpoint)?;
        let is_taken = |address: &&_| all.iter().any(|one| addresses::is_held_by(one, address));
        if let Some((ip, _)) = wanted.iter().find(is_taken) {
            let message = format!(
                "another VM here has {ip}; delete that one, or give this one another address. A \
                 pool's range must overlap no other, nor its own earlier one at another start"
            );
            return Ok(Report::new(State::Starting, message).again_in(WHILE_SETTLED));
        }
        addresses::note(vm, &wanted)?;
    }
    Create::SentAtMs(context::now_ms()).write(vm)?;
    let reply: wire::CreateReply = match grpc::call(&settings.endpoint, "CreateMicroVM", &request) {
        Ok(reply) => reply,
        Err(failure) => {
            let refusal = parse_refusal(&failure);
            if refusal.is_some() || matches!(failure, Failure::Unheard(_)) {
                Create::Unsent.write(vm)?;
            }
            return Err(refusal.unwrap_or_else(|| failure.into()));
        }
    };
    let record = reply.microvm.and_then(|microvm| Record::read(microvm, &names::owner()));
    let record = record.ok_or_else(|| Error::try_again(UNANSWERED))?;
    Create::Made(record.uid.clone()).write(vm)?;
    Ok(build_report(vm, &record))
}

fn parse_refusal(failure: &Failure) -> Option<Error> {
    let Failure::Answered(text) = failure else { return None };
    let (_, field) = REFUSALS.iter().find(|(words, _)| text.contains(words))?;
    Some(Error::invalid(field, format!("flintlockd refused the VM: {text}")))
}

fn describe_failure(record: &Record) -> String {
    let cause = match (&record.awaited_image, &record.awaited_interface) {
        (Some(image), _) => format!("could not pull or unpack {image}; check the name"),
        (None, Some((device, true))) => format!(
            "could not make a tap for {device}; run it with a --bridge-name that exists, or give \
             the interface such a `bridge`"
        ),
        (None, Some((device, false))) => {
            format!(
                "could not make a macvtap for {device}; run it with a --parent-iface that exists"
            )
        }
        (None, None) => "could not launch the hypervisor; check the kernel's `filename`".into(),
    };
    format!("flintlockd {cause}, and see its log for the cause")
}

fn build_report(vm: &Vm, record: &Record) -> Report {
    let failure = describe_failure(record);
    let mut report = match (record.stage, record.failures) {
        (Stage::Created, 0) => Report::new(State::Running, "").again_in(WHILE_SETTLED),
        (Stage::Failed, _) => Report::new(State::Failed, failure),
        (_, 0) => waiting_report(State::Starting, "flintlockd is preparing it"),
        // It stays CREATED while the daemon fails to launch again a hypervisor that died.
        (_, count) => Report::new(State::Starting, format!("attempt {count} failed: {failure}"))
            .again_in(WHILE_SETTLED),
    };
    report.ip = addresses::static_ip(vm).map(|ip| ip.to_string());
    report.image_fqn.clone_from(&record.exact_image);
    if report.ip.is_some() {
        report = report.detail("exclusive_name", "true");
    }
    report
        // The daemon asks the registry for each new VM, whatever the VM's own policy says.
        .detail("pull_policy", "always")
        .detail("flintlock_uid", &record.uid)
        .detail("flintlock_id", format!("{}/{}", names::namespace(), names::id(vm)))
}

/// Handles the goal `Stopped`. The daemon cannot stop a VM and keep its disk, so this changes
/// nothing, and fails if the VM exists.
pub(crate) fn leave(endpoint: &Endpoint, vm: &Vm) -> Result<Report> {
    let create = Create::read(vm)?;
    if find_records(endpoint, vm, &create)?.is_empty() {
        return Ok(report_without_records(&create));
    }
    Err(Error::failed("flintlockd cannot stop a VM, so it may still run; delete it"))
}

pub(crate) fn delete(endpoint: &Endpoint, vm: &Vm) -> Result<Report> {
    let (create, records) = (
        Create::read(vm)?,
        check_same_endpoint(endpoint, vm, records::of(endpoint, vm, WHILE_CHANGING, |_| true)?)?,
    );
    let Some(first) = records.first() else { return Ok(report_without_records(&create)) };
    if matches!(create, Create::SentAtMs(_)) {
        Create::Made(first.uid.clone()).write(vm)?;
    }
    records.iter().try_for_each(|record| remove(endpoint, record))?;
    Ok(waiting_report(State::Stopping, "flintlockd is removing it"))
}

fn report_without_records(create: &Create) -> Report {
    match create.may_yet_land() {
        true => waiting_report(State::Stopping, UNANSWERED),
        false => Report::new(State::Absent, ""),
    }
}

/// Deletes a record, and asks again until it is gone: a launch can overwrite the daemon's deletion
/// mark, and the daemon gives up on a delete that keeps failing.
fn remove(endpoint: &Endpoint, record: &Record) -> Result<()> {
    let key = format!("deleted-{}", record.uid);
    if record.stage == Stage::Deleting && cache::get(&key) == Some(true) {
        return Ok(());
    }
    let request = wire::DeleteRequest { uid: record.uid.clone() };
    match grpc::call(endpoint, "DeleteMicroVM", &request) {
        Ok(()) => cache::set(&key, &true, BETWEEN_DELETES),
        // "Not found" is no error, but only the next list proves that the record has gone.
        Err(Failure::Answered(text)) if text.ends_with(&format!("{} not found", record.uid)) => {}
        Err(failure) => return Err(failure.into()),
    }
    Ok(())
}
