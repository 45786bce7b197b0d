//! `cluster set` and `host forget`.

use anyhow::{Result, bail};
use http::Method;
use serde_json::{Map, Value};
use shoal_model::api::Forgotten;
use shoal_model::{ClusterSettings, plural};

use crate::api_client::ApiClient;
use crate::args::{Forget, Global, Usage};
use crate::output::{loss_lines, note, prompt, report, tables};

pub(super) async fn set(global: &Global, pairs: Vec<(String, String)>) -> Result<()> {
    let mut keys = Map::new();
    for (key, value) in pairs {
        let (key, value) = (key.trim().to_owned(), Value::from(value));
        ClusterSettings::default().set(&key, &value).map_err(|fault| Usage(fault.to_string()))?;
        if keys.insert(key.clone(), value).is_some() {
            return Err(Usage(format!("{key} is given twice; keep one")).into());
        }
    }
    let answer =
        ApiClient::connect(global)?.call(Method::PATCH, "cluster", Some(&keys.into())).await?;
    report(global, &answer, tables::cluster(&answer.read()?))
}

pub(super) async fn forget(global: &Global, options: &Forget) -> Result<()> {
    let Forget { name, yes, force, dry_run } = options;
    let (api, path) = (ApiClient::connect(global)?, format!("hosts/{name}?force={force}"));
    if !yes && !dry_run {
        let plan = api.call(Method::DELETE, &format!("{path}&dry_run=true"), None).await?;
        let plan: Forgotten = plan.read()?;
        let losses = loss_lines(&plan.destroys, true);
        let warning =
            format!("This takes out of the cluster, for good: {}.", describe_consequences(&plan));
        (warning + &losses).lines().for_each(note);
        if plan.replaced_vms + plan.failed_vms > 0 {
            note(
                "Be sure that its VMs are not running: even those with at_most_once may start elsewhere.",
            );
        }
        if !prompt::can_ask() {
            return Err(Usage("there is no terminal to ask at; give --yes".into()).into());
        }
        if !prompt::confirm(&format!("Forget {name}?"))? {
            bail!("{name} was not forgotten");
        }
    }
    let answer = api.call(Method::DELETE, &format!("{path}&dry_run={dry_run}"), None).await?;
    let (done, verb): (Forgotten, _) =
        (answer.read()?, if *dry_run { "would forget" } else { "forgot" });
    let losses = loss_lines(&done.destroys, *dry_run);
    report(global, &answer, format!("{verb} {}{losses}", describe_consequences(&done)))
}

fn describe_consequences(
    Forgotten { name, remotes, replaced_vms, failed_vms, .. }: &Forgotten,
) -> String {
    let parts = [
        (!remotes.is_empty()).then(|| format!("with its remotes {}", remotes.join(", "))),
        (*replaced_vms > 0).then(|| format!("{} to be placed again", plural(*replaced_vms, "VM"))),
        (*failed_vms > 0).then(|| format!("{} left as failed", plural(*failed_vms, "VM"))),
    ];
    match parts.into_iter().flatten().collect::<Vec<_>>().join("; ") {
        nothing if nothing.is_empty() => format!("host {name}"),
        parts => format!("host {name} ({parts})"),
    }
}
