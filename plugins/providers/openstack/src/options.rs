//! A VM's `options.openstack`, with the remote's defaults filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use shoal_sdk::provider::{ByteSize, Error, Result, Vm};

use crate::OpenStack;

/// Nova's limit on a metadata key, and on a value.
const MAX_METADATA_CHARS: usize = 255;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) flavor: Option<String>,
    pub(crate) networks: Option<Vec<String>>,
    pub(crate) security_groups: Option<Vec<String>>,
    pub(crate) key_name: Option<String>,
    pub(crate) availability_zone: Option<String>,
    pub(crate) boot_volume: Option<Switch<BootVolume>>,
    pub(crate) volumes: Option<Vec<DataVolume>>,
    /// The external network's name, where there is a choice.
    pub(crate) floating_ip: Option<Switch<String>>,
    pub(crate) config_drive: Option<bool>,
    pub(crate) metadata: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BootVolume {
    pub(crate) size: Option<ByteSize>,
    pub(crate) r#type: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DataVolume {
    pub(crate) size: ByteSize,
    pub(crate) r#type: Option<String>,
}

/// An option that is `false`, `true`, or its details.
#[derive(Clone)]
pub(crate) enum Switch<T> {
    Off,
    On(Option<T>),
}

impl Options {
    pub(crate) fn of(settings: &OpenStack, vm: &Vm) -> Result<Self> {
        let own: Self = vm.options()?;
        let mut metadata = settings.metadata.clone();
        metadata.extend(own.metadata);
        metadata.iter().try_for_each(|(key, value)| check_metadata(key, value))?;
        Ok(Self {
            networks: own.networks.or_else(|| settings.networks.clone()),
            security_groups: own.security_groups.or_else(|| settings.security_groups.clone()),
            boot_volume: own.boot_volume.or_else(|| settings.boot_volume.clone()),
            volumes: own.volumes.or_else(|| settings.volumes.clone()),
            floating_ip: own.floating_ip.or_else(|| settings.floating_ip.clone()),
            config_drive: own.config_drive.or(settings.config_drive),
            metadata,
            ..own
        })
    }
}

fn check_metadata(key: &str, value: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_:. ".contains(c);
    let why = if !(1..=MAX_METADATA_CHARS).contains(&key.len()) || !key.chars().all(is_allowed) {
        format!("Nova takes keys of up to {MAX_METADATA_CHARS} letters, digits, spaces and `-_:.`")
    } else if key.to_lowercase().starts_with("shoal:") {
        "keys that begin with `shoal:` are shoal's own".to_owned()
    } else if value.chars().count() > MAX_METADATA_CHARS {
        format!("Nova takes values of up to {MAX_METADATA_CHARS} characters")
    } else {
        return Ok(());
    };
    Err(Error::invalid("options.metadata", format!("{why}; change {key:?}")))
}

/// Written out because an untagged enum would hide which key of the details is wrong.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SwitchVisitor(PhantomData))
    }
}

struct SwitchVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for SwitchVisitor<T> {
    type Value = Switch<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or the option's details")
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Self::Value, E> {
        Ok(if is_on { Switch::On(None) } else { Switch::Off })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        match text.parse() {
            Ok(is_on) => self.visit_bool(is_on),
            Err(_) => Ok(Switch::On(Some(T::deserialize(StrDeserializer::new(text))?))),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Ok(Switch::On(Some(T::deserialize(MapAccessDeserializer::new(map))?)))
    }
}
