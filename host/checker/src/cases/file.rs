//! Reads case files, and decisions that were exported from a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use shoal_model::decision::Explanation;
use shoal_model::document::{Document, FileError, Invalid, typed, typed_output};
use shoal_model::life::HostDirRule;
use shoal_model::policy::{LabelList, Load, Question, Tenants};
use shoal_model::{
    Count, Defaults, HostAdvert, HostSettings, Labels, Name, Price, ProviderStatus, Resources,
    StorageClass, Timestamp, Uid, VmSpec, read_amounts,
};
use shoal_placement::{HostCandidate, filter};

use super::{Case, Cases, Expect, PassCondition};

/// A case file, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    settings: Map<String, Value>,
    case: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseKeys {
    name: Option<String>,
    #[serde(default)]
    settings: Map<String, Value>,
    #[serde(default)]
    vm: Map<String, Value>,
    hosts: Vec<Value>,
    expect: Expect,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HostKeys {
    name: Option<Name>,
    capacity: Map<String, Value>,
    used: Map<String, Value>,
    vms: Option<Count>,
    labels: Labels,
    prices: BTreeMap<String, Price>,
    defaults: Defaults,
    images: Vec<String>,
    remote: bool,
    vm_labels: Vec<Labels>,
    recent_vm_labels: Vec<Labels>,
}

impl Cases {
    /// Adds a file's cases. `given` are settings from the command line.
    pub fn read(
        &mut self,
        file: &Document,
        policy: &Name,
        given: &Map<String, Value>,
    ) -> Result<(), FileError> {
        for (number, value) in file.values().iter().cloned().enumerate() {
            let cases = match value.get("items") {
                _ if value["kind"] == "decision" => {
                    typed_output(value).map(|one| vec![self.case_from_decision(one, policy, given)])
                }
                Some(Value::Array(items)) => read_each("items", items.clone(), |_, item| {
                    Ok(self.case_from_decision(typed_output(item)?, policy, given))
                }),
                _ => typed(value).and_then(|File { mut settings, case }| {
                    self.settings.get_or_insert_with(|| settings.clone());
                    settings.extend(given.clone());
                    read_each("case", case, |at, keys| {
                        parse_case(at, typed(keys)?, settings.clone())
                    })
                }),
            };
            self.all.extend(cases.map_err(|fault| file.blame(number, fault))?);
        }
        Ok(())
    }

    fn case_from_decision(
        &self,
        decision: Explanation,
        policy: &Name,
        given: &Map<String, Value>,
    ) -> Case {
        // Use the decision's settings only if the policy under test made that decision.
        let own = decision.policy.as_ref().filter(|live| live.name == *policy);
        let mut settings =
            own.map(|live| &live.settings).or(self.settings.as_ref()).cloned().unwrap_or_default();
        settings.extend(given.clone());
        let wanted = match decision.failure {
            Some(_) => PassCondition::AnyAnswer,
            None => PassCondition::AsLive(decision.first_choice().cloned()),
        };
        Case {
            name: format!("{} at {}", decision.vm.name, decision.at),
            uid: decision.uid,
            question: decision.question(),
            rejections: Vec::new(),
            settings,
            wanted,
        }
    }
}

fn read_each<T>(
    key: &str,
    items: Vec<Value>,
    read: impl Fn(usize, Value) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let read = |(at, item)| read(at, item).map_err(|fault| fault.under(&[key, &at.to_string()]));
    items.into_iter().enumerate().map(read).collect()
}

fn parse_case(
    at: usize,
    keys: CaseKeys,
    mut settings: Map<String, Value>,
) -> Result<Case, Invalid> {
    let CaseKeys { name, settings: own, mut vm, hosts, expect } = keys;
    settings.extend(own);
    vm.entry("name").or_insert("vm".into());
    let vm = VmSpec::from_value(vm.into()).map_err(|fault| fault.under(&["vm"]))?;
    let mut hosts = read_each("hosts", hosts, |_, keys| build_host(typed(keys)?, &vm))?;
    // Sort the hosts by name, as an agent does.
    hosts.sort_by(|a, b| a.0.name.cmp(&b.0.name));
    let names: Vec<_> = hosts.iter().map(|(host, _)| &host.name).collect();
    if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Invalid::at(["hosts"], format!("two are named {}; rename one", pair[0])));
    }
    expect.check(&names).map_err(|fault| fault.under(&["expect"]))?;
    let prospects = hosts.iter().map(|(host, load)| HostCandidate {
        host,
        reachable: true,
        lost: false,
        load: load.clone(),
        aside: None,
    });
    let filtered = filter(&vm, prospects.collect());
    Ok(Case {
        name: name.unwrap_or_else(|| format!("case {}", at + 1)),
        uid: Uid::MIN,
        question: Question {
            vm: Arc::new(vm).redacted(),
            candidates: filtered.candidates.into(),
            seed: 0,
        },
        rejections: filtered.rejections,
        settings,
        wanted: PassCondition::Written(expect),
    })
}

/// A host that has whatever provider, storage class, folders and hook the VM asks for.
fn build_host(keys: HostKeys, vm: &VmSpec) -> Result<(Arc<HostAdvert>, Load), Invalid> {
    let name = keys.name.ok_or_else(|| Invalid::whole("the key `name` is missing"))?;
    let mut capacity = BTreeMap::from([("cpu".into(), 16), ("memory_mib".into(), 64 << 10)]);
    capacity.extend(read_amounts("capacity", keys.capacity)?);
    let used: Resources = read_amounts("used", keys.used)?.into_iter().collect();
    let class = |name| StorageClass { name, default: false };
    let settings = HostSettings {
        labels: keys.labels,
        defaults: keys.defaults,
        prices: keys.prices.into_iter().map(|(resource, price)| (resource, price.0)).collect(),
        storage_classes: vm.storage_class.clone().map(class).into_iter().collect(),
        arch: vm.arch,
        control_plane_allowed: true,
        host_dirs: vec![HostDirRule { prefix: "/".into(), read_only: false }],
        hooks: vm.startup.iter().filter_map(|startup| startup.env_from.clone()).collect(),
    };
    settings.check()?;
    let plugin = vm.provider.as_ref().or(vm.options.keys().next()).unwrap_or(&name).clone();
    let (digest, message, features, simulated) = Default::default();
    let provider = ProviderStatus {
        name: plugin.clone(),
        plugin,
        digest,
        ready: true,
        message,
        features,
        simulated,
    };
    let vms = keys.vms.map_or(keys.vm_labels.len() as u64, |count| count.0);
    let vms = vms.try_into().map_err(|_| Invalid::at(["vms"], "is too many"))?;
    let mut tenants = Tenants::default();
    let listed = |labels: Labels| labels.into_iter().collect::<LabelList>();
    keys.vm_labels.into_iter().for_each(|labels| tenants.add(&listed(labels)));
    keys.recent_vm_labels.into_iter().for_each(|labels| tenants.note_departure(&listed(labels)));
    let host = HostAdvert {
        remote: keys.remote,
        settings,
        capacity: capacity.into_iter().collect(),
        providers: vec![provider],
        images: keys.images,
        ..HostAdvert::bare(name, Timestamp::default())
    };
    Ok((Arc::new(host), Load { used, vms, tenants: Arc::new(tenants) }))
}
