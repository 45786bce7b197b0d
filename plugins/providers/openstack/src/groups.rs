//! Nova's server groups. Only those whose names begin with this host's mark are ever touched.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;
use shoal_sdk::provider::{Error, Result};

use crate::api::{Api, Service};
use crate::server::{Server, key};
use crate::session::NEWEST_MICROVERSION;
use crate::{listing, owner, quota};

const PATH: &str = "/os-server-groups";

#[derive(Deserialize)]
struct Group {
    id: String,
    name: String,
    members: Vec<String>,
    policy: Option<String>,
    /// Where Nova gives the policy before microversion 2.64.
    #[serde(default)]
    policies: Vec<String>,
}

impl Group {
    fn policy(&self) -> &str {
        self.policy.as_ref().or(self.policies.first()).map_or("", String::as_str)
    }
}

/// This host's groups, under shoal's names for them. The list has no filter and no `next` link.
fn list_own(api: &Api) -> Result<Vec<Group>> {
    let (mut groups, mut seen, mut offset) = (Vec::new(), BTreeSet::new(), 0);
    loop {
        let request = api.request(Service::Nova, "GET", PATH).query("offset", &offset.to_string());
        let mut page: Vec<Group> =
            api.send(Service::Nova, request)?.ok()?.field("server_groups")?;
        offset += page.len();
        page.retain(|group| seen.insert(group.id.clone()));
        if page.is_empty() {
            break;
        }
        groups.extend(page);
    }
    let prefix = owner::group_prefix();
    let unmark =
        |group: Group| Some(Group { name: group.name.strip_prefix(&prefix)?.into(), ..group });
    Ok(groups.into_iter().filter_map(unmark).collect())
}

/// The groups with this name, which Nova does not keep unique. Groups in use come first.
fn find_by_name(api: &Api, name: &str) -> Result<Vec<Group>> {
    let mut groups = list_own(api)?;
    groups.retain(|group| group.name == name);
    groups.sort_by_key(|group| (group.members.is_empty(), group.id.clone()));
    Ok(groups)
}

pub(crate) fn list_names(api: &Api) -> Result<Vec<String>> {
    Ok(Vec::from_iter(BTreeSet::from_iter(list_own(api)?.into_iter().map(|group| group.name))))
}

pub(crate) fn ensure(api: &Api, name: &str, policy: &str) -> Result<String> {
    match find_by_name(api, name)?.first() {
        Some(group) if group.policy() == policy => return Ok(group.id.clone()),
        Some(group) if !group.members.is_empty() => {
            let why = format!(
                "the group {name} has members under {}, and Nova cannot change a policy; delete \
                 them first",
                group.policy()
            );
            return Err(Error::invalid("server_group.policy", why));
        }
        Some(_) => remove(api, name)?,
        None => {}
    }
    let id = create(api, name, policy)?;
    if find_by_name(api, name)?.iter().any(|group| group.id != id) {
        delete(api, &id)?;
        return Err(Error::try_again(format!("the group {name} was made twice at once")));
    }
    Ok(id)
}

fn create(api: &Api, name: &str, policy: &str) -> Result<String> {
    let name = owner::group_prefix() + name;
    let group = match api.session().microversion {
        NEWEST_MICROVERSION => json!({ "name": name, "policy": policy }),
        _ => json!({ "name": name, "policies": [policy] }),
    };
    let reply = api.post(PATH, &json!({ "server_group": group }))?;
    match reply.status() {
        403 if quota::is_reached(&reply.message()) => Err(Error::no_room(reply.cause())),
        400 | 403 => Err(Error::invalid("server_group", reply.traceable_cause())),
        _ => Ok(reply.ok()?.field::<Group>("server_group")?.id),
    }
}

pub(crate) fn remove(api: &Api, name: &str) -> Result<()> {
    let groups = find_by_name(api, name)?;
    // Nova would delete a group that has members, and leave those servers in no group.
    if groups.iter().any(|group| !group.members.is_empty()) {
        return Err(Error::try_again(format!("the group {name} still has members")));
    }
    groups.iter().try_for_each(|group| delete(api, &group.id))
}

fn delete(api: &Api, id: &str) -> Result<()> {
    api.call(Service::Nova, "DELETE", &format!("{PATH}/{id}"))?.ok_or_gone()
}

/// How a new member's place breaks a hard policy, as it can where Nova's late check is off.
pub(crate) fn breach(api: &Api, id: &str, server: &Server) -> Result<Option<String>> {
    let mut elders = listing::last(api);
    elders.retain(|other| {
        other.noted(key::GROUP) == Some(id)
            && (&other.created, &other.id) < (&server.created, &server.id)
            && other.uid() != server.uid()
            && other.status != "ERROR"
            && !other.is_going()
            && !other.host_id.is_empty()
    });
    if elders.is_empty() || server.host_id.is_empty() {
        return Ok(None);
    }
    let reply = api.call(Service::Nova, "GET", &format!("{PATH}/{id}"))?;
    if reply.is_gone() {
        return Ok(None);
    }
    let group: Group = reply.ok()?.field("server_group")?;
    let has_company = elders.iter().any(|other| other.host_id == server.host_id);
    let is_broken = match group.policy() {
        "anti-affinity" => has_company,
        "affinity" => !has_company,
        _ => false,
    };
    Ok(is_broken.then(|| format!("Nova placed the server against its group's {}", group.policy())))
}
