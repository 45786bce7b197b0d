//! What a host stores about a VM that it has admitted.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::CopyStatus;
use shoal_model::life::{Reach, Secret};
use shoal_model::provider::Order;
use shoal_model::{
    Digest, Name, Phase, Power, Reason, Resources, Stopwatch, Timestamp, Uid, Uptime, VmSpec,
    is_default,
};

use crate::adoption::Adoption;
use crate::eviction::Eviction;

/// The shortest time between saves of a VM's age. Saving the age costs a write, and a reboot of the
/// host loses the time since the last save. Saves are at least this far apart, and a tenth of the
/// age, so that an old VM costs few writes.
pub(crate) const AGE_SAVE_INTERVAL: Duration = Duration::from_secs(600);

/// The present, by both of a host's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall clock, for what users read. It may jump.
    pub wall: Timestamp,
    /// The boot clock, for durations. No change of the date moves it.
    pub uptime: Uptime,
}

/// A host's own record of a VM. It is stored apart from the ledger, so that it outlives a delete
/// mark until the VM is really gone. Its keys are part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalVm {
    pub host: Name,
    #[serde(deserialize_with = "shoal_model::exact")]
    pub spec: Arc<VmSpec>,
    /// The key of the spec's `options` that its provider reads.
    pub(crate) options: Option<Name>,
    /// The part that the host publishes in its claim.
    #[serde(rename = "held")]
    pub status: CopyStatus,
    pub power: Power,
    /// The provider keeps server groups, and must have this VM's group before it makes the VM.
    pub needs_group: bool,
    /// Why the host is removing the VM and handing it back to its placer.
    #[serde(rename = "giving_up")]
    pub eviction: Option<Eviction>,
    /// The VM's script has begun in some boot.
    pub(crate) has_scripted: bool,
    /// A drain's deadline has passed, so the provider is never asked about the VM again.
    #[serde(rename = "is_given_up")]
    pub is_abandoned: bool,
    /// How many boots in a row have ended early.
    #[serde(rename = "setbacks")]
    pub(crate) failed_boots: u64,
    /// The age at which the back-off before the next boot ends.
    pub(crate) boot_age: Option<Duration>,
    /// The age at which this boot was first seen to run.
    pub(crate) start_age: Option<Duration>,
    pub(crate) adoption: Option<Adoption>,
    /// An earlier member made the VM, so it may have run with no word of that in the ledger.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_adopted: bool,
    /// The provider has listed the VM before, so a list that lacks it means something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_listed: bool,
    /// The provider's code that last saw the VM run, while other code says that it has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ran_under: Option<Digest>,
    /// The VM was allowed to finish its work, and has. It never counts as busy again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_finished: bool,
}

/// What a host has settled about a VM by admitting it.
pub struct NewVm {
    pub host: Name,
    pub spec: Arc<VmSpec>,
    pub boot: u32,
    pub provider: Name,
    pub is_simulated: bool,
    pub size: Resources,
    pub options: Option<Name>,
    pub image_ref: Option<String>,
    pub needs_group: bool,
    pub key_seed: Option<Secret>,
}

impl LocalVm {
    pub fn new(admission: NewVm, now: Now) -> Self {
        let status = CopyStatus {
            simulated: admission.is_simulated,
            provider: admission.provider,
            size: admission.size,
            sizing: Some(admission.spec.sizing()),
            resize: None,
            image_ref: admission.image_ref,
            group_id: None,
            key_seed: admission.key_seed,
            boot: admission.boot,
            skipped_boots: 0,
            restart_count: 0,
            restarted_at: None,
            reach: Reach::Unwatched,
            is_overdue: false,
            outlived: None,
            exit_code: None,
            has_run: false,
            ended: false,
            yielded: None,
            phase: Phase::Starting,
            reason: Reason::Admitted,
            message: String::new(),
            ip: None,
            image_fqn: None,
            details: Default::default(),
            scheduled_at: now.wall,
            age: Some(Stopwatch::showing(Duration::ZERO, now.uptime)),
            started_at: None,
            ready_changed_at: now.wall,
        };
        let mut vm = Self {
            host: admission.host,
            power: admission.spec.power,
            spec: admission.spec,
            options: admission.options,
            status,
            needs_group: admission.needs_group,
            eviction: None,
            has_scripted: false,
            is_abandoned: false,
            failed_boots: 0,
            boot_age: None,
            start_age: None,
            adoption: None,
            is_adopted: false,
            was_listed: false,
            ran_under: None,
            has_finished: false,
        };
        vm.begin_boot();
        vm
    }

    /// The number by which the provider knows this boot.
    pub fn boot(&self) -> u32 {
        let CopyStatus { boot, restart_count, skipped_boots, .. } = self.status;
        boot.saturating_add(restart_count).saturating_add(skipped_boots)
    }

    /// What the provider is told about the VM in each call.
    pub fn order(&self, uid: Uid) -> Order {
        Order {
            uid,
            spec: self.spec.clone(),
            size: self.status.current_size().clone(),
            options: self.options.clone(),
            boot: self.boot(),
            has_run: self.status.has_run,
            has_booted: self.status.started_at.is_some(),
            image: self.status.image_ref.clone(),
            group: self.status.group_id.clone(),
            key_seed: self.status.key_seed.clone(),
        }
    }

    /// The name of the VM's server group.
    pub fn group(&self) -> Option<Name> {
        self.spec.derived.group.as_ref().map(|group| group.name.clone())
    }

    /// How long the host has had the VM. A `ttl`, a back-off and the wait for a guest are all
    /// measured in this age, so that no change of the date can move them.
    pub fn age(&self, now: Now) -> Duration {
        match self.status.age {
            Some(stopwatch) => stopwatch.elapsed(now.uptime),
            // Release 0.1.0 admitted the VM, and stored only the date.
            None => now.wall.since(self.status.scheduled_at),
        }
    }

    /// Brings the stored age up to date from time to time, and sets it going again after a reboot
    /// of the host. Returns whether the VM must now be saved.
    pub fn refresh_age(&mut self, now: Now) -> bool {
        let age = self.age(now);
        let unsaved = self.status.age.and_then(|stopwatch| stopwatch.since_lap(now.uptime));
        if unsaved.is_some_and(|unsaved| unsaved < AGE_SAVE_INTERVAL.max(age / 10)) {
            return false;
        }
        if self.status.age.is_none() {
            self.start_age = self.status.started_at.map(|at| at.since(self.status.scheduled_at));
        }
        self.status.age = Some(Stopwatch::showing(age, now.uptime));
        true
    }

    /// Sets the VM's phase, reason and message, and notes when it starts or stops running.
    pub(crate) fn enter(&mut self, phase: Phase, reason: Reason, message: String, now: Now) {
        if (phase == Phase::Running) != (self.status.phase == Phase::Running) {
            self.status.ready_changed_at = now.wall;
        }
        (self.status.phase, self.status.reason, self.status.message) = (phase, reason, message);
    }
}
