//! The HTTP API. Any agent answers any call.

mod cluster;
mod drain;
mod events;
mod extract;
mod guests;
mod hosts;
mod loan;
mod objects;
mod offers;
mod plugins;
mod policy;
mod reply;
mod upkeep;
mod vms;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode, Uri};
use shoal_model::image::ImageSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Digest, Name};
use tokio::sync::Semaphore;

use crate::run::Agent;
use reply::{Failure, Reply};

const CONCURRENT_REQUESTS: usize = 512;
/// Counted apart, since anyone may ask.
const CONCURRENT_JOINS: usize = 128;
/// Likewise, so that a borrower cannot crowd out the cluster's own users.
const CONCURRENT_LOANS: usize = 256;
/// A script may call as soon as it has started the agent.
const READY_PATIENCE: Duration = Duration::from_secs(10);
/// What a change is recorded under when it was made with an agent's own `local.token`.
const LOCAL_ACCOUNT: &str = "local";

type App = State<Arc<Agent>>;

/// Who made a request.
#[derive(Clone)]
struct Account(Name);

pub(crate) fn router(agent: Arc<Agent>) -> Router {
    let limit = |count| from_fn_with_state((agent.clone(), Arc::new(Semaphore::new(count))), admit);
    let guarded = Router::new()
        .route("/info", get(cluster::info))
        .route("/cluster", get(cluster::get).patch(cluster::set).put(cluster::set))
        .route("/invitations", post(cluster::invite))
        .route("/vms", get(vms::list).post(vms::create))
        .route("/vms/{name}", get(vms::get).put(vms::apply).delete(vms::delete))
        .route("/vms/{name}/logs", get(guests::logs))
        .route("/vms/{name}/session", get(guests::session))
        .route("/vms/{name}/stop", post(vms::stop))
        .route("/vms/{name}/start", post(vms::start))
        .route("/vms/{name}/decision", get(vms::explain))
        .merge(objects::routes::<PoolSpec>())
        .route("/pools/{name}/scale", post(objects::scale))
        .merge(objects::routes::<TaskSpec>())
        .merge(objects::routes::<ImageSpec>())
        .merge(offers::routes())
        .route("/pulls", post(objects::pull))
        .route("/hosts", get(hosts::list))
        .route("/hosts/{name}", get(hosts::get).delete(hosts::forget))
        .route("/hosts/{name}/cordon", post(upkeep::cordon))
        .route("/hosts/{name}/uncordon", post(upkeep::uncordon))
        .route("/hosts/{name}/drain", get(upkeep::progress).post(upkeep::drain))
        .route("/backup", get(upkeep::backup))
        .route("/events", get(events::list))
        .route("/policy", get(policy::get).put(policy::set))
        .route("/policy/history", get(policy::history))
        .route("/policy/rollback", post(policy::roll_back))
        .route("/policy/simulate", post(policy::simulate))
        .route(
            "/policy/shadow",
            get(policy::get_shadow).put(policy::start_shadow).delete(policy::stop_shadow),
        )
        .route("/decisions", get(policy::decisions))
        .route("/plugins", get(plugins::list).post(plugins::create))
        .route("/plugins/{name}", get(plugins::get).put(plugins::replace).delete(plugins::delete))
        .route("/reload", post(plugins::reload))
        .method_not_allowed_fallback(wrong_method)
        .layer(limit(CONCURRENT_REQUESTS))
        .layer(from_fn_with_state(agent.clone(), authenticate));
    let lent = loan::routes()
        .layer(from_fn_with_state(agent.clone(), loan::authenticate))
        .layer(limit(CONCURRENT_LOANS));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/api/v1/join", post(cluster::join).layer(limit(CONCURRENT_JOINS)))
        .method_not_allowed_fallback(wrong_method)
        .nest("/api/v1", guarded.merge(lent))
        .fallback(no_route)
        .layer(from_fn(drain::drain))
        .with_state(agent)
}

/// For a connection beyond the limit.
pub(crate) fn overloaded() -> Router {
    Router::new().fallback(async || busy("connections")).layer(from_fn(drain::drain))
}

fn refuse(detail: &str) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}

fn bearer(headers: &HeaderMap) -> Reply<&str> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = header
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let token = bearer.map(|(_, token)| token.trim());
    token.ok_or_else(|| refuse("send a token as `Authorization: Bearer TOKEN`"))
}

async fn authenticate(State(agent): App, mut request: Request, next: Next) -> Reply<Response> {
    let token = bearer(request.headers())?;
    let find = || match Digest::of(token) == agent.local_token {
        true => LOCAL_ACCOUNT.parse().ok(),
        false => agent.node.account(token),
    };
    if find().is_none() {
        // A new member learns the tokens as it catches up.
        await_ready(&agent).await?;
    }
    let account = find().ok_or_else(|| refuse(
        "this agent does not know the token; use the admin.token that `shoal init` wrote, since a local.token works only at its own agent",
    ))?;
    request.extensions_mut().insert(Account(account));
    Ok(next.run(request).await)
}

async fn admit(
    State((agent, places)): State<(Arc<Agent>, Arc<Semaphore>)>,
    request: Request,
    next: Next,
) -> Reply<Response> {
    let _place = places.try_acquire().map_err(|_| busy("requests"))?;
    await_ready(&agent).await?;
    Ok(next.run(request).await)
}

fn busy(things: &str) -> Failure {
    let detail = format!("the agent has too many {things}; try again shortly");
    Failure::new(StatusCode::TOO_MANY_REQUESTS, "busy", detail)
}

fn starting() -> Failure {
    Failure::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "unavailable",
        "the agent is still starting; try again shortly",
    )
}

async fn await_ready(agent: &Agent) -> Reply<()> {
    if agent.node.await_ready(READY_PATIENCE).await { Ok(()) } else { Err(starting()) }
}

async fn readiness(State(agent): App) -> Reply<&'static str> {
    if agent.node.is_ready() { Ok("ok\n") } else { Err(starting()) }
}

async fn no_route(uri: Uri) -> Failure {
    Failure::new(
        StatusCode::NOT_FOUND,
        "no-route",
        format!("there is no route {}; the API is under /api/v1", uri.path()),
    )
}

async fn wrong_method(method: Method) -> Failure {
    Failure::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "wrong-method",
        format!("this route does not take {method}"),
    )
}
