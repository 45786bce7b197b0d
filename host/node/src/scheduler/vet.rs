//! Asks hosts that have no room for a VM whether they would take it if they had.

use shoal_cluster::AdvertisedHost;
use shoal_model::policy::{Candidate, Load, Question, Verdict};
use shoal_model::{Name, Rejection, Resources, Rule};

use super::choose::Search;
use super::line::ReservationCheck;
use crate::error::Result;
use crate::rpc::{Declined, Request, Response};

impl Search<'_> {
    /// Asks the hosts that lack room whether the spec is valid there, until one says that it is.
    /// So a bad spec is refused now, and not once there is room.
    pub(super) async fn vet_spec(&mut self) {
        for at in 0..self.rejections.len() {
            let Rejection { host, reason: Rule::NoRoom, .. } = &self.rejections[at] else {
                continue;
            };
            match self.dry_run_hold(host).await {
                Some(Err(Declined { rejection, .. })) if rejection.reason == Rule::Invalid => {
                    self.wanted.remove(&rejection.host);
                    self.rejections[at] = rejection;
                }
                _ => return,
            }
        }
    }

    /// Keeps a host from being emptied for a VM that it could never take.
    pub(super) async fn vet_reservations(&mut self) {
        let known = self.scheduler.state.lock().reservations.vetted.get(&self.uid).cloned();
        let Some(mut vetted) = known else { return };
        for (host, vetting) in &mut vetted {
            if *vetting == ReservationCheck::Due && self.wanted.contains_key(host) {
                let size = match self.dry_run_hold(host).await {
                    Some(Ok(size) | Err(Declined { size: Some(size), .. })) => Some(size),
                    Some(Err(declined)) if declined.rejection.reason <= Rule::Invalid => None,
                    _ => continue,
                };
                let is_fit = size.is_some() && !self.is_vetoed_when_empty(host).await;
                *vetting = if is_fit { ReservationCheck::Fits } else { ReservationCheck::Never };
                self.wanted.extend(size.map(|size| (host.clone(), size)));
            }
            if *vetting == ReservationCheck::Never {
                self.wanted.remove(host);
            }
        }
        // If the fleet has changed meanwhile, the entry is gone and these answers are dropped.
        let mut state = self.scheduler.state.lock();
        state.reservations.vetted.entry(self.uid).and_modify(|all| all.extend(vetted));
    }

    async fn is_vetoed_when_empty(&self, host: &Name) -> bool {
        let (Some(AdvertisedHost { host, .. }), Ok(loaded)) =
            (self.host(host), self.scheduler.policy.get())
        else {
            return false;
        };
        let needs = host.settings.size_of(self.vm);
        let candidates = [Candidate { host, load: Load::default(), needs }].into();
        let ranking =
            loaded.policy.rank(Question { vm: self.vm.redacted(), candidates, seed: 0 }).await;
        matches!(ranking.verdicts.as_deref(), Ok([Verdict::Reject(_)]))
    }

    /// What a host would say to a hold. None if it is silent.
    async fn dry_run_hold(&self, host: &Name) -> Option<Result<Resources, Declined>> {
        let agent = self.host(host)?.agent;
        let (host, uid, spec) = (host.clone(), self.uid, self.vm.clone());
        let hold = Request::Hold { host, uid, spec, dry_run: true, most_vms: None };
        match self.scheduler.peers.call(agent, hold).await {
            Ok(Response::Held { size }) => Some(Ok(size)),
            Ok(Response::Declined { rejection, size }) => Some(Err(Declined { rejection, size })),
            _ => None,
        }
    }

    fn host(&self, name: &Name) -> Option<AdvertisedHost> {
        self.scheduler.peers.view().index.fleet.hosts().get(name).cloned()
    }
}
