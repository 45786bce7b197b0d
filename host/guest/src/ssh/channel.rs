//! Runs one command on a connection, and carries its streams to and from a pipe.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::handshake::Connection;
use super::piped_terminal::{END_OF_FILE, Encoder, MODES};
use super::watchdog::{MARK, Watchdog, watched_command_line};
use super::{Logins, Server, command_line};
use crate::end_mark::take_until_mark;
use crate::{Frame, Pipe, Terminal};

/// After a program exits, output from processes that it left running is read until they pause for
/// `LAST_OUTPUT_GAP`, and for `LAST_OUTPUT_TIMEOUT` at most.
const LAST_OUTPUT_GAP: Duration = Duration::from_secs(2);
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(15);
/// How often Ctrl-D is sent again. A pipe tells each reader that its input has ended, but a
/// terminal tells only one, and none if a program has changed the terminal's mode.
const END_OF_FILE_INTERVAL: Duration = Duration::from_millis(500);
/// How often the watchdog's channel is written to, so that no server closes it as idle.
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(20);
/// What `ssh` exits with when it has no code to give.
const UNKNOWN_SIGNAL_CODE: i32 = 255;

/// Runs a user's command, and returns its exit code once all that it started have closed its
/// output, as `ssh` does. If this is dropped first, the command is ended.
pub(crate) async fn run_command(
    server: &Server,
    logins: &Logins,
    args: &[String],
    terminal: Option<Terminal>,
    Pipe { send, receive, .. }: &mut Pipe,
) -> Result<i32> {
    let connection = Arc::new(logins.log_in(server).await?);
    send.send(Frame::Connected {}).await?;
    let (mut output, input) = Output::open(&connection, send).await?;
    if let Some(Terminal { term, columns, rows, piped }) = &terminal {
        let modes = if *piped { &MODES[..] } else { &[] };
        input.request_pty(true, term, (*columns).into(), (*rows).into(), 0, 0, modes).await?;
    }
    let mut watchdog = None;
    if args.is_empty() && terminal.is_some() {
        // The terminal's hang-up ends a shell and its jobs, and spares those under `nohup`.
        input.request_shell(true).await?;
    } else {
        input.exec(true, watched_command_line(args)).await?;
        if let Some(ids) = output.find_mark(PrecedingOutput::Pass).await? {
            watchdog = Some(Watchdog::start(&connection, (server, logins), &ids).await?);
            input.data_bytes(&b"\n"[..]).await?;
            // A terminal echoes that line.
            output.find_mark(PrecedingOutput::Discard).await?;
        }
    }
    let drain = async {
        output.pass_until_exit().await?;
        if let Some(watchdog) = &watchdog {
            watchdog.dismiss().await;
        }
        while output.pass_next().await? {}
        anyhow::Ok(())
    };
    let keep_alive = async {
        while let Some(watchdog) = &watchdog {
            sleep(WATCHDOG_INTERVAL).await;
            watchdog.keep_alive().await;
        }
        std::future::pending().await
    };
    tokio::select! {
        outcome = drain => outcome?,
        () = feed(receive, &input, terminal.as_ref()) => bail!("the client has gone"),
        () = keep_alive => {}
    }
    output.exit_code(&connection).await
}

/// Runs a program that outlives its connection, and returns its exit code as soon as it exits.
///
/// Its output ends with the end mark, which is not passed on. Its input is closed once that has come,
/// which tells it that it may exit.
pub(crate) async fn run_to_exit(
    connection: &Connection,
    words: &[&str],
    Pipe { send, receive, .. }: &mut Pipe,
) -> Result<i32> {
    let (mut output, input) = Output::open(connection, send).await?;
    input.exec(true, command_line(words.iter().copied())).await?;
    let drain = async {
        output.pass_until_end_mark().await?;
        input.eof().await.ok();
        output.pass_until_exit().await?;
        let rest = async {
            while output.pass_held().await.is_ok()
                && let Ok(Ok(true)) = timeout(LAST_OUTPUT_GAP, output.receive()).await
            {}
        };
        timeout(LAST_OUTPUT_TIMEOUT, rest).await.ok();
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = drain => outcome?,
        () = feed(receive, &input, None) => bail!("the client has gone"),
    }
    output.exit_code(connection).await
}

/// Forwards the client's input to the command, until the client has gone.
async fn feed(from: &mut Receiver<Frame>, to: &ChannelWriteHalf<Msg>, terminal: Option<&Terminal>) {
    let mut encoder = terminal.filter(|terminal| terminal.piped).map(|_| Encoder::default());
    let (mut has_ended, mut reminders) = (false, interval(END_OF_FILE_INTERVAL));
    reminders.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            frame = from.recv() => frame,
            _ = reminders.tick(), if has_ended => Some(Frame::Eof {}),
        };
        // Write errors are ignored, since a command need not read its input.
        _ = match frame {
            None => return,
            Some(Frame::Data(data)) => match &mut encoder {
                Some(encoder) => to.data_bytes(encoder.encode(&data)).await,
                None => to.data_bytes(data).await,
            },
            Some(Frame::Eof {}) if terminal.is_some() => {
                has_ended = true;
                to.data_bytes(vec![END_OF_FILE]).await
            }
            Some(Frame::Eof {}) => to.eof().await,
            Some(Frame::Resize { columns, rows }) => {
                to.window_change(columns.into(), rows.into(), 0, 0).await
            }
            Some(_) => Ok(()),
        };
    }
}

/// What becomes of the output that comes before a [`MARK`].
#[derive(Clone, Copy, PartialEq)]
enum PrecedingOutput {
    Pass,
    Discard,
}

enum Ending {
    Code(i32),
    Signal(Sig),
}

/// What comes from a command.
struct Output<'a> {
    channel: ChannelReadHalf,
    client: &'a Sender<Frame>,
    /// Standard output that has come, and has not been passed on.
    held: Vec<u8>,
    ending: Option<Ending>,
}

impl<'a> Output<'a> {
    async fn open(
        connection: &Connection,
        client: &'a Sender<Frame>,
    ) -> Result<(Self, ChannelWriteHalf<Msg>)> {
        let opened = connection.channel_open_session().await;
        let (channel, input) = opened.context("its SSH server opened no session")?.split();
        Ok((Self { channel, client, held: Vec::new(), ending: None }, input))
    }

    /// Takes in one message. False once the channel has closed.
    async fn receive(&mut self) -> Result<bool> {
        match self.channel.wait().await {
            None => return Ok(false),
            Some(ChannelMsg::Data { data }) => self.held.extend_from_slice(&data),
            Some(ChannelMsg::ExtendedData { data, .. }) => {
                self.client.send(Frame::Errors(data)).await?;
            }
            Some(ChannelMsg::ExitStatus { exit_status }) => {
                self.ending = Some(Ending::Code(exit_status.cast_signed()));
            }
            Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                self.ending = Some(Ending::Signal(signal_name));
            }
            Some(ChannelMsg::Failure) => {
                bail!("the guest's SSH server refused the command or its terminal")
            }
            Some(_) => {}
        }
        Ok(true)
    }

    async fn pass(&self, data: Vec<u8>) -> Result<()> {
        if !data.is_empty() {
            self.client.send(Frame::Data(Bytes::from(data))).await?;
        }
        Ok(())
    }

    async fn pass_held(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        self.pass(held).await
    }

    /// Passes on what is held, and takes in one more message. False once the channel has closed.
    async fn pass_next(&mut self) -> Result<bool> {
        self.pass_held().await?;
        self.receive().await
    }

    async fn pass_until_exit(&mut self) -> Result<()> {
        while self.ending.is_none() && self.pass_next().await? {}
        Ok(())
    }

    /// Passes output on until the end mark, which is dropped. Also stops when the command ends,
    /// since a shell that was killed prints no mark.
    async fn pass_until_end_mark(&mut self) -> Result<()> {
        loop {
            let (data, has_come) = take_until_mark(&mut self.held);
            self.pass(data).await?;
            if has_come || self.ending.is_some() || !self.receive().await? {
                return self.pass_held().await;
            }
        }
    }

    /// Returns the rest of the next line that has a [`MARK`], or None if the channel closes first.
    /// A login shell may print before the mark, or refuse to run anything.
    async fn find_mark(&mut self, preceding: PrecedingOutput) -> Result<Option<String>> {
        const LONGEST_LINE: usize = 64 << 10;
        loop {
            let end = self.held.iter().position(|byte| *byte == b'\n').map(|at| at + 1);
            let Some(end) = end.or((self.held.len() > LONGEST_LINE).then_some(LONGEST_LINE / 2))
            else {
                if self.receive().await? {
                    continue;
                }
                return Ok(None);
            };
            let mut line = Vec::from_iter(self.held.drain(..end));
            let at = line.windows(MARK.len()).position(|bytes| bytes == MARK.as_bytes());
            let marked = at.map(|at| line.split_off(at));
            if preceding == PrecedingOutput::Pass {
                self.pass(line).await?;
            }
            if let Some(marked) = marked {
                return Ok(Some(String::from_utf8_lossy(&marked[MARK.len()..]).trim().into()));
            }
        }
    }

    async fn exit_code(self, connection: &Connection) -> Result<i32> {
        match self.ending.context("the connection to the guest ended before the command did")? {
            Ending::Code(code) => Ok(code),
            Ending::Signal(signal) => {
                Ok(signal_exit_code(connection, signal).await.unwrap_or(UNKNOWN_SIGNAL_CODE))
            }
        }
    }
}

/// 128 plus a signal's number, which the guest is asked for because systems differ.
async fn signal_exit_code(connection: &Connection, signal: Sig) -> Option<i32> {
    const FIND: &str = concat!(
        r#"n=1; while [ $n -le 64 ]; do [ "$(kill -l $n)" = "$0" ] && exit $((128 + n)); "#,
        "n=$((n + 1)); done; exit 255",
    );
    let name = match signal {
        Sig::Custom(name) => name,
        known => format!("{known:?}"),
    };
    let mut channel = connection.channel_open_session().await.ok()?;
    channel.exec(false, command_line(["sh", "-c", FIND, &name])).await.ok()?;
    loop {
        if let ChannelMsg::ExitStatus { exit_status } = channel.wait().await? {
            return Some(exit_status.cast_signed());
        }
    }
}
