//! Runs nothing. Each VM's options say how its ports are reached.

use serde::Deserialize;
use shoal_sdk::agent::{Connection, files, http};
use shoal_sdk::provider::{
    Amount, Chunk, Description, Goal, Guest, Owned, Provider, Report, Result, Route, State, Target,
    Vm,
};

#[derive(Deserialize)]
struct Tunnel {}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Way {
    /// A request to `url`, with the port added.
    Upgrade { url: String, headers: Vec<(String, String)> },
    /// One socket for every port, and for the console.
    Unix(String),
    /// One address for every port. The login's keys are left in the file `NAME.keys`.
    Tcp(String),
    /// No port, and the end of a console, which is there only while the VM runs.
    Console(String),
}

impl Provider for Tunnel {
    fn describe(&self) -> Result<Description> {
        Ok(Description::new("tunnel").feature("stop"))
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        vm.options::<Way>().map(|_| Vec::new())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        if let (Way::Tcp(_), Some(login)) = (vm.options()?, vm.login()?) {
            files::write(&format!("{}.keys", vm.name), login.keys().join("\n"))?;
        }
        let file = format!("vms/{}", vm.uid);
        let state = match goal {
            Goal::Running => files::write(&file, "on").map(|()| State::Running)?,
            Goal::Stopped => files::write(&file, "").map(|()| State::Stopped)?,
            Goal::Deleted => files::remove(&file).map(|()| State::Absent)?,
        };
        Ok(Report::new(state, ""))
    }

    fn list(&self) -> Result<Vec<Owned>> {
        Ok(files::entries("vms")?.into_iter().map(|uid| Owned::new(uid, 1, 1024)).collect())
    }
}

fn is_on(vm: &Vm) -> Result<bool> {
    Ok(files::read(&format!("vms/{}", vm.uid))? == b"on")
}

impl Guest for Tunnel {
    fn console(&self, vm: &Vm, cursor: Option<&str>, _: u32) -> Result<Chunk> {
        let greeting = match (vm.options()?, cursor) {
            (Way::Unix(path), None) => Connection::open(&path)?.read_line()?,
            (Way::Console(end), None) if is_on(vm)? => {
                return Ok(Chunk::new(end, "end").after_gap("only its end is kept"));
            }
            _ => None,
        };
        Ok(Chunk::new(greeting.unwrap_or_default(), "end"))
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        let Target::Port(port) = target else { return Ok(None) };
        Ok(Some(match vm.options()? {
            Way::Console(_) => return Ok(None),
            Way::Tcp(address) => Route::Tcp(address),
            Way::Unix(path) => Route::Unix(path),
            Way::Upgrade { url, headers } => {
                let mut request = http::Request::get(format!("{url}{port}"));
                request.headers = headers;
                Route::Upgrade(request)
            }
        }))
    }
}

shoal_sdk::export_provider!(Tunnel, Guest);
