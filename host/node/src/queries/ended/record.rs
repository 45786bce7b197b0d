//! Adds a VM's last view to the write that ends it, so that both are stored or neither is.
//!
//! Every write passes through this hook, so no way of ending a VM can forget its record.

use async_trait::async_trait;
use shoal_cluster::kinds::{Answer, Claim, Deletion, Intent};
use shoal_cluster::{Body, Database, Marks, Record, StoredEnding, VmEntry, Write};
use shoal_model::api::Vm;
use shoal_model::ended::{EndReason, Ending};
use shoal_model::life::Then;
use shoal_model::secrets::Secrets;
use shoal_model::{Event, Phase, Reason, Uid};

use super::EndedVms;
use crate::error::Result;
use crate::ledger::CommitHook;
use crate::queries::vms::with_claim;

const KEPT_EVENTS: u16 = 50;
/// How many VMs are read at once. A forced delete of a large pool reads its VMs in parts, since a
/// spec can be large.
const READ_AT_ONCE: usize = 64;

/// What a write does to a VM.
#[derive(Clone, Copy)]
enum Exit {
    /// This agent's host has removed the VM, and marks it.
    Removed,
    /// The VM is marked with no word from a host.
    Marked,
    /// This agent's host has removed its copy, and the VM goes on elsewhere.
    Moved,
}

#[async_trait]
impl CommitHook for EndedVms {
    async fn before_commit(&self, write: &mut Write) -> Result<()> {
        let mut bytes = 0;
        for exits in self.find_exits(write).chunks(READ_AT_ONCE) {
            let uids: Vec<_> = exits.iter().map(|(uid, _)| *uid).collect();
            let read = move |database: &mut Database| {
                let read_one = |uid| {
                    let records = database.bundle(uid)?;
                    let intent = records.iter().find(|record| record.kind == Intent::KIND);
                    let name = intent.and_then(|intent| intent.name.as_deref()).unwrap_or_default();
                    let events = database.latest_vm_events(name, uid, KEPT_EVENTS)?;
                    Ok((records, events))
                };
                uids.into_iter().map(read_one).collect::<Result<Vec<_>, _>>()
            };
            let histories = self.ledger.with_database(read).await?;
            for ((uid, exit), (records, mut events)) in exits.iter().zip(histories) {
                events.reverse();
                let own = write.events.iter().filter(|event| event.subject.uid == Some(*uid));
                events.extend(own.cloned());
                let ending = self.last_view(*exit, records, events).as_ref().and_then(to_stored);
                bytes += ending.as_ref().map_or(0, StoredEnding::bytes);
                write.endings.extend(ending);
            }
            // Any more records would be pruned at once.
            if bytes > self.retention().record_bytes {
                break;
            }
        }
        Ok(())
    }
}

impl EndedVms {
    /// The VMs that a write of this agent's own ends or moves.
    fn find_exits(&self, write: &Write) -> Vec<(Uid, Exit)> {
        let released = write.local_vm.as_ref().filter(|(_, body)| body.is_none()).map(|it| it.0);
        let own = write.records.iter().filter(|_| write.heard_by.is_none());
        let exit = |uid| (uid, if released == Some(uid) { Exit::Removed } else { Exit::Marked });
        let mut exits: Vec<_> = own.flat_map(Marks::uids).map(exit).collect();
        if exits.is_empty() {
            exits.extend(released.map(|uid| (uid, Exit::Moved)));
        }
        let index = self.ledger.index();
        exits.retain(|(uid, _)| !index.settings.keep_ended.is_zero() && index.vm(*uid).is_some());
        exits
    }

    /// The VM as users are to see it once it has ended. None for a create that was withdrawn, and
    /// for a copy that moved on before it ever ran.
    fn last_view(&self, exit: Exit, mut records: Vec<Record>, events: Vec<Event>) -> Option<Vm> {
        // Without its deletion, the view shows how the VM was doing until then.
        records.retain(|record| record.kind != Deletion::KIND);
        let mut vm = self.vms.render(&records)?;
        let (reason, message, account, agent) = if let Exit::Moved = exit {
            let claims = records.iter().filter_map(Record::read::<Claim>);
            let mut own = claims.filter(|claim| claim.agent == self.rt.me);
            let (host, copy) = own.find_map(|claim| match claim.answer {
                Answer::Admitted(copy) if copy.has_run => Some((claim.host, copy)),
                _ => None,
            })?;
            let message = match copy.reason {
                Reason::Moving => format!("moved from {host}: {}", copy.message),
                _ => format!("moved from {host}, as another host has it now"),
            };
            vm.status = with_claim(vm.status, *copy, host);
            (EndReason::Moved, message, None, Some(self.rt.name().clone()))
        } else {
            let cause = events.iter().find_map(|event| Some((end_reason_of(event)?, event)));
            let fleet = &self.ledger.index().fleet;
            let agent = VmEntry::of(&records).target.map(|target| target.agent);
            let agent = agent.filter(|_| vm.status.host.is_some());
            let is_forgotten = agent.is_some_and(|agent| fleet.is_forgotten(agent));
            let then = vm.spec.startup.as_ref().map(|startup| startup.then);
            let reason = match exit {
                _ if is_forgotten => EndReason::HostForgotten,
                Exit::Marked if agent.is_some() => EndReason::Forced,
                _ if vm.status.phase == Phase::Succeeded && then == Some(Then::Delete) => {
                    EndReason::Finished
                }
                _ => cause.map_or(EndReason::Deleted, |(reason, _)| reason),
            };
            let message =
                cause.map_or_else(|| "deleted".into(), |(_, event)| event.message.clone());
            let agent = agent.filter(|_| !is_forgotten).and_then(|agent| fleet.name_of(agent));
            (reason, message, cause.and_then(|(_, event)| event.account.clone()), agent.cloned())
        };
        vm.spec.redact();
        vm.status.destroys.clear();
        // These would pass for facts of the present.
        (vm.status.conditions, vm.status.other_copies, vm.status.rejections) = Default::default();
        let ending = Ending { at: self.rt.now(), reason, message, account, agent, events };
        vm.status.ended = Some(Box::new(ending));
        Some(vm)
    }
}

/// Why a VM ended, as an event tells it. None for an event that does not tell of a VM's deletion.
fn end_reason_of(event: &Event) -> Option<EndReason> {
    match &*event.reason {
        "deleted" => Some(EndReason::Deleted),
        "expired" => Some(EndReason::Expired),
        "reclaimed" => Some(EndReason::Reclaimed),
        _ => None,
    }
}

fn to_stored(vm: &Vm) -> Option<StoredEnding> {
    Some(StoredEnding {
        uid: vm.uid,
        name: vm.spec.name.clone(),
        owner: vm.status.task.clone().or_else(|| vm.status.pool.clone()),
        at: vm.status.ended.as_ref()?.at,
        body: serde_json::to_string(vm).expect("it has only text keys"),
    })
}
