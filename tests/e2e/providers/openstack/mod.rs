//! The `openstack` provider against a real OpenStack, judged by Nova's own answers.
//!
//! The lab is slow and large, so one serves every step.

mod faults;
mod groups;
mod lab;
mod life;
mod relay;
mod supplies;

use std::fs;
use std::time::Instant;

use serde_json::Value;

use crate::harness::{Cluster, Shoal, assert_has, eventually, shoal, text};
pub(crate) use lab::Lab;
use lab::Service;
use relay::Relay;

const PLUGIN: &str = "openstack";
const PASSWORD: &str = "username: shoal, password: shoal-password, project_name: shoal";

/// It begins with no VMs.
type Step = fn(&mut Scene);

const STEPS: [(&str, Step); 15] = [
    ("a VM gets all that it asks for, stops, starts and goes", life::whole_life),
    ("the quota is the capacity", life::quota_is_capacity),
    ("volumes and an address are made, resized and removed", supplies::whole_life),
    ("a flavor with no disk boots from a volume", supplies::flavor_with_no_disk),
    ("a failure leaves no volume and no address", supplies::failures_leave_nothing),
    ("a crash at any request leaks nothing, and spares others' things", supplies::crashes),
    ("a guest that runs on in ERROR is running, and can be stopped", faults::error_with_power),
    ("an openrc file logs in", faults::openrc),
    ("a wrong name fails with its cause", faults::wrong_names),
    ("a server in ERROR is deleted, and its cause is shown", faults::error_servers),
    ("a quota that is reached is no room", faults::quota_reached),
    ("a lost reply makes no twin", faults::lost_reply),
    ("a cloud that is down makes VMs unknown", faults::outage),
    ("tokens that expire or are revoked are replaced", faults::tokens),
    ("a wrong credential is named, and a right one is taken up", faults::credentials),
];

#[test]
fn the_provider_works_on_a_real_openstack() {
    let began = Instant::now();
    let Some(lab) = Lab::start() else { return };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            passes_the_conformance_suite(&lab);
            groups::pools_get_real_groups(&lab);
        });
        let mut scene = Scene::new(&lab);
        for (name, step) in STEPS {
            println!("step: {name}, at {:.0?}", began.elapsed());
            step(&mut scene);
            scene.clear();
        }
        for secret in ["shoal-password", "gAAAAA", life::SECRET] {
            assert!(!scene.cluster["ash"].log().contains(secret), "{secret} is in the log");
            assert!(!scene.shoal().ok("get events -o json").contains(secret));
        }
        super::one_cluster_places_vms_on_all_four(&lab);
    });
}

/// In a project of its own, so that it takes nothing of the steps' quota.
fn passes_the_conformance_suite(lab: &Lab) {
    let (keys, vm) = (Lab::keys(&lab.clouds(), "lab-other"), Lab::VM);
    let plan = format!(
        "[provider]\n{keys}settings.networks = []\n[vm]\n{vm}\
         [failing_vm]\n{vm}options.openstack.{}",
        Lab::refused_option()
    );
    let report = shoal().input(plan).ok(&format!("plugin test {PLUGIN} -f - --timeout 2m"));
    assert_has(report, "20 passed, 0 failed, 1 skipped");
    assert_eq!(lab.servers("other"), [""; 0]);
}

/// The agent `ash`, whose remote `cloud` reaches Nova, Neutron and Cinder through a relay.
struct Scene<'a> {
    lab: &'a Lab,
    relay: Relay,
    /// The keys of a `clouds.yaml` that lead there.
    overrides: String,
    cluster: Cluster,
}

impl<'a> Scene<'a> {
    fn new(lab: &'a Lab) -> Self {
        let relay = Relay::default();
        let relayed = [
            ("compute", Service::Nova),
            ("network", Service::Neutron),
            ("block_storage", Service::Cinder),
        ];
        let overrides = relayed.map(|(name, service)| {
            format!(
                "    {name}_endpoint_override: http://127.0.0.1:{}\n",
                relay.open(lab.port(service))
            )
        });
        let mut scene =
            Self { lab, relay, overrides: overrides.concat(), cluster: Cluster::empty() };
        scene.log_in_with(PASSWORD);
        scene.cluster.add("ash", &scene.remote());
        scene
    }

    fn remote(&self) -> String {
        let (own, labs) = (self.cluster.path("clouds.yaml"), self.lab.clouds());
        self.lab.remote("cloud").replace(labs.to_str().unwrap(), own.to_str().unwrap())
    }

    fn log_in_with(&self, credentials: &str) {
        let (keystone, overrides) = (self.lab.port(Service::Keystone), &self.overrides);
        let text = format!(
            "clouds:\n  lab:\n    auth: {{ auth_url: 'http://127.0.0.1:{keystone}', {credentials} }}\n{overrides}"
        );
        // In one move, since the agent reads it at each call.
        fs::rename(self.cluster.write("clouds.new", text), self.cluster.path("clouds.yaml"))
            .unwrap();
    }

    /// Restarts the agent with more keys for the remote, and waits until that is ready.
    fn restart_with(&mut self, keys: &str) {
        self.cluster["ash"].configure(&(self.remote() + keys));
        self.cluster.restart("ash");
        self.await_provider(true);
    }

    /// Kills the agent while the cloud has acted on a request, and its reply is on the way.
    fn crash_when_held(&mut self) {
        self.relay.await_held();
        self.cluster.kill("ash");
        self.relay.release();
        self.cluster.start("ash");
    }

    fn shoal(&self) -> Shoal {
        self.cluster.at("ash")
    }

    fn host(&self) -> Value {
        self.shoal().json("get host cloud")["status"].take()
    }

    /// Returns its message.
    fn await_provider(&self, is_ready: bool) -> String {
        eventually("the provider's readiness changes", || {
            let provider = self.host()["providers"][0].take();
            (provider["ready"] == is_ready).then(|| text(&provider["message"]))
        })
    }

    fn apply(&self, name: &str, keys: &str) {
        self.shoal().apply(&format!("[[vm]]\nname = '{name}'\n{keys}"));
    }

    fn run(&self, name: &str) -> Value {
        self.apply(name, Lab::VM);
        self.shoal().wait(name, "running")
    }

    #[track_caller]
    fn await_message(&self, name: &str, phase: &str, part: &str) {
        eventually(&format!("{name} is {phase} with {part:?}"), || {
            let status = self.shoal().json(&format!("get vm {name}"))["status"].take();
            (status["phase"] == phase && status["message"].as_str()?.contains(part)).then_some(())
        });
    }

    fn nova(&self, user: &str, request: &str, body: Value) -> Value {
        self.lab.call(user, Service::Nova, &request.replacen(' ', " /v2.1", 1), body)
    }

    fn set_quota(&self, quota: Value) {
        let request = format!("PUT /os-quota-sets/{}", self.lab.login("shoal").project_id);
        self.nova("admin", &request, serde_json::json!({ "quota_set": quota }));
    }

    fn servers(&self) -> Vec<Value> {
        self.lab.servers("shoal")
    }

    /// Deletes every VM, which must leave nothing in the cloud.
    fn clear(&self) {
        let names = Vec::from_iter(self.shoal().list("vms").iter().map(|vm| text(&vm["name"])));
        names.iter().for_each(|name| drop(self.shoal().ok(&format!("delete vm {name}"))));
        eventually("the VMs go", || self.shoal().list("vms").is_empty().then_some(()));
        assert_eq!(self.servers(), [""; 0]);
        let mut ports = self.lab.pages("shoal", Service::Neutron, "/v2.0/ports", "ports");
        ports.retain(|port| port["device_owner"] != "network:router_interface");
        assert_eq!([ports, self.volumes(), self.addresses()], [[""; 0]; 3]);
    }
}
