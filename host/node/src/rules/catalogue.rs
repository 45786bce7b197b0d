//! Looks VMs' images up in the catalogue.

use std::collections::BTreeSet;
use std::sync::Arc;

use shoal_cluster::Index;
use shoal_model::document::Invalid;
use shoal_model::image::ImageSpec;
use shoal_model::{Name, Uid, VmSpec};

use crate::error::{NodeError, Result};

/// An error about a version names at most this many of those that exist.
const NAMED_VERSIONS: usize = 10;

/// The catalogue's entry for an image, or else the first of the `recorded` entries that matches.
pub(crate) fn find_image<'a>(
    index: &Index,
    image: &str,
    recorded: impl IntoIterator<Item = &'a ImageSpec>,
) -> Option<ImageSpec> {
    let listed = image.parse().ok().and_then(|name| index.images.live_named(&name));
    let listed = listed.map(|(_, declared)| ImageSpec::clone(&declared.spec));
    listed.or_else(|| recorded.into_iter().find(|entry| entry.is(image)).cloned())
}

/// Like [`find_image`], but a version that the catalogue lacks is an error. None means that the
/// catalogue does not have the name at all, so the image is a provider's own reference. A dry run
/// gives the entries that it would add as `assumed`.
pub(crate) fn resolve_image(
    index: &Index,
    image: &str,
    assumed: &[ImageSpec],
    recorded: &[ImageSpec],
) -> Result<Option<ImageSpec>, Invalid> {
    let coming = assumed.iter().find(|entry| entry.is(image)).cloned();
    if let Some(found) = coming.or_else(|| find_image(index, image, recorded)) {
        return Ok(Some(found));
    }
    if index.images.has_unread(image) {
        return Err(Invalid::at(["image"], NodeError::unread("image", image).to_string()));
    }
    let (name, version) = image.split_once(':').unwrap_or((image, ""));
    let Ok(prefix) = format!("{name}:").parse::<Name>() else { return Ok(None) };
    let listed = index.images.after(Some((prefix.clone(), Uid::MIN)));
    let listed = listed.map_while(|(key, _)| key.strip_prefix(&*prefix));
    let coming = assumed.iter().filter(|entry| *entry.name == *name).map(|entry| &*entry.version);
    let versions: BTreeSet<_> = listed.chain(coming).collect();
    // A slash shows that the colon came before a port, as in `registry:5000/debian`.
    if versions.is_empty() || version.contains('/') {
        return Ok(None);
    }
    let versions = Vec::from_iter(versions.into_iter().rev().take(NAMED_VERSIONS)).join(", ");
    let cause = match version {
        "" => format!("{name} is in the catalogue, so write {name}:VERSION"),
        _ => format!("the catalogue has no version {version:?} of {name}"),
    };
    Err(Invalid::at(["image"], format!("{cause}; it has {versions}")))
}

/// Adds to a new VM's spec the providers' references that the catalogue gives for its image.
pub(crate) fn with_image_refs(
    index: &Index,
    spec: &Arc<VmSpec>,
    assumed: &[ImageSpec],
) -> Result<Arc<VmSpec>> {
    let is_resolved = spec.derived.refs.is_some() || spec.derived.owner.is_some();
    let mut spec = spec.clone();
    if let Some(image) = spec.image.as_ref().filter(|_| !is_resolved)
        && let Some(found) = resolve_image(index, image, assumed, &[])?
    {
        Arc::make_mut(&mut spec).derived.refs = Some(found.to_refs());
    }
    Ok(spec)
}
