//! Works out one VM's status from its records, and from who is in sight.

use std::sync::Arc;

use shoal_cluster::kinds::{
    Answer, Assignment, Claim, CopyStatus, Decision, Deletion, Intent, Target, Yielded,
};
use shoal_cluster::{Record, VmEntry};
use shoal_lifecycle::describe_overdue;
use shoal_model::api::{HostState, OtherCopy, Vm, VmStatus};
use shoal_model::life::Reach;
use shoal_model::{Condition, Name, OnHostLost, Phase, Reason, Uid, VmSpec, plural};

use super::conditions::{explain_alias, explain_drain, pending_resize};
use super::losses::doomed_copies;
use crate::rules::{is_finishing, is_never_copied, may_be_busy_unseen, rejoined_hosts};
use crate::scheduler::Scheduler;
use crate::view::ClusterView;

const NO_QUORUM: &str =
    "this side does not have the oldest member, so it acts only after `shoal host forget`";

pub(super) fn render_vm(
    view: &ClusterView<'_>,
    scheduler: &Scheduler,
    records: &[Record],
) -> Option<Vm> {
    let (intent, entry) = (Record::find::<Intent>(records)?, VmEntry::of(records));
    let assignment: Assignment = Record::find(records)?;
    if entry.is_withdrawn() && entry.copies().next().is_none() {
        return None;
    }
    let (uid, index) = (records.first()?.uid, &view.index);
    let (mut status, mut reach) = (VmStatus::default(), Reach::Unwatched);
    let (mut is_overdue, mut resize) = (false, None);
    let (mut changed_at, mut updated_at) = (intent.created_at, assignment.at);
    match (assignment.decision, &entry.target) {
        (Decision::Queued { reason, message, rejections, .. }, None) => {
            set_reason(&mut status, Reason::from(&*reason), message);
            status.rejections = rejections;
        }
        (Decision::Sent { policy, .. }, _) => status.policy = policy,
        _ => {}
    }
    if let Some(target) = &entry.target {
        set_reason(&mut status, Reason::Assigned, format!("sent to {}", target.host));
    }
    for Claim { host, agent, answers, at, answer, .. } in records.iter().filter_map(Record::read) {
        let is_target =
            entry.target.as_ref().is_some_and(|to| (&to.host, to.agent) == (&host, agent));
        match answer {
            Answer::Admitted(copy) if is_target => {
                (changed_at, updated_at) = (copy.ready_changed_at, at);
                (reach, is_overdue) = (copy.reach.clone(), copy.is_overdue);
                resize = pending_resize(&index.fleet, &intent, &copy, &host, at);
                status = with_claim(status, *copy, host);
            }
            Answer::Admitted(copy) if !index.fleet.has_departed(agent) => {
                let phase = if view.sees(agent) { copy.phase } else { Phase::Unknown };
                let kept = copy.yielded == Some(Yielded::Kept);
                status.other_copies.push(OtherCopy { host, phase, kept });
            }
            Answer::Refused(rejection) if is_target && Some(answers) == entry.assignment => {
                set_reason(&mut status, Reason::Refused, format!("{host}: {}", rejection.message));
            }
            _ => {}
        }
    }
    match entry.target.as_ref().filter(|_| status.reason != Reason::Refused) {
        Some(target) => explain_silent_host(view, &entry, &intent.spec, target, &mut status),
        None => explain_idle_placer(view, scheduler, uid, &entry, &mut status),
    }
    if !entry.is_live() {
        let at = Record::find(records).map_or(updated_at, |Deletion { at, .. }| at);
        (status.phase, changed_at, updated_at) = (Phase::Deleting, at, updated_at.max(at));
        explain_deletion(view, uid, &intent.spec.name, &entry, &mut status);
    }
    let is_ready = status.phase == Phase::Running
        && explain_guest(&intent.spec.name, reach, is_overdue, &mut status);
    let (kind, reason, message) =
        ("ready".into(), status.reason.to_string(), status.message.clone());
    status.conditions =
        vec![Condition { kind, status: is_ready, reason, message, changed_at, updated_at }];
    status.conditions.extend(resize.filter(|_| entry.is_live()));
    explain_drain(index, &entry, updated_at, &mut status);

    let Intent { spec, generation, created_at, .. } = intent;
    let mut spec = Arc::unwrap_or_clone(spec);
    if let Some(owner) = std::mem::take(&mut spec.derived).owner {
        (status.pool, status.task) = (owner.pool, owner.is_task.then_some(owner.name));
    }
    if let Some(alias) = index.alias_of(uid) {
        explain_alias(&std::mem::replace(&mut spec.name, alias), created_at, &mut status);
    }
    status.destroys = doomed_copies(view, &entry, &spec.name);
    Some(Vm { kind: "vm".into(), spec, uid, generation, created_at, status })
}

/// Adds to a status all that a host reports of its copy.
pub(crate) fn with_claim(status: VmStatus, copy: CopyStatus, host: Name) -> VmStatus {
    let size = copy.current_size().clone();
    VmStatus {
        phase: copy.phase,
        reason: copy.reason,
        message: copy.message,
        host: Some(host),
        provider: Some(copy.provider),
        simulated: copy.simulated,
        assigned_cpu: Some(size.cpu),
        assigned_memory_mib: Some(size.memory_mib),
        assigned_disk_mib: Some(size.disk_mib).filter(|mib| *mib > 0),
        image_fqn: copy.image_fqn,
        ip: copy.ip,
        exit_code: copy.exit_code,
        restart_count: copy.restart_count,
        restarted_at: copy.restarted_at,
        scheduled_at: Some(copy.scheduled_at),
        started_at: copy.started_at,
        details: copy.details,
        ..status
    }
}

fn set_reason(status: &mut VmStatus, reason: Reason, message: String) {
    (status.reason, status.message) = (reason, message);
}

/// Adds the state of a running VM's guest to its status, and returns whether the guest is ready.
fn explain_guest(name: &Name, reach: Reach, is_overdue: bool, status: &mut VmStatus) -> bool {
    match &reach {
        Reach::Waiting(why) if is_overdue => {
            set_reason(status, Reason::GuestOverdue, describe_overdue(name, why));
        }
        Reach::Waiting(why) => {
            let separator = if why.is_empty() { "" } else { ": " };
            set_reason(
                status,
                Reason::GuestNotReady,
                format!("waiting for the guest{separator}{why}"),
            );
        }
        Reach::ScriptRuns => set_reason(status, Reason::ScriptRunning, "running its script".into()),
        _ => {}
    }
    !matches!(reach, Reach::Waiting(_))
}

/// Names the host whose word a deleted VM waits for, if the VM is assigned to no host that has it.
fn where_it_may_be_busy(view: &ClusterView<'_>, entry: &VmEntry) -> Option<String> {
    let fleet = &view.index.fleet;
    if entry.has_host(fleet) || !may_be_busy_unseen(view, entry) {
        return None;
    }
    let mut silent = view.members_except(&view.in_sight());
    if entry.has_copy(fleet) {
        let claims = entry.copies().map(|(claim, _)| claim);
        let unseen =
            claims.filter(|claim| !view.sees(claim.agent) && !fleet.has_departed(claim.agent));
        silent = unseen.map(|claim| claim.host.clone()).collect();
    } else if silent.is_empty()
        && let Some(host) = rejoined_hosts(fleet, entry).next()
    {
        return Some(format!("{host}, which has rejoined and has yet to list its VMs"));
    }
    match &silent[..] {
        [] => None,
        [one] => Some(format!("{one}, which is unreachable")),
        [first, others @ ..] => Some(format!(
            "{first} or {}, which are unreachable",
            plural(others.len(), "other host")
        )),
    }
}

fn explain_deletion(
    view: &ClusterView<'_>,
    uid: Uid,
    name: &Name,
    entry: &VmEntry,
    status: &mut VmStatus,
) {
    let (index, alias) = (&*view.index, name.alias(uid));
    match status.reason {
        _ if entry.is_withdrawn() && !entry.may_finish => {
            let message = "its create failed; delete it, or it goes once every member knows";
            set_reason(status, Reason::Withdrawn, message.into());
        }
        // These already say why the delete has not finished.
        Reason::DeleteFailed
        | Reason::ProviderInconsistent
        | Reason::HostUnreachable
        | Reason::HostLost => {}
        _ if is_finishing(index, entry) => {
            let message =
                format!("it is busy, and finishes first; `shoal delete vm {alias}` ends it now");
            set_reason(status, Reason::Finishing, message);
        }
        _ => {
            let advise =
                |place| format!("it may be busy on {place}; `shoal delete vm {alias}` ends it now");
            let message = where_it_may_be_busy(view, entry).map(advise);
            set_reason(status, Reason::Deleting, message.unwrap_or_default());
        }
    }
}

/// Says why a VM with no host is not even being tried.
fn explain_idle_placer(
    view: &ClusterView<'_>,
    scheduler: &Scheduler,
    uid: Uid,
    entry: &VmEntry,
    status: &mut VmStatus,
) {
    let Some((id, head)) = entry.assignment.zip(entry.head.as_ref()) else { return };
    let (placer, fleet, sees_half) =
        (view.name_of(id.placer), &view.index.fleet, view.membership.sees_half());
    if id.placer == view.me && !sees_half && !scheduler.may_place_alone(view, uid) {
        let message = format!(
            "{placer} sees fewer than half of the members; bring them back, or forget those that are gone"
        );
        set_reason(status, Reason::NoMajority, message);
    } else if !view.sees(id.placer) && !fleet.is_forgotten(id.placer) {
        let next = match (head.at_most_once, sees_half) {
            (true, _) if fleet.has_departed(id.placer) => {
                "it has at_most_once, so delete it and create it again"
            }
            (true, _) => "with at_most_once, another takes over only after `shoal host forget`",
            (false, true) if !view.membership.has_quorum() => NO_QUORUM,
            (false, true) if is_never_copied(&view.index, head) => {
                "its pool makes another once that is lost"
            }
            (false, true) => "another takes over once it is lost",
            (false, false) => "too few members are in sight to take over",
        };
        let message = format!("its placer, {placer}, is away; {next}");
        set_reason(status, Reason::PlacerUnreachable, message);
    } else {
        return;
    }
    // The rejections are from the last try, and may long since have ceased to hold.
    status.rejections.clear();
}

fn explain_silent_host(
    view: &ClusterView<'_>,
    entry: &VmEntry,
    spec: &VmSpec,
    Target { host, agent, .. }: &Target,
    status: &mut VmStatus,
) {
    let (fleet, host_state) = (&view.index.fleet, view.membership.state_of(*agent));
    let (phase, reason, message) = match (fleet.departure(*agent), host_state) {
        (Some((_, left)), _) if left.forgotten => {
            (Phase::Failed, Reason::HostForgotten, format!("{host} was forgotten"))
        }
        (Some((_, left)), _) if left.restored && !fleet.hosts().contains_key(host) => {
            let message = format!("{host} has not joined since the cluster was restored");
            (Phase::Unknown, Reason::HostRejoined, message)
        }
        (Some(_), _) => {
            let message = format!(
                "{host} has joined again and has not found this VM; if it is gone, delete it"
            );
            (Phase::Unknown, Reason::HostRejoined, message)
        }
        (None, HostState::Up) => return,
        (None, _) if status.host.is_none() => {
            return status.message += &format!(", which is {host_state}");
        }
        (None, HostState::Unreachable) => {
            (Phase::Unknown, Reason::HostUnreachable, format!("{host} is unreachable"))
        }
        (None, HostState::Lost) => {
            let why = if spec.on_host_lost == OnHostLost::Wait {
                "the VM waits for it"
            } else if entry.moves_only_if_agent_forgotten(host, *agent, fleet) {
                "the VM may still be running, and moves only after `shoal host forget`"
            } else if !view.membership.has_quorum() {
                NO_QUORUM
            } else if entry.head.as_ref().is_some_and(|it| is_never_copied(&view.index, it)) {
                "the VM may still be busy, so it stays, and its pool makes another"
            } else {
                ""
            };
            let separator = if why.is_empty() { "" } else { "; " };
            (Phase::Unknown, Reason::HostLost, format!("{host} is lost{separator}{why}"))
        }
    };
    if status.host.is_some() {
        status.phase = phase;
    }
    set_reason(status, reason, message);
}
