//! Checks an offer against the cluster before it is stored.

use std::sync::Arc;

use shoal_cluster::{Fleet, Index};
use shoal_model::Uid;
use shoal_model::document::Invalid;
use shoal_model::image::ImageSpec;
use shoal_model::loss::Loss;
use shoal_model::offer::{OfferSpec, OfferStatus};

use super::{Kind, ObjectAdmission};
use crate::actor::Actor;
use crate::error::Result;
use crate::rules::{offer_end, offer_losses};

impl Kind for OfferSpec {
    const LINGERS: bool = true;

    fn complete(&mut self, objects: &ObjectAdmission) {
        self.cluster_id.get_or_insert_with(|| objects.rt.config.cluster_id.clone());
    }

    async fn validate(
        objects: &ObjectAdmission,
        _: &Actor,
        spec: &Arc<Self>,
        old: Option<Uid>,
        _: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        let index = objects.ledger.index();
        check_lender(&index, &objects.rt.config.cluster_id, spec, old)?;
        if old.is_none() {
            check_name_is_free(&index.fleet, spec)?;
        }
        check_share(&index, spec, old)?;
        Ok(Vec::new())
    }

    fn losses_if_deleted(&self, index: &Index, uid: Uid) -> Vec<Loss> {
        offer_losses(index, uid, self)
    }

    fn destroys(status: &mut OfferStatus) -> &mut Vec<Loss> {
        &mut status.destroys
    }
}

fn check_lender(
    index: &Index,
    own_id: &str,
    spec: &OfferSpec,
    old: Option<Uid>,
) -> Result<(), Invalid> {
    let was = old.and_then(|uid| index.offers.objects.get(uid)).map(|old| &old.spec.cluster_id);
    let fault = match (spec.is_borrowed(), spec.cluster_id.as_deref() == Some(own_id)) {
        _ if was.is_some_and(|was| *was != spec.cluster_id) => {
            format!("the offer {} is another cluster's; choose another name", spec.name)
        }
        (true, true) => "this cluster made the offer; import it in the borrower's".into(),
        (false, false) => "is not this cluster's id; leave it out".into(),
        _ => return Ok(()),
    };
    Err(Invalid::at(["cluster_id"], fault))
}

/// Refuses an offer whose name belongs to a host. A borrowed offer becomes the host of its name, so
/// only a remote that waits for it may have that.
fn check_name_is_free(fleet: &Fleet, spec: &OfferSpec) -> Result<(), Invalid> {
    let (name, host) = (&spec.name, fleet.hosts().get(&spec.name).map(|it| &it.host));
    let is_taken = match spec.is_borrowed() {
        true => {
            fleet.owner_of(name).is_some()
                && host.is_none_or(|it| !it.is_borrowed() || it.offer.is_some())
        }
        // The host of a deleted offer drains, and a new offer must not take its name meanwhile.
        false => host.is_some_and(|host| host.offer.is_some()),
    };
    match is_taken {
        true => Err(Invalid::at(["name"], format!("a host is named {name}; choose another name"))),
        false => Ok(()),
    }
}

fn check_share(index: &Index, spec: &OfferSpec, old: Option<Uid>) -> Result<(), Invalid> {
    let offers = &index.offers.objects;
    let others = offers.uids().filter(|uid| Some(*uid) != old && offer_end(index, *uid).is_none());
    let lent: u64 = others.filter_map(|uid| Some(offers.get(uid)?.spec.share?.percent())).sum();
    if spec.share.is_some_and(|share| lent + share.percent() > 100) {
        let cause =
            format!("other offers lend {lent}% already; lower this, or withdraw one of them");
        return Err(Invalid::at(["share"], cause));
    }
    Ok(())
}
