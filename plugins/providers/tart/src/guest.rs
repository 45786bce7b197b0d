//! Ways into a guest: its console, its address, its screen, and tart's guest agent.

use shoal_sdk::agent::Status;
use shoal_sdk::provider::{Chunk, Error, Guest, Invocation, Result, Route, Target, Vm};

use crate::cli::{self, Power};
use crate::options::Options;
use crate::{Tart, address, console, inventory, jobs};

const SSH_PORT: u16 = 22;
const VNC_PORT: u16 = 5900;
/// A script that saves its input in a file that only its user can read, and prints the path.
const SAVE_VARIABLES: &str = r#"file=$(mktemp) && cat >"$file" && echo "$file""#;
/// A script that loads the file named by its first argument, and runs the rest as a command.
const LOAD_VARIABLES: &str = r#". "$1" && shift && exec "$@""#;

impl Guest for Tart {
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        console::read(vm, cursor, max_bytes)
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        // tart cannot install a key, so SSH with no password must fail, while `tart exec` may work.
        let is_locked_out = vm.login()?.is_some_and(|login| login.password.is_none());
        match target {
            Target::Port(SSH_PORT) if is_locked_out => Ok(None),
            Target::Port(SSH_PORT) => {
                tcp_route(vm, vm.options::<Options>()?.ssh_port.map_or(SSH_PORT, u16::from))
                    .map(Some)
            }
            Target::Port(VNC_PORT) if vm.options::<Options>()?.vnc => vnc_route(vm).map(Some),
            Target::Port(port) => tcp_route(vm, *port).map(Some),
            Target::Exec(invocation) => exec_route(&inventory::name(vm), invocation).map(Some),
        }
    }
}

/// A route to tart's own VNC server, which shows the screen from the firmware on, and needs nothing
/// of the guest.
fn vnc_route(vm: &Vm) -> Result<Route> {
    let job = jobs::run(vm, vm.boot);
    let port = if job.poll()? == Status::Running { console::vnc_port(&job)? } else { None };
    let port = port.ok_or_else(|| Error::try_again("tart's VNC server is not running"))?;
    Ok(Route::Tcp(format!("127.0.0.1:{port}")))
}

fn tcp_route(vm: &Vm, port: u16) -> Result<Route> {
    let is_running = jobs::run(vm, vm.boot).poll()? == Status::Running
        || cli::get(&inventory::name(vm))?.is_some_and(|local| local.state == Power::Running);
    if !is_running {
        return Err(Error::try_again("the VM is not running"));
    }
    let ip = address::find(vm)?.ok_or_else(|| {
        Error::try_again(
            "tart finds no address for the guest yet; if that lasts, check that the host's DHCP \
             leases are not used up, and that a Linux guest gives its MAC as its DHCP client id",
        )
    })?;
    Ok(Route::Tcp(format!("{ip}:{port}")))
}

fn exec_route(name: &str, invocation: &Invocation) -> Result<Route> {
    if invocation.args.is_empty() {
        return Err(Error::Invalid("`tart exec` needs a command; give one".into()));
    }
    // `tart exec -t` crashes unless its own output is a terminal, and a route's is a pipe.
    if invocation.terminal {
        return Err(Error::Invalid(
            "a terminal needs SSH; give the VM a `login` with the password of its account".into(),
        ));
    }
    let unanswered = |fault| {
        Error::try_again(format!(
            "tart's guest agent does not answer ({fault}); if the image has none, give the VM a \
             `login` with a password"
        ))
    };
    let command = cli::tart(["exec", "-i", name]);
    // Probe the guest agent first, since tart's own failure would look like the command's exit
    // code.
    let command = if invocation.env.is_empty() {
        cli::tart(["exec", name, "true"]).text().map_err(unanswered)?;
        command
    } else {
        // tart passes no variables, and a command line would expose them, so send them in a file.
        let save = command.clone().args(["sh", "-c", SAVE_VARIABLES]);
        let file = save.stdin(exports(&invocation.env)?).text().map_err(unanswered)?;
        command.args(["sh", "-c", LOAD_VARIABLES, "sh", &file])
    };
    Ok(Route::Program(command.args(&invocation.args)))
}

/// A script that removes its own file, which is `$1`, and sets the variables.
fn exports(env: &[(String, String)]) -> Result<String> {
    let mut script = "rm -f \"$1\"\n".to_owned();
    for (name, value) in env {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain || name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
            let why = format!("{name:?} cannot name a variable; use letters, digits and `_`");
            return Err(Error::invalid("env", why));
        }
        script += &format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
    }
    Ok(script)
}
