//! Starts, stops and restarts.

use std::fmt::Display;
use std::time::Duration;

use shoal_cluster::kinds::Yielded;
use shoal_model::life::{Reach, Restart, Then};
use shoal_model::{Phase, Power, Reason, Stopwatch, backoff, format_duration};

use crate::desired::DesiredState;
use crate::vm::{LocalVm, Now};

const FIRST_RESTART_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(300);
/// A boot that lasts this long ends a run of failures.
const STEADY_UPTIME: Duration = Duration::from_secs(600);

impl LocalVm {
    /// Takes in the power and the boot that are asked for, or that the copy must give way.
    pub fn handle_desired(&mut self, desired: &DesiredState, now: Now) {
        self.has_finished |= desired.has_finished;
        let Some(power) = desired.power else { return };
        if std::mem::replace(&mut self.status.yielded, desired.yielded) != desired.yielded {
            self.status.ended = false;
        }
        match desired.yielded {
            None => self.switch_power(power, desired.boot, now),
            Some(Yielded::Kept) => self.switch_power(Power::Stopped, desired.boot, now),
            Some(Yielded::Leaving) => {}
        }
    }

    fn switch_power(&mut self, power: Power, boot: u32, now: Now) {
        let was = std::mem::replace(&mut self.power, power);
        // Of two concurrent edits, the one that survives may not have raised the boot number.
        if power == Power::Running && (boot > self.status.boot || was == Power::Stopped) {
            (self.status.boot, self.failed_boots) = (boot.max(self.status.boot + 1), 0);
            self.begin_boot();
            self.enter(Phase::Starting, Reason::Starting, String::new(), now);
        } else if power != was {
            self.status.ended = false;
        }
    }

    /// Schedules another boot after one that ended by itself, if the VM's `restart` asks for that.
    pub fn restart_if_due(&mut self, desired: &DesiredState, now: Now) {
        let is_due = match desired.restart {
            Restart::Never => false,
            Restart::OnFailure => self.status.was_interrupted(),
            Restart::Always => self.after_script() != Then::Delete,
        };
        let is_wanted = desired.power == Some(Power::Running) && desired.yielded.is_none();
        let has_disk = self.status.reason != Reason::Vanished;
        if !(is_due && is_wanted && self.status.ended && has_disk) {
            return;
        }
        if self.has_run_for(STEADY_UPTIME, now) {
            self.failed_boots = 0;
        }
        let delay = backoff(FIRST_RESTART_DELAY, self.failed_boots, LONGEST_RESTART_DELAY);
        let cause: &dyn Display =
            if self.status.message.is_empty() { &self.status.reason } else { &self.status.message };
        let message = format!("restarting after {}: {cause}", format_duration(delay));
        self.begin_boot();
        self.failed_boots += 1;
        // A reboot sets the age back to the one last stored, which would lengthen the wait.
        self.status.age = Some(Stopwatch::showing(self.age(now), now.uptime));
        self.boot_age = Some(self.age(now) + delay);
        self.status.restart_count = self.status.restart_count.saturating_add(1);
        self.status.restarted_at = Some(now.wall);
        self.enter(Phase::Starting, Reason::BackOff, message, now);
    }

    /// Whether the next boot is scheduled, and its provider has yet to hear of it.
    pub fn is_backing_off(&self, now: Now) -> bool {
        self.status.reason == Reason::BackOff && self.back_off_left(now).is_some()
    }

    pub(crate) fn back_off_left(&self, now: Now) -> Option<Duration> {
        self.boot_age?.checked_sub(self.age(now)).filter(|left| !left.is_zero())
    }

    pub(crate) fn has_run_for(&self, time: Duration, now: Now) -> bool {
        self.start_age.is_some_and(|start| self.age(now) >= start + time)
    }

    /// Forgets all that belonged to the last boot.
    pub(crate) fn begin_boot(&mut self) {
        (self.status.ended, self.status.started_at, self.status.exit_code) = (false, None, None);
        let is_watched = self.spec.login.is_some() || self.spec.startup.is_some();
        self.status.reach =
            if is_watched { Reach::Waiting(String::new()) } else { Reach::Unwatched };
        (self.boot_age, self.start_age, self.status.is_overdue) = (None, None, false);
        self.skip_unheard_boots();
    }
}
