//! `account`.

use anyhow::Result;
use http::Method;
use serde_json::json;
use shoal_model::account::Account;
use shoal_model::api::Info;

use crate::args::{AccountCommand, Global, Kind};
use crate::fleet::Fleet;
use crate::output::{note, report};

pub(super) async fn run(global: &Global, command: AccountCommand) -> Result<()> {
    let (path, body) = match command {
        AccountCommand::Create { name, roles, ttl } => {
            ("accounts".into(), json!({ "name": name, "roles": roles, "ttl": ttl }))
        }
        AccountCommand::Rotate { name, roles, ttl } => {
            let roles = Some(roles).filter(|roles| !roles.is_empty());
            (format!("accounts/{name}/rotate"), json!({ "roles": roles, "ttl": ttl }))
        }
        AccountCommand::List => return super::read::get(global, Kind::Account, None, None).await,
        AccountCommand::Delete { names } => {
            return super::change::delete(global, Kind::Account, &names, false).await;
        }
        AccountCommand::Whoami => {
            let answer = Fleet::connect(global)?.get("info").await?;
            let Info { account, roles, cluster_id, .. } = answer.read()?;
            return report(
                global,
                &answer,
                format!("{account}, with {roles}, in cluster {cluster_id}"),
            );
        }
    };
    let answer = Fleet::connect(global)?.call(Method::POST, &path, Some(&body)).await?;
    let Account { name, roles, expires_at, token, .. } = answer.read()?;
    let until = expires_at.map(|at| format!(" until {at}")).unwrap_or_default();
    note(format!("This token gives {name} {roles}{until}. Keep it, since it is not shown again."));
    report(global, &answer, token.unwrap_or_default())
}
