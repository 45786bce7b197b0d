//! `exec`, `ssh` and `port-forward`.

use std::io::{self, IsTerminal, Read, Write};
use std::net::IpAddr;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use shoal_guest::{Frame, Opening, Pipe, Terminal};
use shoal_model::Name;
use shoal_os::terminal::{RawMode, size};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Sender;
use tokio::task::LocalSet;

use super::interruption;
use crate::args::{Global, Ports};
use crate::fleet::Fleet;
use crate::output::{self, note, print};

/// The guest's command returned this, and so does ours.
#[derive(Debug, thiserror::Error)]
#[error("the command exited with code {0}")]
pub(crate) struct Exited(pub(crate) i32);

async fn open(fleet: &Fleet, vm: &Name, opening: Opening) -> Result<Pipe> {
    let pipe = fleet.session(&format!("vms/{vm}/session")).await?;
    pipe.send.send(Frame::Open(opening)).await?;
    Ok(pipe)
}

/// With no `args`, the user's shell. `wants_terminal` gives it one even where this has none.
pub(super) async fn exec(
    global: &Global,
    vm: &Name,
    args: Vec<String>,
    wants_terminal: bool,
) -> Result<()> {
    let is_interactive = io::stdin().is_terminal() && (wants_terminal || args.is_empty());
    // Before the size is read, so that no change is missed.
    let (mut resized, mut is_resize_owed) = (signal(SignalKind::window_change())?, false);
    let terminal = (wants_terminal || is_interactive).then(|| {
        let ((columns, rows), term) =
            (size(), std::env::var("TERM").unwrap_or_else(|_| "xterm".into()));
        Terminal { term, columns, rows }
    });
    let Pipe { send, mut receive, .. } =
        open(&Fleet::connect(global)?, vm, Opening::Exec { args, terminal }).await?;
    // Caught first, so that the terminal is always put back.
    let mut interrupted = std::pin::pin!(interruption()?);
    let _raw = is_interactive.then(RawMode::enter).transpose()?;
    let input = send.clone();
    std::thread::spawn(move || feed(&input));
    loop {
        let frame = tokio::select! {
            frame = receive.recv() => frame,
            () = &mut interrupted => return Err(Exited(130).into()),
            _ = resized.recv() => {
                is_resize_owed = true;
                continue;
            }
            // It waits its turn behind pasted input, while output flows.
            Ok(turn) = send.reserve(), if is_resize_owed => {
                let (columns, rows) = size();
                turn.send(Frame::Resize { columns, rows });
                is_resize_owed = false;
                continue;
            }
        };
        match frame
            .context("the session was cut off, because an agent on its way stopped answering")?
        {
            Frame::Data(data) => output::write(&data)?,
            Frame::Errors(data) => drop(io::stderr().write_all(&data)),
            Frame::Exit(0) => return Ok(()),
            Frame::Exit(code) => return Err(Exited(code).into()),
            Frame::Failed(cause) => bail!(cause),
            _ => {}
        }
    }
}

fn feed(to: &Sender<Frame>) -> Option<()> {
    let mut buffer = vec![0; 32 << 10];
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        to.blocking_send(Frame::Data(Bytes::copy_from_slice(&buffer[..length]))).ok()?;
    }
    to.blocking_send(Frame::Eof {}).ok()
}

pub(super) async fn port_forward(
    global: &Global,
    vm: Name,
    Ports { local, remote }: Ports,
    address: IpAddr,
) -> Result<()> {
    let fleet = Rc::new(Fleet::connect(global)?);
    // So that a wrong name fails now, and not at the first connection.
    fleet.get(&format!("vms/{vm}")).await?;
    let listener = TcpListener::bind((address, local)).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on port {local}; choose another, as in 0:{remote}")
    })?;
    let interrupted = interruption()?;
    print(format!("forwarding {} to port {remote} of {vm}", listener.local_addr()?))?;
    let serve = async {
        loop {
            let ((mut socket, _), fleet, vm) =
                (listener.accept().await?, fleet.clone(), vm.clone());
            socket.set_nodelay(true).ok();
            tokio::task::spawn_local(async move {
                let fault = match open(&fleet, &vm, Opening::Port(remote)).await {
                    Ok(pipe) => pipe.carry(&mut socket).await,
                    Err(error) => Some(format!("{error:#}")),
                };
                if let Some(fault) = fault {
                    note(format!("a connection failed: {fault}"));
                    // A reset, so that a part is not taken for the whole.
                    socket.set_zero_linger().ok();
                }
            });
        }
    };
    let tasks = LocalSet::new();
    tokio::select! {
        outcome = tasks.run_until(serve) => outcome,
        () = interrupted => Ok(()),
    }
}
