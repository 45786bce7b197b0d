//! Makes a call to a peer, and tells a slow peer from one that has stopped.
//!
//! A call that takes long is checked on with a ping, which touches no disk. So a slow peer is
//! waited for and a frozen one is not, and agents under load still agree on who is in sight.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use shoal_cluster::kinds::Departure;
use shoal_model::MemberId;
use tokio::time::{sleep, timeout};

use super::Peers;
use super::messages::{Request, Response, encode};
use crate::error::{Halt, Result};
use crate::runtime::instant;
use crate::world::{Contact, Silence};

const PING_AFTER: Duration = Duration::from_millis(200);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// These two apply instead while a placement waits and the cluster can spare the peer.
const URGENT_PING_AFTER: Duration = Duration::from_millis(40);
const URGENT_PING_TIMEOUT: Duration = Duration::from_millis(140);
const NO_ANSWER: &str = "it does not answer";

impl Peers {
    /// Asks a member, which may be this agent. A peer that does not answer drops out of sight.
    pub(crate) async fn call(
        self: &Arc<Self>,
        to: MemberId,
        request: Request,
    ) -> Result<Response, Silence> {
        let limit = request.time_limit();
        let answer = async {
            if to == self.rt.me {
                return Ok(self.serve(to, request).await);
            }
            // A routed call is watched at each hop instead.
            let is_routed = self.is_routed(to);
            let outcome = tokio::select! {
                biased;
                outcome = self.exchange(to, &request) => outcome,
                silence = self.watch_link(to, request.holds_up_placing()), if !is_routed => Err(silence),
            };
            outcome.inspect_err(|silence| self.lose_sight(to, &silence.0))
        };
        match timeout(limit, answer).await.map_err(|_| Silence("it took too long".into()))?? {
            Response::Failed(cause) => Err(Silence(cause)),
            response => Ok(response),
        }
    }

    /// Like [`call`](Self::call), but a member that is out of sight is not waited for.
    pub(crate) async fn call_if_in_sight(
        self: &Arc<Self>,
        to: MemberId,
        request: Request,
    ) -> Option<Response> {
        if self.sees(to) { self.call(to, request).await.ok() } else { None }
    }

    /// The answers of the members in sight, this agent among them.
    pub(crate) async fn call_everyone(
        self: &Arc<Self>,
        request: Request,
    ) -> Vec<(MemberId, Response)> {
        let agents = self.view().in_sight();
        let ask = async |agent| Some((agent, self.call(agent, request.clone()).await.ok()?));
        join_all(agents.into_iter().map(&ask)).await.into_iter().flatten().collect()
    }

    /// Whether a member is there now, whatever was last seen of it.
    pub(crate) async fn answers(self: &Arc<Self>, member: MemberId) -> bool {
        self.call(member, Request::Run).await.is_ok()
    }

    /// Sends a request to a contact that need not be a member, and changes nobody's sight.
    pub(crate) async fn call_contact(
        &self,
        limit: Duration,
        contact: &Contact,
        request: &Request,
    ) -> Option<Response> {
        let reply = timeout(limit, self.network.call(contact, encode(request))).await.ok()?.ok()?;
        serde_json::from_slice(&reply).ok()
    }

    /// A call with no pings beside it, whose failure leaves the peer in sight.
    pub(crate) async fn exchange_within(
        self: &Arc<Self>,
        limit: Duration,
        to: MemberId,
        request: &Request,
    ) -> Result<Response, Silence> {
        answer_within(limit, self.exchange(to, request)).await
    }

    async fn exchange(
        self: &Arc<Self>,
        to: MemberId,
        request: &Request,
    ) -> Result<Response, Silence> {
        let contact = self.link_to(to)?;
        if !self.is_routed(to) {
            return self.exchange_on_link(&contact, request).await;
        }
        let send = |request: &Request| self.send_routed(self.wrap_for_relay(to, request));
        Box::pin(self.exchange_by(request, send)).await
    }

    pub(super) async fn exchange_on_link(
        &self,
        to: &Contact,
        request: &Request,
    ) -> Result<Response, Silence> {
        let began = instant();
        let send = |request: &Request| self.send_on_link(to, encode(request));
        let response = self.exchange_by(request, send).await?;
        if request.holds_up_placing() || matches!(request, Request::Ping | Request::Hello) {
            self.with_route(to.member, |route| route.note_round_trip(instant() - began));
        }
        Ok(response)
    }

    pub(super) async fn send_on_link(
        &self,
        to: &Contact,
        request: Vec<u8>,
    ) -> Result<Vec<u8>, Silence> {
        let (reply, now) = (self.network.call(to, request).await?, instant());
        self.membership.write().handle_answer(to.member, now);
        self.with_route(to.member, |route| route.link_answered_at = Some(now));
        Ok(reply)
    }

    /// Sends a request, and introduces this agent if the peer turns out not to know it.
    async fn exchange_by<F: Future<Output = Result<Vec<u8>, Silence>>>(
        &self,
        request: &Request,
        send: impl Fn(&Request) -> F,
    ) -> Result<Response, Silence> {
        let mut response = serde_json::from_slice(&send(request).await?);
        if let Ok(Response::Stranger) = response
            && let Ok(introduction) = Box::pin(self.introduction()).await
            && let Ok(Response::Done) = serde_json::from_slice(&send(&introduction).await?)
        {
            response = serde_json::from_slice(&send(request).await?);
        }
        match response {
            Ok(Response::Stranger) => Err(Silence("it does not know this agent".into())),
            Ok(Response::Starting) => Err(Silence("it is still starting".into())),
            Ok(Response::Departed(record)) => {
                let forgotten = record.read().is_none_or(|left: Departure| left.forgotten);
                // With the record on disk, the agent stays stopped when no peer is there to tell
                // it.
                Box::pin(self.ledger.merge(vec![record])).await.ok();
                Err(Silence(self.rt.halt(Halt::of_departure(forgotten)).to_string()))
            }
            Ok(response) => Ok(response),
            Err(_) => Ok(Response::Failed("its answer is not understood by this release".into())),
        }
    }

    /// Returns once the peer has stopped answering altogether on its link to this agent.
    pub(super) async fn watch_link(self: &Arc<Self>, peer: MemberId, is_urgent: bool) -> Silence {
        let interval = if is_urgent { URGENT_PING_AFTER } else { PING_AFTER };
        loop {
            let since = instant();
            sleep(interval).await;
            let has_answered = || {
                let answered_at = match self.is_routed(peer) {
                    true => self.with_route(peer, |route| route.link_answered_at),
                    false => self.membership.read().answered_at(peer),
                };
                answered_at >= Some(since)
            };
            if has_answered() {
                continue;
            }
            let is_silent =
                || !has_answered() && self.network.heard_at(peer) < Some(since + interval);
            let ping = async { self.exchange_on_link(&self.link_to(peer)?, &Request::Ping).await };
            tokio::select! {
                biased;
                outcome = Box::pin(answer_within(PING_AFTER + PING_TIMEOUT - interval, ping)) => {
                    if let Some(silence) = outcome.err().filter(|_| is_silent()) {
                        return silence;
                    }
                }
                Some(silence) = self.drop_early(peer, is_silent), if is_urgent => return silence,
            }
        }
    }

    /// Drops a peer from sight if it is still silent after the urgent timeout. The condition is
    /// checked again at the end, so an agent whose own network has stalled drops only a minority.
    async fn drop_early(
        self: &Arc<Self>,
        peer: MemberId,
        is_silent: impl Fn() -> bool,
    ) -> Option<Silence> {
        sleep(self.urgent_timeout(peer)?).await;
        let silence = is_silent().then(|| Silence(NO_ANSWER.into()))?;
        self.urgent_timeout(peer)?;
        self.lose_sight(peer, &silence.0);
        Some(silence)
    }

    /// How long a ping may take before a placement goes on without the peer. None unless most
    /// listeners would still be in sight, since otherwise a slow peer is worth waiting for.
    fn urgent_timeout(&self, peer: MemberId) -> Option<Duration> {
        let view = self.view();
        let (seen, all) = view.count_listeners();
        let others = seen.saturating_sub(view.sees(peer).into());
        let round_trip = self.with_route(peer, |route| route.round_trip)?;
        (others * 2 > all && view.index.fleet.listens(peer))
            .then(|| PING_TIMEOUT.min(URGENT_PING_TIMEOUT + 4 * round_trip))
    }
}

pub(super) async fn answer_within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Silence>>,
) -> Result<T, Silence> {
    timeout(limit, call).await.map_err(|_| Silence(NO_ANSWER.into()))?
}
