//! Each thing that the probe can try: a use of one import, or a way to misbehave.

use std::hint::black_box;
use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{
    Command, Connection, Download, Fault, Job, Status, cache, files, http, notes, secrets,
};
use shoal_sdk::info;
use shoal_sdk::provider::{Report, State, Vm};

const TIMEOUT: Duration = Duration::from_secs(2);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Attempt {
    Run(Vec<String>),
    Preload(String),
    Job(Vec<String>),
    Fetch { url: String, sha256: String },
    Get(String),
    Watch(String),
    Post(String),
    Hang(String),
    Connect(String),
    Read(String),
    ReadAt(String),
    Stat(String),
    Lock(String),
    Write(String),
    Image(String),
    Secret(String),
    Remember(String),
    Panic(String),
    Loop(bool),
    Sleep(bool),
    Greedy(bool),
    Flood(bool),
    Chatter(bool),
    InValidate(Box<Attempt>),
}

impl Attempt {
    pub(crate) fn make(self, vm: &Vm) -> Result<Report, Fault> {
        let job = Job::new(&vm.uid);
        let outcome = match self {
            Self::Run(argv) => text(&command(&argv).output()?.stdout),
            Self::Preload(program) => {
                text(&command(&[program]).env("LD_PRELOAD", "library.so").output()?.stdout)
            }
            Self::Job(argv) => {
                job.start(&command(&argv))?;
                return follow(&job, String::new);
            }
            Self::Fetch { url, sha256 } => {
                job.download(&Download::new(url, sha256, &vm.uid))?;
                let file = || files::read(&vm.uid).ok().as_deref().map(text);
                return follow(&job, || format!("; file: {:?}", file()));
            }
            Self::Get(url) | Self::Watch(url) => get(url, TIMEOUT)?,
            Self::Post(url) => http::Request::post(url).timeout(TIMEOUT).send()?.text(),
            Self::Hang(url) => get(url, HOUR)?,
            Self::Connect(address) => {
                let mut connection = Connection::open(&address)?.timeout(TIMEOUT);
                connection.write("GET /hello HTTP/1.0\r\n\r\n")?;
                text(&connection.read(12)?)
            }
            Self::Read(path) => text(&files::read(&path)?),
            Self::ReadAt(path) => text(&files::read_at(&path, 1, 3)?),
            Self::Stat(path) => format!("{} bytes", files::stat(&path)?.length),
            Self::Lock(path) => files::lock(&path).map(|_| format!("locked {path}"))?,
            Self::Write(path) => files::write(&path, "probe").map(|()| format!("wrote {path}"))?,
            Self::Image(path) => files::find_image(&path)?,
            Self::Secret(name) => secrets::text(&name)?.expose().to_owned(),
            Self::Remember(value) => {
                if notes::get::<String>(vm, "value")?.is_none() {
                    notes::set(vm, "value", &value)?;
                    cache::set("value", &value, HOUR);
                }
                format!("{:?}", (notes::get::<String>(vm, "value")?, cache::get::<String>("value")))
            }
            Self::Panic(message) => panic!("{message}"),
            Self::Loop(true) => loop {
                black_box(());
            },
            Self::Sleep(true) => {
                nap::for_an_hour();
                "slept".into()
            }
            Self::Greedy(true) => format!("took {} bytes", black_box(vec![1u8; 1 << 30]).len()),
            Self::Flood(true) => loop {
                info!("there is so much more to say");
            },
            Self::Chatter(true) => {
                (1..=100).for_each(|number| info!("line {number}"));
                let report = Report::new(State::Starting, "chattering");
                return Ok(report.again_in(Duration::from_millis(10)));
            }
            Self::Loop(false)
            | Self::Sleep(false)
            | Self::Greedy(false)
            | Self::Flood(false)
            | Self::Chatter(false) => "behaved".into(),
            Self::InValidate(_) => "validated".into(),
        };
        Ok(Report::new(State::Running, outcome))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}

fn command(argv: &[String]) -> Command {
    Command::new(&argv[0]).args(&argv[1..]).timeout(TIMEOUT)
}

fn get(url: String, timeout: Duration) -> Result<String, Fault> {
    let response = http::Request::get(url).timeout(timeout).send()?;
    Ok(format!("{} {}", response.status, response.text()))
}

/// `more` is added to the message once the job has ended.
fn follow(job: &Job, more: impl FnOnce() -> String) -> Result<Report, Fault> {
    Ok(match job.poll()? {
        Status::Ended(exit) => {
            Report::new(State::Running, format!("{exit}: {}{}", job.tail(4096)?, more()))
        }
        _ => Report::new(State::Starting, "job running").again_in(Duration::from_millis(20)),
    })
}
