//! A command or a port in a guest of this agent's, or of the agent that a stream leads to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shoal_guest::{Frame, Opening, Pipe, in_full};
use shoal_model::Uid;
use shoal_model::api::Vm;
use shoal_node::NodeError;
use shoal_runtime::Target;

use crate::link::Stream;
use crate::run::Agent;
use crate::streams;

const OPENING_TIMEOUT: Duration = Duration::from_secs(15);

/// A session with a VM, wherever it is.
pub(crate) async fn open(agent: &Arc<Agent>, vm: &Vm) -> Result<Pipe, NodeError> {
    match agent.node.agent_of(vm)? {
        Some(peer) => {
            let opening = streams::Opening::Session { uid: vm.uid };
            streams::open(agent, &peer, opening).await.map(Stream::into_pipe)
        }
        None => {
            let (near, far) = Pipe::pair();
            tokio::spawn(serve(agent.clone(), vm.uid, far));
            Ok(near)
        }
    }
}

/// Has a VM's host forget the SSH host keys that it pinned, wherever that host is.
pub(crate) async fn reset_host_key(agent: &Agent, vm: &Vm) -> Result<(), NodeError> {
    let answer = match agent.node.agent_of(vm)? {
        Some(peer) => {
            let opening = streams::Opening::ResetHostKey { uid: vm.uid };
            let mut pipe = streams::open(agent, &peer, opening).await?.into_pipe();
            tokio::time::timeout(OPENING_TIMEOUT, pipe.receive.recv()).await.ok().flatten()
        }
        None => Some(reset_host_key_here(agent, vm.uid).await),
    };
    match answer {
        Some(Frame::Exit(0)) => Ok(()),
        Some(Frame::Failed(cause)) => Err(NodeError::Unavailable(cause)),
        _ => Err(streams::lost()),
    }
}

/// Returns the outcome as the last frame of a session.
pub(crate) async fn reset_host_key_here(agent: &Agent, uid: Uid) -> Frame {
    let reset = async {
        let (_, provider) = agent.tenant(uid).await?.context("the VM has left its host")?;
        provider.guests.access.of(uid).logins.forget_host_keys().await
    };
    reset.await.map_or_else(|error| Frame::Failed(format!("{error:#}")), |()| Frame::Exit(0))
}

pub(crate) async fn serve(agent: Arc<Agent>, uid: Uid, pipe: Pipe) {
    let send = pipe.send.clone();
    let outcome = tokio::select! {
        outcome = run(&agent, uid, pipe) => outcome,
        () = send.closed() => return,
    };
    if let Err(error) = outcome {
        send.send(Frame::Failed(in_full(&error))).await.ok();
    }
}

async fn run(agent: &Agent, uid: Uid, mut pipe: Pipe) -> Result<()> {
    let opening = match tokio::time::timeout(OPENING_TIMEOUT, pipe.receive.recv()).await {
        Ok(Some(Frame::Open(opening))) => opening,
        Ok(Some(Frame::Failed(cause))) => bail!(cause),
        _ => bail!("a session must begin with `open`"),
    };
    let (tenancy, provider) = agent.tenant(uid).await?.context("the VM has left its host")?;
    let (order, name) = (&tenancy.order, &tenancy.order.spec.name);
    ensure!(tenancy.is_up, "{name} is not running; see `shoal get vm {name}`");
    let no_way = || format!("the provider {} has no way into {name}", tenancy.provider);
    let access = provider.guests.access.of(uid);
    match opening {
        Opening::Port(port) => {
            let route = provider.route(order, Target::Port(port)).await?;
            access.ports.forward(port, &route.with_context(no_way)?, pipe).await;
        }
        Opening::Exec { args, terminal } => {
            // A provider's own way has no shell and no terminal.
            let plain = Some(&args[..]).filter(|args| !args.is_empty() && terminal.is_none());
            let hint = plain.map_or(" by SSH, which a shell or a terminal needs", |_| "");
            let entrance = provider.entrance(order, plain).await?;
            let entrance = entrance.with_context(|| no_way() + hint)?;
            let code = entrance.run(&access.logins, &args, terminal, &mut pipe).await?;
            pipe.send.send(Frame::Exit(code)).await.ok();
        }
    }
    Ok(())
}
