//! Runs a command in a guest by whichever way its provider has.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use shoal_model::clip;
use shoal_runtime::Route;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::pipe::pump;
use crate::{Frame, Logins, Pipe, Quoted, Server, Terminal, ssh};

const KNOCK_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Serialize, Deserialize)]
pub enum GuestAccess {
    Ssh(Server),
    /// A program on the host that runs one given command in the guest.
    Program(Route),
}

impl GuestAccess {
    /// What any reader is told when a provider's own way in fails.
    pub const NO_COMMAND: &str = "its provider cannot run a command in it";

    /// Succeeds if the guest can take a command now. For `Program` the check runs the route's
    /// command, so that command must have no effect.
    pub async fn check_ready(&self, logins: &Logins) -> Result<()> {
        match self {
            Self::Ssh(server) => logins.log_in_once(server).await.map(drop),
            Self::Program(route) => {
                let output =
                    timeout(KNOCK_TIMEOUT, route.spawn(Stdio::piped())?.wait_with_output());
                let output = output.await.ok().context("the guest does not answer")??;
                let words = clip(String::from_utf8_lossy(&output.stderr).trim().into(), 300);
                ensure!(output.status.success(), Quoted::after(Self::NO_COMMAND, words));
                Ok(())
            }
        }
    }

    /// Runs a command and returns its exit code. Dropping the future ends the command.
    pub async fn run(
        &self,
        logins: &Logins,
        args: &[String],
        terminal: Option<Terminal>,
        pipe: &mut Pipe,
    ) -> Result<i32> {
        match self {
            Self::Ssh(server) => ssh::run_command(server, logins, args, terminal, pipe).await,
            Self::Program(route) => {
                pipe.send.send(Frame::Connected {}).await?;
                run_program(route, pipe).await
            }
        }
    }
}

pub(crate) async fn run_program(
    route: &Route,
    Pipe { send, receive, .. }: &mut Pipe,
) -> Result<i32> {
    let mut child = route.spawn(Stdio::piped())?;
    let (mut stdin, streams) = (child.stdin.take(), child.stdout.take().zip(child.stderr.take()));
    let (stdout, stderr) = streams.context("the program has no output")?;
    let input = async {
        while let Some(frame) = receive.recv().await {
            match (frame, &mut stdin) {
                (Frame::Data(data), Some(stdin)) => drop(stdin.write_all(&data).await),
                (Frame::Eof {}, _) => stdin = None,
                _ => {}
            }
        }
    };
    let output = async {
        _ = tokio::join!(pump(stdout, send, Frame::Data), pump(stderr, send, Frame::Errors));
        let status = child.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    };
    tokio::select! {
        code = output => code,
        () = input => bail!("the client has gone"),
    }
}
