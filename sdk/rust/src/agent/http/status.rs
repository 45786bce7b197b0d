//! Turns a response's status into a provider's error.

use std::time::{Duration, UNIX_EPOCH};

use super::{Request, Response};
use crate::agent::context;
use crate::agent::secrets::Secret;
use crate::provider::{Delay, Error};

/// How much of a refusal's body its error quotes.
const QUOTED_CHARS: usize = 200;
/// For a 429 that does not say how long to wait.
const RATE_LIMIT_DELAY: Duration = Duration::from_secs(10);
/// A header whose name has one of these is taken to hold a credential.
const CREDENTIAL_WORDS: [&str; 5] = ["auth", "cookie", "key", "secret", "token"];

impl Response {
    /// Passes a 2xx on, and turns any other status into [`Error::TryAgain`], which never costs a
    /// VM. Match on [`status`](Self::status) first where a back end means something by one, as by
    /// a 404 for a VM that is already deleted.
    ///
    /// The error names the request and quotes the start of the body, less the credentials in the
    /// request's headers. The body of a 401 or 407 is not quoted. A [rate limit](Self::retry_after)
    /// pauses the whole provider.
    pub fn error_for_status(self) -> Result<Self, Error> {
        self.error_as(Error::TryAgain)
    }

    /// Like [`error_for_status`](Self::error_for_status), for the request that makes a VM, where a
    /// refusal is final. Never use it on a VM that exists: one stray 400 would fail it for good.
    ///
    /// | Status | Error |
    /// |---|---|
    /// | 400, 422 | [`Error::Invalid`] |
    /// | 401, 403, 407, 408, 409, 423, 425, 429 | [`Error::TryAgain`], since the cause may pass |
    /// | Any other 4xx | [`Error::Failed`] |
    /// | 507 | [`Error::NoRoom`] |
    /// | All else | [`Error::TryAgain`] |
    pub fn error_for_create(self) -> Result<Self, Error> {
        let kind = match self.status {
            400 | 422 => Error::Invalid,
            401 | 403 | 407 | 408 | 409 | 423 | 425 | 429 => Error::TryAgain,
            400..=499 => Error::Failed,
            507 => Error::NoRoom,
            _ => Error::TryAgain,
        };
        self.error_as(kind)
    }

    fn error_as(self, kind: fn(String) -> Error) -> Result<Self, Error> {
        let cause = match self.status {
            200..=299 => return Ok(self),
            // Such a body may repeat the credentials in any form.
            401 | 407 => "; check the provider's credentials".to_owned(),
            _ => self.quote(),
        };
        let cause = format!("{} returned {}{cause}", self.subject, self.status);
        Err(match self.retry_after() {
            Some(delay) => Error::try_again_after(Delay::Backend(delay), cause),
            None => kind(cause),
        })
    }

    /// How long the server wants no requests for: the `Retry-After` of a 429 or 503, or 10 seconds
    /// for a 429 without one.
    pub fn retry_after(&self) -> Option<Duration> {
        let read = |text: &str| match text.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => {
                let then = httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?;
                then.checked_sub(Duration::from_millis(context::now_ms()))
            }
        };
        let asked = self.header("retry-after").and_then(read);
        match self.status {
            429 => asked.or(Some(RATE_LIMIT_DELAY)),
            503 => asked,
            _ => None,
        }
    }

    fn quote(&self) -> String {
        // Before clipping, which could leave half of one.
        let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "[hidden]");
        let text = self.credentials.iter().fold(self.text(), hide);
        let start: String = text.chars().take(QUOTED_CHARS).collect();
        if start.is_empty() { start } else { format!(": {start}") }
    }
}

/// The credentials in a request's headers, without a scheme such as `Bearer`.
pub(super) fn credentials(request: &Request) -> Vec<Secret> {
    let credential = |(name, value): &(String, String)| {
        let name = name.to_ascii_lowercase();
        CREDENTIAL_WORDS.iter().find(|word| name.contains(*word))?;
        value.split_whitespace().last().map(Secret::new)
    };
    request.headers.iter().filter_map(credential).collect()
}
