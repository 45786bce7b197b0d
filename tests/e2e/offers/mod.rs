//! Two real clusters, of which one lends to the other.

mod ending;
mod guests;
mod importing;
mod lending;
#[cfg(target_os = "linux")]
mod network;
mod rights;

use serde_json::{Value, json};

use crate::harness::{Cluster, Reply, Shoal, eventually, sim_with_cpus, text};

/// The borrower's only host, which fronts the offer.
const HOME: &str = "home";
const QUOTA: &str = "--quota cpu=4,memory=1TiB";

/// Its own host is dearer than any offer here, and its policy is `cheapest`.
fn borrower(cpus: u32) -> (Cluster, Shoal) {
    let cluster = Cluster::of(&[HOME], &format!("prices.cpu = 1\n{}", sim_with_cpus(cpus)));
    let shoal = cluster.at(HOME);
    shoal.ok("policy set cheapest");
    (cluster, shoal)
}

/// Makes the offer `spare` at the lender's `ash`, and has the borrower import it.
fn lend(lender: &Cluster, borrower: &Cluster, flags: &str) {
    let ticket = lender.at("ash").ok(&format!("offer create spare {flags}"));
    borrower[HOME].locally().ok(&format!("offer import {ticket}"));
    borrower.at(HOME).ok("wait offer spare --for created --timeout 2m");
}

fn status(shoal: &Shoal) -> Value {
    shoal.json("get offer spare")["status"].take()
}

/// Waits until the keys of `wanted` are so in the offer's status.
#[track_caller]
fn await_status(shoal: &Shoal, wanted: Value) {
    eventually(&format!("the offer has {wanted}"), || {
        let status = status(shoal);
        wanted.as_object().unwrap().iter().all(|(key, value)| status[key] == *value).then_some(())
    });
}

fn hosts(shoal: &Shoal) -> Vec<String> {
    shoal.list("hosts").iter().map(|host| text(&host["name"])).collect()
}

/// Waits until the cluster has so many VMs, and all of them run on one host.
#[track_caller]
fn await_all_on(shoal: &Shoal, host: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} VMs run on {host}"), || {
        let is_there =
            |vm: &Value| vm["status"]["phase"] == "running" && vm["status"]["host"] == host;
        Some(shoal.list("vms")).filter(|vms| vms.len() == count && vms.iter().all(is_there))
    })
}

/// Calls the lender as the `peer` plugin does, with the token that `import` stored.
struct Guest<'a> {
    lender: &'a Cluster,
    header: String,
}

impl<'a> Guest<'a> {
    fn of(lender: &'a Cluster, borrower: &Cluster, offer: &str) -> Self {
        let path = borrower[HOME].dir.join(format!("offers/{offer}/token"));
        let header =
            format!("authorization: Bearer {}", std::fs::read_to_string(path).unwrap().trim());
        Self { lender, header }
    }

    fn call(&self, agent: &str, request: &str, body: impl ToString) -> Reply {
        self.lender.http_with(agent, request, &[&self.header], body)
    }

    /// A VM of one CPU, with these keys too.
    fn create(&self, agent: &str, id: &str, mut keys: Value) -> Reply {
        (keys["cpu"], keys["memory_mib"]) = (json!(1), json!(64));
        let create = || self.call(agent, &format!("PUT loan/t/vms/{id}"), &keys);
        // An agent that has only just met its peers asks for another try.
        eventually("the lender decides", || Some(create()).filter(|reply| reply.status != 503))
    }
}
