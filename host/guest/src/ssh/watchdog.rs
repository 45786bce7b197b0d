//! Ends a command in the guest when its connection goes, which no SSH server does without a terminal.
//!
//! SSH's own `signal` request will not do: dropbear signals one process only, or none, and an agent
//! that has died sends nothing. So a shell on a second channel waits for its input to close, and
//! then ends the command's process group. The command is held back until that shell has its order.
//!
//! The scripts pass through the user's login shell, which may be fish or csh. So each is one line,
//! with no quote ('), backslash or `!`.
//!
//! The scripts and the command's words travel in variables, which are unset before the command
//! runs. On a command line, `pgrep -f` would find them, and `pkill -f` would end their shells.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use russh::ChannelWriteHalf;
use russh::client::Msg;

use super::handshake::Connection;
use super::{Logins, Server, command_line};

/// Begins each of the two lines that [`ANNOUNCE`] prints.
pub(super) const MARK: &str = "shoal-command:";

/// Runs [`ANNOUNCE`] and stays as its parent, so that a signal becomes an exit code in the guest's
/// own numbering; OpenSSH has no name for many. This shell's standard error is put aside, or it
/// would print the signal's name. dropbear gives a command no process group, so `setsid` makes one.
const PARENT: &str = concat!(
    "trap : HUP INT QUIT TERM USR1 USR2; exec 3>&2 2>/dev/null; ",
    r#"kill -0 -$$ || set -- $(command -v setsid); "$@" sh -c "$_announce"; exit $?"#,
);

/// Prints its parent's id and what to kill, waits for a line, and becomes the command. A POSIX
/// login shell keeps its built-in commands, and `SHLVL` keeps bash from reading `.bashrc` again.
const ANNOUNCE: &str = concat!(
    "for shoal_id in -$$ -$PPID $$; do kill -0 $shoal_id && break; done; ",
    "echo shoal-command:$PPID $shoal_id; read -r shoal_id || exit; echo shoal-command:; ",
    r#"exec 2>&3 3>&-; shoal_run=$_run; eval "set -- $_words"; unset _0 _announce _run _words; "#,
    "export SHLVL=2; case $SHELL in */sh|*ash|*ksh|*/zsh) ",
    r#"exec "$SHELL" -c "$shoal_run" "$SHELL" "$@";; esac; exec "$@""#,
);

/// Has the login shell become a program, or run a built-in command. If that shell stayed as the
/// program's parent, it would print which signal had killed the program.
const RUN: &str = r#"case $(command -v -- "$1") in */*) exec "$@";; esac; "$@""#;

/// Waits for its input to close, and runs [`END`]. If the command's parent has gone, the command
/// ended by itself, and what it left running is spared. A process that `sudo` or `doas` started
/// refuses the login's signals, so [`END`] is then run again as root.
const WATCH: &str = concat!(
    r#"exec >/dev/null 2>&1; while read -r word; do [ "$word" = ended ] && exit; done; "#,
    r#"kill -0 $_parent || exit; case $(LC_ALL=C sh -c "$_end" sh $_target 2>&1) in *ermitted*) "#,
    r#"sudo -n sh -c "$_end" sh $_target || doas -n sh -c "$_end" sh $_target;; esac"#,
);

/// SIGTERM, and SIGKILL five seconds later. It stops as soon as nothing is left to signal.
const END: &str =
    "for signal in TERM CONT 0 0 0 KILL 0; do kill -$signal $1 || exit 0; sleep 1; done";

/// Long enough for [`END`] to run twice: once as the user, and once as root.
const END_TIMEOUT: Duration = Duration::from_secs(15);

/// The line that runs `args`, or with none the user's shell, once a watchdog has been started.
pub(super) fn watched_command_line(args: &[String]) -> String {
    let shell = ["sh", "-c", r#"exec "${SHELL:-sh}" -l"#].into_iter().filter(|_| args.is_empty());
    // These words are quoted again for the login shell. `quote` would leave backslashes inside
    // those outer quotes, which fish reads as escapes.
    let quote = |word: &str| format!("'{}'", word.replace('\'', r#"'"'"'"#));
    let words = Vec::from_iter(shell.chain(args.iter().map(String::as_str)).map(quote)).join(" ");
    hidden_command_line(PARENT, &[("_announce", ANNOUNCE), ("_run", RUN), ("_words", &words)])
}

/// The line that has `sh` run `script` with these variables, and shows neither to `ps`.
fn hidden_command_line(script: &str, variables: &[(&str, &str)]) -> String {
    let script = [("_0", script)];
    let settings = script.iter().chain(variables).map(|(name, value)| format!("{name}={value}"));
    let settings = Vec::from_iter(settings);
    let settings = settings.iter().map(String::as_str);
    command_line(["env"].into_iter().chain(settings).chain(["sh", "-c", r#"eval "$_0""#]))
}

/// A shell in the guest that ends the command if this value is dropped without being dismissed.
pub(super) struct Watchdog {
    input: Arc<ChannelWriteHalf<Msg>>,
    /// The command's connection, and a second one for the watchdog if the server allows only one
    /// session on each connection.
    connections: (Arc<Connection>, Option<Arc<Connection>>),
    is_dismissed: AtomicBool,
}

/// Signals the watchdog before closing the connection. Closing alone would trigger it too, but
/// would also end the command's input, and the command might act on partial input as if whole.
impl Drop for Watchdog {
    fn drop(&mut self) {
        if *self.is_dismissed.get_mut() {
            return;
        }
        let (input, connections) = (self.input.clone(), self.connections.clone());
        tokio::spawn(async move {
            tokio::time::timeout(END_TIMEOUT, input.eof()).await.ok();
            tokio::time::sleep(END_TIMEOUT).await;
            drop(connections);
        });
    }
}

impl Watchdog {
    /// Starts the watchdog's shell in the guest. `ids` is what followed the first [`MARK`].
    pub(super) async fn start(
        connection: &Arc<Connection>,
        (server, logins): (&Server, &Logins),
        ids: &str,
    ) -> Result<Self> {
        let is_id = |word: &str| word.parse::<i32>().is_ok_and(|id| id.unsigned_abs() > 1);
        let ids = ids.split_once(' ').filter(|(parent, target)| is_id(parent) && is_id(target));
        let (parent, target) = ids.context("the guest's `sh` gave no process id")?;
        let (channel, own) = match connection.channel_open_session().await {
            Ok(channel) => (channel, None),
            Err(_) => {
                let own = logins.log_in(server).await?;
                (own.channel_open_session().await?, Some(Arc::new(own)))
            }
        };
        let (_, input) = channel.split();
        let variables = [("_end", END), ("_parent", parent), ("_target", target)];
        input.exec(false, hidden_command_line(WATCH, &variables)).await?;
        Ok(Self {
            input: input.into(),
            connections: (connection.clone(), own),
            is_dismissed: false.into(),
        })
    }

    /// Writes an empty line to the watchdog. A server may close a channel that stays idle, which
    /// would end the command.
    pub(super) async fn keep_alive(&self) {
        self.input.data_bytes(&b"\n"[..]).await.ok();
    }

    /// Tells the watchdog that the command has ended by itself, so nothing is to be killed.
    pub(super) async fn dismiss(&self) {
        self.is_dismissed.store(true, Ordering::Relaxed);
        self.input.data_bytes(&b"ended\n"[..]).await.ok();
    }
}
