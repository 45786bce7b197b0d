//! Unary gRPC calls to flintlockd, over the agent's HTTP/2.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use prost::Message;
use shoal_sdk::agent::http::{Request, Response};
use shoal_sdk::agent::{Fault, secrets};
use shoal_sdk::provider::Error;

use crate::endpoint::Endpoint;

const SERVICE: &str = "microvm.services.api.v1alpha1.MicroVM";
/// The timeout of a call. The daemon is told it too, so that it drops work that nobody waits for.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const QUOTED_CHARS: usize = 400;

/// Why a call did not succeed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The call certainly had no effect.
    Unheard(String),
    /// The daemon answered with an error. Most have the code UNKNOWN, so only the text tells.
    Answered(String),
    /// The call may or may not have taken effect.
    Unclear(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unheard(cause) | Failure::Unclear(cause) => Self::TryAgain(cause),
            Failure::Answered(text) => Self::TryAgain(format!("flintlockd answered: {text}")),
        }
    }
}

pub(crate) fn call<R: Message + Default>(
    endpoint: &Endpoint,
    method: &str,
    message: &impl Message,
) -> Result<R, Failure> {
    let mut request = Request::post(format!("{endpoint}/{SERVICE}/{method}"))
        .http2()
        .timeout(CALL_TIMEOUT)
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("grpc-timeout", format!("{}S", CALL_TIMEOUT.as_secs()))
        .body(frame(message));
    let advice = match secrets::text("token") {
        Ok(token) => {
            let token = token.expose().trim();
            // The token alone, with no user name and no colon.
            let credentials = BASE64_STANDARD.encode(token);
            request = request.header("authorization", format!("Basic {credentials}"));
            let oddity = token_mistake_hint(token);
            format!(
                "flintlockd refused the token{oddity}; make `secrets.token` match its --basic-auth-token"
            )
        }
        Err(Fault::Denied(_)) => {
            "flintlockd wants a token; give the provider secrets.token = { file = \"PATH\" }".into()
        }
        Err(fault) => return Err(Failure::Unheard(fault.to_string())),
    };
    let response = request.send().map_err(|fault| match fault {
        Fault::Denied(cause) => Failure::Unheard(cause),
        Fault::Unreachable(cause) => Failure::Unheard(format!(
            "cannot reach flintlockd: {cause}; check that it runs, and the provider's \
             `settings.endpoint`, `tls` and `proxy`"
        )),
        // In TLS 1.3 a server refuses a client's certificate only after the client has sent.
        fault => Failure::Unclear(format!(
            "flintlockd did not answer: {fault}; if that lasts, see its log, and check that \
             `settings.endpoint` and `tls` match its TLS flags"
        )),
    })?;
    match field(&response, "grpc-status") {
        Some("0") => unframe(&response.body).ok_or_else(|| {
            Failure::Unclear(format!("flintlockd's reply to {method} cannot be read"))
        }),
        Some("16") => Err(Failure::Unheard(advice)),
        Some(code) => Err(Failure::Answered(error_message(&response, code))),
        None => Err(Failure::Unclear(format!(
            "{endpoint} answered with HTTP {} and no gRPC status; check that it is flintlockd's \
             --grpc-endpoint",
            response.status
        ))),
    }
}

/// Names a likely mistake in a saved token. The token is still sent, as the daemon allows any text.
fn token_mistake_hint(token: &str) -> &'static str {
    match token {
        "" => ", which is empty",
        _ if token.contains(['\r', '\n']) => ", which has several lines",
        _ if token.starts_with(['"', '\'']) => ", which is in quotes",
        _ => "",
    }
}

/// Reads a gRPC trailer, or else a header, which is where an error with no message body comes.
fn field<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    let trailer = response.trailers.iter().find(|(key, _)| key == name);
    trailer.map(|(_, value)| value.as_str()).or_else(|| response.header(name))
}

fn error_message(response: &Response, code: &str) -> String {
    let Some(text) = field(response, "grpc-message").filter(|text| !text.is_empty()) else {
        return format!("gRPC status {code}");
    };
    let text = percent_decode_str(text).decode_utf8_lossy();
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(QUOTED_CHARS).collect()
}

/// A byte that says "not compressed", the length, and the message.
pub(crate) fn frame(message: &impl Message) -> Vec<u8> {
    let length = u32::try_from(message.encoded_len()).unwrap_or(u32::MAX);
    [&[0][..], &length.to_be_bytes(), &message.encode_to_vec()].concat()
}

pub(crate) fn unframe<R: Message + Default>(body: &[u8]) -> Option<R> {
    let (length, message) = body.strip_prefix(&[0])?.split_first_chunk()?;
    let is_whole = usize::try_from(u32::from_be_bytes(*length)) == Ok(message.len());
    is_whole.then(|| R::decode(message).ok())?
}
