//! `account`.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use shoal_model::account::{Account, LOCAL_ACCOUNT};
use shoal_model::api::Info;
use shoal_orchard::bootstrap_token;

use crate::api_client::ApiClient;
use crate::args::{AccountCommand, Delete, Format, Global, Kind};
use crate::contexts::Context;
use crate::output::{note, print, print_json, report};

pub(super) async fn run(global: &Global, command: AccountCommand) -> Result<()> {
    let (path, body, orchard) = match command {
        AccountCommand::Create { name, roles, ttl, orchard } => {
            ("accounts".into(), json!({ "name": name, "roles": roles, "ttl": ttl }), orchard)
        }
        AccountCommand::Rotate { name, roles, ttl, orchard } => {
            let roles = Some(roles).filter(|roles| !roles.is_empty());
            (format!("accounts/{name}/rotate"), json!({ "roles": roles, "ttl": ttl }), orchard)
        }
        AccountCommand::BootstrapToken => return print_bootstrap_token(global).await,
        AccountCommand::List => return super::read::get(global, Kind::Account, None, None).await,
        AccountCommand::Delete { names } => {
            let options = Delete { kind: Some(Kind::Account), names, ..Delete::default() };
            return super::delete::run(global, &options).await;
        }
        AccountCommand::Whoami => {
            let answer = ApiClient::connect(global)?.get("info").await?;
            let Info { account, roles, cluster_id, .. } = answer.read()?;
            return report(
                global,
                &answer,
                format!("{account}, with {roles}, in cluster {cluster_id}"),
            );
        }
    };
    let mut answer = ApiClient::connect(global)?.call(Method::POST, &path, Some(&body)).await?;
    let Account { name, roles, expires_at, token, .. } = answer.read()?;
    let until = expires_at.map(|at| format!(" until {at}")).unwrap_or_default();
    note(format!("This token gives {name} {roles}{until}. Keep it, since it is not shown again."));
    let mut token = token.unwrap_or_default();
    if orchard {
        token = bootstrap_token(&name, &token, &global.target()?.ca);
        answer.value["bootstrap_token"] = token.clone().into();
    }
    report(global, &answer, token)
}

async fn print_bootstrap_token(global: &Global) -> Result<()> {
    let Info { account, .. } = ApiClient::connect(global)?.get("info").await?.read()?;
    ensure!(
        *account != *LOCAL_ACCOUNT,
        "this host's own token is good only at its agent; make an account with \
         `shoal account create orchard --role write,connect --orchard`"
    );
    let Context { token, ca, .. } = global.target()?;
    let token = bootstrap_token(&account, &token, &ca);
    match global.output {
        Format::Json => print_json(&json!({ "bootstrap_token": token })),
        _ => print(token),
    }
}
