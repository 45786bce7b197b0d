//! Sends a request to whichever of the lender's agents answers.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use shoal_sdk::agent::http::{Request, Response};
use shoal_sdk::agent::{Fault, cache, context, secrets};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::Peer;

/// How long one agent has before the next is asked.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(8);
/// The time for trying all the lender's agents. Two such calls must fit in one step's limit.
const BUDGET: Duration = Duration::from_secs(25);
const FAVOURITE: &str = "endpoint";
const FAVOURED_FOR: Duration = Duration::from_secs(3600);

pub(crate) struct Call {
    method: &'static str,
    path: String,
    query: Option<(&'static str, String)>,
    body: Option<Value>,
    budget: Duration,
}

/// What the lender has decided. Only its own word counts, since a proxy may answer 404 too.
pub(crate) enum Reply {
    Done(Response),
    NoSuchVm,
    NoRoom(String),
    Invalid(String),
    /// The offer has ended, and its VMs with it.
    Gone(String),
}

#[derive(Default, Deserialize)]
struct Problem {
    #[serde(rename = "type")]
    kind: String,
    detail: String,
}

impl Call {
    pub(crate) fn new(method: &'static str, path: &str) -> Self {
        Self { method, path: path.into(), query: None, body: None, budget: BUDGET }
    }

    /// A call whose path names this cluster and host as the borrower.
    pub(crate) fn of_host(method: &'static str, rest: &str) -> Self {
        Self::new(method, &format!("/{}:{}{rest}", context::cluster_id(), context::host_name()))
    }

    pub(crate) fn on(vm: &Vm, method: &'static str, rest: &str) -> Self {
        Self::of_host(method, &format!("/vms/{}{rest}", vm.uid))
    }

    pub(crate) fn query(self, name: &'static str, value: Option<String>) -> Self {
        Self { query: value.map(|value| (name, value)), ..self }
    }

    pub(crate) fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    pub(crate) fn within(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    fn request(&self, endpoint: &str) -> Result<Request, Fault> {
        let url = format!("{}/api/v1/loan{}", endpoint.trim_end_matches('/'), self.path);
        let mut request = Request::new(self.method, url).bearer(&secrets::text("token")?);
        if let Some((name, value)) = &self.query {
            request = request.query(name, value);
        }
        self.body.iter().try_fold(request, Request::json)
    }
}

impl Reply {
    /// The response of a success. Every refusal becomes `TryAgain`, so that no refusal costs a VM.
    pub(crate) fn done(self) -> Result<Response> {
        match self {
            Self::Done(response) => Ok(response),
            Self::NoSuchVm => Err(Error::try_again("the lender does not have the VM")),
            Self::NoRoom(why) | Self::Invalid(why) | Self::Gone(why) => Err(Error::TryAgain(why)),
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(self) -> Result<T> {
        Ok(self.done()?.json()?)
    }

    /// Turns a refusal into a final error, as suits a VM that does not exist yet.
    pub(crate) fn for_create(self) -> Result<Self> {
        match self {
            Self::NoRoom(why) | Self::Gone(why) => Err(Error::NoRoom(why)),
            Self::Invalid(why) => Err(Error::Invalid(why)),
            reply => Ok(reply),
        }
    }

    fn of(response: Response) -> Result<Self, String> {
        if (200..300).contains(&response.status) {
            return Ok(Self::Done(response));
        }
        let Problem { kind, detail } = response.json().unwrap_or_default();
        match kind.strip_prefix("urn:shoal:problem:") {
            Some("not-found") => Ok(Self::NoSuchVm),
            Some("no-room") => Ok(Self::NoRoom(detail)),
            Some("invalid") => Ok(Self::Invalid(detail)),
            Some("gone") => Ok(Self::Gone(detail)),
            Some(_) => Err(detail),
            None => Err(format!("it answered {}, and is not a shoal agent", response.status)),
        }
    }
}

impl Peer {
    /// The endpoints, from the one that last answered.
    fn in_turn(&self) -> impl Iterator<Item = (usize, &String)> {
        let first = cache::get::<usize>(FAVOURITE).unwrap_or(0);
        self.endpoints.iter().enumerate().cycle().skip(first).take(self.endpoints.len())
    }

    /// A request for the agent to send itself.
    pub(crate) fn request(&self, call: &Call) -> Result<Request> {
        let endpoint = self.in_turn().next().map_or("", |(_, endpoint)| endpoint);
        Ok(call.request(endpoint)?)
    }

    pub(crate) fn send(&self, call: Call) -> Result<Reply> {
        self.send_noting(call, &mut false)
    }

    /// Sends the call, and sets `is_in_doubt` if some agent may have acted on the request without
    /// saying so.
    pub(crate) fn send_noting(&self, call: Call, is_in_doubt: &mut bool) -> Result<Reply> {
        let (began, mut faults) = (context::now_ms(), Vec::new());
        for (at, endpoint) in self.in_turn() {
            let spent = Duration::from_millis(context::now_ms().saturating_sub(began));
            let left = call.budget.saturating_sub(spent);
            if left.is_zero() {
                break;
            }
            let outcome = call.request(endpoint)?.timeout(left.min(ATTEMPT_TIMEOUT)).send();
            *is_in_doubt |= match &outcome {
                Ok(response) => response.status >= 500,
                Err(fault) => matches!(fault, Fault::Io(_)),
            };
            match outcome.map_err(|fault| fault.to_string()).and_then(Reply::of) {
                Ok(reply) => {
                    cache::set(FAVOURITE, &at, FAVOURED_FOR);
                    return Ok(reply);
                }
                // Start later calls at the next agent, even if this call has no time left to try
                // it.
                Err(cause) => {
                    cache::set(FAVOURITE, &((at + 1) % self.endpoints.len()), FAVOURED_FOR);
                    faults.push(cause);
                }
            }
        }
        // Sort, so that the message does not depend on the order of tries. A changed message is
        // sent to the whole cluster.
        faults.sort();
        faults.dedup();
        Err(Error::try_again(format!("no agent of the lender served it: {}", faults.join("; "))))
    }
}
