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
const TIMEOUT: Duration = Duration::from_secs(3);
/// With the four clients, this fills the fleet when a host or two are away.
const VMS_EACH: usize = 7;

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
    /// The status, the number of copies and the body. None if no whole reply came.
    async fn exchange(
        &self,
        agent: usize,
        (method, path): (&Method, &str),
        key: u64,
        body: &Value,
    ) -> Option<(Option<u16>, usize, Value)> {
        let takes_body = [Method::POST, Method::PUT].contains(method);
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1/vms{path}", self.api.urls[agent]))
            .header("authorization", format!("Bearer {}", self.api.token))
            .header("idempotency-key", key)
            .body(if takes_body { Full::from(body.to_string()) } else { Full::default() });
        let (head, body) = self.client.send(request.unwrap(), TIMEOUT).await.ok()?.into_parts();
        let copies =
            head.headers.get("shoal-copies").and_then(|count| count.to_str().ok()?.parse().ok());
        let reply = serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()?;
        Some((Some(head.status.as_u16()), copies.unwrap_or(0), reply))
    }

    /// Moves on to another agent until one decides, as the command line does.
    async fn send(&mut self, method: Method, entry: &Value) {
        let (name, key) = (entry["name"].as_str().unwrap(), self.rng.u64(..));
        let path = if method == Method::POST { String::new() } else { format!("/{name}") };
        for _ in 0..AGENTS.len() {
            let (agent, began) = (self.rng.usize(..AGENTS.len()), Instant::now());
            let (status, copies, reply) =
                self.exchange(agent, (&method, &path), key, entry).await.unwrap_or_default();
            let given = name.split(".conflict-").next().unwrap().into();
            let (method, ended) = (method.clone(), Instant::now());
            self.history.push(Call {
                agent,
                method,
                name: given,
                began,
                ended,
                status,
                copies,
                reply,
            });
            if status.is_some_and(|status| status < 500) {
                return;
            }
        }
    }

    /// Deletes this client's VMs that a partition made twice, or hid from their delete. They would
    /// otherwise fill the fleet, and nothing more would be placed.
    async fn tidy(&mut self, prefix: &str, own: &[Value]) {
        let agent = self.rng.usize(..AGENTS.len());
        let Some((.., page)) = self.exchange(agent, (&Method::GET, ""), 0, &Value::Null).await
        else {
            return;
        };
        for vm in page["items"].as_array().into_iter().flatten() {
            let is_stray = !own.iter().any(|entry| entry["name"] == vm["name"]);
            if vm["name"].as_str().unwrap().starts_with(prefix)
                && is_stray
                && vm["status"]["phase"] != "deleting"
            {
                self.send(Method::DELETE, &json!({ "name": vm["name"] })).await;
            }
        }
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
                1 => user.tidy(&format!("vm-{number}-"), &own).await,
                _ if own.len() < VMS_EACH => {
                    own.push(user.entry(format!("vm-{number}-{step}")));
                    user.send(Method::POST, own.last().unwrap()).await;
                }
                2..12 => {
                    own[pick]["labels"] = json!({ "step": step.to_string() });
                    user.send(Method::PUT, &own[pick]).await;
                }
                _ => user.send(Method::DELETE, &own.remove(pick)).await,
            }
        }
    });
    user.history
}
