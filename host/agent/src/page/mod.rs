//! The web page's files. They hold nothing of the cluster, so they need no token.

use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Response};

/// The content security policy: nothing from elsewhere, nothing inline, and no way for a script to
/// turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[
            ("/", include_str!("assets/index.html")),
            $((concat!("/page/", $name), include_str!(concat!("assets/", $name)))),*
        ]
    };
}

/// Each path, with what it serves.
const FILES: &[(&str, &str)] = files![
    "base.css",
    "fleet.css",
    "icon.svg",
    "widgets.css",
    "api.js",
    "dom.js",
    "filter.js",
    "focus.js",
    "format.js",
    "frame.js",
    "keys.js",
    "live.js",
    "main.js",
    "route.js",
    "session.js",
    "store.js",
    "table.js",
    "tail.js",
    "widgets.js",
    "views/bars.js",
    "views/cards.js",
    "views/decision.js",
    "views/events.js",
    "views/fleet.js",
    "views/host.js",
    "views/logs.js",
    "views/offers.js",
    "views/policy.js",
    "views/pools.js",
    "views/rollback.js",
    "views/shadow.js",
    "views/shell.js",
    "views/sign-in.js",
    "views/tasks.js",
    "views/vm.js",
    "views/vms.js",
];

/// The reply for a path, if the page has such a file. `shoal ui` serves its own copy.
pub fn page_file(path: &str) -> Option<Response<&'static str>> {
    FILES.iter().find(|(known, _)| *known == path).map(|&(path, text)| reply(path, text))
}

fn reply(path: &str, text: &'static str) -> Response<&'static str> {
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // Or a browser could mix the files of two releases.
        (CACHE_CONTROL, "no-cache"),
    ];
    let mut reply = Response::new(text);
    *reply.headers_mut() =
        HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}
