//! Every route of shoal's own. The router, the roles and the OpenAPI document are all made from this.

use axum::Json;
use axum::extract::State;
use serde_json::Value;
use shoal_model::account::{Account, AccountRequest};
use shoal_model::api::{
    Cluster, Forgotten, Host, Info, Invitation, InvitationRequest, Page, Reloaded, Vm,
};
use shoal_model::checkup::Checkup;
use shoal_model::decision::{Decisions, Explanation};
use shoal_model::ended::VmPage;
use shoal_model::image::ImageSpec;
use shoal_model::image_cache::{ImageCaches, PruneRequest};
use shoal_model::offer::{Offer, OfferSpec};
use shoal_model::plugin::{Plugin, PluginRequest};
use shoal_model::pool::{Pool, PoolSpec};
use shoal_model::pull::{Pull, PullRequest};
use shoal_model::swap::{Policy, PolicyRequest, Revision, RollbackRequest, Shadow, Simulation};
use shoal_model::task::TaskSpec;
use shoal_model::upkeep::Drain;
use shoal_model::{Event, VmSpec};

use super::extract::{Deleting, DryRun, Paging};
use super::route::Content::{Other, Upgrade};
use super::route::{ADMIN, CONNECT, Guard, READ, Route, WRITE, route};
use super::{
    accounts, cluster, doctor, events, guests, hosts, loan, metrics, objects, offers, openapi,
    page, plugins, policy, readiness, upkeep, vms,
};
use crate::release::Release;

const TEXT: &str = "text/plain";

pub(super) fn routes() -> Vec<Route> {
    let groups = [
        agent_routes(),
        cluster_routes(),
        upkeep_routes(),
        account_routes(),
        vm_routes(),
        objects::routes::<PoolSpec>(WRITE),
        objects::routes::<TaskSpec>(WRITE),
        objects::routes::<ImageSpec>(WRITE),
        scale_and_image_routes(),
        objects::routes::<OfferSpec>(ADMIN),
        offer_routes(),
        plugin_routes(),
        loan::routes(),
        page::routes(),
    ];
    groups.into_iter().flatten().collect()
}

async fn describe_api(State(release): State<Release>) -> Json<Value> {
    Json(openapi::build_document(routes(), release.version))
}

fn agent_routes() -> Vec<Route> {
    vec![
        route(Guard::Open, "GET /healthz", async || "ok\n", "Answers while the agent is alive")
            .sends(Other(TEXT)),
        route(Guard::Open, "GET /readyz", readiness::show, "Answers once the agent takes work")
            .sends(Other(TEXT)),
        route(READ, "GET /metrics", metrics::show, "Prometheus metrics").sends(Other(TEXT)),
        route(READ, "GET openapi.json", describe_api, "This document").returns::<Value>(),
        route(READ, "GET info", cluster::info, "The agent's release, and the caller's roles")
            .returns::<Info>(),
        route(ADMIN, "POST reload", plugins::reload, "Has this agent read its agent.toml again")
            .query::<plugins::ReloadParams>()
            .returns::<Reloaded>(),
        route(ADMIN, "GET doctor", doctor::get, "Checks this agent's host").returns::<Checkup>(),
    ]
}

fn cluster_routes() -> Vec<Route> {
    let set = |line| {
        route(ADMIN, line, cluster::set, "Changes the settings that are given")
            .takes::<cluster::Settings>()
            .returns::<Cluster>()
    };
    vec![
        route(READ, "GET cluster", cluster::get, "The settings, and who is in sight")
            .returns::<Cluster>(),
        set("PATCH cluster"),
        set("PUT cluster"),
        route(ADMIN, "POST invitations", cluster::invite, "Makes an invitation")
            .takes::<InvitationRequest>()
            .creates::<Invitation>(),
        route(Guard::Invitation, "POST join", cluster::join, "For `shoal join` alone")
            .returns::<Value>(),
        route(READ, "GET events", events::list, "Lists events, or streams new ones")
            .query::<events::EventParams>()
            .returns::<Page<Event>>()
            .sends(Other("application/x-ndjson")),
        route(READ, "GET hosts", hosts::list, "Lists hosts")
            .query::<Paging>()
            .returns::<Page<Host>>(),
        route(READ, "GET hosts/{name}", hosts::get, "Reads a host").returns::<Host>(),
        route(ADMIN, "DELETE hosts/{name}", hosts::forget, "Forgets a host for good")
            .query::<hosts::ForgetParams>()
            .returns::<Forgotten>(),
    ]
}

fn upkeep_routes() -> Vec<Route> {
    vec![
        route(ADMIN, "POST hosts/{name}/cordon", upkeep::cordon, "Closes a host to new VMs")
            .returns::<Host>(),
        route(ADMIN, "POST hosts/{name}/uncordon", upkeep::uncordon, "Opens a host again")
            .returns::<Host>(),
        route(ADMIN, "POST hosts/{name}/drain", upkeep::drain, "Has a host's VMs move away")
            .returns::<Drain>(),
        route(READ, "GET hosts/{name}/drain", upkeep::progress, "What a drain has left")
            .returns::<Drain>(),
        route(ADMIN, "GET backup", upkeep::backup, "The ledger and the CA's key, as one file")
            .sends(Other("application/octet-stream")),
    ]
}

fn account_routes() -> Vec<Route> {
    vec![
        route(ADMIN, "GET accounts", accounts::list, "Lists accounts")
            .query::<Paging>()
            .returns::<Page<Account>>(),
        route(
            ADMIN,
            "POST accounts",
            accounts::create,
            "Creates an account, and returns its token",
        )
        .takes::<AccountRequest>()
        .creates::<Account>(),
        route(ADMIN, "GET accounts/{name}", accounts::get, "Reads an account")
            .tagged()
            .returns::<Account>(),
        route(
            ADMIN,
            "PUT accounts/{name}",
            accounts::ensure,
            "Creates an account unless it is there",
        )
        .takes::<AccountRequest>()
        .creates::<Account>(),
        route(ADMIN, "DELETE accounts/{name}", accounts::delete, "Revokes an account")
            .conditional()
            .returns::<Account>(),
        route(
            ADMIN,
            "POST accounts/{name}/rotate",
            accounts::rotate,
            "Replaces an account's token",
        )
        .conditional()
        .repeatable()
        .takes::<AccountRequest>()
        .returns::<Account>(),
    ]
}

fn vm_routes() -> Vec<Route> {
    let write =
        |route: Route| route.query::<vms::WriteParams>().takes::<VmSpec>().creates::<Vm>().tagged();
    vec![
        route(READ, "GET vms", vms::list, "Lists VMs, or those that have ended")
            .query::<vms::ListParams>()
            .returns::<VmPage>(),
        write(route(WRITE, "POST vms", vms::create, "Creates a VM")),
        route(READ, "GET vms/{name}", vms::get, "Reads a VM").returns::<Vm>().tagged(),
        write(route(WRITE, "PUT vms/{name}", vms::apply, "Creates or updates a VM")).conditional(),
        route(WRITE, "DELETE vms/{name}", vms::delete, "Deletes a VM")
            .conditional()
            .query::<Deleting>()
            .returns::<Vm>(),
        route(WRITE, "POST vms/{name}/stop", vms::stop, "Stops a VM")
            .tagged()
            .conditional()
            .returns::<Vm>(),
        route(WRITE, "POST vms/{name}/start", vms::start, "Starts a VM")
            .tagged()
            .conditional()
            .returns::<Vm>(),
        route(
            READ,
            "GET vms/{name}/ended",
            vms::get_ended,
            "The last VM of this name or uid that is gone",
        )
        .returns::<Vm>(),
        route(READ, "GET vms/{name}/decision", vms::explain, "Why a VM is where it is")
            .returns::<Explanation>(),
        route(CONNECT, "GET vms/{name}/logs", guests::logs, "The console and the script's output")
            .query::<guests::LogParams>()
            .sends(Other(TEXT)),
        route(
            CONNECT,
            "GET vms/{name}/session",
            guests::session,
            "A WebSocket to a command or a port",
        )
        .sends(Upgrade),
        route(
            CONNECT,
            "DELETE vms/{name}/host-key",
            guests::reset_host_key,
            "Forgets a guest's pinned SSH host key",
        )
        .returns::<Vm>(),
    ]
}

fn scale_and_image_routes() -> Vec<Route> {
    vec![
        route(WRITE, "POST pools/{name}/scale", objects::scale, "Sets how many members a pool has")
            .tagged()
            .conditional()
            .query::<objects::Scaling>()
            .takes::<objects::Scale>()
            .returns::<Pool>(),
        route(WRITE, "POST pulls", objects::pull, "Has hosts fetch an image")
            .takes::<PullRequest>()
            .returns::<Pull>(),
        route(READ, "GET image-caches", objects::image_caches, "The images that each host has")
            .returns::<ImageCaches>(),
        route(WRITE, "POST image-caches/prune", objects::prune, "Removes images that no VM uses")
            .takes::<PruneRequest>()
            .returns::<ImageCaches>(),
    ]
}

fn offer_routes() -> Vec<Route> {
    let parting = |route: Route| route.takes::<offers::Parting>().returns::<Offer>();
    vec![
        route(ADMIN, "POST offers/{name}/ticket", offers::ticket, "Issues a ticket for a borrower")
            .takes::<offers::TicketRequest>()
            .creates::<offers::Issued>(),
        route(ADMIN, "POST offers/{name}/accept", offers::accept, "Accepts a borrowed offer")
            .returns::<Offer>(),
        parting(route(
            ADMIN,
            "POST offers/{name}/refuse",
            offers::refuse,
            "Refuses a borrowed offer",
        )),
        parting(route(
            ADMIN,
            "POST offers/{name}/withdraw",
            offers::withdraw,
            "Withdraws an offer",
        )),
    ]
}

fn plugin_routes() -> Vec<Route> {
    let push = |route: Route| route.takes::<PluginRequest>().creates::<Plugin>();
    vec![
        route(READ, "GET policy", policy::get, "The policy, and who runs it").returns::<Policy>(),
        route(ADMIN, "PUT policy", policy::set, "Swaps the policy")
            .takes::<PolicyRequest>()
            .returns::<Policy>(),
        route(
            READ,
            "GET policy/history",
            policy::history,
            "The policy's generations, latest first",
        )
        .query::<Paging>()
        .returns::<Page<Revision>>(),
        route(ADMIN, "POST policy/rollback", policy::roll_back, "Goes back to an earlier policy")
            .query::<DryRun>()
            .takes::<RollbackRequest>()
            .returns::<policy::RolledBack>(),
        route(
            ADMIN,
            "POST policy/simulate",
            policy::simulate,
            "Tries a policy on recent decisions",
        )
        .query::<policy::Latest>()
        .takes::<PolicyRequest>()
        .returns::<Simulation>(),
        route(READ, "GET policy/shadow", policy::get_shadow, "The shadow, and how it has differed")
            .returns::<Shadow>(),
        route(
            ADMIN,
            "PUT policy/shadow",
            policy::start_shadow,
            "Runs a policy beside the live one",
        )
        .takes::<PolicyRequest>()
        .returns::<Shadow>(),
        route(ADMIN, "DELETE policy/shadow", policy::stop_shadow, "Stops the shadow")
            .returns::<Shadow>(),
        route(READ, "GET decisions", policy::decisions, "The latest decisions")
            .query::<policy::Latest>()
            .returns::<Decisions>(),
        route(READ, "GET plugins", plugins::list, "Lists pushed plugins")
            .query::<Paging>()
            .returns::<Page<Plugin>>(),
        push(route(ADMIN, "POST plugins", plugins::create, "Pushes a new plugin")),
        route(READ, "GET plugins/{name}", plugins::get, "Reads a plugin")
            .tagged()
            .returns::<Plugin>(),
        push(route(ADMIN, "PUT plugins/{name}", plugins::replace, "Pushes a plugin").conditional()),
        route(ADMIN, "DELETE plugins/{name}", plugins::delete, "Deletes a plugin")
            .conditional()
            .returns::<Plugin>(),
    ]
}
