//! Carries single messages, so it can be crueller than TCP: it loses, delays and repeats them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use shoal_model::{MemberId, Name};
use shoal_node::{Contact, Network, Silence};
use tokio::sync::mpsc;

use super::process::{Fate, Process};
use crate::{chance, dawdle, trace};

/// In percent of messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost: u8,
    pub late: u8,
    pub repeated: u8,
}

const LATEST_MILLIS: u64 = 8000;

#[derive(Default)]
pub(crate) struct Wires {
    /// How many faults cut each direction between two agents.
    cuts: Mutex<BTreeMap<(Name, Name), u32>>,
    pub(crate) weather: Mutex<Weather>,
    /// The latest process at each address, dead or alive.
    listeners: Mutex<BTreeMap<String, Arc<Process>>>,
}

/// One process's end of the network.
pub(crate) struct Port {
    pub(crate) wires: Arc<Wires>,
    pub(crate) process: Arc<Process>,
}

impl Wires {
    pub(crate) fn listen(&self, address: &str, process: &Arc<Process>) {
        self.listeners.lock().insert(address.into(), process.clone());
    }

    pub(crate) fn set_cut(&self, from: &Name, to: &Name, is_cut: bool) {
        let mut cuts = self.cuts.lock();
        let count = cuts.entry((from.clone(), to.clone())).or_default();
        *count = if is_cut { *count + 1 } else { count.saturating_sub(1) };
    }

    pub(crate) fn mend(&self) {
        self.cuts.lock().clear();
        *self.weather.lock() = Weather::default();
    }

    /// None if the message never arrives.
    async fn travel(&self, from: &Name, to: &Name) -> Option<()> {
        let weather = *self.weather.lock();
        let is_cut =
            self.cuts.lock().get(&(from.clone(), to.clone())).is_some_and(|cuts| *cuts > 0);
        if is_cut || chance(weather.lost) {
            return None;
        }
        dawdle(if chance(weather.late) { LATEST_MILLIS } else { 2 }).await;
        Some(())
    }

    fn copies(&self) -> usize {
        if chance(self.weather.lock().repeated) { 2 } else { 1 }
    }

    /// Tells a killed process's peers that its links have closed.
    pub(crate) fn hang_up(self: &Arc<Self>, dead: &Arc<Process>) {
        for peer in self.listeners.lock().values().filter(|peer| !peer.is_dead()) {
            let (wires, dead, peer) = (self.clone(), dead.clone(), peer.clone());
            tokio::spawn(async move {
                wires.travel(&dead.name, &peer.name).await?;
                let node = peer.node.get()?.clone();
                peer.run(async move { node.handle_disconnect(dead.member()) }).await
            });
        }
    }

    async fn deliver(
        &self,
        from: &Process,
        to: &Contact,
        request: &[u8],
    ) -> Option<Result<Vec<u8>, Silence>> {
        let listener = || self.listeners.lock().get(&to.address).cloned();
        self.travel(&from.name, &listener()?.name).await?;
        let peer = listener()?;
        let node = peer.node.get().filter(|_| peer.key == to.key);
        let reply = match node {
            Some(node) => {
                peer.clone().run(node.handle_call(from.member(), request)).await.flatten()
            }
            None => None,
        };
        if peer.fate() == Fate::Silenced {
            return None;
        }
        self.travel(&peer.name, &from.name).await?;
        Some(reply.ok_or_else(|| Silence("its link closed".into())))
    }
}

#[async_trait]
impl Network for Port {
    async fn call(&self, to: &Contact, request: Vec<u8>) -> Result<Vec<u8>, Silence> {
        trace::absorb(&request);
        let (replies, mut inbox) = mpsc::unbounded_channel();
        for copy in 0..self.wires.copies() {
            let (wires, from) = (self.wires.clone(), self.process.clone());
            let (to, request, replies) = (to.clone(), request.clone(), replies.clone());
            tokio::spawn(async move {
                dawdle(if copy > 0 { LATEST_MILLIS } else { 0 }).await;
                replies.send(wires.deliver(&from, &to, &request).await?).ok()
            });
        }
        // `replies` is still here, so a lost message is waited for until the node gives up.
        let reply = inbox.recv().await.unwrap()?;
        self.process.judge.note_answer(self.process.member(), to.member);
        Ok(reply)
    }

    fn gossip(&self, to: MemberId, message: Vec<u8>) {
        // chitchat's own task is not the node's to freeze, so it is cut off instead.
        if self.process.fate() != Fate::Running {
            return;
        }
        trace::absorb(&message);
        let listeners = self.wires.listeners.lock();
        let is_there = |peer: &&Arc<Process>| peer.member() == to && !peer.is_dead();
        let Some(peer) = listeners.values().find(is_there) else { return };
        for _ in 0..self.wires.copies() {
            let (wires, from) = (self.wires.clone(), self.process.clone());
            let (peer, message) = (peer.clone(), message.clone());
            tokio::spawn(async move {
                wires.travel(&from.name, &peer.name).await?;
                let node = peer.node.get().filter(|_| peer.fate() == Fate::Running)?;
                assert!(node.handle_gossip(from.member(), &message));
                Some(())
            });
        }
    }

    fn heard_at(&self, _: MemberId) -> Option<Instant> {
        None
    }
}
