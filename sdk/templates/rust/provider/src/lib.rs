//! A shoal provider: each VM is one detached `sleep`, which stands where a hypervisor would.
//!
//! Every call runs in a fresh instance and may be repeated, so `step` looks at what exists and does
//! the next thing that is missing. A VM's file is made before its job and removed after it, so
//! `list` misses no process.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Command, Job, Signal, Status, files, notes};
use shoal_sdk::provider::{
    Amount, Description, Error, Goal, Owned, Provider, Report, Result, State, Vm,
};

/// How soon to look again at a VM that is changing, and at one that runs.
const SOON: Duration = Duration::from_millis(100);
const LATER: Duration = Duration::from_secs(2);

/// The fields are the provider's `settings` in `agent.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sleeper {
    /// A soft limit: steps for different VMs overlap, so VMs made together can pass it.
    max_vms: Option<usize>,
}

/// The fields are a VM's `options` for this provider.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    /// When the guest shuts itself down, as `sleep` reads it.
    lifetime: Option<String>,
}

/// What is kept of each VM, in `vms/UID`.
#[derive(Deserialize, Serialize)]
struct Machine {
    cpu: u64,
    memory_mib: u64,
}

fn path(uid: &str) -> String {
    format!("vms/{uid}")
}

/// Put your hypervisor's command line here.
fn command(vm: &Vm) -> Result<Command> {
    let Options { lifetime } = vm.options()?;
    let lifetime = lifetime.unwrap_or_else(|| "1000000000".into());
    if lifetime.starts_with('-') {
        return Err(Error::invalid(
            "options.lifetime",
            "it begins with `-`; give seconds, as \"60\"",
        ));
    }
    Ok(Command::new("sleep").arg(lifetime))
}

impl Sleeper {
    fn create(&self, vm: &Vm) -> Result<()> {
        if vm.has_run {
            // A fresh copy would hide that its data is lost.
            return Err(Error::failed("the VM is gone from its host; delete it and make another"));
        }
        if files::entries("vms")?.len() >= self.max_vms.unwrap_or(usize::MAX) {
            return Err(Error::no_room("the host is at its `settings.max_vms`"));
        }
        Ok(files::write_json(&path(&vm.uid), &Machine { cpu: vm.cpu, memory_mib: vm.memory_mib })?)
    }
}

impl Provider for Sleeper {
    fn describe(&self) -> Result<Description> {
        // A missing grant or program shows now, and not at the first VM.
        Command::new("sleep").arg("0").text()?;
        Ok(Description::new("sleep").feature("stop").simulated())
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        command(vm).map(|_| Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        if goal != Goal::Deleted && !files::exists(&path(&vm.uid))? {
            self.create(vm)?;
        }
        let job = Job::new(&vm.uid);
        // The note tells this boot's job from an earlier one's.
        let booted = notes::get(vm, "boot")? == Some(vm.boot);
        Ok(match (goal, job.poll()?) {
            (Goal::Running, Status::Running) if booted => {
                Report::new(State::Running, "").again_in(LATER)
            }
            (Goal::Running, Status::Ended(exit)) if booted && exit.success() => {
                Report::new(State::Stopped, "the guest shut down")
            }
            (Goal::Running, Status::Ended(exit)) if booted => {
                let message = format!("sleep {exit}. {}", job.tail(200)?);
                Report::new(State::Failed, message.trim_end())
            }
            (_, Status::Running) => {
                // For a process that may ignore this, send `Signal::Kill` after a while.
                job.signal(Signal::Terminate)?;
                Report::new(State::Stopping, "").again_in(SOON)
            }
            (Goal::Running, _) => {
                job.remove()?;
                notes::set(vm, "boot", &vm.boot)?;
                job.start(&command(vm)?)?;
                Report::new(State::Starting, "booting").again_in(SOON)
            }
            (Goal::Stopped, _) => Report::new(State::Stopped, ""),
            (Goal::Deleted, _) => {
                job.remove()?;
                files::remove(&path(&vm.uid))?;
                Report::new(State::Absent, "")
            }
        })
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let mut owned = Vec::new();
        for uid in files::entries("vms")? {
            match files::read_json(&path(&uid)) {
                Ok(Some(Machine { cpu, memory_mib })) => {
                    owned.push(Owned::new(uid, cpu, memory_mib))
                }
                Ok(None) => {}
                // A power cut can empty a file. An error here would make the provider unready.
                Err(_) => owned.push(Owned::new(uid, 0, 0)),
            }
        }
        Ok(owned)
    }
}

shoal_sdk::export_provider!(Sleeper);

#[cfg(test)]
mod tests {
    use shoal_sdk::agent::Exit;
    use shoal_sdk::testing::{Agent, json, vm};

    use super::*;

    fn host() -> (Agent, Sleeper) {
        let agent = Agent::new();
        agent.allow_job("sleep");
        let provider = agent.load(json!({ "max_vms": 1 })).unwrap();
        (agent, provider)
    }

    #[test]
    fn a_vm_boots_once_for_each_start_and_leaves_nothing() {
        let ((agent, provider), mut db) = (host(), vm("db").build());
        let settle = |vm: &mut Vm, goal| agent.settle(&provider, vm, goal).unwrap().state;
        assert_eq!(settle(&mut db, Goal::Running), State::Running);
        agent.restart();
        assert_eq!(settle(&mut db, Goal::Running), State::Running);
        assert_eq!(settle(&mut db, Goal::Stopped), State::Stopped);
        db.boot += 1;
        assert_eq!(settle(&mut db, Goal::Running), State::Running);
        assert_eq!(agent.jobs_started().len(), 2);

        assert_eq!(settle(&mut db, Goal::Deleted), State::Absent);
        assert_eq!((provider.list().unwrap(), Job::all().unwrap()), (vec![], vec![]));
    }

    #[test]
    fn a_vm_that_is_made_stopped_is_listed_and_can_start() {
        let ((agent, provider), mut db) = (host(), vm("db").size(2, 1024).build());
        assert_eq!(agent.settle(&provider, &mut db, Goal::Stopped).unwrap().state, State::Stopped);
        assert_eq!(provider.list().unwrap(), [Owned::new(&db.uid, 2, 1024)]);
        db.boot += 1;
        let states = [(); 3].map(|()| provider.step(&db, Goal::Running).unwrap().state);
        assert_eq!(states, [State::Starting, State::Running, State::Running]);
    }

    #[test]
    fn a_vm_whose_file_is_damaged_is_listed_and_can_be_deleted() {
        let ((agent, provider), mut db) = (host(), vm("db").build());
        assert_eq!(agent.settle(&provider, &mut db, Goal::Running).unwrap().state, State::Running);
        files::write(&path(&db.uid), "").unwrap();
        assert_eq!(provider.list().unwrap(), [Owned::new(&db.uid, 0, 0)]);
        assert_eq!(agent.settle(&provider, &mut db, Goal::Deleted).unwrap().state, State::Absent);
        assert_eq!(provider.list().unwrap(), []);
    }

    #[test]
    fn a_crash_is_reported_with_its_last_words() {
        let ((agent, provider), db) = (host(), vm("db").build());
        assert_eq!(provider.step(&db, Goal::Running).unwrap().state, State::Starting);
        agent.print(&db.uid, "Out of memory\n");
        agent.end_job(&db.uid, Exit::Code(1));
        let failed = Report::new(State::Failed, "sleep exited with code 1. Out of memory");
        assert_eq!(provider.step(&db, Goal::Running), Ok(failed));
    }

    #[test]
    fn a_full_host_has_no_room() {
        let ((_agent, provider), db, web) = (host(), vm("db").build(), vm("web").build());
        assert_eq!(provider.step(&db, Goal::Running).unwrap().state, State::Starting);
        assert!(matches!(provider.step(&web, Goal::Running), Err(Error::NoRoom(_))));
    }

    #[test]
    fn a_bad_option_is_invalid() {
        let (_agent, provider) = host();
        for options in [json!({ "lifetim": "60" }), json!({ "lifetime": "--help" })] {
            let outcome = provider.validate(&vm("db").options(options).build());
            assert!(matches!(outcome, Err(Error::Invalid(_))), "{outcome:?}");
        }
    }
}
