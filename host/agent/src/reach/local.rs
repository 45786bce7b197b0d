//! Serves logs and sessions for the guests of this agent's own hosts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use shoal_guest::{Frame, Opening, Pipe, in_full};
use shoal_model::provider::ProviderError;
use shoal_model::{Name, Uid};
use shoal_node::NodeError;
use shoal_runtime::Target;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::log_reader;
use super::wire::{LogQuery, Output, StreamRequest, host_lost, send_output};
use crate::link::{Stream, StreamRouter};
use crate::providers::CurrentHosts;
use crate::spool::Spools;

const OPENING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct LocalGuests {
    /// This agent's name.
    pub(crate) agent: Name,
    pub(crate) hosts: Arc<CurrentHosts>,
    pub(crate) spools: Arc<Spools>,
}

impl LocalGuests {
    /// Serves each stream that a peer opens, in a task of its own.
    pub(crate) async fn serve_peers(
        self,
        router: StreamRouter,
        mut streams: UnboundedReceiver<Stream>,
    ) {
        while let Some(stream) = streams.recv().await {
            let (guests, router) = (self.clone(), router.clone());
            tokio::spawn(async move {
                let (request, stream) = router.accept(stream).await?;
                guests.serve_stream(serde_json::from_slice(&request).ok()?, stream).await
            });
        }
    }

    async fn serve_stream(self, request: StreamRequest, stream: Stream) -> Option<()> {
        match request {
            StreamRequest::Console { uid, wanted, expects_output } => {
                send_output(self.logs(uid, wanted, expects_output), stream).await
            }
            StreamRequest::Chunk { uid, cursor } => {
                send_output(self.console_chunk(uid, cursor), stream).await
            }
            StreamRequest::Session { uid } => self.serve_session(uid, stream.into_pipe()).await,
            StreamRequest::ResetHostKey { uid } => {
                let outcome = self.reset_host_key(uid).await;
                stream.into_pipe().send.send(outcome).await.ok()
            }
        }
    }

    /// Reads a VM's output. With `expects_output`, it is an error to find no output of a VM that is
    /// gone.
    pub(super) fn logs(&self, uid: Uid, wanted: LogQuery, expects_output: bool) -> Output {
        let if_empty = expects_output.then(|| {
            NodeError::Conflict(format!(
                "{} keeps no output of this VM: it had none, the disk was full, or it was dropped to stay within `keep_ended_size`",
                self.agent
            ))
        });
        log_reader::read(self.hosts.clone(), (uid, self.spools.of(uid)), wanted, if_empty)
    }

    /// One read of a console, as two pieces: the provider's next cursor, and then the output.
    pub(super) fn console_chunk(&self, uid: Uid, cursor: Option<String>) -> Output {
        let hosts = self.hosts.clone();
        let read = async move {
            let (tenancy, provider) = hosts.find_vm(uid).await?.ok_or_else(host_lost)?;
            let read = async {
                provider.plugin.get().await?.console(&tenancy.order, cursor.as_deref()).await
            };
            match read.await {
                Ok(chunk) => Ok(stream::iter([Ok(chunk.cursor.into()), Ok(chunk.data.into())])),
                Err(ProviderError::TryAgain(cause)) => Err(NodeError::Unavailable(cause)),
                Err(error) => Err(NodeError::Conflict(error.to_string())),
            }
        };
        stream::once(read).try_flatten().boxed()
    }

    /// Forgets a guest's pinned SSH host keys. Returns the outcome as the last frame of a session.
    pub(super) async fn reset_host_key(&self, uid: Uid) -> Frame {
        let reset = async {
            let (_, provider) =
                self.hosts.find_vm(uid).await?.context("the VM has left its host")?;
            provider.guests.access(uid).logins.forget_host_keys().await
        };
        reset.await.map_or_else(|error| Frame::Failed(format!("{error:#}")), |()| Frame::Exit(0))
    }

    /// Runs the command, or joins the port, that the pipe's first frame asks for.
    pub(super) async fn serve_session(self, uid: Uid, pipe: Pipe) -> Option<()> {
        let send = pipe.send.clone();
        let error = tokio::select! {
            outcome = self.run_session(uid, pipe) => outcome.err()?,
            () = send.closed() => return None,
        };
        send.send(Frame::Failed(in_full(&error))).await.ok()
    }

    async fn run_session(&self, uid: Uid, mut pipe: Pipe) -> Result<()> {
        let opening = match timeout(OPENING_TIMEOUT, pipe.receive.recv()).await {
            Ok(Some(Frame::Open(opening))) => opening,
            Ok(Some(Frame::Failed(cause))) => bail!(cause),
            _ => bail!("a session must begin with `open`"),
        };
        let (tenancy, provider) =
            self.hosts.find_vm(uid).await?.context("the VM has left its host")?;
        let (order, name) = (&tenancy.order, &tenancy.order.spec.name);
        ensure!(tenancy.is_up, "{name} is not running; see `shoal get vm {name}`");
        let no_way = || format!("the provider {} has no way into {name}", tenancy.provider);
        let access = provider.guests.access(uid);
        match opening {
            Opening::Port(port) => {
                let route = provider.guests.route(order, Target::Port(port)).await?;
                access.ports.forward(port, &route.with_context(no_way)?, pipe).await;
            }
            Opening::Exec { args, terminal } => {
                // A provider's own way has no shell and no terminal.
                let plain = Some(&args[..]).filter(|args| !args.is_empty() && terminal.is_none());
                let hint = plain.map_or(" by SSH, which a shell or a terminal needs", |_| "");
                let entrance = provider.guests.find_entrance(order, plain).await?;
                let entrance = entrance.with_context(|| no_way() + hint)?;
                let code = entrance.run(&access.logins, &args, terminal, &mut pipe).await?;
                pipe.send.send(Frame::Exit(code)).await.ok();
            }
        }
        Ok(())
    }
}
