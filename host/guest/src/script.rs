//! Runs a startup script, in a detached process of its own that outlives the agent.
//!
//! The script and its variables go to a shell's standard input as quoted words, so they are never
//! read as code on the way, and are on no command line.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use shoal_model::Name;
use shoal_model::life::Secret;
use shoal_os::files::write_durably;
use shoal_runtime::Route;
use tokio::sync::mpsc::Receiver;

use crate::command::run_program;
use crate::end_mark::{END_MARK, take_until_mark};
use crate::hook::run_hook;
use crate::{Frame, GuestAccess, HostKeys, Logins, Pipe, for_readers, in_full, quote, ssh};

/// The name of the helper task that runs a startup script.
pub const SCRIPT_TASK: &str = "script";
/// The command that a script is fed to.
pub const SHELL: [&str; 2] = ["sh", "-s"];
/// Begins the last line of the log of a run that failed through no fault of the script's.
const FAULT_MARK: &str = "shoal: the script did not run to its end: ";
/// The exit code when the script could not run to its end. `ssh` uses 255 in the same way.
const FAULT_CODE: i32 = 255;

/// How long a provider's program has to exit by itself, once the script has.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// How many times to try the login. A guest's SSH server may restart just after it first answers,
/// as cloud-init finishes.
const LOGIN_TRIES: u32 = 10;

/// Shell code that waits for cloud-init to finish. cloud-init makes the first link as it begins,
/// and the second when its last stage has ended. `cloud-init status --wait` would do, but some of
/// its versions fail unless they are root.
const AWAIT_CLOUD_INIT: &str = r#"shoal_waited=0
while [ -h /run/cloud-init/status.json ] && [ ! -h /run/cloud-init/result.json ]; do
sleep 1; shoal_waited=$((shoal_waited + 1))
[ $shoal_waited != 240 ] || echo "shoal: the script is waiting for cloud-init to finish the VM's user_data"
done
"#;

#[derive(Serialize, Deserialize)]
pub struct Script {
    pub entrance: GuestAccess,
    /// The pinned host keys. The script is sent only to a server that has one of them.
    pub host_keys: HostKeys,
    pub text: String,
    /// The VM has user data, which may install what the script needs.
    pub awaits_cloud_init: bool,
    /// `SHOAL_VM_NAME` and its like, which the hook gets too.
    pub facts: BTreeMap<String, String>,
    pub env: BTreeMap<String, Secret>,
    /// The hook's name and command. It runs in the script's process, so that the secrets which it
    /// prints never reach the disk.
    pub hook: Option<(Name, Vec<String>)>,
    /// If the script does not run to its end, the cause is written here, without the guest's words.
    /// The log cannot be trusted for the cause, since the script can print anything there.
    pub fault_file: PathBuf,
    /// The command that shows the log.
    pub log_command: String,
}

/// Reads a [`Script`] from standard input, prints its output, and returns its exit code.
pub async fn run_script() -> i32 {
    let mut report = None;
    let run = async {
        let script: Script = serde_json::from_reader(io::stdin().lock())?;
        report = Some((script.fault_file.clone(), script.log_command.clone()));
        script.run().await
    };
    run.await.unwrap_or_else(|error| {
        writeln!(io::stdout(), "\n{FAULT_MARK}{}", in_full(&error).replace('\n', " ")).ok();
        if let Some((file, command)) = report {
            // With a full disk, the exit code still tells of a failure.
            write_durably(&file, for_readers(&error, &command).as_bytes()).ok();
        }
        FAULT_CODE
    })
}

impl Script {
    async fn run(self) -> Result<i32> {
        let mut env = self.facts.clone();
        env.extend(self.env.iter().map(|(name, Secret(value))| (name.clone(), value.clone())));
        if let Some((name, argv)) = &self.hook {
            env.extend(
                run_hook(argv, &self.facts)
                    .await
                    .with_context(|| format!("the hook {name} failed"))?,
            );
        }
        let is_ssh = matches!(self.entrance, GuestAccess::Ssh(_));
        let program = build_shell_code(&self.text, &env, self.awaits_cloud_init, !is_ssh);
        let server = match &self.entrance {
            GuestAccess::Program(route) => return run_through(route, program).await,
            GuestAccess::Ssh(server) => server,
        };
        let (Pipe { send, mut receive, .. }, mut far) = Pipe::pair();
        send.send(Frame::Data(program.into())).await?;
        let logins = Logins::new(self.host_keys);
        let run = async move {
            // Only the login is tried again. Once the script is sent, it may have had its effect.
            let mut connection = logins.log_in_once(server).await;
            for _ in 1..LOGIN_TRIES {
                if connection.as_ref().is_err_and(|error| !error.is::<ssh::HostKeyChanged>()) {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                    connection = logins.log_in_once(server).await;
                }
            }
            ssh::run_to_exit(&connection?, &SHELL, &mut far).await
        };
        let print_all = async {
            while let Some(Frame::Data(data) | Frame::Errors(data)) = receive.recv().await {
                print(&data);
            }
        };
        tokio::join!(run, print_all).0
    }
}

/// Ignores write errors, so that a full disk loses output but does not stop the script.
fn print(data: &[u8]) {
    io::stdout().write_all(data).and_then(|()| io::stdout().flush()).ok();
}

/// Runs the script through a provider's program. Such a program may report an exit only once its
/// output has closed, and may hold back input until the input has ended. So the exit code is sent
/// in the output.
async fn run_through(route: &Route, program: String) -> Result<i32> {
    let (Pipe { send, mut receive, .. }, mut far) = Pipe::pair();
    send.send(Frame::Data(program.into())).await?;
    send.send(Frame::Eof {}).await?;
    let mut run = pin!(async move { run_program(route, &mut far).await });
    let mut told = pin!(print_until_code(&mut receive));
    tokio::select! {
        exit = &mut run => told.await.map_or(exit, Ok),
        code = &mut told => match code {
            Some(code) => {
                tokio::time::timeout(EXIT_TIMEOUT, run).await.ok();
                Ok(code)
            }
            None => run.await,
        },
    }
}

/// Prints the script's output, and returns the exit code that follows the end mark. Returns `None`
/// if the output ends first, as when the shell is killed.
async fn print_until_code(output: &mut Receiver<Frame>) -> Option<i32> {
    let (mut held, mut has_ended) = (Vec::new(), false);
    while let Some(frame) = output.recv().await {
        match frame {
            Frame::Data(data) => held.extend_from_slice(&data),
            Frame::Errors(data) => print(&data),
            _ => {}
        }
        if !has_ended {
            let data;
            (data, has_ended) = take_until_mark(&mut held);
            print(&data);
        }
        if has_ended && let Some(end) = held.iter().position(|byte| *byte == b'\n') {
            match String::from_utf8_lossy(&held[..end]).trim().parse() {
                Ok(code) => return Some(code),
                // The script printed the mark itself.
                Err(_) => has_ended = false,
            }
        }
    }
    print(&held);
    None
}

/// Builds the shell code that runs a script. The code is one block, which the shell reads whole
/// before it runs any, so nothing can eat the rest.
///
/// A login shell runs the script, so that it finds the programs that its user would. Variables
/// reach that on descriptor 9, after its profile. The output goes through a relay, which drains it
/// once we have gone, so that a server which the script left running is not killed by writing.
///
/// dropbear closes the session when the shell exits, whatever the relay still holds. So the shell
/// waits, for up to a minute, until we have seen the end mark and closed its input on descriptor 8.
///
/// Standard error is closed for good, since tart's guest agent lets go of the relay's output only
/// once nothing holds that either.
fn build_shell_code(
    script: &str,
    env: &BTreeMap<String, String>,
    awaits_cloud_init: bool,
    tells_code: bool,
) -> String {
    let wait = if awaits_cloud_init { AWAIT_CLOUD_INIT } else { "" };
    let code = if tells_code { "$shoal_status\n" } else { "" };
    let exports: String =
        env.iter().map(|(name, value)| format!("export {name}={}\n", quote(value))).collect();
    let start = if script.starts_with("#!") { r#"exec "$0""# } else { r#"set -e; . "$0""# };
    let (script, exports) = (quote(script), quote(&exports));
    format!(
        r#"{{
exec 2>&1
{wait}shoal_script=$(mktemp) && shoal_code=$(mktemp) || exit
trap 'rm -f "$shoal_script" "$shoal_code"' EXIT
printf '%s\n' {script} >"$shoal_script" && chmod 700 "$shoal_script" || exit
{{
printf '%s' {exports} | "${{SHELL:-/bin/sh}}" -l -c 'eval "$(cat <&9)"; exec 9<&-; {start}' "$shoal_script" 9<&0 8<&- </dev/null
shoal_status=$?
echo $shoal_status >"$shoal_code"
printf %s "{END_MARK}{code}"
}} 2>&1 | {{ exec 9<&0 8<&-; {{ cat || cat >/dev/null; }} <&9 2>/dev/null & }}
{{
sleep 60 & shoal_timer=$!
{{ cat <&8; kill -9 $shoal_timer; }} &
wait $shoal_timer
}} >/dev/null 2>&1
exit "$(cat "$shoal_code")"
}} 8<&0 </dev/null
"#
    )
}
