//! Carries single messages, so it can be crueller than TCP: it loses, delays and repeats them.
//! Agents that listen need no link between them. One that is outbound only is never dialled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use shoal_model::{MemberId, Name};
use shoal_node::{Contact, Network, Silence};
use tokio::sync::mpsc;

use super::nat::{Link, Nat};
use super::process::{Process, ProcessState};
use crate::{chance, sleep_up_to_ms, trace};

/// The percentages of messages that are lost, delayed and repeated.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessageFaults {
    pub lost: u8,
    pub late: u8,
    pub repeated: u8,
}

const LATEST_MILLIS: u64 = 8000;

/// The simulated network that all agents share.
#[derive(Default)]
pub(crate) struct SimNetwork {
    /// How many faults cut each direction between two agents.
    cuts: Mutex<BTreeMap<(Name, Name), u32>>,
    pub(crate) message_faults: Mutex<MessageFaults>,
    pub(crate) nat: Nat,
    pub(crate) sent_bytes: AtomicUsize,
    /// Holds and assignments that a host on another agent said no to.
    pub(crate) refusals: AtomicUsize,
    /// The latest process at each address, dead or alive.
    listeners: Mutex<BTreeMap<String, Arc<Process>>>,
}

/// One process's end of the network.
pub(crate) struct NetworkPort {
    pub(crate) network: Arc<SimNetwork>,
    pub(crate) process: Arc<Process>,
}

impl SimNetwork {
    pub(crate) fn listen(&self, address: &str, process: &Arc<Process>) {
        self.listeners.lock().insert(address.into(), process.clone());
    }

    /// Whether nothing passes between two agents, either way.
    pub(crate) fn are_parted(&self, one: &Name, other: &Name) -> bool {
        let cuts = self.cuts.lock();
        let is_cut = |from: &Name, to: &Name| {
            cuts.get(&(from.clone(), to.clone())).is_some_and(|it| *it > 0)
        };
        is_cut(one, other) && is_cut(other, one)
    }

    pub(crate) fn set_cut(&self, from: &Name, to: &Name, is_cut: bool) {
        let mut cuts = self.cuts.lock();
        let count = cuts.entry((from.clone(), to.clone())).or_default();
        *count = if is_cut { *count + 1 } else { count.saturating_sub(1) };
    }

    pub(crate) fn mend(&self) {
        self.cuts.lock().clear();
        *self.message_faults.lock() = MessageFaults::default();
    }

    /// Waits while a message travels. Returns `None` if the message never arrives.
    async fn travel(&self, from: &Name, to: &Name) -> Option<()> {
        let message_faults = *self.message_faults.lock();
        let is_cut =
            self.cuts.lock().get(&(from.clone(), to.clone())).is_some_and(|cuts| *cuts > 0);
        if is_cut || chance(message_faults.lost) {
            return None;
        }
        sleep_up_to_ms(if chance(message_faults.late) { LATEST_MILLIS } else { 2 }).await;
        Some(())
    }

    fn draw_copy_count(&self) -> usize {
        if chance(self.message_faults.lock().repeated) { 2 } else { 1 }
    }

    /// Tells a killed process's peers that its links have closed.
    pub(crate) fn hang_up(self: &Arc<Self>, dead: &Arc<Process>) {
        self.nat.links_of(dead).iter().for_each(|link| self.close(link, dead));
        let is_told = |peer: &&Arc<Process>| !peer.is_dead() && !needs_link(dead, peer);
        for peer in self.listeners.lock().values().filter(is_told) {
            let (network, dead, peer) = (self.clone(), dead.clone(), peer.clone());
            tokio::spawn(async move {
                network.travel(&dead.name, &peer.name).await?;
                tell_of_disconnect(peer, dead.member()).await
            });
        }
    }

    /// Closes the near end of a link, and then the far end if the news gets through.
    fn close(self: &Arc<Self>, link: &Arc<Link>, near: &Arc<Process>) {
        if !link.close_at(near) {
            return;
        }
        let (network, link, far) = (self.clone(), link.clone(), link.far_end(near));
        tokio::spawn(tell_of_disconnect(near.clone(), far.member()));
        let near = near.clone();
        tokio::spawn(async move {
            network.cross(Some(&link), &near, &far).await?;
            link.close_at(&far).then_some(())?;
            tell_of_disconnect(far, near.member()).await
        });
    }

    /// The link that a process would use, unless that has stalled.
    fn link(self: &Arc<Self>, near: &Arc<Process>, peer: MemberId) -> Option<Arc<Link>> {
        let link = self.nat.between(near, peer)?;
        if link.is_stalled_at(near) {
            self.close(&link, near);
        }
        link.is_open_at(near).then_some(link)
    }

    /// Carries one message, over `link` if there is one. Returns `None` if it never arrives.
    async fn cross(&self, link: Option<&Arc<Link>>, from: &Process, to: &Process) -> Option<()> {
        self.travel(&from.name, &to.name).await?;
        if let Some(link) = link {
            (!link.is_forgotten()).then(|| link.note_bytes_at(to))?;
        }
        Some(())
    }

    fn living_process(&self, member: MemberId) -> Option<Arc<Process>> {
        let listeners = self.listeners.lock();
        listeners.values().find(|one| one.member() == member && !one.is_dead()).cloned()
    }

    /// The process that a call is for, with the link that it takes if it needs one.
    async fn connect(
        self: &Arc<Self>,
        from: &Arc<Process>,
        to: &Contact,
    ) -> Option<Result<(Arc<Process>, Option<Arc<Link>>), Silence>> {
        if let Some(link) = self.link(from, to.member) {
            return Some(Ok((link.far_end(from), Some(link))));
        }
        let Some(address) = &to.address else {
            // The peer has no known address, but may have become a listener and dialled the caller.
            let peer = self.living_process(to.member).filter(|peer| !needs_link(from, peer));
            return Some(peer.map(|peer| (peer, None)).ok_or_else(closed_error));
        };
        let peer = self.listeners.lock().get(address).filter(|one| !one.is_outbound_only)?.clone();
        if !from.is_outbound_only {
            return Some(Ok((peer, None)));
        }
        self.travel(&from.name, &peer.name).await?;
        (peer.state() != ProcessState::Silenced).then_some(())?;
        self.travel(&peer.name, &from.name).await?;
        if peer.is_dead() || peer.key != to.key || from.is_dead() {
            return Some(Err(closed_error()));
        }
        let link = self.link(from, to.member).unwrap_or_else(|| self.nat.connect(from, &peer));
        Some(Ok((link.far_end(from), Some(link))))
    }

    async fn deliver(
        self: &Arc<Self>,
        from: &Arc<Process>,
        to: &Contact,
        request: &[u8],
    ) -> Option<Result<Vec<u8>, Silence>> {
        let (peer, link) = match self.connect(from, to).await? {
            Ok(way) => way,
            Err(silence) => return Some(Err(silence)),
        };
        if let Some(outcome) = self.exchange(from, to, peer, link.clone(), request).await {
            return Some(outcome);
        }
        // A call that was lost on a link fails when the caller's end closes, as in the real agent.
        link?.wait_until_closed_at(from).await;
        Some(Err(closed_error()))
    }

    /// Carries a call and its reply. Returns `None` if either never arrives.
    async fn exchange(
        self: &Arc<Self>,
        from: &Arc<Process>,
        to: &Contact,
        mut peer: Arc<Process>,
        link: Option<Arc<Link>>,
        request: &[u8],
    ) -> Option<Result<Vec<u8>, Silence>> {
        link.iter().for_each(|link| link.note_call_by(from));
        self.cross(link.as_ref(), from, &peer).await?;
        if let (None, Some(address)) = (&link, &to.address) {
            // Another process may have the address by now.
            peer = self.listeners.lock().get(address).filter(|one| !one.is_outbound_only)?.clone();
        }
        let is_open = |process| link.as_ref().is_none_or(|link| link.is_open_at(process));
        let reply = match peer.node.get().filter(|_| peer.key == to.key && is_open(&peer)) {
            Some(node) => {
                peer.clone().run(node.peers.handle_call(from.member(), request)).await.flatten()
            }
            None => None,
        };
        if peer.state() == ProcessState::Silenced {
            return None;
        }
        self.cross(link.as_ref(), &peer, from).await?;
        let reply = reply.filter(|_| is_open(&peer) && is_open(from));
        link.iter().filter(|_| reply.is_none()).for_each(|link| self.close(link, from));
        Some(reply.ok_or_else(closed_error))
    }
}

fn needs_link(one: &Process, other: &Process) -> bool {
    one.is_outbound_only || other.is_outbound_only
}

fn closed_error() -> Silence {
    Silence("its link closed".into())
}

async fn tell_of_disconnect(process: Arc<Process>, peer: MemberId) -> Option<()> {
    let node = process.node.get()?.clone();
    process.run(async move { node.peers.handle_disconnect(peer) }).await
}

/// The member whose answer a relay has passed back, if that is what this reply is.
fn relayed_from(request: &[u8], reply: &[u8]) -> Option<MemberId> {
    reply.starts_with(br#"{"relayed""#).then_some(())?;
    let request: serde_json::Value = serde_json::from_slice(request).unwrap();
    Some(request["relay"]["to"].as_str().unwrap().parse().unwrap())
}

#[async_trait]
impl Network for NetworkPort {
    async fn call(&self, to: &Contact, request: Vec<u8>) -> Result<Vec<u8>, Silence> {
        trace::absorb(&request);
        let (replies, mut inbox) = mpsc::unbounded_channel();
        for copy in 0..self.network.draw_copy_count() {
            let (network, from) = (self.network.clone(), self.process.clone());
            let (to, request, replies) = (to.clone(), request.clone(), replies.clone());
            tokio::spawn(async move {
                sleep_up_to_ms(if copy > 0 { LATEST_MILLIS } else { 0 }).await;
                // A repeated message must not open a link, since its sender would not know of that
                // link.
                let address = to.address.filter(|_| copy == 0 || !from.is_outbound_only);
                replies
                    .send(network.deliver(&from, &Contact { address, ..to }, &request).await?)
                    .ok()
            });
        }
        // `replies` keeps the channel open, so a lost message blocks until the node gives up.
        let reply = inbox.recv().await.unwrap()?;
        self.network.sent_bytes.fetch_add(request.len() + reply.len(), Relaxed);
        let is_refused =
            request.starts_with(br#"{"admit""#) && reply.windows(9).any(|it| it == br#""refused""#);
        self.network
            .refusals
            .fetch_add((is_refused || reply.starts_with(br#"{"declined""#)).into(), Relaxed);
        let judge = &self.process.judge;
        judge.note_answer(self.process.member(), to.member);
        if let Some(target) = relayed_from(&request, &reply) {
            judge.note_answer(self.process.member(), target);
            judge.count("relayed call");
        }
        Ok(reply)
    }

    fn gossip(&self, to: MemberId, message: Vec<u8>) {
        // chitchat's task runs outside the process and cannot be frozen, so drop its messages.
        if self.process.state() != ProcessState::Running {
            return;
        }
        trace::absorb(&message);
        self.network.sent_bytes.fetch_add(message.len(), Relaxed);
        let link = self.network.link(&self.process, to);
        let peer = match &link {
            Some(link) => Some(link.far_end(&self.process)),
            None => self.network.living_process(to).filter(|peer| !needs_link(&self.process, peer)),
        };
        let Some(peer) = peer else { return };
        for _ in 0..self.network.draw_copy_count() {
            let (network, from) = (self.network.clone(), self.process.clone());
            let (peer, link, message) = (peer.clone(), link.clone(), message.clone());
            tokio::spawn(async move {
                network.cross(link.as_ref(), &from, &peer).await?;
                let is_open = link.is_none_or(|link| link.is_open_at(&peer));
                let node =
                    peer.node.get().filter(|_| peer.state() == ProcessState::Running && is_open)?;
                assert!(node.peers.handle_gossip(from.member(), &message));
                Some(())
            });
        }
    }

    fn heard_at(&self, _: MemberId) -> Option<Instant> {
        None
    }

    fn is_linked(&self, peer: MemberId) -> bool {
        self.network.link(&self.process, peer).is_some()
            || self
                .network
                .living_process(peer)
                .is_some_and(|peer| !needs_link(&self.process, &peer))
    }

    fn hang_up(&self, peer: MemberId) {
        if let Some(link) = self.network.link(&self.process, peer) {
            self.network.close(&link, &self.process);
        }
    }
}
