//! Asks one host to set room aside for a VM.

use std::sync::Arc;

use shoal_cluster::AdvertisedHost;
use shoal_cluster::kinds::Target;
use shoal_model::policy::Candidate;
use shoal_model::{Rejection, Resources, Rule};
use shoal_placement::check_turn;

use super::choose::{PlacementOptions, Search};
use crate::error::Result;
use crate::rpc::{Declined, Request, Response};

/// The most times in one search that a host may say it is fuller than the placer knew. After that,
/// the best host is taken as it is.
const MAX_CORRECTIONS: u8 = 12;
/// Sets how far a host's count of VMs may exceed the count that it was ranked with, before the host
/// corrects the placer: by one VM for every this many. A host that was ranked with 48 may have 50.
const VMS_FOR_EACH_SPARE: u32 = 24;

/// Why a host gave no hold.
pub(super) enum NoHold {
    Declined(Declined),
    /// The host has this many VMs, which take this much.
    Fuller(u32, Resources),
}

impl<T: Into<Declined>> From<T> for NoHold {
    fn from(declined: T) -> Self {
        Self::Declined(declined.into())
    }
}

impl Search<'_> {
    pub(super) async fn ask_for_hold(&self, candidate: &Candidate) -> Result<Target, NoHold> {
        let Self { scheduler, uid, vm, options, .. } = *self;
        let PlacementOptions { turn, dry_run, instead_of, .. } = options;
        let (host, needs, vms) =
            (&candidate.host.name, candidate.needs.clone(), candidate.load.vms);
        let may_correct = self.corrections < MAX_CORRECTIONS && !dry_run;
        let most_vms = may_correct.then(|| vms + vms / VMS_FOR_EACH_SPARE);
        let unreachable = || Rejection::new(host, Rule::HostUnreachable, "is unreachable");
        let check_room = |advertised: &AdvertisedHost, used: &Resources, size: &Resources| {
            check_turn(&advertised.host, used, self.aside.get(host), size)
                .map_err(|rejection| Declined { rejection, size: Some(size.clone()) })
        };
        let (advertised, used, frees_room) = {
            let (view, mut state) = (scheduler.peers.view(), scheduler.state.lock());
            let advertised = view.index.fleet.hosts().get(host).filter(|it| view.sees(it.agent));
            let advertised = advertised.ok_or_else(unreachable)?.clone();
            let load = view.index.load(host);
            let without = instead_of.map(|old| view.index.load_without(host, old));
            let frees_room = without.as_ref().is_some_and(|without| without.vms < load.vms);
            let mut used = state.in_flight.add_to_used(host, without.unwrap_or(load));
            used += &advertised.host.unclaimed;
            // Other placements may have begun since the policy was asked.
            check_room(&advertised, &used, &needs)?;
            if !dry_run {
                state.in_flight.insert(uid, host, needs, vm.counted_labels());
            }
            (advertised, used, frees_room)
        };
        let (peers, agent, mut spec) = (&scheduler.peers, advertised.agent, vm.clone());
        // The host still counts the VM that is to be replaced, so the group and the room are judged
        // here instead.
        if frees_room {
            Arc::make_mut(&mut spec).derived.group = None;
        }
        let hold = Request::Hold { host: host.clone(), uid, spec, dry_run, most_vms };
        let no_hold = match peers.call(agent, hold).await {
            // What the provider adds to the VM may be the very room that VMs ahead are waiting for.
            Ok(Response::Held { size }) => match check_room(&advertised, &used, &size) {
                Err(declined) if self.aside.contains_key(host) => {
                    peers.call(agent, Request::Release { host: host.clone(), uid }).await.ok();
                    declined.into()
                }
                _ => return Ok(Target { host: host.clone(), agent, size }),
            },
            Ok(Response::Declined { size: Some(size), .. })
                if frees_room && check_room(&advertised, &used, &size).is_ok() =>
            {
                return Ok(Target { host: host.clone(), agent, size });
            }
            Ok(Response::Declined { rejection, size }) => Declined { rejection, size }.into(),
            Ok(Response::Fuller { vms, used }) if may_correct => NoHold::Fuller(vms, used),
            // The host is there but failed this call, as when its release lacks a key of the spec.
            Err(why) if peers.sees(agent) => {
                Rejection::new(host, Rule::HostUnreachable, format!("did not answer: {why}")).into()
            }
            _ => unreachable().into(),
        };
        let mut state = scheduler.state.lock();
        // During a create, the queue may have passed over this room. During its own tries it has
        // not.
        if let Some(host) = state.in_flight.remove(uid).filter(|_| turn.is_none()) {
            state.offer_room(host);
        }
        Err(no_hold)
    }
}
