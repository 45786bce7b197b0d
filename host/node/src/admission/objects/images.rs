//! Checks an entry of the catalogue before it is stored.

use std::sync::Arc;

use shoal_model::Uid;
use shoal_model::image::{ImageSpec, ImageStatus};
use shoal_model::loss::Loss;

use super::{Kind, ObjectAdmission};
use crate::actor::Actor;
use crate::admission::secrets::check_image_exposes_no_secret;
use crate::error::Result;

impl Kind for ImageSpec {
    const LINGERS: bool = false;

    async fn validate(
        objects: &ObjectAdmission,
        actor: &Actor,
        spec: &Arc<Self>,
        _: Option<Uid>,
        _: &[ImageSpec],
    ) -> Result<Vec<ImageSpec>> {
        check_image_exposes_no_secret(&objects.ledger.index(), actor, spec).map(|()| Vec::new())
    }

    fn destroys(status: &mut ImageStatus) -> &mut Vec<Loss> {
        &mut status.destroys
    }
}
