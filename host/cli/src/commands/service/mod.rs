//! `service install` and `service uninstall`.

mod launchd;
mod systemd;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Request;
use http_body_util::Full;
use serde_json::json;
use shoal_agent::{Client, Dir};
use shoal_os::users::User;

use crate::args::{Format, Global, Install, Manager, Place, ServiceCommand};
use crate::output::{self, Progress, print, print_json};

/// Marks the service files that shoal writes. A file without it is never replaced or removed.
const MARK: &str = "Written by `shoal service install`";
/// How long the agent may take to be ready. It is long enough for a first start, when the agent
/// compiles its plugins and catches up with peers.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the agent may take to lock its directory. It does that as it starts, so if the lock is
/// free after this long it has stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a host that is shutting down waits for its guests.
const SHUTDOWN_SECONDS: u32 = 180;

/// What the service manager is to run. `program` and `dir` are free of control characters.
struct Job {
    program: String,
    dir: String,
    user: String,
    owner: User,
}

/// A service manager: systemd or launchd.
trait ServiceManager {
    /// The path of the agent's service file, relative to the system's root.
    fn file(&self) -> &'static str;
    /// A path, relative to the root, that exists only on a booted system.
    fn boot_marker(&self) -> &'static str;
    fn render(&self, job: &Job) -> Result<String>;
    /// Quotes one argument as it appears in the service file.
    fn quote_argument(&self, text: &str) -> String;
    /// Sets whether the agent starts at boot, and returns whether anything changed.
    fn set_enabled(&self, root: &Path, is_enabled: bool) -> io::Result<bool>;
    /// Sets up what guests need, beside the agent's own file, to shut down with the machine.
    /// Returns whether that was a change.
    fn set_up_guests(&self, target: &TargetSystem, job: &Job) -> Result<bool>;
    /// Undoes `set_up_guests`, as far as is possible without stopping a guest.
    fn release_guests(&self, target: &TargetSystem) -> Result<()>;
    /// Starts the agent. One that is running is restarted only if its file `is_changed`.
    fn start(&self, file: &Path, is_changed: bool) -> Result<()>;
    fn stop(&self) -> Result<()>;
    /// Tells the service manager that the agent's file has been removed.
    fn forget(&self) -> Result<()>;
    fn log_location(&self, job: &Job) -> String;
}

/// The system that the service is installed on: this machine, or an image under `--root`.
struct TargetSystem {
    system: &'static dyn ServiceManager,
    root: PathBuf,
    file: PathBuf,
    is_booted: bool,
}

impl TargetSystem {
    fn new(Place { manager, root }: Place) -> Self {
        // The running system has only its native manager, even if the other's boot marker exists.
        let is_foreign = root == Path::new("/") && manager != Manager::default();
        let system: &dyn ServiceManager = match manager {
            Manager::Systemd => &systemd::Systemd,
            Manager::Launchd => &launchd::Launchd,
        };
        let is_booted = !is_foreign && root.join(system.boot_marker()).exists();
        Self { system, file: root.join(system.file()), is_booted, root }
    }

    /// Explains a failure to change the service file. `again` is the command to repeat with `sudo`,
    /// spelt out because root has a different default directory.
    fn explain(&self, error: io::Error, again: &str) -> anyhow::Error {
        let file = self.file.display();
        match error.kind() {
            io::ErrorKind::PermissionDenied => {
                anyhow!("only root may change {file}; run: sudo shoal service {again}")
            }
            _ => anyhow!("cannot change {file}: {error}"),
        }
    }

    fn report(&self, global: &Global, is_changed: bool, text: String) -> Result<()> {
        match global.output {
            Format::Json => {
                print_json(&json!({ "file": self.file.to_string_lossy(), "changed": is_changed }))
            }
            Format::Table => print(output::plain(&text)),
        }
    }
}

/// The text of a file that shoal wrote. Any other file in its place is an error.
fn read_installed(path: &Path) -> Result<Option<String>> {
    let file = path.display();
    match fs::read_to_string(path) {
        Ok(text) if text.contains(MARK) => Ok(Some(text)),
        Ok(_) => bail!("{file} was not written by shoal; move it away first"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {file}")),
    }
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(text.as_bytes())?;
    staged.as_file().set_permissions(Permissions::from_mode(0o644))?;
    staged.persist(path)?.sync_all()
}

pub(super) async fn run(global: &Global, command: ServiceCommand) -> Result<()> {
    match command {
        ServiceCommand::Install(Install { print: true, place }) => output::write(
            TargetSystem::new(place).system.render(&build_job(&global.dir()?)?)?.as_bytes(),
        ),
        ServiceCommand::Install(Install { place, .. }) => {
            install(global, &TargetSystem::new(place)).await
        }
        ServiceCommand::Uninstall(place) => uninstall(global, &TargetSystem::new(place)),
    }
}

fn build_job(dir: &Dir) -> Result<Job> {
    let text = |path: &Path| {
        let text = path.to_str().filter(|text| !text.contains(char::is_control));
        text.map(String::from).with_context(|| {
            format!("a service cannot name {path:?}; move it to a path that is plain text")
        })
    };
    // Run as the directory's owner. Whoever can write `agent.toml` can run programs as the agent,
    // and must not gain another user's rights that way.
    let owner = User::owning(dir.root()).unwrap_or_else(|_| User::current());
    let (program, dir) = (text(&std::env::current_exe()?)?, text(dir.root())?);
    Ok(Job { program, dir, user: owner.name(), owner })
}

async fn install(global: &Global, target: &TargetSystem) -> Result<()> {
    let (dir, system, file) = (global.dir()?, target.system, target.file.display());
    let job = build_job(&dir)?;
    let (text, before) = (system.render(&job)?, read_installed(&target.file)?);
    ensure!(target.root.is_dir(), "{} is not a folder", target.root.display());
    ensure!(
        target.is_booted || target.root != Path::new("/"),
        "this machine does not run that service manager; have its own run `shoal agent`, and end \
         only that process when it stops"
    );
    ensure!(
        before.as_ref().is_none_or(|before| before.contains(&system.quote_argument(&job.dir))),
        "{file} is for another directory; give that --dir, or run `shoal service uninstall` first"
    );
    if target.is_booted {
        ensure!(
            dir.is_member(),
            "{} is not part of a cluster; run `shoal init` or `shoal join` first, or give --dir",
            job.dir
        );
        dir.local_url()?;
        ensure!(
            before.is_some() || !dir.has_running_agent(),
            "an agent is already running in {}; stop it first, which stops no VM",
            job.dir
        );
        super::doctor::warn_of_mac(&dir);
    }
    let is_rewritten = before.as_ref() != Some(&text);
    let change = || {
        if is_rewritten {
            write(&target.file, &text)?;
        }
        Ok(system.set_enabled(&target.root, true)? || is_rewritten)
    };
    let again = format!("install --dir {}", shoal_guest::quote(&job.dir));
    let is_changed = change().map_err(|error| target.explain(error, &again))?;
    let is_changed = system.set_up_guests(target, &job).with_context(|| {
        format!("{file} is installed, but guests will not shut down with this machine")
    })? || is_changed;
    if !target.is_booted {
        return target.report(global, is_changed, format!("{file} will start the agent at boot"));
    }
    let (was_running, progress) = (dir.has_running_agent(), Progress::start("starting the agent"));
    let start = async {
        system.start(&target.file, is_rewritten)?;
        await_ready(&dir).await
    };
    start.await.map_err(|error| {
        anyhow!(
            "{file} is installed, but {error:#}; see `shoal doctor`, and {}",
            system.log_location(&job)
        )
    })?;
    drop(progress);
    let text = format!("the agent is running as {}, and {file} starts it at boot", job.user);
    target.report(global, is_changed || !was_running, text)
}

async fn await_ready(dir: &Dir) -> Result<()> {
    let (client, url) = (Client::trusting(&dir.ca_path())?, dir.local_url()? + "/readyz");
    let began = std::time::Instant::now();
    loop {
        let reply = client.send(Request::get(&url).body(Full::default())?, LOCK_TIMEOUT).await;
        if reply.is_ok_and(|reply| reply.status().is_success()) {
            return Ok(());
        }
        // Do not check for the agent sooner: the check briefly takes the lock that the agent needs.
        ensure!(began.elapsed() < LOCK_TIMEOUT || dir.has_running_agent(), "the agent has stopped");
        ensure!(began.elapsed() < START_TIMEOUT, "the agent is still not ready");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn uninstall(global: &Global, target: &TargetSystem) -> Result<()> {
    let file = target.file.display();
    if read_installed(&target.file)?.is_none() {
        return target.report(global, false, format!("there is no {file}"));
    }
    let explain = |error| target.explain(error, "uninstall");
    // Check write access first, so that a user who lacks it is not asked for a password to stop the
    // service, only to fail afterwards.
    fs::File::options().append(true).open(&target.file).map_err(explain)?;
    if target.is_booted {
        target.system.stop()?;
    }
    target.system.release_guests(target)?;
    target.system.set_enabled(&target.root, false).map_err(explain)?;
    fs::remove_file(&target.file).map_err(explain)?;
    if target.is_booted {
        target.system.forget()?;
    }
    target.report(global, true, format!("removed {file}; this host's VMs go on running"))
}

fn call(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let cause = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", args.join(" "), cause.trim());
    Ok(())
}
