//! `ETag` and `If-Match`. An object's tag is its generation.

use axum::extract::{FromRequestParts, Request};
use axum::middleware::Next;
use axum::response::Response;
use http::HeaderName;
use http::header::{ETAG, IF_MATCH};
use http::request::Parts;
use shoal_node::IfMatch;

use super::reply::{Failure, Reply};

pub(super) fn etag(generation: u64) -> [(HeaderName, String); 1] {
    [(ETAG, format!("\"{generation}\""))]
}

/// A request's `If-Match`, if it has one.
pub(super) struct Precondition(pub(super) Option<IfMatch>);

impl<S: Send + Sync> FromRequestParts<S> for Precondition {
    type Rejection = Failure;

    /// Parses `If-Match`. A header that cannot be read is refused, since passing over it would make
    /// the change blindly.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let values = Vec::from_iter(parts.headers.get_all(IF_MATCH));
        let wanted = match values[..] {
            [] => return Ok(Self(None)),
            [value] if value == "*" => Some(IfMatch::Any),
            [value] => value
                .to_str()
                .ok()
                .and_then(|text| text.trim_matches('"').parse().ok().map(IfMatch::Generation)),
            _ => None,
        };
        let cause = "If-Match takes one generation, as in `If-Match: \"3\"`, or `*`; \
                     send the ETag of a read";
        wanted.map(|wanted| Self(Some(wanted))).ok_or_else(|| Failure::bad_request(cause))
    }
}

/// Refuses a request that has `If-Match`, on a route that would make its change whatever the header
/// says.
pub(super) async fn refuse(request: Request, next: Next) -> Reply<Response> {
    if request.headers().contains_key(IF_MATCH) {
        return Err(Failure::bad_request("this route does not take If-Match; leave it out"));
    }
    Ok(next.run(request).await)
}
