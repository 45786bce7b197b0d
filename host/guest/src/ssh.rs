//! An SSH client for one command.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use russh::client::{Config, Handle, Handler, connect_stream};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{ChannelMsg, Sig};
use serde::{Deserialize, Serialize};
use shoal_model::life::Secret;
use shoal_runtime::Route;

use crate::{Frame, Pipe, Terminal};

/// An emulated guest makes its host key at the first connection.
const LOGIN_PATIENCE: Duration = Duration::from_secs(20);
const KEEPALIVE: Duration = Duration::from_secs(15);
/// The exit status can overtake the last output. That is waited for while it flows, but only so long.
const LAST_WORDS_GAP: Duration = Duration::from_secs(2);
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(15);

/// When a command is over.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// When all that it started have closed its output, as with `ssh`.
    Closed,
    Exited,
}

#[derive(Serialize, Deserialize)]
pub struct Credentials {
    pub username: String,
    pub password: Option<Secret>,
    /// Of the agent's own key for this VM.
    pub seed: [u8; 32],
}

/// A new guest's host key is made at its boot, so there is nothing to check one against.
pub(crate) struct AnyHost;

impl Handler for AnyHost {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

impl Credentials {
    fn key(&self) -> PrivateKey {
        Ed25519Keypair::from_seed(&self.seed).into()
    }

    /// As a line of `authorized_keys`.
    pub fn public_key(&self) -> Option<String> {
        Some(self.key().public_key().to_openssh().ok()? + " shoal")
    }

    pub(crate) async fn log_in(&self, route: &Route) -> Result<Handle<AnyHost>> {
        let mut config = Config::default();
        (config.keepalive_interval, config.keepalive_max) = (Some(KEEPALIVE), 8);
        let attempt = async {
            let stream = route.connect().await?;
            let session = connect_stream(Arc::new(config), stream, AnyHost).await;
            let mut session = session.map_err(|_| anyhow!("its SSH server does not answer"))?;
            let key = PrivateKeyWithHashAlg::new(Arc::new(self.key()), None);
            if session.authenticate_publickey(&self.username, key).await?.success() {
                return Ok(session);
            }
            match &self.password {
                Some(Secret(password))
                    if session.authenticate_password(&self.username, password).await?.success() =>
                {
                    Ok(session)
                }
                Some(_) => {
                    bail!("SSH refuses the password of {}; check the VM's `login`", self.username)
                }
                None => bail!(
                    "SSH refuses the agent's key for {}; without cloud-init, give `login.password`",
                    self.username
                ),
            }
        };
        tokio::time::timeout(LOGIN_PATIENCE, attempt)
            .await
            .ok()
            .context("its SSH server does not answer")?
    }
}

/// As one word of a POSIX shell, whatever is in it.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Returns the command's exit code.
pub(crate) async fn run(
    session: &Handle<AnyHost>,
    args: &[String],
    terminal: Option<Terminal>,
    until: Until,
    pipe: &mut Pipe,
) -> Result<i32> {
    let (mut from_guest, to_guest) = session.channel_open_session().await?.split();
    if let Some(Terminal { term, columns, rows }) = terminal {
        to_guest.request_pty(true, &term, columns.into(), rows.into(), 0, 0, &[]).await?;
    }
    match args {
        [] => to_guest.request_shell(true).await?,
        _ => {
            to_guest.exec(true, Vec::from_iter(args.iter().map(|arg| quote(arg))).join(" ")).await?
        }
    }
    let input = async {
        while let Some(frame) = pipe.receive.recv().await {
            // A command need not read its input.
            _ = match frame {
                Frame::Data(data) => to_guest.data_bytes(data).await,
                Frame::Eof {} => to_guest.eof().await,
                Frame::Resize { columns, rows } => {
                    to_guest.window_change(columns.into(), rows.into(), 0, 0).await
                }
                _ => Ok(()),
            };
        }
    };
    let output = async {
        let (mut code, mut exited_at) = (None, None);
        loop {
            let message = match code.filter(|_| until == Until::Exited) {
                None => from_guest.wait().await,
                Some(_)
                    if exited_at.get_or_insert_with(Instant::now).elapsed()
                        > LAST_WORDS_PATIENCE =>
                {
                    None
                }
                Some(_) => {
                    tokio::time::timeout(LAST_WORDS_GAP, from_guest.wait()).await.ok().flatten()
                }
            };
            let Some(message) = message else { break };
            match message {
                ChannelMsg::Data { data } => pipe.send.send(Frame::Data(data)).await?,
                ChannelMsg::ExtendedData { data, .. } => {
                    pipe.send.send(Frame::Errors(data)).await?
                }
                ChannelMsg::ExitStatus { exit_status } => code = Some(exit_status.cast_signed()),
                ChannelMsg::ExitSignal { signal_name, .. } => {
                    code = Some(128 + number_of(&signal_name))
                }
                ChannelMsg::Failure => {
                    bail!("the guest's SSH server refused the command or its terminal")
                }
                _ => {}
            }
        }
        code.context("the connection to the guest ended before the command did")
    };
    tokio::select! {
        code = output => code,
        () = input => bail!("the client has gone"),
    }
}

/// The numbers that all systems agree on.
fn number_of(signal: &Sig) -> i32 {
    match signal {
        Sig::HUP => 1,
        Sig::INT => 2,
        Sig::QUIT => 3,
        Sig::ILL => 4,
        Sig::ABRT => 6,
        Sig::FPE => 8,
        Sig::KILL => 9,
        Sig::SEGV => 11,
        Sig::PIPE => 13,
        Sig::ALRM => 14,
        Sig::TERM => 15,
        _ => 0,
    }
}
