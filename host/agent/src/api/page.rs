//! `/` and `/page/`: the web page's files.

use axum::body::Body;
use axum::response::Response;
use http::Uri;

use super::reply::{Failure, Reply};
use super::route::Content::Other;
use super::route::{Guard, Route, route};
use crate::page::page_file;

pub(super) fn routes() -> Vec<Route> {
    let part = |line, summary| route(Guard::Open, line, show, summary);
    vec![
        part("GET /", "The web page").sends(Other("text/html")),
        part("GET /page/{file}", "A script, a style sheet or the icon of the web page")
            .sends(Other("text/javascript"))
            .sends(Other("text/css"))
            .sends(Other("image/svg+xml")),
        part("GET /page/views/{file}", "The script of one of its views")
            .sends(Other("text/javascript")),
    ]
}

async fn show(uri: Uri) -> Reply<Response> {
    match page_file(uri.path()) {
        Some(file) => Ok(file.map(Body::from)),
        None => Err(Failure::no_route(uri.path())),
    }
}
