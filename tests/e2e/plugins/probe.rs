//! An agent with `probe`, a provider that tries whatever a VM's options name.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::harness::{Cluster, plugin, text};

pub(super) struct Probe {
    pub(super) cluster: Cluster,
    count: Cell<u32>,
}

impl Probe {
    pub(super) fn start(keys: &str) -> Self {
        let mut cluster = Cluster::empty();
        cluster.write("probe.wasm", plugin("probe"));
        cluster.add("ash", &Self::config(keys));
        Self { cluster, count: Cell::new(0) }
    }

    fn config(keys: &str) -> String {
        format!(
            "capacity = {{ cpu = 999, memory = '9TiB' }}\n[providers.probe]\nplugin = '../probe.wasm'\n{keys}"
        )
    }

    pub(super) fn reload(&self, keys: &str) -> String {
        self.cluster["ash"].configure(&Self::config(keys));
        self.cluster["ash"].locally().ok("reload")
    }

    pub(super) fn begin(&self, attempt: Value) -> String {
        let name = format!("vm-{}", self.count.replace(self.count.get() + 1));
        assert_eq!(
            self.cluster
                .http("ash", "POST vms", json!({ "name": name, "options": { "probe": attempt } }))
                .status,
            201
        );
        name
    }

    pub(super) fn attempt(&self, attempt: Value) -> String {
        text(&self.cluster.at("ash").wait(&self.begin(attempt), "running")["message"])
    }
}
