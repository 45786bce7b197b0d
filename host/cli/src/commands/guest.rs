//! `exec`, `ssh`, `port-forward` and `reset-host-key`.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::Method;
use shoal_guest::{Frame, Opening, Pipe, Terminal};
use shoal_model::Name;
use shoal_os::process::{Signal, is_ignored, raise_open_file_limit};
use shoal_os::terminal::{RawMode, size};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::task::{LocalSet, spawn_blocking};

use super::catch_interrupt;
use crate::api_client::ApiClient;
use crate::args::{Global, Ports};
use crate::output::{self, note, print};

/// Signals that would kill the process. They are caught so that the terminal can be restored.
const FATAL_SIGNALS: [Signal; 11] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::VTALARM,
    Signal::PROF,
    Signal::XCPU,
    Signal::XFSZ,
];
/// The pause before retrying a stream that another program left non-blocking, or a listener that is
/// out of file descriptors.
const RETRY_GAP: Duration = Duration::from_millis(10);

/// Makes shoal exit with this code, such as that of a command in a guest.
#[derive(Debug, thiserror::Error)]
#[error("the command exited with code {0}")]
pub(crate) struct Exited(pub(crate) i32);

impl Exited {
    fn by(signal: Signal) -> anyhow::Error {
        Self(128 + signal.as_raw()).into()
    }
}

async fn open(api: &ApiClient, vm: &Name, opening: Opening) -> Result<Pipe> {
    let pipe = api.open_session(&format!("vms/{vm}/session")).await?;
    pipe.send.send(Frame::Open(opening)).await?;
    Ok(pipe)
}

/// Runs `args` in the guest, or the user's shell if `args` is empty. `wants_terminal` gives the
/// command a terminal even if this process has none.
pub(super) async fn exec(
    global: &Global,
    vm: &Name,
    args: Vec<String>,
    wants_terminal: bool,
) -> Result<()> {
    let fatal_signal = catch_fatal_signals()?;
    tokio::select! {
        biased;
        signal = fatal_signal => Err(Exited::by(signal)),
        outcome = run_session(global, vm, args, wants_terminal) => outcome,
    }
}

/// Starts catching `FATAL_SIGNALS`. The future resolves when the first one arrives.
fn catch_fatal_signals() -> Result<impl Future<Output = Signal>> {
    let mut listeners = Vec::new();
    for fatal in FATAL_SIGNALS {
        // Under `nohup`, the session is meant to outlive the terminal.
        if !(fatal == Signal::HUP && is_ignored(fatal)) {
            listeners.push((fatal, signal(SignalKind::from_raw(fatal.as_raw()))?));
        }
    }
    Ok(poll_fn(move |context| {
        let caught = listeners
            .iter_mut()
            .find_map(|(fatal, listener)| listener.poll_recv(context).is_ready().then_some(*fatal));
        caught.map_or(Poll::Pending, Poll::Ready)
    }))
}

async fn run_session(
    global: &Global,
    vm: &Name,
    args: Vec<String>,
    wants_terminal: bool,
) -> Result<()> {
    let is_interactive = io::stdin().is_terminal() && (wants_terminal || args.is_empty());
    // Listen before reading the terminal's size, so that no resize is missed.
    let mut resized = signal(SignalKind::window_change())?;
    let terminal = (wants_terminal || is_interactive).then(|| {
        let ((columns, rows), term) =
            (size(), std::env::var("TERM").unwrap_or_else(|_| "xterm".into()));
        Terminal { term, columns, rows, piped: !is_interactive }
    });
    let Pipe { send, receive, .. } =
        open(&ApiClient::connect(global)?, vm, Opening::Exec { args, terminal }).await?;
    let _raw = is_interactive.then(RawMode::enter).transpose()?;
    // Input and output each get a thread, so a stuck stream blocks neither the other nor a signal.
    let input = send.clone();
    let (input, output) =
        (spawn_blocking(move || forward_stdin(&input)), spawn_blocking(|| print_output(receive)));
    let follow_size = async {
        while resized.recv().await.is_some() {
            let (columns, rows) = size();
            send.send(Frame::Resize { columns, rows }).await.ok();
        }
    };
    tokio::select! {
        outcome = output => outcome?,
        // The input is incomplete, so cancel the command and tell the user.
        Ok(Err(error)) = input => Err(error).context("cannot read standard input"),
        () = follow_size => Ok(()),
    }
}

fn forward_stdin(to: &Sender<Frame>) -> io::Result<()> {
    let (mut buffer, is_terminal) = (vec![0; 32 << 10], io::stdin().is_terminal());
    loop {
        let length = match retry_if_would_block(|| io::stdin().read(&mut buffer)) {
            // A terminal that has hung up, or that a job has left, has no more input to give.
            Err(_) if is_terminal => 0,
            length => length?,
        };
        let frame = match &buffer[..length] {
            [] => Frame::Eof {},
            data => Frame::Data(Bytes::copy_from_slice(data)),
        };
        if to.blocking_send(frame).is_err() || length == 0 {
            return Ok(());
        }
    }
}

/// Prints the command's output, and returns how it ended.
fn print_output(mut frames: Receiver<Frame>) -> Result<()> {
    loop {
        let frame = frames.blocking_recv();
        let written = match frame
            .context("the session was cut off, because an agent on its way stopped answering")?
        {
            Frame::Data(data) => write_whole(io::stdout(), &data),
            Frame::Errors(data) => write_whole(io::stderr(), &data),
            Frame::Exit(0) => return Ok(()),
            Frame::Exit(code) => return Err(Exited(code).into()),
            Frame::Failed(cause) => bail!(cause),
            _ => Ok(()),
        };
        match written {
            // The command is cut short, as it would be in a local pipeline.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                return Err(Exited::by(Signal::PIPE));
            }
            written => written.context("cannot write the command's output")?,
        }
    }
}

fn write_whole(mut to: impl Write, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        data = &data[retry_if_would_block(|| to.write(data))?..];
    }
    retry_if_would_block(|| to.flush())
}

/// Makes a call wait even if its stream is non-blocking.
fn retry_if_would_block<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                std::thread::sleep(RETRY_GAP);
            }
            outcome => return outcome,
        }
    }
}

pub(super) async fn reset_host_key(global: &Global, vm: &Name) -> Result<()> {
    let path = format!("vms/{vm}/host-key");
    let answer = ApiClient::connect(global)?.call(Method::DELETE, &path, None).await?;
    output::report(global, &answer, format!("vm {vm}: its next login pins its SSH host key anew"))
}

pub(super) async fn port_forward(
    global: &Global,
    vm: Name,
    Ports { local, remote }: Ports,
    address: IpAddr,
) -> Result<()> {
    // Each connection takes two file descriptors, and macOS allows only 256 by default.
    raise_open_file_limit();
    let api = Rc::new(ApiClient::connect(global)?);
    // Look the VM up, so that a wrong name fails now and not at the first connection.
    api.get(&format!("vms/{vm}")).await?;
    let listener = TcpListener::bind((address, local)).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on port {local}; choose another, as in 0:{remote}")
    })?;
    let interrupted = catch_interrupt()?;
    print(format!("forwarding {} to port {remote} of {vm}", listener.local_addr()?))?;
    let serve = async {
        loop {
            // One connection that fails here must not end all the others.
            let Ok((mut socket, _)) = listener.accept().await else {
                tokio::time::sleep(RETRY_GAP).await;
                continue;
            };
            let (api, vm) = (api.clone(), vm.clone());
            socket.set_nodelay(true).ok();
            tokio::task::spawn_local(async move {
                let fault = match open(&api, &vm, Opening::Port(remote)).await {
                    Ok(pipe) => pipe.carry(&mut socket).await,
                    Err(error) => Some(format!("{error:#}")),
                };
                if let Some(fault) = fault {
                    note(format!("a connection failed: {fault}"));
                    // Reset the connection, so that the client cannot take partial data for all of
                    // it.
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
