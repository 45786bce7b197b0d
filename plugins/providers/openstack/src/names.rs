//! Checks early the names that Nova would refuse only at the create, by which time a pool may have
//! removed a replica to make way for the new one.

use serde_json::Value;
use shoal_sdk::provider::{Error, Result};

use crate::api::{Api, Service};
use crate::options::Options;
use crate::plan::Lookups;

/// A list that has the valid values of an option.
struct Source {
    option: &'static str,
    service: Service,
    list: (&'static str, &'static str),
    /// JSON pointers to the valid names within each item of the list.
    names: &'static [&'static str],
    lacks: &'static str,
    command: &'static str,
}

const KEYS: Source = Source {
    option: "options.key_name",
    service: Service::Nova,
    list: ("/os-keypairs", "keypairs"),
    names: &["/keypair/name"],
    lacks: "Nova has no key pair",
    command: "keypair",
};
const ZONES: Source = Source {
    option: "options.availability_zone",
    service: Service::Nova,
    list: ("/os-availability-zone", "availabilityZoneInfo"),
    names: &["/zoneName"],
    lacks: "Nova has no zone",
    command: "availability zone",
};
const GROUPS: Source = Source {
    option: "options.security_groups",
    service: Service::Neutron,
    list: ("/security-groups", "security_groups"),
    names: &["/name", "/id"],
    lacks: "Neutron has no security group",
    command: "security group",
};

pub(crate) fn check(api: &Api, lookups: Lookups, options: &Options) -> Result<()> {
    let key = options.key_name.iter().map(|name| (&KEYS, &**name));
    // An administrator may add a host, as in `zone:host`, which Nova judges alone.
    let zone = options.availability_zone.iter().filter(|zone| !zone.contains(':'));
    let groups = options.security_groups.iter().flatten().map(|name| (&GROUPS, &**name));
    for (source, name) in key.chain(zone.map(|name| (&ZONES, &**name))).chain(groups) {
        let outcome = lookups.get(api, (source.option, name), || source.find(api, name));
        // If the list cannot be read, go on, since Nova checks the name again at the create.
        if let Err(Error::Invalid(_)) = outcome {
            return outcome;
        }
    }
    Ok(())
}

impl Source {
    fn find(&self, api: &Api, wanted: &str) -> Result<()> {
        let items: Vec<Value> = api.all(self.service, self.list, &[])?;
        let has = |item: &Value| {
            self.names.iter().any(|at| item.pointer(at).is_some_and(|it| it == wanted))
        };
        let why = format!("{} {wanted:?}; see `openstack {} list`", self.lacks, self.command);
        if items.iter().any(has) { Ok(()) } else { Err(Error::invalid(self.option, why)) }
    }
}
