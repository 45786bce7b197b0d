//! What an agent tells Prometheus: its own counts, and the cluster as it sees it.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use prometheus::{
    Counter, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder,
};
use shoal_model::api::{Host, HostState};
use shoal_model::{Event, Resources, Severity};
use shoal_node::Node;

const SECONDS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

pub(crate) struct Metrics {
    requests: IntCounterVec,
    durations: HistogramVec,
    events: IntCounterVec,
}

/// The metrics of one scrape. They are made anew for each scrape, so that a host or a pool that has
/// gone leaves no series.
struct Scrape(Registry);

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        let counter = |name, help, labels| IntCounterVec::new(Opts::new(name, help), labels);
        let durations =
            HistogramOpts::new("api_request_duration_seconds", "Time until a reply began.");
        Ok(Self {
            requests: counter("api_requests_total", "Requests to this agent.", &["route", "code"])?,
            durations: HistogramVec::new(durations.buckets(SECONDS.into()), &["route"])?,
            events: counter(
                "events_total",
                "Events that arose at this agent.",
                &["type", "reason"],
            )?,
        })
    }

    pub(crate) fn count_request(&self, route: &str, status: StatusCode, took: Duration) {
        self.requests.with_label_values(&[route, status.as_str()]).inc();
        self.durations.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub(crate) fn count_event(&self, event: &Event) {
        let severity = if event.severity == Severity::Warning { "warning" } else { "normal" };
        self.events.with_label_values(&[severity, &event.reason]).inc();
    }

    pub(crate) fn render(&self, node: &Node, cluster_id: &str, version: &str) -> Result<String> {
        let scrape = Scrape(Registry::new_custom(Some("shoal".into()), None)?);
        scrape.0.register(Box::new(self.requests.clone()))?;
        scrape.0.register(Box::new(self.durations.clone()))?;
        scrape.0.register(Box::new(self.events.clone()))?;
        scrape.add_agent_metrics(node, cluster_id, version)?;
        scrape.add_host_metrics(&node.queries.hosts.list(None, usize::MAX).items)?;
        Ok(TextEncoder::new().encode_to_string(&scrape.0.gather())?)
    }
}

impl Scrape {
    fn add_gauge<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], f64)>,
    ) -> Result<()> {
        let gauge = GaugeVec::new(Opts::new(name, help), &labels)?;
        values.into_iter().for_each(|(labels, value)| gauge.with_label_values(&labels).set(value));
        Ok(self.0.register(Box::new(gauge))?)
    }

    fn add_agent_metrics(&self, node: &Node, cluster_id: &str, version: &str) -> Result<()> {
        let (cluster, census, policy) = (
            node.queries.cluster.get().status,
            node.queries.cluster.census(),
            node.queries.policy.get(),
        );
        let info = [node.name(), cluster_id, version, &policy.choice.name];
        let labels = ["agent", "cluster", "version", "policy"];
        self.add_gauge("agent_info", "Always 1.", labels, [(info.map(String::from), 1.0)])?;
        for (name, help, value) in [
            ("members", "Members of the cluster.", cluster.members as f64),
            ("members_in_sight", "Members that this agent sees.", cluster.in_sight as f64),
            ("sees_half", "Whether it sees enough to replace VMs.", cluster.sees_half.into()),
            ("policy_loaded", "Whether it has a policy to place with.", census.has_policy.into()),
            ("disk_writable", "Whether its database takes writes.", census.can_write.into()),
            (
                "queue_oldest_seconds",
                "Age of the oldest pending VM.",
                census.longest_wait.as_secs_f64(),
            ),
        ] {
            self.add_gauge(name, help, [], [([], value)])?;
        }
        let (rankings, took) = census.rankings;
        for (name, help, value) in [
            ("rankings_total", "Times that it filtered and scored hosts.", rankings as f64),
            ("ranking_seconds_total", "How long all of those took.", took.as_secs_f64()),
        ] {
            let counter = Counter::new(name, help)?;
            counter.inc_by(value);
            self.0.register(Box::new(counter))?;
        }
        let vms = census.vms.map(|(phase, count)| ([phase.to_string()], count as f64));
        self.add_gauge("vms", "The cluster's VMs.", ["phase"], vms)?;
        let wanted =
            census.pools.iter().map(|(name, count, _)| ([name.to_string()], *count as f64));
        self.add_gauge("pool_replicas", "Members that a pool asks for.", ["pool"], wanted)?;
        let ready = census.pools.iter().map(|(name, _, count)| ([name.to_string()], *count as f64));
        self.add_gauge("pool_ready", "Members of a pool that are ready.", ["pool"], ready)?;
        let accounts = node.admission.accounts.list(None, usize::MAX).items.into_iter();
        let expiry = accounts.filter_map(|account| Some(account.expires_at?.0 / 1000)).min();
        let help = "When the first account expires, or did.";
        self.add_gauge(
            "account_expiry_timestamp_seconds",
            help,
            [],
            expiry.map(|at| ([], at as f64)),
        )
    }

    fn add_host_metrics(&self, hosts: &[Host]) -> Result<()> {
        let each = |name, help, value: fn(&Host) -> f64| {
            let values = hosts.iter().map(|host| ([host.name.to_string()], value(host)));
            self.add_gauge(name, help, ["host"], values)
        };
        each("host_up", "Whether a host is in sight.", |host| {
            (host.status.state == HostState::Up).into()
        })?;
        each("host_cordoned", "Whether it takes no new VMs.", |host| host.status.cordoned.into())?;
        each("host_vms", "VMs on a host.", |host| host.status.vms.into())?;
        let unknown = |host: &Host| host.status.unknown_vms.len() as f64;
        each("host_unknown_vms", "VMs there that the cluster does not know.", unknown)?;
        let amounts = |name, help, of: fn(&Host) -> &Resources| {
            let values = hosts.iter().flat_map(|host| {
                let row = move |(name, _)| in_base_units(host, name, of(host).get(name));
                host.status.capacity.iter().map(row)
            });
            self.add_gauge(name, help, ["host", "resource"], values)
        };
        amounts("host_capacity", "What a host has. Memory and disk are bytes.", |host| {
            &host.status.capacity
        })?;
        amounts("host_used", "What its VMs take of that.", |host| &host.status.used)?;
        let providers = hosts.iter().flat_map(|host| {
            let providers = host.status.providers.iter();
            providers.map(|one| ([host.name.to_string(), one.name.to_string()], one.ready.into()))
        });
        self.add_gauge(
            "provider_ready",
            "Whether a provider takes VMs.",
            ["host", "provider"],
            providers,
        )
    }
}

fn in_base_units(host: &Host, resource: &str, count: u64) -> ([String; 2], f64) {
    let (resource, scale) = match resource {
        "memory_mib" => ("memory", 1 << 20),
        "disk_mib" => ("disk", 1 << 20),
        other => (other, 1),
    };
    ([host.name.to_string(), resource.into()], count as f64 * f64::from(scale))
}
