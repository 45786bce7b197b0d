//! Turns a VM's spec into Nova's request, refusing by name what a cloud cannot do.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shoal_sdk::agent::{cache, context};
use shoal_sdk::provider::{Amount, ByteSize, CloudInit, Error, Result, Vm};

use crate::api::Api;
use crate::flavors::{self, Flavor, Need, Root};
use crate::images::{self, Image};
use crate::networks::{self, Network};
use crate::options::{Options, Switch};
use crate::server::{self, Size, key};
use crate::supplies::Supplies;
use crate::volumes::{self, BOOT, Wanted};
use crate::{OpenStack, names, owner, quota};

const MAX_USER_DATA_CHARS: usize = 65_535;
const LOOKUP_LIFETIME: Duration = Duration::from_secs(60);
/// The least that a boot volume has if no size is given. Glance often knows only the packed size
/// of an image.
const DEFAULT_BOOT_GIB: u64 = 10;

#[derive(Deserialize)]
struct StatedStorage {
    storage_class: Option<IgnoredAny>,
}

/// How old the ids behind names may be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lookups {
    /// For `validate`, which every placement waits for.
    Recent,
    /// For a create, so that a name that has moved gives the new image whatever the pull policy.
    Fresh,
}

pub(crate) struct Plan {
    pub(crate) options: Options,
    /// The volumes to make, with any boot volume first.
    pub(crate) volumes: Vec<Wanted>,
    /// Where its floating address comes from, if it is to have one.
    pub(crate) external_network: Option<Network>,
    image: Image,
    flavor: Flavor,
    /// None leaves the choice to Nova.
    networks: Option<Vec<Network>>,
    /// In base64.
    user_data: Option<String>,
}

impl Plan {
    pub(crate) fn resolve(settings: &OpenStack, vm: &Vm, lookups: Lookups) -> Result<Self> {
        let (options, stated): (_, StatedStorage) = (Options::of(settings, vm)?, vm.spec()?);
        if !vm.host_dirs()?.is_empty() {
            return Err(Error::invalid("host_dirs", "a server in a cloud cannot mount a folder"));
        }
        if stated.storage_class.is_some() {
            let why =
                "choose the kind of disk with `options.openstack.flavor` or `boot_volume.type`";
            return Err(Error::invalid("storage_class", why));
        }
        if vm.has_script() && settings.route.is_none() {
            let why = "the agent dials no server here; give this remote a `settings.route`";
            return Err(Error::invalid("startup", why));
        }
        let user_data = encode_user_data(vm)?;
        let api = Api::open(settings)?;
        let image = Self::image(&api, vm, lookups)?;
        let root = match options.boot_volume {
            Some(Switch::On(_)) => Root::Volume,
            None if api.session().has_cinder() => Root::Either,
            _ => Root::Flavor,
        };
        let need = Need { image_gib: image.disk_gib(), ..Need::of(vm, root, image.min_ram)? };
        let flavor = lookups.flavor(&api, vm, need)?;
        let volumes = plan_volumes(&api, lookups, &options, (&flavor, need))?;
        let find =
            |name: &String| lookups.get(&api, ("network", name), || networks::find(&api, name));
        let networks: Option<Vec<_>> =
            options.networks.as_ref().map(|names| names.iter().map(find).collect()).transpose()?;
        names::check(&api, lookups, &options)?;
        let external_network = match &options.floating_ip {
            Some(Switch::On(_)) if networks.as_ref().is_some_and(Vec::is_empty) => {
                let why = "a server with no network cannot have one; set it to false";
                return Err(Error::invalid("options.floating_ip", why));
            }
            Some(Switch::On(name)) => {
                let key = ("external", name.as_deref().unwrap_or_default());
                Some(lookups.get(&api, key, || networks::external(&api, name.as_deref()))?)
            }
            _ => None,
        };
        Ok(Self { options, volumes, external_network, image, flavor, networks, user_data })
    }

    pub(crate) fn image(api: &Api, vm: &Vm, lookups: Lookups) -> Result<Image> {
        let no_image = || Error::invalid("image", "give the name or id of an image in Glance");
        let name = vm.image().ok_or_else(no_image)?;
        lookups.get(api, ("image", &name), || images::find(api, &name))
    }

    pub(crate) fn surplus(&self, vm: &Vm) -> Vec<Amount> {
        surplus(vm, &self.flavor.size(), self.volumes.iter().any(|one| one.slot == BOOT))
    }

    /// The body of the create. It is secret.
    pub(crate) fn request(self, vm: &Vm, supplies: &Supplies) -> Result<Value> {
        let made = supplies.volumes.iter().map(volumes::Volume::slot);
        if !self.volumes.iter().map(|wanted| &*wanted.slot).eq(made) {
            return Err(Error::try_again("the cloud's flavors have just changed"));
        }
        let root = supplies.volumes.first().filter(|volume| volume.slot() == BOOT);
        let networks = match self.networks.as_deref() {
            None => json!("auto"),
            Some([]) => json!("none"),
            Some(all) => all.iter().map(|network| json!({ "uuid": network.id })).collect(),
        };
        let mut server = json!({
            // Nova makes the host name from this, and would give `a.b` and `a-b` the same host
            // name.
            "name": vm.host_name(),
            "imageRef": self.image.id,
            "flavorRef": self.flavor.id,
            "networks": networks,
            "tags": ["shoal", owner::tag(), format!("{}{}", owner::VM_TAG, vm.uid)],
            "metadata": server::size_metadata(vm, root.map(|volume| volume.size)),
        });
        let Options { security_groups, key_name, availability_zone, .. } = self.options;
        let first = self.networks.iter().flatten().next();
        let image = root.and_then(|volume| volume.image_id()).unwrap_or(&self.image.id);
        let noted = [
            ("shoal:cluster", Some(context::cluster_id())),
            ("shoal:host", Some(context::host_name())),
            (key::NETWORK, first.map(|network| network.name.clone())),
            (key::NETWORK_ID, supplies.address.and(first).map(|network| network.id.clone())),
            (key::MIN_RAM, self.image.min_ram.filter(|mib| *mib > 0).map(|mib| mib.to_string())),
            (key::FLOATING_IP, supplies.address.map(|ip| ip.to_string())),
            (key::IMAGE, (!supplies.volumes.is_empty()).then(|| image.to_owned())),
        ];
        let noted = noted.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        for (key, value) in self.options.metadata.into_iter().chain(noted) {
            server["metadata"][key] = value.into();
        }
        if !supplies.volumes.is_empty() {
            server["block_device_mapping_v2"] = block_devices(supplies, &self.image);
        }
        if root.is_some() {
            server["imageRef"] = "".into();
        }
        if let Some(config_drive) = self.options.config_drive {
            server["config_drive"] = config_drive.into();
        }
        let security_groups = security_groups.unwrap_or_default();
        if !security_groups.is_empty() {
            let each = security_groups.iter().map(|name| json!({ "name": name }));
            server["security_groups"] = each.collect();
        }
        let optional = [
            ("key_name", key_name),
            ("availability_zone", availability_zone),
            ("user_data", self.user_data),
        ];
        for (field, value) in optional.into_iter().filter(|(_, value)| value.is_some()) {
            server[field] = value.into();
        }
        let Some(group) = &vm.group else { return Ok(json!({ "server": server })) };
        server["metadata"][key::GROUP] = json!(group);
        Ok(json!({ "server": server, "os:scheduler_hints": { "group": group } }))
    }
}

/// What a flavor takes of the quota beyond the VM's own size.
pub(crate) fn surplus(vm: &Vm, flavor: &Size, is_on_volume: bool) -> Vec<Amount> {
    let disk_mib = vm.disk_mib.filter(|_| !is_on_volume);
    let amounts = [
        ("cpu", flavor.vcpus.saturating_sub(vm.cpu)),
        ("memory_mib", flavor.ram.saturating_sub(vm.memory_mib)),
        ("disk_mib", disk_mib.map_or(0, |asked| (flavor.disk * 1024).saturating_sub(asked))),
        (quota::INSTANCES, 1),
    ];
    let some = amounts.into_iter().filter(|(_, count)| *count > 0);
    some.map(|(name, count)| Amount::new(name, count)).collect()
}

fn plan_volumes(
    api: &Api,
    lookups: Lookups,
    options: &Options,
    (flavor, need): (&Flavor, Need),
) -> Result<Vec<Wanted>> {
    let gib = |size: ByteSize| size.0.div_ceil(1 << 30);
    let mut asked = Vec::new();
    if flavor.takes_volume(need.root) {
        let (size, kind) = match &options.boot_volume {
            Some(Switch::On(Some(boot))) => (boot.size, boot.r#type.as_ref()),
            _ => (None, None),
        };
        let size = match size.map_or(0, gib).max(need.disk_gib) {
            0 => flavor.disk.max(DEFAULT_BOOT_GIB),
            given => given,
        };
        asked.push((BOOT.to_owned(), size.max(need.image_gib), kind));
    }
    let data = options.volumes.iter().flatten().zip(1..);
    asked.extend(data.map(|(one, slot)| (format!("{slot}"), gib(one.size), one.r#type.as_ref())));
    let resolve = |(slot, gib, kind): (String, u64, Option<&String>)| {
        let wanted = Wanted { slot, gib, type_id: None };
        let field = wanted.field();
        if !api.session().has_cinder() {
            return Err(Error::invalid(field, "the cloud's catalog has no Cinder; leave this out"));
        } else if gib == 0 {
            return Err(Error::invalid(field, "a volume has at least 1GiB"));
        }
        // The list is read even where no type is named, so that a missing grant shows in `validate`.
        let type_id = lookups.choose(api, "volume-types", volumes::list_types, |all| {
            kind.map(|kind| volumes::type_id(all, kind, field)).transpose()
        })?;
        Ok(Wanted { type_id, ..wanted })
    };
    asked.into_iter().map(resolve).collect()
}

/// The request's block device mapping. Nova deletes the volumes with the server, even if somebody
/// else deletes that.
fn block_devices(supplies: &Supplies, image: &Image) -> Value {
    let device = |uuid: &str, (source, destination): (&str, &str), is_root: bool| {
        json!({
            "uuid": uuid, "source_type": source, "destination_type": destination,
            "boot_index": if is_root { 0 } else { -1 }, "delete_on_termination": true,
        })
    };
    let is_on_volume = supplies.volumes.iter().any(|volume| volume.slot() == BOOT);
    let local = (!is_on_volume).then(|| device(&image.id, ("image", "local"), true));
    let each = supplies.volumes.iter();
    let volumes = each.map(|one| device(&one.id, ("volume", "volume"), one.slot() == BOOT));
    local.into_iter().chain(volumes).collect()
}

fn encode_user_data(vm: &Vm) -> Result<Option<String>> {
    let text = CloudInit::new(vm)?.combined().filter(|text| !text.is_empty());
    match text.map(|text| BASE64_STANDARD.encode(text)) {
        Some(encoded) if encoded.len() > MAX_USER_DATA_CHARS => {
            let why = format!(
                "with the login and in base64 it has {} characters, and Nova takes \
                 {MAX_USER_DATA_CHARS}; shorten it, or fetch the rest with `#include`",
                encoded.len()
            );
            Err(Error::invalid("user_data", why))
        }
        encoded => Ok(encoded),
    }
}

impl Lookups {
    /// The flavor that the VM names, or else the smallest that fits.
    pub(crate) fn flavor(self, api: &Api, vm: &Vm, need: Need) -> Result<Flavor> {
        let named = vm.options::<Options>()?.flavor;
        self.choose(api, "flavors", flavors::list, |all| match &named {
            Some(wanted) => flavors::named(all, wanted, need),
            None => flavors::smallest_fitting(all, need),
        })
    }

    /// Picks from a list, which is read again before a refusal, since it may have just grown.
    fn choose<T: Serialize + DeserializeOwned, Choice>(
        self,
        api: &Api,
        kind: &str,
        list: fn(&Api) -> Result<Vec<T>>,
        pick: impl Fn(&[T]) -> Result<Choice>,
    ) -> Result<Choice> {
        let attempt = |lookups: Self| pick(&lookups.get(api, (kind, ""), || list(api))?);
        match attempt(self) {
            Err(Error::Invalid(_)) if self == Self::Recent => attempt(Self::Fresh),
            outcome => outcome,
        }
    }

    /// Looks a name up, through the cache if `Recent`. Failures are not cached.
    pub(crate) fn get<T: Serialize + DeserializeOwned>(
        self,
        api: &Api,
        (kind, name): (&str, &str),
        look_up: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let key = format!("{kind}/{}", owner::digest([&*api.session().project, name]));
        match cache::get(&key).filter(|_| self == Self::Recent) {
            Some(found) => Ok(found),
            None => look_up().inspect(|found| cache::set(&key, found, LOOKUP_LIFETIME)),
        }
    }
}
