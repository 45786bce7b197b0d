//! Books room for a VM's next size, after asking its provider what that size would take.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{NextSize, ResizeState};
use shoal_lifecycle::{DesiredState, LocalVm};
use shoal_model::document::Invalid;
use shoal_model::provider::{Order, ProviderError};
use shoal_model::{RESIZABLE, Resources, Sizing, Uid};
use shoal_placement::Shortage;

use super::VmController;
use super::worker::VmWorker;
use crate::controllers::hosts::local::{LocalHost, read_local_vm};
use crate::error::Result;
use crate::rpc::{ResizeRefusal, Response};
use crate::runtime::instant;

/// How soon a provider that gave no answer about a size is asked again.
const QUOTE_RETRY_INTERVAL: Duration = Duration::from_secs(5);

impl VmController {
    /// Tells the agent that has been asked to resize a VM whether the host can. Except in a dry
    /// run, the host then holds the extra room for a moment.
    pub(crate) async fn answer_resize(
        &self,
        uid: Uid,
        sizing: Sizing,
        dry_run: bool,
    ) -> Result<Response> {
        // A VM that is not admitted yet is checked at its admission.
        let vm = read_local_vm(&self.ledger, uid).await?;
        let Some(vm) = vm.filter(|vm| vm.spec.sizing() != sizing) else {
            return Ok(Response::Done);
        };
        let size = match self.quote(uid, &vm, sizing).await {
            Ok(size) => size,
            Err(refusal) => return Ok(Response::NotResized(refusal)),
        };
        let shortage = self.local.with_host(&vm.host, |host| {
            let (unknown, now) = (host.unknown_size(), instant());
            let shortage = host.book.check_growth(&host.advert, &unknown, uid, &size, now).err();
            if shortage.is_none() && !dry_run {
                host.book.hold_growth(uid, &size, now);
            }
            shortage
        });
        Ok(shortage
            .flatten()
            .map_or(Response::Done, |it| Response::NotResized(no_room_refusal(&vm, sizing, &it))))
    }

    /// Queues each VM whose next size has come to fit.
    pub(crate) fn review_resizes(self: &Arc<Self>) {
        let (local, state) = (self.local.lock(), self.state.lock());
        let fits = |(uid, size): (&Uid, &Resources)| {
            let host = local.hosts.get(&local.admitted.get(uid)?.host)?;
            host.book
                .check_growth(&host.advert, &host.unknown_size(), *uid, size, instant())
                .ok()?;
            Some(*uid)
        };
        state.wanting_room.iter().filter_map(fits).for_each(|uid| self.enqueue(uid));
    }

    /// Frees the room that a VM no longer needs. That comes before the claim which says so, since
    /// the claim wakes queued VMs, which must find the room there.
    pub(super) fn free_spare_room(self: &Arc<Self>, uid: Uid, vm: &LocalVm) {
        if self.local.with_host(&vm.host, |host| host.book.shrink(uid, &vm.status.size))
            == Some(true)
        {
            self.review_resizes();
        }
    }

    /// What the VM would take at another size, if its provider can give it that.
    async fn quote(
        &self,
        uid: Uid,
        vm: &LocalVm,
        sizing: Sizing,
    ) -> Result<Resources, ResizeRefusal> {
        let (host, name, given) = (&vm.host, &vm.status.provider, vm.spec.sizing());
        let field = given.changed_field(sizing);
        given.check_disk(sizing)?;
        let not_ready = || ResizeRefusal::NotNow(format!("{name} on {host} is not ready"));
        let status = self.local.provider_status(vm).filter(|status| status.ready);
        let (status, provider) =
            status.zip(self.local.provider(host, name)).ok_or_else(not_ready)?;
        if !status.can_resize() {
            let cause = format!(
                "its provider, {}, cannot resize a VM; delete {} and create it again",
                status.plugin, vm.spec.name
            );
            return Err(Invalid::at(field, cause).into());
        }
        let spec = Arc::new(vm.spec.resized(sizing));
        // The host's defaults may have changed since, and this edit does not ask for the new ones.
        let keep_defaults = |mut size: Resources| {
            if given.cpu.or(sizing.cpu).is_none() {
                size.cpu = vm.status.current_size().cpu;
            }
            if given.memory.or(sizing.memory).is_none() {
                size.memory_mib = vm.status.current_size().memory_mib;
            }
            size
        };
        let size =
            keep_defaults(self.local.advert(host).ok_or_else(not_ready)?.settings.size_of(&spec));
        let order = Order { spec, size, ..vm.order(uid) };
        match provider.validate(&order).await {
            Ok(mut size) => {
                size += &order.size;
                Ok(keep_defaults(size))
            }
            Err(ProviderError::TryAgain(cause)) => {
                Err(ResizeRefusal::NotNow(format!("{name} on {host}: {cause}")))
            }
            Err(error) => {
                let cause = error.to_string();
                let named = cause.split_once(": ").filter(|(key, _)| RESIZABLE.contains(key));
                let (field, cause) = named.map_or((field, &*cause), |(key, it)| (Some(key), it));
                Err(Invalid::at(field, format!("{name} on {host}: {cause}")).into())
            }
        }
    }
}

impl VmWorker {
    /// Books the size that the VM's spec asks for, or notes what is in the way. Returns when to try
    /// again, if nothing would announce that the way is clear.
    pub(super) async fn plan_resize(
        &mut self,
        vm: &mut LocalVm,
        desired: &DesiredState,
    ) -> Option<Duration> {
        let (vms, uid) = (&self.vms, self.uid);
        let (given, last) = (vm.spec.sizing(), vm.status.next_size().cloned());
        let wanted = desired.sizing.or(last.as_ref().map(|next| next.sizing));
        let is_staying = desired.power.is_some() && desired.yielded.is_none();
        let Some(sizing) = wanted.filter(|wanted| is_staying && *wanted != given) else {
            if last.is_some() {
                vm.set_next_size(None);
                vms.state.lock().wanting_room.remove(&uid);
            }
            return None;
        };
        vm.status.sizing = Some(given);
        // A reload may have put a plugin that cannot resize in the provider's place.
        let is_unable =
            vms.local.provider_status(vm).is_some_and(|it| it.ready && !it.can_resize());
        let is_starting = desired.boot > vm.status.boot || desired.power != Some(vm.power);
        let was_just_asked =
            self.memory.quoted_at.is_some_and(|at| instant() - at < QUOTE_RETRY_INTERVAL)
                && !is_starting;
        let quote = match last.filter(|next| next.sizing == sizing).map(|next| next.outlook) {
            Some(ResizeState::Booked(size) | ResizeState::NoRoom(size)) if !is_unable => Ok(size),
            Some(ResizeState::Refused(_)) if was_just_asked => return None,
            Some(ResizeState::Unanswered(_)) if was_just_asked => {
                return Some(QUOTE_RETRY_INTERVAL);
            }
            _ => {
                self.memory.quoted_at = Some(instant());
                vms.quote(uid, vm, sizing).await
            }
        };
        vms.state.lock().wanting_room.remove(&uid);
        let outlook = match quote {
            Ok(size) if self.book(vm, &size) => ResizeState::Booked(size),
            Ok(size) => {
                vms.state.lock().wanting_room.insert(uid, size.clone());
                ResizeState::NoRoom(size)
            }
            Err(ResizeRefusal::Invalid { cause, .. }) => ResizeState::Refused(cause),
            Err(ResizeRefusal::NotNow(cause)) => ResizeState::Unanswered(cause),
        };
        let retry = matches!(outlook, ResizeState::Unanswered(_)).then_some(QUOTE_RETRY_INTERVAL);
        vm.set_next_size(Some(NextSize { sizing, outlook }));
        retry
    }

    /// Books the VM's next size beside what it takes now. Returns whether there was room.
    fn book(&self, vm: &LocalVm, size: &Resources) -> bool {
        let grow = |host: &mut LocalHost| {
            let (unknown, size) = (host.unknown_size(), vm.size_in_use().cover(size));
            host.book.grow(&host.advert, &unknown, self.uid, &size, instant()).is_ok()
        };
        self.vms.local.with_host(&vm.host, grow) == Some(true)
    }
}

fn no_room_refusal(
    vm: &LocalVm,
    sizing: Sizing,
    Shortage { resource, needed, free }: &Shortage,
) -> ResizeRefusal {
    let field = RESIZABLE.into_iter().find(|field| resource.trim_end_matches("_mib") == *field);
    let [needed, free] = [needed, free].map(|count| Resources::describe(resource, *count));
    let cause = format!(
        "{} has no room: the VM needs {needed} more, and the host has {free} free; \
         ask for less, or make room there",
        vm.host
    );
    Invalid::at(field.or(vm.spec.sizing().changed_field(sizing)), cause).into()
}
