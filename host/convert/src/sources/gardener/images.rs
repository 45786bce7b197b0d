//! Machine images, as entries of the catalogue.
//!
//! As in Gardener, the cloud profile's id for the region wins, then its name, then the status.

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;

const DEFAULT_ARCHITECTURE: &str = "amd64";

/// Converts a `WorkerStatus` that is a document by itself.
pub(crate) fn convert_status(status: &Object, _: &Scope<'_>, out: &mut Output) -> Result<()> {
    add_recorded_images(&status.root(), out)
}

/// Adds those images of a `WorkerStatus` that the catalogue does not have yet.
pub(super) fn add_recorded_images(status: &Field<'_>, out: &mut Output) -> Result<()> {
    if status.get("kind").take_if("WorkerStatus") {
        status.get("apiVersion").take();
    }
    for from in status.get("machineImages").items()? {
        let image = build_entry(&from, &from)?;
        match equals_earlier_entry(&image, out) {
            None => out.add("image", image),
            Some(true) => {}
            Some(false) => out.decline(&from, "another reference for this version comes first"),
        }
    }
    out.decline(&status.get("serverGroupDependencies"), "shoal makes server groups of its own");
    Ok(())
}

/// Sets a pool's image, and adds the image to the catalogue.
pub(super) fn set_pool_image(
    vm: &mut Draft,
    pool: &Field<'_>,
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    let wanted = pool.get("machineImage");
    let (name, version) = (wanted.get("name").require()?, wanted.get("version").require()?);
    let image = format!("{}:{}", name.text()?, version.text()?);
    vm.set("image", &wanted, &*image);
    let found = match find_in_profile(pool, scope)? {
        None => find_in_status(pool, scope)?,
        found => found,
    };
    let Some(found) = found else {
        let advice = "add its WorkerStatus or cloud profile, or apply an `image` entry first";
        out.note(&wanted, format!("nothing says which image of the cloud {image} is; {advice}"));
        return Ok(());
    };
    // If two entries for one version differ, add both, so that the manifest's reader refuses them.
    let image = build_entry(&wanted, &found)?;
    if equals_earlier_entry(&image, out) != Some(true) {
        out.add("image", image);
    }
    Ok(())
}

fn find_in_profile<'a>(pool: &Field<'a>, scope: &Scope<'a>) -> Result<Option<Field<'a>>> {
    let (worker, wanted) = (pool.object, pool.get("machineImage"));
    // A worker's Cluster is named after its namespace.
    let namespace = worker.get("metadata.namespace").look();
    let clusters = scope.beside(worker, "Cluster").into_iter();
    let clusters = clusters.filter(|one| namespace.as_ref().is_none_or(|name| one.is_named(name)));
    let alone = scope.beside(worker, "CloudProfile").into_iter().map(Object::root);
    for profile in clusters.map(|cluster| cluster.get("spec.cloudProfile")).chain(alone) {
        let images = profile.get("spec.providerConfig.machineImages").items()?;
        let Some(image) = images.iter().find(|it| agree_on(it, &wanted, "name")) else { continue };
        let versions = image.get("versions").items()?;
        let Some(version) = versions.iter().find(|it| agree_on(it, &wanted, "version")) else {
            continue;
        };
        let is_local = |region: &Field<'_>| {
            region.get("name").look() == worker.get("spec.region").look()
                && has_same_architecture(region, pool)
        };
        let region = version.get("regions").items()?.into_iter().find(is_local);
        if region.is_some() || version.get("image").is_given() {
            let used = [image.get("name"), version.get("version")];
            used.into_iter().chain(region.iter().map(|it| it.get("name"))).for_each(|it| it.take());
            return Ok(region.or_else(|| Some(version.clone())));
        }
    }
    Ok(None)
}

fn find_in_status<'a>(pool: &Field<'a>, scope: &Scope<'a>) -> Result<Option<Field<'a>>> {
    let wanted = pool.get("machineImage");
    let is_it = |it: &Field<'_>| {
        agree_on(it, &wanted, "name")
            && agree_on(it, &wanted, "version")
            && has_same_architecture(it, pool)
    };
    let alone = scope.beside(pool.object, "WorkerStatus").into_iter().map(Object::root);
    for status in [pool.object.get("status.providerStatus")].into_iter().chain(alone) {
        if let Some(found) = status.get("machineImages").items()?.into_iter().find(is_it) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn agree_on(one: &Field<'_>, other: &Field<'_>, key: &str) -> bool {
    one.get(key).look() == other.get(key).look()
}

fn has_same_architecture(image: &Field<'_>, pool: &Field<'_>) -> bool {
    let of = |field: &Field<'_>| field.get("architecture").look();
    of(image).unwrap_or(DEFAULT_ARCHITECTURE.into())
        == of(pool).unwrap_or(DEFAULT_ARCHITECTURE.into())
}

/// Builds a catalogue entry from the name and version in `label`, and the cloud's id or name for
/// the image in `reference`.
fn build_entry(label: &Field<'_>, reference: &Field<'_>) -> Result<Draft> {
    let mut image = Draft::named(label, label.get("name"))?;
    image.copy("version", &label.get("version").require()?)?;
    if !reference.get("id").or(reference.get("image")).is_given() {
        return Err(reference.fault("it names no image of the cloud; add an `id` or an `image`"));
    }
    image.copy("refs.openstack.id", &reference.get("id"))?;
    image.copy("refs.openstack.image", &reference.get("image"))?;
    Ok(image)
}

/// Whether the catalogue's entry for this version equals `image`, or `None` if it has no such
/// entry.
fn equals_earlier_entry(image: &Draft, out: &Output) -> Option<bool> {
    let image = image.to_value();
    let mut listed = out.of_kind("image").map(Draft::to_value);
    let found = listed.find(|one| ["name", "version"].iter().all(|key| one[key] == image[key]))?;
    Some(found == image)
}
