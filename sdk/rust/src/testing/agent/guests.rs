//! A test's control of jobs that are guests.

use super::Agent;
use crate::agent::{Exit, GuestJob, HostShutdown, Job, Status};

/// Guests. They are jobs too, so the methods for jobs apply.
impl Agent {
    /// What the job with this key was started as, if it is a guest.
    pub fn guest_job(&self, key: &str) -> Option<GuestJob> {
        self.world.borrow().guests.by_key.get(key).map(|(guest, _)| guest.clone())
    }

    /// Whether the provider has called [`Job::shut_down`] for this guest. It runs on until the test
    /// ends its job.
    pub fn was_asked_to_shut_down(&self, key: &str) -> bool {
        self.world.borrow().guests.asked.contains(key)
    }

    /// Makes this a host on which no firewall works, for this reason.
    pub fn remove_firewall(&self, lack: &str) {
        self.world.borrow_mut().guests.no_firewall = Some(lack.to_owned());
    }

    /// Shuts the machine down and starts it again. Each running guest goes down in this way.
    pub fn shut_down_host(&self, how: HostShutdown) {
        let keys: Vec<_> = self.world.borrow().guests.by_key.keys().cloned().collect();
        for key in keys.into_iter().filter(|key| Job::new(key).poll() == Ok(Status::Running)) {
            self.end_job(
                &key,
                if how == HostShutdown::Clean { Exit::Code(0) } else { Exit::Signal(15) },
            );
            self.world.borrow_mut().guests.by_key.entry(key).and_modify(|job| job.1 = Some(how));
        }
        self.reboot();
    }
}
