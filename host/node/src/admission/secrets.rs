//! Applies the rules for secrets to an actor that may not read them.

use shoal_cluster::Index;
use shoal_model::account::{LOCAL_ACCOUNT, Role};
use shoal_model::custody::Overwrite;
use shoal_model::document::Invalid;
use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::secrets::Secrets;
use shoal_model::{Name, VmSpec, custody};

use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::owners::OwnerSpec;

/// The actor's account, if that may not read secrets or has been deleted meanwhile.
fn blind_account(index: &Index, actor: &Actor) -> Option<Name> {
    actor.account().filter(|account| {
        let tokens = index.tokens.named(account);
        let may_read = tokens.iter().all(|(_, token)| token.roles.allow(Role::Connect));
        &**account != LOCAL_ACCOUNT && (tokens.is_empty() || !may_read)
    })
}

/// Fills in the redacted secrets of a spec that a user sent from the `old` one, if that is safe.
pub(super) fn keep_secrets<S: Secrets>(
    index: &Index,
    actor: &Actor,
    new: &mut S,
    old: Option<&S>,
    dry_run: bool,
) -> Result<(), Invalid> {
    let overwrite = if dry_run { Overwrite::DryRun } else { Overwrite::Real };
    custody::keep_secrets(new, old, blind_account(index, actor).as_ref(), overwrite)
}

/// Like [`keep_secrets`], for a VM that exists, whose secrets can never be overwritten.
pub(super) fn keep_vm_secrets(
    index: &Index,
    actor: &Actor,
    new: &mut VmSpec,
    old: &VmSpec,
) -> Result<(), Invalid> {
    custody::keep_secrets(new, Some(old), blind_account(index, actor).as_ref(), Overwrite::Never)
}

/// Refuses a change to an image that would expose secrets which the actor may not read. Pools and
/// tasks follow the catalogue, so whoever changes an image chooses the guest that is given their
/// secrets.
pub(super) fn check_image_exposes_no_secret(
    index: &Index,
    actor: &Actor,
    image: &ImageSpec,
) -> Result<()> {
    let Some(account) = blind_account(index, actor) else { return Ok(()) };
    let is_exposed = |vm: &VmSpec| {
        vm.image.as_ref().is_some_and(|name| image.is(name)) && vm.has_secrets_from_others(&account)
    };
    let uids = index.pools.uids().chain(index.tasks.uids());
    let exposed = uids.filter_map(|uid| OwnerSpec::find(index, uid)).find(|owner| {
        !owner.is_deleting
            && owner.blueprint.entries().into_iter().any(|(_, vm, _)| is_exposed(vm))
            && !owner.images(index).contains(image)
    });
    let Some(OwnerSpec { blueprint, .. }) = exposed else { return Ok(()) };
    let (kind, name) = (blueprint.kind(), blueprint.name());
    Err(NodeError::Denied(format!(
        "the {kind} {name} boots {} with secrets that the account {account} did not give, so \
         changing that image needs the role connect; or add a new version, name it in the \
         {kind}, and give the secrets' values again",
        image.name()
    )))
}
