//! `get` and `describe`.

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use shoal_model::decision::Decisions;
use shoal_model::plugin::Plugin;
use shoal_model::{Event, Name};

use crate::api_client::{ApiClient, is_not_found, read};
use crate::args::{Format, Global, Kind, Usage};
use crate::output::{details, note, offers, owners, policies, print, print_json, tables};

impl Kind {
    pub(super) fn route(self) -> &'static str {
        match self {
            Self::Vm => "vms",
            Self::Pool => "pools",
            Self::Task => "tasks",
            Self::Image => "images",
            Self::Offer => "offers",
            Self::Host => "hosts",
            Self::Event => "events",
            Self::Policy => "policy",
            Self::Plugin => "plugins",
            Self::Account => "accounts",
            Self::Decision => "decisions",
            Self::Cluster => "cluster",
        }
    }
}

pub(super) async fn fetch(
    api: &ApiClient,
    kind: Kind,
    name: Option<Name>,
    limit: Option<u16>,
) -> Result<Value> {
    let route = kind.route();
    Ok(match (kind, name) {
        (Kind::Policy | Kind::Cluster, None) => api.get(route).await?.value,
        (Kind::Policy | Kind::Cluster, Some(_)) => {
            return Err(Usage(format!("there is only one {route}, so give no name")).into());
        }
        (Kind::Event, Some(name)) => api.list(&format!("events?name={name}")).await?,
        (Kind::Decision, Some(name)) => api.get(&format!("vms/{name}/decision")).await?.value,
        (Kind::Image, Some(name)) if !name.contains(':') => fetch_versions(api, &name).await?,
        (_, Some(name)) => api.get(&format!("{route}/{name}")).await?.value,
        (_, None) => match limit {
            Some(limit) => api.get(&format!("{route}?limit={limit}")).await?.value,
            None if kind == Kind::Decision => api.get(route).await?.value,
            None => api.list(route).await?,
        },
    })
}

pub(super) async fn get(
    global: &Global,
    kind: Kind,
    name: Option<Name>,
    limit: Option<u16>,
) -> Result<()> {
    let (api, is_whole_list) = (ApiClient::connect(global)?, name.is_none());
    let value = fetch(&api, kind, name, limit).await?;
    if kind == Kind::Image && is_whole_list {
        return super::image::list(global, &api, value).await;
    }
    if let Ok(Decisions { omitted, silent_agents, .. }) = read(&value) {
        if omitted > 0 {
            note(format!("note: {omitted} more did not fit in the reply"));
        }
        silent_agents.iter().for_each(|agent| {
            note(format!("note: agent {agent} did not answer, so its decisions are missing"))
        });
    }
    if global.output == Format::Json {
        return print_json(&value);
    }
    if value["items"].as_array().is_some_and(Vec::is_empty) {
        note(format!("There are no {}.", kind.route().replace("vm", "VM")));
        return Ok(());
    }
    print(tabulate(kind, &value)?)
}

pub(super) fn tabulate(kind: Kind, value: &Value) -> Result<String> {
    Ok(match kind {
        Kind::Account => tables::accounts(&items(value)?),
        Kind::Vm => tables::vms(&items(value)?),
        Kind::Pool => owners::pools(&items(value)?),
        Kind::Task => owners::tasks(&items(value)?),
        Kind::Image => owners::images(&items(value)?),
        Kind::Offer => offers::offers(&items(value)?),
        Kind::Host => tables::hosts(&items(value)?),
        Kind::Event => tables::events(&items(value)?),
        Kind::Policy => policies::status(&read(value)?),
        Kind::Plugin => tables::plugins(&items(value)?),
        Kind::Decision => policies::decisions(&items(value)?),
        Kind::Cluster => tables::cluster(&read(value)?),
    })
}

async fn fetch_versions(api: &ApiClient, image: &Name) -> Result<Value> {
    let mut list = api.list("images").await?;
    list["items"]
        .as_array_mut()
        .into_iter()
        .for_each(|all| all.retain(|one| one["name"] == **image));
    ensure!(
        list["items"][0].is_object(),
        "there is no image named {image}; `shoal get images` lists them"
    );
    Ok(list)
}

/// A list's objects, or the one object.
fn items<T: DeserializeOwned>(value: &Value) -> Result<Vec<T>> {
    value.get("items").map_or_else(|| Ok(vec![read(value)?]), read)
}

pub(super) async fn describe(global: &Global, kind: Kind, name: Option<Name>) -> Result<()> {
    if matches!(kind, Kind::Event | Kind::Policy | Kind::Cluster | Kind::Account) {
        return get(global, kind, name, None).await;
    }
    let name = name.ok_or_else(|| Usage("give the name of what to describe".into()))?;
    if kind == Kind::Decision {
        return super::policy::explain(global, &name).await;
    }
    if kind == Kind::Image && !name.contains(':') {
        return get(global, kind, Some(name), None).await;
    }
    let api = ApiClient::connect(global)?;
    let object = match api.get(&format!("{}/{name}", kind.route())).await {
        Err(error) if kind == Kind::Vm && is_not_found(&error) => {
            return super::ended::describe(global, &api, &name).await;
        }
        object => object?,
    };
    if global.output == Format::Json {
        return print_json(&object.value);
    }
    if kind == Kind::Plugin {
        let Plugin { name, shape, status, .. } = object.read()?;
        return print(details::shape(&name, &shape, Some(&status)));
    }
    let singular = kind.route().trim_end_matches('s');
    // Events are recorded under the VM's original name, not its alias.
    let name = name.stem_of_alias().filter(|_| kind != Kind::Host).unwrap_or(name);
    let mut events: Vec<Event> =
        items(&api.list(&format!("events?kind={singular}&name={name}")).await?)?;
    if kind == Kind::Host {
        return print(details::host(&object.read()?, &events));
    }
    let uid = Some(read(&object.value["uid"])?);
    events.retain(|event| event.subject.uid == uid);
    print(match kind {
        Kind::Pool => owners::pool(&object.read()?, &events),
        Kind::Task => owners::task(&object.read()?, &events),
        Kind::Image => owners::image(&object.read()?, &events),
        Kind::Offer => offers::offer(&object.read()?, &events),
        _ => details::vm(&object.read()?, &events),
    })
}
