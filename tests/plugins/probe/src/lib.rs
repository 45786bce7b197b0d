//! Tries the import that a VM's options name, and reports the outcome as that VM's message.
//! It exports none of the optional interfaces.

use serde::Deserialize;
use shoal_sdk::host::jobs::{self, Download, Status, Work};
use shoal_sdk::host::{Command, Fault, cache, context, files, http, notes, programs, sockets};
use shoal_sdk::provider::{Amount, Description, Goal, Owned, Provider, Report, Result, State, Vm};

#[derive(Deserialize)]
struct Probe {}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Attempt {
    Run(Vec<String>),
    Preload(String),
    Job(Vec<String>),
    Fetch { url: String, sha256: String },
    Get(String),
    Connect(String),
    Read(String),
    Image(String),
    Secret(String),
    Remember(String),
    Panic(String),
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}

type Outcome = std::result::Result<Option<String>, Fault>;

/// None while the job runs.
fn follow(key: &str, work: &Work) -> Outcome {
    jobs::start(key, work)?;
    let Status::Ended(exit) = jobs::poll(key)? else { return Ok(None) };
    Ok(Some(format!("{}: {}", exit.describe(), text(&jobs::read(key, 0, 4096)?.data))))
}

fn attempt(vm: &Vm, attempt: Attempt) -> Outcome {
    Ok(Some(match attempt {
        Attempt::Run(argv) => {
            text(&programs::run(&Command::new(&argv[0], &argv[1..]), 2_000)?.stdout)
        }
        Attempt::Preload(program) => {
            let env = vec![("LD_PRELOAD".into(), "library.so".into())];
            text(&programs::run(&Command { env, ..Command::new(&program, [""]) }, 2_000)?.stdout)
        }
        Attempt::Job(argv) => {
            return follow(&vm.uid, &Work::Program(Command::new(&argv[0], &argv[1..])));
        }
        Attempt::Fetch { url, sha256 } => {
            let work =
                Work::Fetch(Download { url, headers: Vec::new(), sha256, path: vm.uid.clone() });
            let Some(outcome) = follow(&vm.uid, &work)? else { return Ok(None) };
            format!("{outcome}; file: {:?}", files::read(&vm.uid).ok().as_deref().map(text))
        }
        Attempt::Get(url) => {
            let (headers, body) = (Vec::new(), Vec::new());
            let request = http::Request { method: "GET".into(), url, headers, body, http2: false };
            let response = http::send(&request, 2_000)?;
            format!("{} {}", response.status, text(&response.body))
        }
        Attempt::Connect(address) => {
            let connection = sockets::connect(&address)?;
            connection.write(b"GET /hello HTTP/1.0\r\n\r\n")?;
            text(&connection.read(12, 2_000)?)
        }
        Attempt::Read(path) => text(&files::read(&path)?),
        Attempt::Image(path) => files::find_image(&path)?,
        Attempt::Secret(name) => text(&context::secret(&name)?),
        Attempt::Remember(value) => {
            if notes::get(&vm.uid, "value")?.is_none() {
                notes::set(&vm.uid, "value", &value)?;
                cache::set("value", value.as_bytes(), 600_000);
            }
            format!(
                "{:?}",
                (notes::get(&vm.uid, "value")?, cache::get("value").as_deref().map(text))
            )
        }
        Attempt::Panic(message) => panic!("{message}"),
    }))
}

impl Provider for Probe {
    fn describe(&self) -> Result<Description> {
        let capacity = vec![Amount::new("slots", 100)];
        Ok(Description { backend: "probe".into(), features: Vec::new(), capacity, simulated: true })
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        vm.options::<Attempt>()?;
        Ok(vec![Amount::new("slots", 1)])
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        if !matches!(goal, Goal::Running) {
            return Ok(Report::new(State::Absent, ""));
        }
        Ok(match attempt(vm, vm.options()?) {
            Ok(None) => Report::new(State::Starting, "job running").again_in_ms(20),
            Ok(Some(outcome)) => Report::new(State::Running, outcome),
            Err(Fault::Denied(cause)) => Report::new(State::Running, format!("denied: {cause}")),
            Err(fault) => Report::new(State::Running, format!("fault: {}", fault.message())),
        })
    }

    fn list(&self) -> Result<Vec<Owned>> {
        Ok(Vec::new())
    }
}

shoal_sdk::export_provider!(Probe);
