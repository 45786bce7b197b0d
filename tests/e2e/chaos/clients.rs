//! Clients that create, update and delete through any agent, and keep what they were told.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use fastrand::Rng;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use shoal_agent::Client;

use super::AGENTS;
use crate::harness::Cluster;

/// Bounds the load at 25 requests a second for each client.
const GAP: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(3);
/// With the four clients, about what fills the fleet.
const VMS_EACH: usize = 10;

pub(super) struct Api {
    urls: [String; 5],
    token: String,
    ca: PathBuf,
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) agent: usize,
    pub(super) method: Method,
    pub(super) name: String,
    pub(super) began: Instant,
    pub(super) ended: Instant,
    /// None if no reply came.
    pub(super) status: Option<u16>,
    pub(super) copies: usize,
    pub(super) reply: Value,
}

struct User<'a> {
    api: &'a Api,
    client: Client,
    rng: Rng,
    history: Vec<Call>,
}

impl Api {
    pub(super) fn of(cluster: &Cluster) -> Self {
        Self {
            urls: AGENTS.map(|name| cluster[name].url()),
            token: cluster.token(),
            ca: cluster.ca().into(),
        }
    }
}

impl Call {
    pub(super) fn is_acknowledged(&self) -> bool {
        matches!(self.status, Some(200 | 201))
    }

    pub(super) fn is_undecided(&self) -> bool {
        self.status.is_none_or(|status| status >= 500)
    }
}

impl User<'_> {
    /// Moves on to another agent until one decides, as the command line does.
    async fn send(&mut self, method: Method, entry: &Value) -> Option<u16> {
        let (name, key) = (entry["name"].as_str().unwrap(), self.rng.u64(..));
        for _ in 0..AGENTS.len() {
            let (agent, began) = (self.rng.usize(..AGENTS.len()), Instant::now());
            let path = if method == Method::POST { String::new() } else { format!("/{name}") };
            let request = Request::builder()
                .method(&method)
                .uri(format!("{}/api/v1/vms{path}", self.api.urls[agent]))
                .header("authorization", format!("Bearer {}", self.api.token))
                .header("idempotency-key", key)
                .body(Full::from(entry.to_string()));
            let exchange = async {
                let (head, body) =
                    self.client.send(request.unwrap(), PATIENCE).await.ok()?.into_parts();
                let copies = head
                    .headers
                    .get("shoal-copies")
                    .and_then(|count| count.to_str().ok()?.parse().ok());
                let reply = serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()?;
                Some((Some(head.status.as_u16()), copies.unwrap_or(0), reply))
            };
            let (status, copies, reply) = exchange.await.unwrap_or_default();
            let (method, name, ended) = (method.clone(), name.into(), Instant::now());
            self.history.push(Call { agent, method, name, began, ended, status, copies, reply });
            if status.is_some_and(|status| status < 500) {
                return status;
            }
        }
        None
    }

    fn entry(&mut self, name: String) -> Value {
        let on_host_lost = if self.rng.bool() { "replace" } else { "wait" };
        let (cpu, at_most_once) = (self.rng.choice([1, 1, 1, 2, 3]), self.rng.u8(..5) == 0);
        json!({ "name": name, "cpu": cpu, "on_host_lost": on_host_lost, "at_most_once": at_most_once })
    }
}

pub(super) fn work(api: &Api, number: u64, rng: Rng, end: Instant) -> Vec<Call> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut user =
        User { api, client: Client::trusting(&api.ca).unwrap(), rng, history: Vec::new() };
    let mut own = Vec::<Value>::new();
    runtime.block_on(async {
        for step in (0..).take_while(|_| Instant::now() < end) {
            tokio::time::sleep(GAP).await;
            // Mostly the newer ones, so that some VMs live through many faults.
            let pick =
                user.rng.usize(..=own.len()).max(user.rng.usize(..=own.len())).saturating_sub(1);
            match user.rng.u8(..20) {
                // A name that the other clients want in this same half minute, and that fits nowhere.
                0 => {
                    let name = format!("shared-{}", (end - Instant::now()).as_secs() / 30);
                    user.send(Method::POST, &json!({ "name": name, "cpu": 999 })).await;
                }
                _ if own.len() < VMS_EACH => {
                    own.push(user.entry(format!("vm-{number}-{step}")));
                    user.send(Method::POST, own.last().unwrap()).await;
                }
                1..12 => {
                    own[pick]["labels"] = json!({ "step": step.to_string() });
                    user.send(Method::PUT, &own[pick]).await;
                }
                _ => {
                    // A miss may be from the wrong side of a partition, so it is tried again later.
                    let status = user.send(Method::DELETE, &own[pick]).await;
                    if status == Some(200) || (status == Some(404) && user.rng.u8(..8) == 0) {
                        own.remove(pick);
                    }
                }
            }
        }
    });
    user.history
}
