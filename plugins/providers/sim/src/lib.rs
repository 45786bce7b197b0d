//! Pretends to run VMs, for trying policies and measuring placement.
//!
//! Each VM is one small file, so it outlives the agent as a real one does.

use serde::{Deserialize, Serialize};
use shoal_sdk::host::{context, files, read_json, write_json};
use shoal_sdk::provider::{
    Amount, Chunk, Description, Error, Goal, Guest, Images, Owned, Progress, Provider, Report,
    Result, Route, State, Target, Vm,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sim {
    /// Images to list as cached.
    images: Vec<String>,
    /// Answer "no room" to every new VM.
    full: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// How long each boot takes.
    boot_ms: u32,
    /// Fail each boot with this message.
    fail: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Machine {
    cpu: u64,
    memory_mib: u64,
    boot: u32,
    up_at_ms: u64,
    stopped: bool,
}

fn path(uid: &str) -> String {
    format!("vms/{uid}")
}

impl Sim {
    fn run(&self, vm: &Vm) -> Result<Report> {
        let options: Options = vm.options()?;
        let now_ms = context::now_ms();
        let machine = match read_json::<Machine>(&path(&vm.uid))? {
            Some(machine) if machine.boot == vm.boot => machine,
            None if vm.has_run => return Err(Error::Failed("the simulated VM is gone".into())),
            None if self.full => return Err(Error::NoRoom("the simulated host is full".into())),
            _ => {
                let up_at_ms = now_ms + u64::from(options.boot_ms);
                let machine = Machine {
                    cpu: vm.cpu,
                    memory_mib: vm.memory_mib,
                    boot: vm.boot,
                    up_at_ms,
                    stopped: false,
                };
                write_json(&path(&vm.uid), &machine)?;
                machine
            }
        };
        let left_ms = u32::try_from(machine.up_at_ms.saturating_sub(now_ms)).unwrap_or(u32::MAX);
        Ok(match options.fail {
            _ if machine.stopped => Report::new(State::Stopped, "simulated"),
            _ if left_ms > 0 => Report::new(State::Starting, "booting").again_in_ms(left_ms),
            Some(message) => Report::new(State::Failed, message),
            None => Report::new(State::Running, "simulated"),
        })
    }
}

impl Provider for Sim {
    fn describe(&self) -> Result<Description> {
        Ok(Description {
            backend: "simulation".into(),
            features: vec!["stop".into()],
            capacity: vec![Amount::new("cpu", 64), Amount::new("memory_mib", 256 * 1024)],
            simulated: true,
        })
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        vm.options::<Options>()?;
        Ok(Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => self.run(vm),
            Goal::Stopped => {
                if let Some(machine) = read_json::<Machine>(&path(&vm.uid))? {
                    write_json(&path(&vm.uid), &Machine { stopped: true, ..machine })?;
                }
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
            if let Some(machine) = read_json::<Machine>(&path(&uid))? {
                owned.push(Owned::new(uid, machine.cpu, machine.memory_mib));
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
        let fqn = Some(image.to_owned());
        Ok(Progress { fqn, percent: Some(100), message: "simulated".into(), again_ms: 0 })
    }
}

impl Guest for Sim {
    fn console(&self, vm: &Vm, cursor: Option<&str>, _max_bytes: u32) -> Result<Chunk> {
        let data = match cursor {
            None => format!("{} is simulated, so it has no console\n", vm.name).into_bytes(),
            Some(_) => Vec::new(),
        };
        Ok(Chunk { data, cursor: "end".into() })
    }

    fn route(&self, _: &Vm, _: &Target) -> Result<Option<Route>> {
        Ok(None)
    }
}

shoal_sdk::export_provider!(Sim, Images, Guest);
