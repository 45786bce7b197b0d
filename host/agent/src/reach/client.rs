//! Reaches a guest on any host: directly if this agent fronts that host, and else over a stream.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use shoal_guest::{Frame, Pipe};
use shoal_model::Uid;
use shoal_model::api::Vm;
use shoal_node::{Contact, Node, NodeError};
use tokio::time::timeout;

use super::local::LocalGuests;
use super::wire::{LogQuery, Output, StreamRequest, host_lost, open, receive_output};
use crate::link::{Stream, StreamRouter};

const RESET_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct GuestClient {
    pub(crate) node: Arc<Node>,
    pub(crate) router: StreamRouter,
    pub(crate) local: LocalGuests,
}

impl GuestClient {
    /// Opens a session with a guest. The caller's first frame says which command to run, or which
    /// port to join.
    pub(crate) async fn open_session(&self, vm: &Vm) -> Result<Pipe, NodeError> {
        match self.node.queries.vms.agent_of(vm)? {
            Some(peer) => {
                let request = StreamRequest::Session { uid: vm.uid };
                open(&self.router, &peer, request).await.map(Stream::into_pipe)
            }
            None => {
                let (near, far) = Pipe::pair();
                tokio::spawn(self.local.clone().serve_session(vm.uid, far));
                Ok(near)
            }
        }
    }

    /// Has a VM's host forget the SSH host keys that it pinned.
    pub(crate) async fn reset_host_key(&self, vm: &Vm) -> Result<(), NodeError> {
        let answer = match self.node.queries.vms.agent_of(vm)? {
            Some(peer) => {
                let request = StreamRequest::ResetHostKey { uid: vm.uid };
                let mut pipe = open(&self.router, &peer, request).await?.into_pipe();
                timeout(RESET_TIMEOUT, pipe.receive.recv()).await.ok().flatten()
            }
            None => Some(self.local.reset_host_key(vm.uid).await),
        };
        match answer {
            Some(Frame::Exit(0)) => Ok(()),
            Some(Frame::Failed(cause)) => Err(NodeError::Unavailable(cause)),
            _ => Err(host_lost()),
        }
    }

    /// One read of a console by its provider's own cursor, for a caller that is a provider itself.
    /// Returns the next cursor, in hex since it goes into a header, and the output.
    pub(crate) async fn console_chunk(
        &self,
        at: Option<&Contact>,
        uid: Uid,
        cursor: Option<String>,
    ) -> Result<(String, Bytes), NodeError> {
        let cursor = cursor.and_then(|cursor| String::from_utf8(hex::decode(cursor).ok()?).ok());
        let pieces = match at {
            None => self.local.console_chunk(uid, cursor),
            Some(at) => {
                receive_output(open(&self.router, at, StreamRequest::Chunk { uid, cursor }).await?)
            }
        };
        let pieces = pieces.try_collect::<Vec<_>>().await?;
        let [cursor, data] = pieces.try_into().map_err(|_| host_lost())?;
        Ok((hex::encode(cursor), data))
    }

    /// A VM's output on the host that has it now, or had it last. When followed, it fails with
    /// `Gone` once the VM has left that host.
    pub(super) async fn logs_on_host(
        &self,
        vm: &Vm,
        wanted: LogQuery,
    ) -> Result<Output, NodeError> {
        let (name, status) = (&vm.spec.name, &vm.status);
        let at = match (status.ended.as_ref().map(|ending| &ending.agent), &status.host) {
            (None, _) => match self.node.queries.vms.agent_of(vm) {
                // It may have gone since it was looked up.
                Err(error) if self.node.queries.vms.by_uid(vm.uid).await?.is_none() => {
                    let ended = self.node.queries.ended.by_uid(vm.uid).await.ok_or(error)?;
                    return Box::pin(self.logs_on_host(&ended, wanted)).await;
                }
                at => at?,
            },
            (Some(Some(keeper)), _) => self.node.queries.ended.agent_with_logs(name, keeper)?,
            (Some(None), None) => return Ok(stream::empty().boxed()),
            (Some(None), Some(host)) => {
                let cause = format!("the logs of {name} were on {host}, which was forgotten");
                return Err(NodeError::Conflict(cause));
            }
        };
        let (uid, expects_output) = (vm.uid, status.started_at.is_some() && !status.simulated);
        match at {
            None => Ok(self.local.logs(uid, wanted, expects_output)),
            Some(at) => {
                let request = StreamRequest::Console { uid, wanted, expects_output };
                open(&self.router, &at, request).await.map(receive_output)
            }
        }
    }
}
