//! Failure detection by chitchat, carried over the agents' own links.
//!
//! chitchat holds three keys for each agent: its ledger's fingerprint, whether it can place VMs,
//! and its relays. Records are not gossiped, because chitchat forgets a dead agent's keys, keeps
//! all values in memory, and stalls on a large value.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chitchat::transport::{Socket, Transport};
use chitchat::{
    ChitchatConfig, ChitchatHandle, ChitchatId, ChitchatMessage, Deserializable,
    FailureDetectorConfig, Serializable,
};
use shoal_model::MemberId;
use tokio::sync::{Mutex, mpsc};

const ROUND: Duration = Duration::from_secs(1);
/// Each start of an agent gets a new id. A dead id stays in chitchat's digest for half this time.
const GRACE: Duration = Duration::from_secs(15 * 60);
/// The largest message that is accepted, which is twice the largest that chitchat sends.
const MESSAGE_BYTES: usize = 128 << 10;
/// A digest with more ids than this is taken to include ids from members' earlier starts.
const CROWDED_IDS: usize = 500;
/// chitchat panics at about 1,600 ids, so it is restarted once it knows more than this.
const MOST_IDS: usize = 1400;
/// The size of one id in a digest: an empty name, a generation, an address and three counters.
const ID_BYTES: usize = 2 + 8 + 7 + 24;
const FINGERPRINT: &str = "f";
const STALLED: &str = "s";
const RELAYS: &str = "r";

type Sender = Arc<dyn Fn(MemberId, Vec<u8>) + Send + Sync>;
type Inbox = mpsc::Receiver<(SocketAddr, ChitchatMessage)>;

/// The latest gossip about a member, which may have come through other members.
#[derive(Clone, Debug)]
pub struct Pulse {
    /// The member's start generation and heartbeat. The pair keeps rising while the member lives.
    pub beat: (u64, u64),
    pub fingerprint: Option<u64>,
    /// The member cannot place its queued VMs now. This is gossiped because the member's disk may
    /// be too full to write it to the ledger.
    pub is_stalled: bool,
    /// The members that it has links to, if it is outbound only.
    pub relays: Vec<MemberId>,
}

/// One run of chitchat. It stops when dropped.
pub struct Gossip {
    handle: ChitchatHandle,
    inbox: mpsc::Sender<(SocketAddr, ChitchatMessage)>,
}

impl Gossip {
    /// Starts gossiping. `generation` must be higher than in any earlier run. `send` must queue or
    /// drop, never wait.
    pub async fn start(
        me: MemberId,
        generation: u64,
        send: impl Fn(MemberId, Vec<u8>) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let (inbox, received) = mpsc::channel(256);
        let config = ChitchatConfig {
            chitchat_id: ChitchatId::new(String::new(), generation, address_of(me)),
            // TLS has already shown which cluster a peer is in.
            cluster_id: String::new(),
            gossip_interval: ROUND,
            listen_addr: address_of(me),
            seed_nodes: Vec::new(),
            failure_detector_config: FailureDetectorConfig {
                phi_threshold: 8.0,
                sampling_window_size: 100,
                max_interval: 10 * ROUND,
                initial_interval: ROUND,
                dead_node_grace_period: GRACE,
            },
            marked_for_deletion_grace_period: GRACE,
            catchup_callback: None,
            // Without this, each change copies every member's state into a channel that nobody
            // reads.
            extra_liveness_predicate: Some(Box::new(|_| false)),
        };
        let links = Links { send: Arc::new(send), received: Mutex::new(Some(received)) };
        Ok(Self { handle: chitchat::spawn_chitchat(config, Vec::new(), &links).await?, inbox })
    }

    /// Passes a peer's message to chitchat, and returns whether the message is well formed. The
    /// message is dropped if chitchat's inbox is full.
    pub fn handle_message(&self, from: MemberId, bytes: &[u8]) -> bool {
        let thinned = without_earlier_starts(bytes);
        let mut bytes = thinned.as_deref().unwrap_or(bytes);
        // chitchat trusts the lengths in its input, so a malformed message can make it panic.
        let read = move || ChitchatMessage::deserialize(&mut bytes).ok();
        let message = (bytes.len() <= MESSAGE_BYTES).then(|| std::panic::catch_unwind(read).ok());
        let Some(Some(Some(message))) = message else { return false };
        self.inbox.try_send((address_of(from), message)).ok();
        true
    }

    /// Starts an exchange with a peer. chitchat has no seeds, so this is how it meets anyone.
    pub fn meet(&self, peer: MemberId) {
        self.handle.gossip(address_of(peer)).ok();
    }

    /// Whether chitchat has stopped, or knows so many ids that it would soon panic.
    pub async fn is_spent(&self) -> bool {
        self.inbox.is_closed() || self.handle.chitchat().lock().await.node_states().len() > MOST_IDS
    }

    /// Announces how this agent is, and returns the members that seem alive.
    pub async fn exchange(
        &self,
        fingerprint: u64,
        is_stalled: bool,
        relays: &[MemberId],
    ) -> BTreeMap<MemberId, Pulse> {
        let chitchat = self.handle.chitchat();
        let mut chitchat = chitchat.lock().await;
        chitchat.self_node_state().set(FINGERPRINT, format!("{fingerprint:x}"));
        chitchat.self_node_state().set(STALLED, u8::from(is_stalled));
        let relays: Vec<_> = relays.iter().map(MemberId::to_string).collect();
        chitchat.self_node_state().set(RELAYS, relays.join(" "));
        let mut live: Vec<_> = chitchat.live_nodes().collect();
        // A restarted agent is listed twice for a while, and the newer must win.
        live.sort_by_key(|id| id.generation_id);
        let announced = |id: &ChitchatId| {
            let state = chitchat.node_state(id)?;
            let fingerprint =
                state.get(FINGERPRINT).and_then(|text| u64::from_str_radix(text, 16).ok());
            let beat = (id.generation_id, state.heartbeat().into());
            let is_stalled = state.get(STALLED) == Some("1");
            let relays = state.get(RELAYS).unwrap_or_default().split_whitespace();
            let relays = relays.filter_map(|id| id.parse().ok()).collect();
            let pulse = Pulse { beat, fingerprint, is_stalled, relays };
            Some((member_at(id.gossip_advertise_addr)?, pulse))
        };
        live.into_iter().filter_map(announced).collect()
    }
}

impl Drop for Gossip {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

/// Trims a crowded digest to each member's latest id, or returns `None` for any other message. A
/// newly started agent restarts the grace period of every id that it hears of, so two agents that
/// keep restarting would otherwise pass each other ever more ids.
fn without_earlier_starts(message: &[u8]) -> Option<Vec<u8>> {
    // The fourth byte is the kind, and only the first two kinds begin with a digest.
    let [_, _, _, 0 | 1, low, high, rest @ ..] = message else { return None };
    let count =
        Some(usize::from(u16::from_le_bytes([*low, *high]))).filter(|it| *it > CROWDED_IDS)?;
    let (ids, rest) = rest.split_at_checked(count * ID_BYTES)?;
    let mut ids = Vec::from_iter(ids.chunks(ID_BYTES));
    ids.sort_by_key(|id| u64::from_le_bytes(std::array::from_fn(|at| id[2 + at])));
    let latest: BTreeMap<_, _> = ids.into_iter().map(|id| (&id[10..17], id)).collect();
    let count = u16::try_from(latest.len()).ok()?.to_le_bytes();
    Some([&message[..4], &count, &Vec::from_iter(latest.into_values()).concat(), rest].concat())
}

/// Spells a member's id as a socket address, since chitchat knows peers by address. The address is
/// never dialled.
fn address_of(MemberId([a, b, c, d, high, low]): MemberId) -> SocketAddr {
    SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low])).into()
}

fn member_at(alias: SocketAddr) -> Option<MemberId> {
    let SocketAddr::V4(alias) = alias else { return None };
    let ([a, b, c, d], [high, low]) = (alias.ip().octets(), alias.port().to_be_bytes());
    Some(MemberId([a, b, c, d, high, low]))
}

/// chitchat's transport, which sends its messages over the agents' own links.
struct Links {
    send: Sender,
    received: Mutex<Option<Inbox>>,
}

#[async_trait]
impl Transport for Links {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        let received = self.received.lock().await.take();
        let received = received.ok_or_else(|| anyhow::anyhow!("the transport was opened twice"))?;
        Ok(Box::new(OpenLinks { send: self.send.clone(), received }))
    }
}

struct OpenLinks {
    send: Sender,
    received: Inbox,
}

#[async_trait]
impl Socket for OpenLinks {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if let Some(member) = member_at(to) {
            (self.send)(member, message.serialize_to_vec());
        }
        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        self.received.recv().await.ok_or_else(|| anyhow::anyhow!("gossip has stopped"))
    }
}
