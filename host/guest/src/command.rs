//! Runs a command in a guest by whichever way its provider has, or joins a port to a pipe.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use shoal_runtime::Route;
use tokio::io::AsyncWriteExt;

use crate::pipe::pump;
use crate::ssh::Until;
use crate::{Credentials, Frame, Pipe, Terminal, ssh};

#[derive(Serialize, Deserialize)]
pub enum Entrance {
    Ssh(Route, Credentials),
    /// A program on the host that runs one given command in the guest.
    Program(Route),
}

impl Entrance {
    /// Succeeds once a command could be run. A program is run, so its command must do nothing.
    pub async fn knock(&self) -> Result<()> {
        match self {
            Self::Ssh(route, credentials) => credentials.log_in(route).await.map(drop),
            Self::Program(route) => {
                let output = route.spawn(Stdio::piped())?.wait_with_output().await?;
                ensure!(
                    output.status.success(),
                    "{}",
                    String::from_utf8_lossy(&output.stderr).trim()
                );
                Ok(())
            }
        }
    }

    /// Returns the exit code.
    pub async fn run(
        &self,
        args: &[String],
        terminal: Option<Terminal>,
        pipe: &mut Pipe,
    ) -> Result<i32> {
        match self {
            Self::Ssh(route, credentials) => {
                let session = credentials.log_in(route).await?;
                pipe.send.send(Frame::Connected {}).await?;
                ssh::run(&session, args, terminal, Until::Closed, pipe).await
            }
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

/// Returns when both directions have ended.
pub async fn forward(route: &Route, pipe: Pipe) {
    match route.connect().await {
        Ok(stream) => {
            pipe.send.send(Frame::Connected {}).await.ok();
            pipe.carry(stream).await;
        }
        Err(error) => drop(pipe.send.send(Frame::Failed(error.to_string())).await),
    }
}
