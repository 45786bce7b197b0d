//! `offer`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use serde_json::json;
use shoal_agent::{Installation, read_secret};
use shoal_model::Name;
use shoal_model::offer::{Link, Offer, OfferPhase};
use shoal_model::ticket::OfferTicket;

use crate::api_client::{ApiClient, Reply, is_not_found};
use crate::args::{Addresses, EndOfferArgs, Format, Global, Import, NewOffer, OfferCommand};
use crate::output::{self, Progress, note, offers, print, print_json};

/// How long to wait for the lender's terms. The agent has just reached it, so they should be quick.
const TERMS_TIMEOUT: Duration = Duration::from_secs(20);
const TERMS_GAP: Duration = Duration::from_millis(50);

pub(super) async fn run(global: Global, command: OfferCommand) -> Result<()> {
    let (name, verb, body) = match command {
        OfferCommand::Create(offer) => return create(&global, *offer).await,
        OfferCommand::Import(options) => return import(global, options).await,
        OfferCommand::Ticket { name, addresses } => {
            let answer = request_ticket(&ApiClient::connect(&global)?, &name, addresses).await?;
            return print_ticket(&global, &answer);
        }
        OfferCommand::Accept { name } => (name, "accept", json!({})),
        OfferCommand::Refuse(parting) => (parting.name.clone(), "refuse", parting.body()),
        OfferCommand::Withdraw(parting) => (parting.name.clone(), "withdraw", parting.body()),
    };
    let path = format!("offers/{name}/{verb}");
    report(&global, &ApiClient::connect(&global)?.call(Method::POST, &path, Some(&body)).await?)
}

impl EndOfferArgs {
    fn body(&self) -> serde_json::Value {
        let deadline = self.deadline.or(self.force.then_some(Duration::ZERO));
        json!({ "deadline": deadline.map(|deadline| format!("{}ms", deadline.as_millis())) })
    }
}

fn report(global: &Global, answer: &Reply) -> Result<()> {
    let offer: Offer = answer.read()?;
    output::report(
        global,
        answer,
        format!("offer {}: {}", offer.spec.name, offers::situation(&offer)),
    )
}

async fn create(global: &Global, offer: NewOffer) -> Result<()> {
    let classes = offer.storage_classes.iter().enumerate();
    let entry = json!({
        "name": offer.name,
        "share": offer.share,
        "quota": Some(BTreeMap::from_iter(offer.quota)).filter(|quota| !quota.is_empty()),
        "labels": BTreeMap::from_iter(offer.labels),
        "prices": BTreeMap::from_iter(offer.prices),
        "images": offer.images,
        "storage_classes": Vec::from_iter(classes.map(|(at, name)| json!({ "name": name, "default": at == 0 }))),
        "requires": BTreeMap::from_iter(offer.requires),
        "open_options": offer.open_options,
        "grace": offer.grace,
        "ttl": offer.ttl,
    });
    let api = ApiClient::connect(global)?;
    let mut created = api.call(Method::POST, "offers", Some(&entry)).await?;
    let answer = match request_ticket(&api, &offer.name, offer.addresses).await {
        Ok(answer) => answer,
        Err(error) => return Err(take_back(&api, &offer.name, error).await),
    };
    if global.output == Format::Json {
        created.value["ticket"] = answer.value["ticket"].clone();
        return print_json(&created.value);
    }
    note(format!("The offer {} lends {}.", offer.name, created.read::<Offer>()?.status.capacity));
    print_ticket(global, &answer)
}

async fn request_ticket(
    api: &ApiClient,
    name: &Name,
    Addresses { addresses }: Addresses,
) -> Result<Reply> {
    let body = json!({ "addresses": addresses });
    api.call(Method::POST, &format!("offers/{name}/ticket"), Some(&body)).await
}

fn print_ticket(global: &Global, answer: &Reply) -> Result<()> {
    if global.output == Format::Json {
        return print_json(&answer.value);
    }
    note("Keep this secret. On a host of the borrower, run: shoal offer import TICKET");
    print(answer.value["ticket"].as_str().context("the agent's reply has no ticket")?)
}

/// Removes an offer that a command made and could not finish.
async fn take_back(api: &ApiClient, name: &Name, error: anyhow::Error) -> anyhow::Error {
    match api.call(Method::DELETE, &format!("offers/{name}?force=true"), None).await {
        Ok(_) => error,
        Err(_) => error.context(format!("the offer is left; run `shoal delete offer {name}`")),
    }
}

/// Keeps the cause of a failed reload but replaces its advice, which no longer applies once the
/// import's lines have been removed from `agent.toml`.
fn explain_failed_import(error: anyhow::Error) -> anyhow::Error {
    let cause = error.to_string();
    let cause = cause.lines().next().unwrap_or_default();
    anyhow!("{cause}; nothing was imported, so mend that and try again, or give --no-reload")
}

async fn import(mut global: Global, options: Import) -> Result<()> {
    let word = options.file.as_deref().map(read_secret).transpose()?.or(options.ticket);
    let ticket: OfferTicket = word.unwrap_or_default().parse().map_err(anyhow::Error::msg)?;
    let dir = global.dir()?;
    ensure!(
        dir.is_member(),
        "there is no agent in {} that this user can read; run this on the host that is to front the offer, or give --dir",
        dir.root().display()
    );
    // The import edits this machine's `agent.toml`, so `SHOAL_URL` must not redirect the reload.
    global.dir = Some(dir.root().into());
    let (api, name) = (ApiClient::connect(&global)?, options.name.unwrap_or(ticket.name.clone()));
    let (installation, path) =
        (Installation::plan(&dir, &ticket, &name)?, format!("offers/{name}"));
    let is_new = match api.get(&path).await {
        Err(error) if is_not_found(&error) => true,
        Err(error) => return Err(error),
        Ok(known) if installation.is_in_place() && known.read::<Offer>()?.spec.is_borrowed() => {
            false
        }
        Ok(known) if has_lost_its_remote(&known.read()?, &ticket) => false,
        Ok(_) => bail!("an offer named {name} exists; delete it, or give another --name"),
    };
    // Write the remote before creating the offer. Otherwise a remote left from an earlier offer
    // would ask about the new offer with the old token.
    installation.write()?;
    if is_new {
        let accept = if options.manual { "manual" } else { "auto" };
        let entry = json!({ "name": name, "cluster_id": ticket.cluster_id, "accept": accept });
        let created = api.call(Method::POST, "offers", Some(&entry)).await;
        created.inspect_err(|_| installation.undo())?;
    }
    let progress = Progress::start("importing");
    if !options.no_reload
        && let Err(error) = api.call(Method::POST, "reload", None).await
    {
        installation.undo();
        let error = explain_failed_import(error);
        return Err(if is_new { take_back(&api, &name, error).await } else { error });
    }
    let began = tokio::time::Instant::now();
    loop {
        let answer = api.get(&path).await?;
        let status = answer.read::<Offer>()?.status;
        let is_coming = status.phase == OfferPhase::Pending
            || (status.phase, status.link) == (OfferPhase::Accepted, Link::None);
        if !is_coming
            || options.no_reload
            || status.deadline.is_some()
            || began.elapsed() > TERMS_TIMEOUT
        {
            drop(progress);
            return report(&global, &answer);
        }
        tokio::time::sleep(TERMS_GAP).await;
    }
}

/// The states of an offer that `wait` accepts.
pub(super) const STATES: [&str; 10] = [
    "pending",
    "manual-action-required",
    "accepted",
    "refused",
    "none",
    "created",
    "deleting",
    "withdrawn",
    "drained",
    "deleted",
];

/// Returns `None` if the offer has reached `state`, or else a description of how it stands.
pub(super) fn unmet_state(answer: &Reply, state: &str) -> Result<Option<String>> {
    let offer: Offer = answer.read()?;
    let status = &offer.status;
    let is_there = match state {
        "withdrawn" => status.withdrawn_at.is_some(),
        "drained" => status.deadline.is_some() && status.link == Link::None,
        _ => status.phase.to_string() == state || status.link.to_string() == state,
    };
    Ok((!is_there).then(|| offers::situation(&offer)))
}

/// Whether a borrowed offer has no remote. A restore causes this, because the offer is in the
/// backup but the remote was in an agent's directory.
fn has_lost_its_remote(Offer { spec, status, .. }: &Offer, ticket: &OfferTicket) -> bool {
    spec.is_borrowed()
        && spec.cluster_id.as_ref() == Some(&ticket.cluster_id)
        && (status.phase, status.link) == (OfferPhase::Accepted, Link::None)
}
