//! Takes every create, edit and delete, whether a user asks for it or a controller does.
//!
//! A change passes through the same stages, whatever its kind:
//!
//! 1. The [`Gate`] counts it, and runs it to its end even if its client hangs up.
//! 2. The name's keepers are asked for the latest state, and for earlier tries of the same request.
//! 3. It is checked: against its `If-Match`, the rules for secrets, and what hosts can do.
//! 4. A create gets its name from the [`NameRegistry`]. An edit is numbered by the [`Editor`].
//! 5. The reply says how many agents have it on disk.
//!
//! Each method is told its [`Actor`], whom its events name.

mod accounts;
mod edit;
mod gate;
mod members;
mod objects;
mod offers;
mod plugins;
mod policy;
mod secrets;
mod settings;
mod vms;

use std::sync::Arc;

use shoal_model::{Name, Uid};

use crate::error::{NodeError, Result};
use crate::queries::Queries;
use crate::services::Services;
use accounts::Accounts;
pub use accounts::NewToken;
use edit::Editor;
pub use edit::IfMatch;
pub(crate) use gate::Gate;
use members::MemberAdmission;
pub use members::{JoinRequest, Welcome, founding_records, refounding_records};
use objects::ObjectAdmission;
pub use objects::{Declare, Kind};
use offers::OfferAdmission;
pub use plugins::Push;
use plugins::PushedPlugins;
use policy::PolicyAdmission;
use settings::SettingsAdmission;
pub(crate) use vms::next_boot;
pub use vms::{Create, VmAdmission};

/// The outcome of a write.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub value: T,
    /// How many agents had the write on disk when this was returned. Zero if nothing was written.
    pub copies: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Updated,
    Unchanged,
}

/// How to delete a VM or an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delete {
    /// Have the cluster forget it, and any VMs that it owns, without their hosts' word.
    pub force: bool,
    /// Say what would be destroyed, and change nothing.
    pub dry_run: bool,
    pub if_match: Option<IfMatch>,
    /// Delete only the object with this uid, and not a later one of its name.
    pub uid: Option<Uid>,
}

impl Delete {
    fn check_uid(&self, name: &Name, found: Uid) -> Result<()> {
        match self.uid.filter(|meant| *meant != found) {
            None => Ok(()),
            Some(meant) => Err(NodeError::NotFound(format!(
                "the {name} with the uid {meant} is deleted already, and another has its name"
            ))),
        }
    }
}

pub struct Admission {
    pub vms: Arc<VmAdmission>,
    pub objects: Arc<ObjectAdmission>,
    pub offers: Arc<OfferAdmission>,
    pub accounts: Arc<Accounts>,
    pub plugins: Arc<PushedPlugins>,
    pub policy: Arc<PolicyAdmission>,
    pub members: Arc<MemberAdmission>,
    pub settings: Arc<SettingsAdmission>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) editor: Arc<Editor>,
}

impl Admission {
    pub(crate) fn new(services: &Services, queries: &Queries) -> Self {
        let (gate, editor) = (Gate::new(services), Editor::new(services));
        let vms = VmAdmission::new(services, &gate, &editor, &queries.vms, &queries.ended);
        Self {
            objects: ObjectAdmission::new(services, &gate, &editor, &queries.objects, &vms),
            offers: OfferAdmission::new(services, &gate, &queries.objects),
            accounts: Accounts::new(services, &gate, &editor),
            plugins: PushedPlugins::new(services, &gate, &editor),
            policy: PolicyAdmission::new(services, &gate, &queries.policy),
            members: MemberAdmission::new(services, &gate),
            settings: SettingsAdmission::new(services, &gate, &queries.cluster, &queries.hosts),
            vms,
            gate,
            editor,
        }
    }
}
