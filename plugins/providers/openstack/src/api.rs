//! Calls OpenStack's services: the token and its renewal, paging, and what a refusal means.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use shoal_sdk::agent::Fault;
use shoal_sdk::agent::http::{Request, Response};
use shoal_sdk::agent::secrets::Secret;
use shoal_sdk::provider::{Delay, Error, Result};

use crate::OpenStack;
use crate::session::Session;

pub(crate) const TOKEN: &str = "x-auth-token";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(25);
const QUOTED_CHARS: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Nova,
    Glance,
    Neutron,
    Cinder,
}

/// Why a request has no reply.
pub(crate) struct NoReply {
    pub(crate) error: Error,
    pub(crate) may_have_arrived: bool,
    is_denied: bool,
}

impl NoReply {
    /// Turns a denied list into an empty one, since shoal made nothing at a service it may not
    /// call.
    pub(crate) fn unless_denied<T>(self) -> Result<Vec<T>> {
        if self.is_denied { Ok(Vec::new()) } else { Err(self.error) }
    }
}

impl From<Error> for NoReply {
    fn from(error: Error) -> Self {
        Self { error, may_have_arrived: false, is_denied: false }
    }
}

impl From<NoReply> for Error {
    fn from(failure: NoReply) -> Self {
        failure.error
    }
}

impl From<Fault> for NoReply {
    fn from(fault: Fault) -> Self {
        let may_have_arrived = !matches!(fault, Fault::Denied(_) | Fault::Unreachable(_));
        let is_denied = matches!(fault, Fault::Denied(_));
        Self { error: fault.into(), may_have_arrived, is_denied }
    }
}

pub(crate) struct Api<'a> {
    settings: &'a OpenStack,
    session: RefCell<Session>,
}

impl<'a> Api<'a> {
    pub(crate) fn open(settings: &'a OpenStack) -> Result<Self> {
        Ok(Self { settings, session: RefCell::new(Session::get(settings, None)?) })
    }

    pub(crate) fn session(&self) -> Session {
        self.session.borrow().clone()
    }

    /// Builds a request that names no microversion.
    pub(crate) fn bare_request(&self, service: Service, method: &str, path: &str) -> Request {
        Request::new(method, format!("{}{path}", self.session.borrow().url(service)))
    }

    pub(crate) fn request(&self, service: Service, method: &str, path: &str) -> Request {
        let request = self.bare_request(service, method, path);
        if service != Service::Nova {
            return request;
        }
        let minor = self.session.borrow().microversion;
        request.header("openstack-api-version", format!("compute 2.{minor}"))
    }

    /// Sends a request with the session's token. A 401 comes before any effect, so the request can
    /// be sent again with a new token.
    pub(crate) fn send(&self, service: Service, request: Request) -> Result<Reply, NoReply> {
        let name = match service {
            Service::Nova => "Nova",
            Service::Glance => "Glance",
            Service::Neutron => "Neutron",
            Service::Cinder => "Cinder",
        };
        let attempt =
            |token: &Secret| Reply::to(request.clone().header(TOKEN, token.expose()), name);
        let token = self.session.borrow().token.clone();
        let reply = attempt(&token)?;
        if reply.status() != 401 {
            return Ok(reply);
        }
        self.session.replace(Session::get(self.settings, Some(&token))?);
        Ok(attempt(&self.session.borrow().token)?)
    }

    /// Sends a request with no body.
    pub(crate) fn call(&self, service: Service, method: &str, path: &str) -> Result<Reply> {
        Ok(self.send(service, self.request(service, method, path))?)
    }

    /// Sends Nova a POST.
    pub(crate) fn post(&self, path: &str, body: &Value) -> Result<Reply, NoReply> {
        self.send(Service::Nova, self.request(Service::Nova, "POST", path).json(body)?)
    }

    pub(crate) fn all<T: DeserializeOwned>(
        &self,
        service: Service,
        list: (&str, &str),
        query: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        Ok(self.pages(service, list, query)?)
    }

    /// Every page of a list. A `next` link only shows that there is more: behind a proxy it often
    /// has an address that the token should not go to.
    pub(crate) fn pages<T: DeserializeOwned>(
        &self,
        service: Service,
        (path, key): (&str, &str),
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, NoReply> {
        let bare = self.request(service, "GET", path);
        let first = query.iter().fold(bare, |request, (name, value)| request.query(name, value));
        let (mut items, mut request, mut seen) = (Vec::new(), first.clone(), HashSet::new());
        loop {
            let page: Value = self.send(service, request.clone())?.ok()?.json()?;
            // Nova lists a server on two pages if it is scheduled between them.
            let ids = page[key].as_array().into_iter().flatten().map(|item| item["id"].as_str());
            let mut is_new = |id: Option<&str>| id.is_none_or(|id| seen.insert(id.to_owned()));
            let listed = parse_field::<Vec<T>>(&page, key)?.into_iter().zip(ids);
            items.extend(listed.filter(|(_, id)| is_new(*id)).map(|(item, _)| item));
            let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
            let has_more = page["next"].is_string() || links.any(|link| link["rel"] == "next");
            let last = page[key].as_array().and_then(|page| page.last()?["id"].as_str());
            let Some(marker) = last.filter(|_| has_more) else { return Ok(items) };
            let next = first.clone().query("marker", marker);
            if std::mem::replace(&mut request, next) == request {
                return Err(Error::try_again(format!("the list of {key} repeats a page")).into());
            }
        }
    }
}

fn parse_field<T: DeserializeOwned>(body: &Value, key: &str) -> Result<T> {
    // serde's message would quote the value.
    T::deserialize(&body[key]).map_err(|_| {
        Error::try_again(format!(
            "the cloud's reply has no `{key}` of the usual form; check the endpoints in \
             the credentials and in the catalog"
        ))
    })
}

pub(crate) struct Reply {
    service: &'static str,
    response: Response,
    /// What the request held that a refusal must not repeat.
    secrets: Vec<Secret>,
}

impl Reply {
    pub(crate) fn to(request: Request, service: &'static str) -> Result<Self, Fault> {
        let request = request.header("accept", "application/json").timeout(REQUEST_TIMEOUT);
        let response = request.send()?;
        let mut secrets = Vec::new();
        if response.status >= 300 {
            let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let identity = &body["auth"]["identity"];
            let in_body = [
                &identity["password"]["user"]["password"],
                &identity["application_credential"]["secret"],
                &body["server"]["user_data"],
            ];
            let tokens = request.headers.iter().filter(|(name, _)| name == TOKEN);
            secrets.extend(tokens.map(|(_, token)| Secret::new(token)));
            secrets.extend(in_body.into_iter().filter_map(Value::as_str).map(Secret::new));
        }
        Ok(Self { service, response, secrets })
    }

    pub(crate) fn status(&self) -> u16 {
        self.response.status
    }

    pub(crate) fn ok(self) -> Result<Self> {
        match self.status() {
            200..=299 => Ok(self),
            _ => Err(self.error()),
        }
    }

    /// Checks the reply to a delete, for which "already gone" is success.
    pub(crate) fn ok_or_gone(self) -> Result<()> {
        if self.is_gone() { Ok(()) } else { self.ok().map(drop) }
    }

    /// The error for a refusal that may be temporary. A rate limit pauses the whole remote.
    pub(crate) fn error(&self) -> Error {
        match self.response.retry_after() {
            Some(delay) => Error::try_again_after(Delay::Backend(delay), self.cause()),
            None => Error::TryAgain(self.cause()),
        }
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(self.response.json()?)
    }

    pub(crate) fn field<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        parse_field(&self.json()?, key)
    }

    pub(crate) fn token(&self) -> Result<Secret> {
        let missing = || Error::try_again("the login gave no token; check `auth.auth_url`");
        self.response.header("x-subject-token").map(Secret::new).ok_or_else(missing)
    }

    /// Whether the service itself answered 404. A proxy's 404 lacks the service's own `key`.
    pub(crate) fn is_not_found(&self, key: &str) -> bool {
        self.status() == 404 && self.field::<Value>(key).is_ok_and(|fault| fault.is_object())
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.is_not_found("itemNotFound") || self.is_not_found("NeutronError")
    }

    /// The service's own words.
    pub(crate) fn message(&self) -> String {
        let body: Value = self.response.json().unwrap_or_default();
        let inner = || body.as_object()?.values().next()?["message"].as_str();
        let text = body["message"].as_str().or_else(inner).map(String::from);
        let mut text = text.unwrap_or_else(|| self.response.text());
        // A refusal by a schema goes on to quote the request.
        text.truncate(text.find(" Value: ").unwrap_or(text.len()));
        let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "[hidden]");
        one_line(&self.secrets.iter().fold(text, hide).replace("<br />", " "))
    }

    /// Describes a refusal in the same words each time, since a changed message goes to every peer.
    pub(crate) fn cause(&self) -> String {
        format!("{} answered {}: {}", self.service, self.status(), self.message())
    }

    /// Describes a refusal that is final, with the id that the cloud's operator will ask for.
    pub(crate) fn traceable_cause(&self) -> String {
        match self.response.header("x-openstack-request-id") {
            Some(id) => format!("{} ({id})", self.cause()),
            None => self.cause(),
        }
    }
}

pub(crate) fn one_line(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    line.trim_end_matches('.').chars().take(QUOTED_CHARS).collect()
}

pub(crate) fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
