//! Ways into a guest: what `tart run` printed, its address, and tart's guest agent.

use shoal_sdk::agent::{Fault, Status};
use shoal_sdk::provider::{Chunk, Error, Guest, Invocation, Result, Route, Target, Vm};

use crate::cli::{self, Power};
use crate::plan::Options;
use crate::{Tart, address, inventory, jobs};

const SSH_PORT: u16 = 22;
/// Keeps its input in a file that only its user can read, and prints the path.
const SAVE_VARIABLES: &str = r#"file=$(mktemp) && cat >"$file" && echo "$file""#;
/// Takes that path, then the command.
const LOAD_VARIABLES: &str = r#". "$1" && shift && exec "$@""#;

impl Guest for Tart {
    /// One log across boots. A cursor is `BOOT:OFFSET`.
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
        let mut cursor = cursor.unwrap_or("0:0").to_owned();
        let (from_boot, from_offset) =
            parse(&cursor).ok_or_else(|| Error::Invalid(format!("{cursor:?} is not a cursor")))?;
        for boot in jobs::boots(vm)?.into_iter().filter(|boot| *boot >= from_boot) {
            let offset = if boot == from_boot { from_offset } else { 0 };
            let chunk = match jobs::run(vm, boot).read(offset, max_bytes) {
                // Removed since it was listed.
                Err(Fault::NotFound(_)) => continue,
                outcome => outcome?,
            };
            cursor = format!("{boot}:{}", chunk.next);
            if !chunk.data.is_empty() {
                return Ok(Chunk::new(chunk.data, cursor));
            }
        }
        Ok(Chunk::new([], cursor))
    }

    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>> {
        // No key can be installed, so such a login could never succeed, and `tart exec` may.
        let is_locked_out = vm.login()?.is_some_and(|login| login.password.is_none());
        match target {
            Target::Port(SSH_PORT) if is_locked_out => Ok(None),
            Target::Port(SSH_PORT) => {
                tcp(vm, vm.options::<Options>()?.ssh_port.map_or(SSH_PORT, u16::from)).map(Some)
            }
            Target::Port(port) => tcp(vm, *port).map(Some),
            Target::Exec(invocation) => exec(&inventory::name(vm), invocation).map(Some),
        }
    }
}

fn parse(cursor: &str) -> Option<(u32, u64)> {
    let (boot, offset) = cursor.split_once(':')?;
    Some((boot.parse().ok()?, offset.parse().ok()?))
}

fn tcp(vm: &Vm, port: u16) -> Result<Route> {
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

fn exec(name: &str, invocation: &Invocation) -> Result<Route> {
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
    // Tried first, since the command's exit code could not be told from tart's own.
    let command = if invocation.env.is_empty() {
        cli::tart(["exec", name, "true"]).text().map_err(unanswered)?;
        command
    } else {
        // tart passes no variables, and a command line is no place for them.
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
