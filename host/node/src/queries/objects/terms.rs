//! What a lender's offer comes to, from its hosts as they are now.

use std::collections::BTreeSet;

use shoal_cluster::AdvertisedHost;
use shoal_model::offer::{OfferSpec, Quota, Terms};
use shoal_model::{HostAdvert, Resources, StorageClass, Uid};

use super::ObjectQueries;
use crate::rules::{offer_end, withdrawn_at};

impl ObjectQueries {
    pub(crate) fn terms(&self, uid: Uid, spec: &OfferSpec) -> Terms {
        let view = self.peers.view();
        let (index, vm) = (&view.index, spec.template(spec.name.clone()));
        let is_lent = |AdvertisedHost { agent, host }: &&AdvertisedHost| {
            let has = |(key, value)| host.settings.labels.get(key) == Some(value);
            !host.is_borrowed()
                && !view.membership.is_lost(*agent)
                && spec.requires.iter().all(has)
                && host.serving(&vm).next().is_some()
        };
        let lent: Vec<_> = index.fleet.hosts().values().filter(is_lent).collect();
        let hosts = || lent.iter().map(|advertised| &*advertised.host);
        let providers = || hosts().flat_map(|host| host.serving(&vm));
        let shared = || {
            let capacity = hosts().flat_map(|host| host.capacity.iter()).collect();
            Quota(spec.share.map(|share| share.of(&capacity)).unwrap_or_default())
        };
        let quota = spec.quota.clone().unwrap_or_else(shared);
        let used =
            quota.counted(&index.loans(uid).flat_map(|(.., loan)| loan.size.iter()).collect());
        let open = lent.iter().filter(|AdvertisedHost { agent, host }| {
            view.sees(*agent) && host.closure.is_none() && host.serving(&vm).any(|it| it.ready)
        });
        let rooms =
            open.map(|it| largest_vm(&it.host, &index.load(&it.host.name).used, &quota, &used));
        let largest = rooms.filter(|room| room.cpu > 0 && room.memory_mib > 0).max();
        let simulated = !lent.is_empty() && providers().all(|provider| provider.simulated);
        let cached = hosts().flat_map(|host| &host.images);
        let named = spec.images.iter().filter(|image| !image.ends_with('*'));
        let images: BTreeSet<_> =
            named.chain(cached.filter(|image| spec.lends(image, simulated))).collect();
        let mut storage_classes = spec.storage_classes.clone();
        if storage_classes.is_empty() {
            let classes = hosts().flat_map(|host| &host.settings.storage_classes);
            let names: BTreeSet<_> = classes.map(|class| class.name.clone()).collect();
            // None of them is the default, since each host has a default of its own.
            storage_classes
                .extend(names.into_iter().map(|name| StorageClass { name, default: false }));
        }
        let left = offer_end(index, uid)
            .map(|end| self.deadlines.time_until(end.deadline, self.rt.both_clocks()));
        let mut terms = Terms {
            cluster_id: self.rt.config.cluster_id.clone(),
            quota: quota.0,
            used,
            largest,
            labels: spec.labels.clone(),
            prices: spec.prices.clone(),
            images: images.into_iter().cloned().collect(),
            storage_classes,
            can_stop: providers().filter(|it| it.ready).all(|it| it.has("stop")),
            simulated,
            withdrawn_at: withdrawn_at(index, uid, spec),
            ends_in_ms: left.map(|left| left.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        terms.trim();
        terms
    }
}

/// What one VM could have on a host. A disk that neither host nor quota limits is left at zero.
fn largest_vm(
    host: &HostAdvert,
    load: &Resources,
    Quota(quota): &Quota,
    used: &Resources,
) -> Resources {
    let (mut free, mut left) = (host.capacity.clone(), quota.clone());
    free -= load;
    free -= &host.unclaimed;
    left -= used;
    let mut room: Resources =
        left.iter().map(|(name, count)| (name, count.min(free.get(name)))).collect();
    room.custom.retain(|_, count| *count > 0);
    if host.capacity.disk_mib == 0 {
        room.disk_mib = left.disk_mib;
    }
    room
}
