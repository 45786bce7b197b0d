//! The table of links, which dials a peer when it has none.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use shoal_model::{Digest, MemberId};
use shoal_node::{Contact, Network, Node, Silence};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_rustls::TlsConnector;
use yamux::Mode;

use super::mux::Link;
use super::probe::probe;
use super::stream::Stream;
use crate::certificate::Certificate;
use crate::pki::{MEMBER_NAME, digest_of_peer};
use crate::protocol::{self, ThrottledWarning};

/// The most links that are kept to one peer. Two agents may dial each other at once, and a
/// restarted one leaves a dead link behind.
const LINKS_PER_PEER: usize = 3;

pub(crate) struct Links {
    certificate: Arc<Certificate>,
    /// Set after the node is made, and weak, because the node owns its network.
    node: OnceLock<Weak<Node>>,
    inbound: UnboundedSender<Stream>,
    peers: Arc<Mutex<HashMap<MemberId, Peer>>>,
}

#[derive(Default)]
struct Peer {
    /// The newest is last, and is the one in use.
    links: Vec<Arc<Link>>,
    dialling: Arc<tokio::sync::Mutex<()>>,
    mismatch: ThrottledWarning,
}

impl Links {
    /// Makes an empty table of links. Also returns the streams that peers open. Each link bounds
    /// how many of them there can be.
    pub(crate) fn new(certificate: Arc<Certificate>) -> (Self, UnboundedReceiver<Stream>) {
        let (inbound, streams) = mpsc::unbounded_channel();
        (Self { certificate, node: OnceLock::new(), inbound, peers: Arc::default() }, streams)
    }

    /// Names the node that answers peers' calls. No link is made before this.
    pub(crate) fn deliver_to(&self, node: &Arc<Node>) {
        self.node.get_or_init(|| Arc::downgrade(node));
    }

    /// Takes a connection that a member dialled.
    pub(crate) fn accept(
        &self,
        key: &Digest,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        self.attach(MemberId::of_key(key), socket, Mode::Server);
    }

    fn attach(
        &self,
        member: MemberId,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mode: Mode,
    ) -> Option<Arc<Link>> {
        let node = self.node.get()?.upgrade()?;
        let (link, work) = Link::new(node.clone(), self.inbound.clone(), member, socket, mode);
        // An outbound-only peer dials again only when its link is dead, which this side may not see.
        let is_redial = node.peers.is_outbound_peer(member);
        let mut peers = self.peers.lock();
        let links = &mut peers.entry(member).or_default().links;
        links.push(link.clone());
        links
            .iter()
            .rev()
            .skip(if is_redial { 1 } else { LINKS_PER_PEER })
            .for_each(|old| old.close());
        let (this, peers) = (link.clone(), self.peers.clone());
        tokio::spawn(async move {
            work.await;
            let was_last = peers.lock().get_mut(&member).is_some_and(|peer| {
                peer.links.retain(|link| !Arc::ptr_eq(link, &this));
                peer.links.is_empty()
            });
            if was_last {
                node.peers.handle_disconnect(member);
            }
        });
        Some(link)
    }

    fn usable_link(&self, member: MemberId) -> Option<Arc<Link>> {
        self.peers.lock().get(&member)?.links.iter().rev().find(|link| link.is_usable()).cloned()
    }

    pub(super) async fn get_or_dial(&self, to: &Contact) -> Result<Arc<Link>, Silence> {
        if let Some(link) = self.usable_link(to.member) {
            return Ok(link);
        }
        let address = to.address.as_ref().ok_or_else(|| Silence("its link closed".into()))?;
        let dialling = self.peers.lock().entry(to.member).or_default().dialling.clone();
        let _turn = dialling.lock().await;
        match self.usable_link(to.member) {
            Some(link) => Ok(link),
            None => {
                self.dial(to, address).await.map_err(|error| Silence(format!("{address}: {error}")))
            }
        }
    }

    /// Handles a dialled peer that speaks another protocol, and returns the error to report. A peer
    /// of another protocol refuses the handshake before it shows its certificate. So it is dialled
    /// again as an API client, to learn that it is the member and is alive.
    async fn meet_other_protocol(&self, to: &Contact, address: &str) -> anyhow::Error {
        let cause = format!(
            "does not speak protocol {}, so it has another release; upgrade the older of the two",
            protocol::SPOKEN
        );
        let warning = format!("the agent at {address} {cause}");
        self.peers.lock().entry(to.member).or_default().mismatch.log_if_due(&warning);
        if probe(&self.certificate.current(), to).await.is_ok()
            && let Some(node) = self.node.get().and_then(Weak::upgrade)
        {
            node.peers.handle_other_protocol(to.member);
        }
        anyhow::anyhow!("it {cause}")
    }

    async fn dial(&self, to: &Contact, address: &str) -> anyhow::Result<Arc<Link>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let tls = TlsConnector::from(self.certificate.current().peer_client.clone());
        let stream = tls.connect(ServerName::try_from(MEMBER_NAME)?, socket).await;
        let has_other_protocol = match &stream {
            Ok(stream) => stream.get_ref().1.alpn_protocol().is_none(),
            Err(error) => protocol::is_refusal(error),
        };
        if has_other_protocol {
            return Err(self.meet_other_protocol(to, address).await);
        }
        let stream = stream?;
        anyhow::ensure!(
            digest_of_peer(stream.get_ref().1) == Some(to.key),
            "another agent answers there"
        );
        self.attach(to.member, stream, Mode::Client)
            .ok_or_else(|| anyhow::anyhow!("the agent is stopping"))
    }
}

#[async_trait]
impl Network for Links {
    async fn call(&self, to: &Contact, request: Vec<u8>) -> Result<Vec<u8>, Silence> {
        self.get_or_dial(to).await?.lane.call(request).await
    }

    fn heard_at(&self, peer: MemberId) -> Option<Instant> {
        self.usable_link(peer)?.lane.heard_at()
    }

    fn is_linked(&self, peer: MemberId) -> bool {
        self.usable_link(peer).is_some()
    }

    fn hang_up(&self, peer: MemberId) {
        let peers = self.peers.lock();
        peers.get(&peer).iter().flat_map(|peer| &peer.links).for_each(|link| link.close());
    }

    async fn test_dial(&self, at: &Contact) -> Result<(), Silence> {
        probe(&self.certificate.current(), at).await.map(drop)
    }

    /// Sends gossip on an existing link. It never dials: the node's probes do that for a peer with
    /// no link.
    fn gossip(&self, to: MemberId, message: Vec<u8>) {
        if let Some(link) = self.usable_link(to) {
            link.lane.gossip(message);
        }
    }
}
