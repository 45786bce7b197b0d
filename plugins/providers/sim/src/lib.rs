//! Pretends to run VMs, for trying policies and measuring placement.
//!
//! Each VM is one small file, so it outlives the agent as a real one does.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{Fault, context, files};
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Guest, Images, Owned, Progress, Provider, Report,
    Result, State, Vm,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sim {
    /// Images to list as cached.
    images: Vec<String>,
    /// Answer "no room" to every new VM.
    full: bool,
    /// Leave out the feature `stop`, as a back end does that can only make and remove VMs.
    cannot_stop: bool,
    /// Leave out the feature `resize`.
    cannot_resize: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// How long each boot takes.
    boot_ms: u32,
    /// Fail each boot with this message.
    fail: Option<String>,
    /// End each boot this long after it is up.
    end_after_ms: Option<u32>,
    end_with: Ending,
    /// Let only this many boots end, and the rest run on.
    end_boots: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Ending {
    #[default]
    Shutdown,
    Crash,
}

impl Options {
    /// The report for a VM whose current boot has been up for `up_ms`.
    fn report(&self, boot: u32, up_ms: u64, has_run: bool) -> Report {
        let running = Report::new(State::Running, "simulated");
        let is_spared = self.end_boots.is_some_and(|count| boot >= count);
        let Some(end_ms) = self.end_after_ms.filter(|_| !is_spared) else { return running };
        let left = Duration::from_millis(u64::from(end_ms).saturating_sub(up_ms));
        match self.end_with {
            // However late the agent looks, it sees the VM run before it ends.
            _ if !left.is_zero() || !has_run => running.again_in(left),
            Ending::Shutdown => Report::new(State::Stopped, "the simulated guest shut down"),
            Ending::Crash => Report::new(State::Failed, "the simulated guest crashed"),
        }
    }
}

#[derive(Deserialize, Serialize)]
struct Machine {
    cpu: u64,
    memory_mib: u64,
    /// None for a VM that was made stopped, and has not booted since.
    boot: Option<u32>,
    up_at_ms: u64,
    stopped: bool,
}

const GONE: &str = "the simulated VM is gone";

fn path(uid: &str) -> String {
    format!("vms/{uid}")
}

/// Finds the VM, or gives a new one that is not yet saved.
fn find(vm: &Vm) -> Result<Machine> {
    let (cpu, memory_mib) = (vm.cpu, vm.memory_mib);
    match files::read_json(&path(&vm.uid)) {
        Ok(Some(machine)) => Ok(machine),
        Ok(None) if vm.has_run => Err(Error::failed(GONE)),
        Err(Fault::Malformed(_)) if vm.has_run => {
            Err(Error::failed("the simulated VM's record is damaged; delete it and make another"))
        }
        Ok(None) | Err(Fault::Malformed(_)) => {
            Ok(Machine { cpu, memory_mib, boot: None, up_at_ms: 0, stopped: true })
        }
        Err(fault) => Err(fault.into()),
    }
}

impl Sim {
    fn run(&self, vm: &Vm) -> Result<Report> {
        let options: Options = vm.options()?;
        if vm.has_run && !files::exists(&path(&vm.uid))? {
            return Ok(Report::new(State::Absent, GONE));
        }
        let (mut machine, now_ms) = (find(vm)?, context::now_ms());
        if self.full && machine.boot.is_none() {
            return Err(Error::no_room("the simulated host is full"));
        }
        if machine.boot != Some(vm.boot) {
            let up_at_ms = now_ms + u64::from(options.boot_ms);
            let (cpu, memory_mib) = (vm.cpu, vm.memory_mib);
            machine = Machine { cpu, memory_mib, boot: Some(vm.boot), up_at_ms, stopped: false };
            files::write_json(&path(&vm.uid), &machine)?;
        }
        let left = Duration::from_millis(machine.up_at_ms.saturating_sub(now_ms));
        Ok(match &options.fail {
            _ if machine.stopped => Report::new(State::Stopped, "simulated"),
            _ if !left.is_zero() => Report::new(State::Starting, "booting").again_in(left),
            Some(message) => Report::new(State::Failed, message),
            None => options.report(vm.boot, now_ms - machine.up_at_ms, vm.has_run),
        })
    }
}

impl Provider for Sim {
    fn describe(&self) -> Result<Description> {
        let mut description = Description::new("simulation").simulated();
        if !self.cannot_stop {
            description = description.feature("stop");
        }
        if !self.cannot_stop && !self.cannot_resize {
            description = description.feature("resize");
        }
        Ok(description.capacity("cpu", 64).capacity("memory_mib", 256 * 1024))
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        vm.options::<Options>()?;
        Ok(Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => self.run(vm),
            Goal::Stopped => {
                files::write_json(&path(&vm.uid), &Machine { stopped: true, ..find(vm)? })?;
                Ok(Report::new(State::Stopped, "simulated"))
            }
            Goal::Deleted => {
                files::remove(&path(&vm.uid))?;
                Ok(Report::new(State::Absent, ""))
            }
        }
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let mut owned = Vec::new();
        for uid in files::entries("vms")? {
            match files::read_json::<Machine>(&path(&uid)) {
                Ok(Some(machine)) => owned.push(Owned::new(uid, machine.cpu, machine.memory_mib)),
                Ok(None) => {}
                // A power cut can empty the record, and the VM must still be found and deleted.
                Err(_) => owned.push(Owned::new(uid, 0, 0)),
            }
        }
        Ok(owned)
    }
}

impl Images for Sim {
    fn cached(&self) -> Result<Vec<String>> {
        Ok(self.images.clone())
    }

    fn pull(&self, _key: &str, image: &str) -> Result<Progress> {
        Ok(Progress::done(image).message("simulated"))
    }
}

impl Guest for Sim {
    fn console(&self, vm: &Vm, cursor: Option<&str>, _max_bytes: u32) -> Result<Chunk> {
        let text = match cursor {
            None => format!("{} is simulated, so it has no console\n", vm.name),
            Some(_) => String::new(),
        };
        Ok(Chunk::new(text, "end"))
    }
}

shoal_sdk::export_provider!(Sim, Images, Guest);
