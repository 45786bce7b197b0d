//! What a borrower is told of its VM. None of it may name one of this cluster's hosts.

use shoal_cluster::kinds::{Answer, Claim};
use shoal_cluster::{PlacementState, Record, VmEntry};
use shoal_model::api::Vm;
use shoal_model::life::Reach;
use shoal_model::offer::{Lent, OfferSpec};
use shoal_model::{Phase, Power, Reason};

use crate::rpc::Borrower;

pub(super) fn render_lent(borrower: &Borrower, vm: &Vm, records: &[Record]) -> Option<Lent> {
    let (entry, status) = (VmEntry::of(records), &vm.status);
    let loan = entry.loan().filter(|loan| loan.offer == borrower.offer)?;
    let phase = match (entry.placement_state(), status.phase) {
        (_, Phase::Deleting | Phase::Unknown) => status.phase,
        (PlacementState::Unanswered(_), _) => Phase::Starting,
        // The host's last claim is about the boot before.
        (PlacementState::Admitted(_, copy), _)
            if vm.spec.power == Power::Running && copy.boot < entry.head.as_ref()?.boot =>
        {
            Phase::Starting
        }
        // A borrower has no word for a host's shutdown, and its `restart` must treat that as a
        // failure.
        (_, Phase::Stopped) if status.reason == Reason::HostShutDown => Phase::Failed,
        (_, phase) => phase,
    };
    let message = match phase {
        Phase::Pending => "the lender has no room for it after all".into(),
        Phase::Deleting => "the lender is removing it".into(),
        Phase::Unknown => "the lender cannot reach its host".into(),
        _ if phase == status.phase && has_provider_message(&status.reason) => {
            status.message.clone()
        }
        _ if status.reason == Reason::HostShutDown => status.message.clone(),
        Phase::Failed => "the lender has lost it".into(),
        _ => String::new(),
    };
    // This cluster dials every guest that has a login, unless its provider has no way in.
    let is_unwatched = |claim: Claim| matches!(claim.answer, Answer::Admitted(copy) if copy.reach == Reach::Unwatched);
    let is_sealed =
        vm.spec.login.is_some() && records.iter().filter_map(Record::read).any(is_unwatched);
    Some(Lent {
        id: loan.id.clone(),
        phase,
        message,
        host_lost: status.reason == Reason::HostLost,
        ip: status.ip.clone(),
        // An image that is a path would tell of the host.
        image_fqn: status.image_fqn.clone().filter(|image| OfferSpec::is_public(image)),
        boot: loan.boot,
        power: vm.spec.power,
        has_route: !status.simulated && !is_sealed,
    })
}

/// Whether the message that goes with a reason is the provider's own. Any other may name a host.
fn has_provider_message(reason: &Reason) -> bool {
    use Reason::{Failed, Invalid, Running, ShutDown, Starting, Stopped, Stopping};
    matches!(reason, Starting | Running | Stopping | Stopped | ShutDown | Failed | Invalid)
}
