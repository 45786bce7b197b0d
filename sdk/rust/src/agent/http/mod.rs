//! HTTP to `allow.origins`. The agent holds the TLS keys and the proxy.
//!
//! ```
//! use shoal_sdk::agent::{http, secrets};
//! # let agent = shoal_sdk::testing::Agent::new();
//! # agent.secret("token", "sesame");
//! # agent.http("POST", "https://api.example/servers", 201, r#"{ "id": 7 }"#);
//!
//! #[derive(serde::Deserialize)]
//! struct Server {
//!     id: u64,
//! }
//!
//! let server: Server = http::Request::post("https://api.example/servers")
//!     .bearer(&secrets::text("token")?)
//!     .json(&shoal_sdk::json!({ "name": "db" }))?
//!     .send()?
//!     .error_for_create()?
//!     .json()?;
//! # assert_eq!(server.id, 7);
//! # Ok::<(), shoal_sdk::provider::Error>(())
//! ```

mod status;

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fault;
use super::secrets::Secret;
use crate::{imports, parse};

/// A request. Its timeout is 30 seconds unless set.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// An absolute `http` or `https` URL.
    pub url: String,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// The whole body.
    pub body: Vec<u8>,
    /// Whether to speak only HTTP/2.
    pub http2: bool,
    /// How long the whole exchange may take.
    pub timeout: Duration,
}

impl Request {
    /// A request with any method.
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        let (method, url, timeout) = (method.into(), url.into(), Duration::from_secs(30));
        Self { method, url, headers: Vec::new(), body: Vec::new(), http2: false, timeout }
    }

    /// A `GET`.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    /// A `POST`.
    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    /// A `PUT`.
    pub fn put(url: impl Into<String>) -> Self {
        Self::new("PUT", url)
    }

    /// A `DELETE`.
    pub fn delete(url: impl Into<String>) -> Self {
        Self::new("DELETE", url)
    }

    /// Adds a parameter to the URL's query, escaping it.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{joint}{}={}", escape(name), escape(value));
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Adds `authorization: Bearer TOKEN`.
    pub fn bearer(self, token: &Secret) -> Self {
        self.header("authorization", format!("Bearer {}", token.expose()))
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets a JSON body, and `content-type` unless the request has one.
    pub fn json(mut self, body: &(impl Serialize + ?Sized)) -> Result<Self, Fault> {
        self.body = serde_json::to_vec(body).map_err(|error| {
            Fault::Malformed(format!("{}: the body cannot be JSON: {error}", self.subject()))
        })?;
        Ok(match find(&self.headers, "content-type") {
            Some(_) => self,
            None => self.header("content-type", "application/json"),
        })
    }

    /// Speaks only HTTP/2, even without TLS, as gRPC needs.
    pub fn http2(self) -> Self {
        Self { http2: true, ..self }
    }

    /// Gives up after this long. The deadline of the provider's call applies too.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends it, and returns the response whatever its status. Redirects are not followed.
    pub fn send(&self) -> Result<Response, Fault> {
        let (subject, credentials) = (self.subject(), status::credentials(self));
        Ok(Response { subject, credentials, ..imports::send(self)? })
    }

    pub(crate) fn subject(&self) -> String {
        format!("{} {}", self.method, public_part(&self.url))
    }
}

/// Leaves out the query, the body and the headers' values, which may be secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("to", &self.subject())
            .field("headers", &super::names(&self.headers))
            .finish_non_exhaustive()
    }
}

/// A response.
#[derive(Clone)]
#[non_exhaustive]
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// Names in lower case, and values.
    pub headers: Vec<(String, String)>,
    /// The whole body. More than 16 MiB is a fault.
    pub body: Vec<u8>,
    /// Headers that followed the body.
    pub trailers: Vec<(String, String)>,
    /// The request, for errors.
    pub(crate) subject: String,
    /// What the request proved itself with, to keep out of errors.
    pub(crate) credentials: Vec<Secret>,
}

impl Response {
    /// The first value of a header, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// The body, without surrounding white space.
    pub fn text(&self) -> String {
        parse::text(&self.body)
    }

    /// The body, read as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        parse::json("body", &self.body).map_err(|cause| {
            Fault::Malformed(format!("{} returned something unexpected: {cause}", self.subject))
        })
    }
}

/// Leaves out the body and the headers' values, which may be secret.
impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status)
            .field("headers", &super::names(&self.headers))
            .finish_non_exhaustive()
    }
}

fn find<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

fn escape(text: &str) -> String {
    let one = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(one).collect()
}

/// A URL without its user, password and query.
pub(super) fn public_part(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}
