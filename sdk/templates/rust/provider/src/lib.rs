//! A shoal provider: each VM is one detached `sleep`, which stands for a hypervisor.

use serde::{Deserialize, Serialize};
use shoal_sdk::host::jobs::{self, Signal, Status, Work};
use shoal_sdk::host::{Command, Exit, files, notes, read_json, write_json};
use shoal_sdk::provider::{
    Amount, Description, Error, Goal, Owned, Provider, Report, Result, State, Vm,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sleeper {
    max_vms: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    lifetime: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Machine {
    cpu: u64,
    memory_mib: u64,
}

impl Provider for Sleeper {
    fn describe(&self) -> Result<Description> {
        let (features, capacity) = (vec!["stop".into()], Vec::new());
        Ok(Description { backend: "sleep".into(), features, capacity, simulated: true })
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        vm.options::<Options>()?;
        Ok(Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        let path = format!("vms/{}", vm.uid);
        if goal != Goal::Deleted && !files::exists(&path)? {
            if vm.has_run {
                return Err(Error::Failed("the VM is gone from its host".into()));
            }
            if files::entries("vms")?.len() >= self.max_vms.unwrap_or(usize::MAX) {
                return Err(Error::NoRoom("the host has `settings.max_vms` VMs".into()));
            }
            write_json(&path, &Machine { cpu: vm.cpu, memory_mib: vm.memory_mib })?;
        }
        let booted = notes::get(&vm.uid, "boot")? == Some(vm.boot.to_string());
        Ok(match (goal, jobs::poll(&vm.uid)?) {
            (Goal::Running, Status::Running) if booted => {
                Report::new(State::Running, "").again_in_ms(2_000)
            }
            (Goal::Running, Status::Ended(Exit::Code(0))) if booted => {
                Report::new(State::Stopped, "the guest shut down")
            }
            (Goal::Running, Status::Ended(exit)) if booted => {
                Report::new(State::Failed, format!("sleep {}", exit.describe()))
            }
            (_, Status::Running) => {
                jobs::send(&vm.uid, Signal::Kill)?;
                Report::new(State::Stopping, "").again_in_ms(50)
            }
            (Goal::Running, _) => {
                let lifetime = vm.options::<Options>()?.lifetime.unwrap_or("1000000000".into());
                jobs::remove(&vm.uid)?;
                notes::set(&vm.uid, "boot", &vm.boot.to_string())?;
                jobs::start(&vm.uid, &Work::Program(Command::new("sleep", [lifetime])))?;
                Report::new(State::Starting, "booting").again_in_ms(100)
            }
            (Goal::Stopped, _) => Report::new(State::Stopped, ""),
            (Goal::Deleted, _) => {
                jobs::remove(&vm.uid)?;
                files::remove(&path)?;
                Report::new(State::Absent, "")
            }
        })
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let mut owned = Vec::new();
        for uid in files::entries("vms")? {
            if let Some(machine) = read_json::<Machine>(&format!("vms/{uid}"))? {
                owned.push(Owned::new(uid, machine.cpu, machine.memory_mib));
            }
        }
        Ok(owned)
    }
}

shoal_sdk::export_provider!(Sleeper);
