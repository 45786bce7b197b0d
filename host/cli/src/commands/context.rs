//! `context`.

use anyhow::{Result, ensure};
use serde_json::json;
use shoal_model::Name;
use shoal_model::account::LOCAL_ACCOUNT;
use shoal_model::api::{Host, HostState, Info};

use crate::api_client::{ApiClient, read};
use crate::args::{ContextCommand, Format, Global};
use crate::contexts::Contexts;
use crate::output::{note, print, print_json, tables};

/// The most URLs that discovery saves. With more, a command would be slow to give up on a dead
/// cluster.
const MOST_URLS: usize = 5;

pub(super) async fn run(global: &Global, command: ContextCommand) -> Result<()> {
    let news = match command {
        ContextCommand::Add { name, discover, replace } => {
            add(global, name, discover, replace).await?
        }
        ContextCommand::Use { name } => {
            Contexts::change(|all| {
                all.get(&name)?;
                all.current = Some(name.clone());
                Ok(())
            })?;
            format!("context {name} is in use")
        }
        ContextCommand::Delete { name } => {
            Contexts::change(|all| {
                all.get(&name)?;
                all.contexts.remove(&name);
                all.current.take_if(|current| *current == name);
                Ok(())
            })?;
            format!("context {name} deleted")
        }
        ContextCommand::List => return list(global),
    };
    if global.output == Format::Json { list(global) } else { print(news) }
}

async fn add(global: &Global, name: Name, discover: bool, replace: bool) -> Result<String> {
    let mut context = global.unsaved_target()?;
    let api = ApiClient::of(context.clone())?;
    let Info { account, roles, cluster_id, .. } = api.get("info").await?.read()?;
    ensure!(
        &*account != LOCAL_ACCOUNT,
        "an agent's local.token works at no other; make a token with `shoal account create`, and give it with --token-file"
    );
    if discover {
        let hosts: Vec<Host> = read(&api.list("hosts").await?["items"])?;
        let up = hosts.into_iter().filter(|host| host.status.state == HostState::Up);
        for url in up.filter_map(|host| Some(format!("https://{}", host.status.address?))) {
            if context.urls.len() < MOST_URLS && !context.urls.contains(&url) {
                context.urls.push(url);
            }
        }
    }
    let urls = context.urls.join(", ");
    Contexts::change(|all| {
        let is_new = all.contexts.insert(name.clone(), context).is_none();
        ensure!(is_new || replace, "the context {name} exists; give --replace, or another name");
        all.current = Some(name.clone());
        Ok(())
    })?;
    Ok(format!(
        "context {name} is in use: {account}, with {roles}, in cluster {cluster_id} at {urls}"
    ))
}

fn list(global: &Global) -> Result<()> {
    let all = Contexts::load()?;
    if global.output == Format::Json {
        let items = all.contexts.iter().map(|(name, context)| {
            json!({ "name": name, "urls": context.urls, "current": all.current.as_ref() == Some(name) })
        });
        return print_json(&json!({ "items": items.collect::<Vec<_>>(), "next": null }));
    } else if all.contexts.is_empty() {
        note("There are no contexts.");
        return Ok(());
    }
    print(tables::contexts(&all))
}
