//! `get vms --ended`, and `describe` of a VM that is gone.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use shoal_model::Name;
use shoal_model::api::Vm;
use shoal_model::ended::VmPage;

use crate::api_client::{ApiClient, read};
use crate::args::{Format, Global, Kind, Usage};
use crate::output::{details, note, print, print_json, tables};

pub(super) async fn list(
    global: &Global,
    kind: Kind,
    name: Option<Name>,
    limit: Option<u16>,
) -> Result<()> {
    if kind != Kind::Vm {
        return Err(
            Usage("only VMs are kept once they end; try `shoal get vms --ended`".into()).into()
        );
    }
    let api = ApiClient::connect(global)?;
    let filter = name.map(|name| format!("&name={name}")).unwrap_or_default();
    let (mut items, mut silent, mut next) =
        (Vec::<Value>::new(), BTreeSet::new(), Some(String::new()));
    let most = limit.map_or(usize::MAX, usize::from);
    while let Some(cursor) = next.as_ref().filter(|_| items.len() < most) {
        let left = (most - items.len()).min(1000);
        let reply =
            api.get(&format!("vms?ended=true{filter}&limit={left}&cursor={cursor}")).await?;
        let page: VmPage = reply.read()?;
        items.extend(read::<Vec<Value>>(&reply.value["items"])?);
        silent.extend(page.silent_agents);
        next = page.next;
    }
    for agent in &silent {
        note(format!(
            "note: agent {agent} did not answer, so the VMs that ended there are missing"
        ));
    }
    let list = json!({ "items": items, "next": next, "silent_agents": silent });
    match global.output {
        Format::Json => print_json(&list),
        Format::Table if items.is_empty() => {
            note("There are no ended VMs.");
            Ok(())
        }
        Format::Table => print(tables::ended_vms(&read::<Vec<Vm>>(&list["items"])?)),
    }
}

pub(super) async fn describe(global: &Global, api: &ApiClient, name: &Name) -> Result<()> {
    let reply = api.get(&format!("vms/{name}/ended")).await?;
    if global.output == Format::Json {
        return print_json(&reply.value);
    }
    let vm: Vm = reply.read()?;
    print(details::vm(&vm, vm.status.ended.as_ref().map_or(&[], |ending| &ending.events)))
}
