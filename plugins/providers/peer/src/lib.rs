//! Runs VMs on capacity that another shoal cluster lends, through that cluster's API.
//!
//! The lender knows each VM by its uid here, so every request can be repeated at any of its agents.

mod guest;
mod lender;
mod lifecycle;
mod order;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use shoal_sdk::provider::{
    Amount, Description, Error, Goal, Offer, Owned, Provider, Report, Result, Vm,
};

use lender::{Call, Reply};

/// The time for asking the lender during `validate`, which is under the agent's limit.
const VALIDATE_BUDGET: Duration = Duration::from_millis(3500);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Peer {
    /// URLs of the lender's agents.
    endpoints: Vec<String>,
}

type Size = BTreeMap<String, u64>;

/// The lender's description of its offer.
#[derive(Deserialize)]
struct Terms {
    cluster_id: String,
    quota: Size,
    can_stop: bool,
    simulated: bool,
}

/// What a VM would take of the quota beyond its own size.
#[derive(Deserialize)]
struct Quote {
    extra: Size,
}

#[derive(Deserialize)]
struct Listing {
    items: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
    size: Size,
}

impl Provider for Peer {
    fn check(&self) -> Result<(), String> {
        let is_sound = |url: &String| url.starts_with("https://");
        match !self.endpoints.is_empty() && self.endpoints.iter().all(is_sound) {
            true => Ok(()),
            false => Err("`endpoints` must list the lender's agents, like https://ash:7440".into()),
        }
    }

    fn describe(&self) -> Result<Description> {
        let terms: Terms = self.send(Call::new("GET", ""))?.read()?;
        let mut description = Description::new(format!("cluster {}", terms.cluster_id));
        for (resource, count) in terms.quota {
            description = description.capacity(resource, count);
        }
        if terms.can_stop {
            description = description.feature("stop");
        }
        Ok(if terms.simulated { description.simulated() } else { description })
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        let call = Call::on(vm, "POST", "/quote").body(order::build(vm)?).within(VALIDATE_BUDGET);
        let Quote { extra } = self.send(call)?.for_create()?.read()?;
        let costs = extra.into_iter().filter(|(_, count)| *count > 0);
        Ok(costs.map(|(resource, count)| Amount::new(resource, count)).collect())
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        match goal {
            Goal::Running => self.run(vm),
            Goal::Stopped => self.stop(vm),
            Goal::Deleted => self.delete(vm),
        }
    }

    fn list(&self) -> Result<Vec<Owned>> {
        let Listing { items } = self.send(Call::of_host("GET", "/vms"))?.read()?;
        let owned = |Listed { id, mut size }| {
            let mut take = |resource| size.remove(resource).unwrap_or(0);
            let owned = Owned::new(id, take("cpu"), take("memory_mib"));
            size.into_iter().fold(owned, |owned, (name, count)| owned.resource(name, count))
        };
        Ok(items.into_iter().map(owned).collect())
    }
}

impl Offer for Peer {
    fn exchange(&self, answer: &Value) -> Result<Value> {
        match self.send(Call::of_host("PUT", "").body(answer.clone()))? {
            Reply::Gone(why) => Err(Error::Failed(why)),
            reply => reply.read(),
        }
    }
}

shoal_sdk::export_provider!(Peer, Guest, Offer);
