//! The parts of a VM's entry that concern its guest and its life.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::Invalid;
use crate::{Name, format_duration, parse_duration};

/// The user of a VM that has a `startup` and no `login`, and that user's password.
pub const DEFAULT_LOGIN: &str = "admin";

/// Text that must reach no log, event or policy.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(crate::secrets::REDACTED)
    }
}

/// When a host pulls a VM's image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PullPolicy {
    #[default]
    IfNotPresent,
    Always,
}

/// When a VM that has ended by itself is booted again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    #[default]
    Never,
    OnFailure,
    Always,
}

/// How long a VM lasts from its admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl(pub Duration);

impl FromStr for Ttl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = Some(parse_duration(text)?).filter(|duration| !duration.is_zero());
        duration.map(Self).ok_or_else(|| "must be above 0; leave it out for no limit".into())
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_duration(self.0))
    }
}

impl Serialize for Ttl {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A bare number is read too, so that its error can ask for a unit.
impl<'de> Deserialize<'de> for Ttl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::quantity::lenient(deserializer)
    }
}

/// The user and the credentials with which a guest is entered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Login {
    #[serde(default = "default_login")]
    pub username: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub host_key: HostKeyLife,
    /// The agent's public SSH key, which the host adds for its provider. Users cannot give it.
    #[serde(default, skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub agent_key: Option<String>,
    /// The host's second key, for servers in FIPS mode. Users cannot give it either.
    #[serde(default, skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub agent_ecdsa_key: Option<String>,
}

/// How long a guest keeps its SSH host key, and so how long that stays pinned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HostKeyLife {
    #[default]
    PerVm,
    PerBoot,
}

fn default_login() -> String {
    DEFAULT_LOGIN.into()
}

impl Default for Login {
    fn default() -> Self {
        Self {
            username: default_login(),
            password: None,
            ssh_keys: Vec::new(),
            host_key: HostKeyLife::PerVm,
            agent_key: None,
            agent_ecdsa_key: None,
        }
    }
}

impl Login {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let name = &self.username;
        if !(1..=32).contains(&name.len()) || name.starts_with('-') || !name.chars().all(is_plain) {
            return Err(Invalid::at(["username"], "use up to 32 of A-Z a-z 0-9 . _ -"));
        }
        if self
            .password
            .as_ref()
            .is_some_and(|Secret(text)| text.is_empty() || text.contains(char::is_control))
        {
            return Err(Invalid::at(["password"], "must be one line, and not empty"));
        }
        let is_key =
            |key: &str| key.split_whitespace().count() >= 2 && !key.contains(char::is_control);
        match self.ssh_keys.iter().position(|key| !is_key(key.trim())) {
            None => Ok(()),
            Some(at) => Err(Invalid::at(
                ["ssh_keys", &at.to_string()],
                "give the one line of a public key, such as `ssh-ed25519 AAAA…`, and not its file",
            )),
        }
    }
}

/// A folder of the host that the guest mounts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct HostDir {
    pub name: Name,
    pub path: String,
    #[serde(default)]
    pub read_only: bool,
}

/// What a host lets VMs mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct HostDirRule {
    pub prefix: String,
    #[serde(default)]
    pub read_only: bool,
}

pub(crate) fn check_path(key: &str, path: &str) -> Result<(), Invalid> {
    let climbs = Path::new(path).components().any(|part| part == Component::ParentDir);
    match Path::new(path).is_absolute() && !climbs && !path.contains(char::is_control) {
        true => Ok(()),
        false => Err(Invalid::at([key], "give an absolute path, with no `..`")),
    }
}

impl HostDir {
    pub(crate) fn check(&self, earlier: &[Self]) -> Result<(), Invalid> {
        if self.name.contains(':') || earlier.iter().any(|other| other.name == self.name) {
            return Err(Invalid::at(["name"], "each needs a name of its own, with no `:`"));
        }
        check_path("path", &self.path)
    }
}

impl HostDirRule {
    /// Whether this rule lets a VM mount `dir`. It compares whole path components, so that the
    /// prefix `/src` does not admit `/src2`.
    pub fn admits(&self, dir: &HostDir) -> bool {
        Path::new(&dir.path).starts_with(&self.prefix) && (dir.read_only || !self.read_only)
    }
}

/// A script that runs in the guest once for each boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Startup {
    pub script: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Secret>,
    /// The name of a hook on the host, whose output gives the script more variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env_from: Option<Name>,
    #[serde(default)]
    pub then: Then,
}

/// What becomes of a VM whose script returns 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Then {
    #[default]
    Keep,
    Stop,
    Delete,
}

/// Whether this name and value are valid for a shell variable.
pub fn is_variable(name: &str, value: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !value.contains('\0')
}

impl Startup {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.script.trim().is_empty() || self.script.contains('\0') {
            return Err(Invalid::at(["script"], "must be text, and not empty"));
        }
        match self.env.iter().find(|(name, Secret(value))| !is_variable(name, value)) {
            None => Ok(()),
            Some((name, _)) => Err(Invalid::at(
                ["env", name],
                "a variable's name is A-Z a-z 0-9 _ and starts with no digit, and its value has no NUL",
            )),
        }
    }
}

/// A guest's progress in its present boot, as its host sees by logging in: whether it answers, and
/// how far its script has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// The host does not dial the guest, so the VM is ready as soon as it runs.
    #[default]
    Unwatched,
    /// The guest has not answered yet, for this reason.
    Waiting(String),
    Ready,
    ScriptRuns,
    ScriptEnded {
        code: Option<i32>,
        message: String,
    },
}
