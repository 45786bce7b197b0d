//! Reads one cloud of a `clouds.yaml` or an openrc file, in the spellings that OpenStack's own
//! clients take.
//!
//! An error may name a key or a cloud, and never quotes a credential.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};
use shoal_sdk::agent::Fault;
use shoal_sdk::agent::secrets::{self, Secret};
use shoal_sdk::provider::{Error, Result};

use crate::{OpenStack, openrc, owner, yaml};

/// Keys whose values are not trimmed, since spaces may be part of them.
const VERBATIM: [&str; 2] = ["password", "application_credential_secret"];

/// The provider's secrets.
pub(crate) struct Files {
    source: Source,
    secure: Option<Secret>,
    password: Option<Secret>,
}

enum Source {
    Clouds(Secret),
    Openrc(Secret),
}

/// Reads a secret, or returns `None` if `agent.toml` does not give it.
fn read_optional_secret(name: &str) -> Result<Option<Secret>> {
    match secrets::text(name) {
        Err(Fault::Denied(_)) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

impl Files {
    pub(crate) fn read() -> Result<Self> {
        let source = match read_optional_secret("openrc")? {
            Some(_) if read_optional_secret("clouds")?.is_some() => {
                return Err(Error::try_again(
                    "give secrets.clouds or secrets.openrc, and not both",
                ));
            }
            Some(text) => Source::Openrc(text),
            None => Source::Clouds(secrets::text("clouds")?),
        };
        Ok(Self {
            source,
            secure: read_optional_secret("secure")?,
            password: read_optional_secret("password")?,
        })
    }

    /// A digest of the secrets, which changes with their text so that new credentials apply at
    /// once.
    pub(crate) fn fingerprint(&self) -> String {
        let (Source::Clouds(text) | Source::Openrc(text)) = &self.source;
        owner::digest(
            [text].into_iter().chain(&self.secure).chain(&self.password).map(Secret::expose),
        )
    }

    pub(crate) fn cloud(&self, settings: &OpenStack) -> Result<Cloud> {
        let mut cloud = match &self.source {
            Source::Clouds(text) => self.choose(text, settings)?,
            Source::Openrc(text) => {
                let keys = openrc::read(text.expose())
                    .map_err(|mistake| Error::try_again(format!("secrets.openrc {mistake}")))?;
                let mut cloud = Cloud { name: None, keys: BTreeMap::new() };
                cloud.absorb(&keys);
                cloud
            }
        };
        cloud = cloud.in_region(settings.region.as_deref());
        cloud.absorb(&json!({ "password": self.password.as_ref().map(Secret::expose) }));
        Ok(cloud)
    }

    fn choose(&self, text: &Secret, settings: &OpenStack) -> Result<Cloud> {
        let mut clouds: BTreeMap<String, Cloud> = BTreeMap::new();
        let secure = self.secure.iter().map(|text| ("secure", text));
        for (secret, text) in [("clouds", text)].into_iter().chain(secure) {
            let tree = yaml::read(text.expose())
                .map_err(|mistake| Error::try_again(format!("secrets.{secret} {mistake}")))?;
            for (name, entry) in tree["clouds"].as_object().into_iter().flatten() {
                clouds.entry(name.clone()).or_insert_with(|| Cloud::named(name)).absorb(entry);
            }
        }
        let names = Vec::from_iter(clouds.keys().map(String::as_str)).join(", ");
        let cloud = match &settings.cloud {
            _ if clouds.is_empty() => {
                Err("secrets.clouds has nothing under `clouds:`; give it a clouds.yaml".to_owned())
            }
            Some(name) => clouds.remove(name).ok_or_else(|| {
                format!("settings.cloud: secrets.clouds has no cloud {name:?}; it has {names}")
            }),
            None => {
                clouds.pop_first().filter(|_| clouds.is_empty()).map(|one| one.1).ok_or_else(|| {
                    format!(
                        "secrets.clouds has several clouds; set settings.cloud to one of {names}"
                    )
                })
            }
        };
        cloud.map_err(Error::TryAgain)
    }
}

/// Looks up a region by name, ignoring case if only one name then matches.
pub(crate) fn of_region<T: Copy>(all: &[(impl AsRef<str>, T)], wanted: &str) -> Option<T> {
    let alike = || all.iter().filter(|(name, _)| name.as_ref().eq_ignore_ascii_case(wanted));
    let exact = alike().find(|(name, _)| name.as_ref() == wanted);
    exact.or_else(|| alike().next().filter(|_| alike().count() == 1)).map(|(_, one)| *one)
}

/// A cloud's keys and those under its `auth` in one map, since people put them in either place.
pub(crate) struct Cloud {
    /// The cloud's name in `clouds.yaml`. An openrc file has none.
    name: Option<String>,
    keys: BTreeMap<String, Value>,
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "the cloud {name:?} in secrets.clouds"),
            None => f.write_str("secrets.openrc"),
        }
    }
}

impl Cloud {
    fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), keys: BTreeMap::new() }
    }

    fn absorb(&mut self, entry: &Value) {
        let pairs = [entry, &entry["auth"]].into_iter().filter_map(Value::as_object).flatten();
        for (key, value) in pairs.filter(|(_, value)| !value.is_null()) {
            let key = key.replace('-', "_").replace("endpoint_type", "interface");
            let trimmed = value.as_str().filter(|_| !VERBATIM.contains(&&*key)).map(str::trim);
            self.keys.insert(key, trimmed.map_or_else(|| value.clone(), Value::from));
        }
    }

    /// Applies the chosen region. Without a choice, the first of `regions` serves. An entry there
    /// may override keys.
    fn in_region(mut self, chosen: Option<&str>) -> Self {
        let name_of = |region: &Value| {
            region.as_str().or(region["name"].as_str()).map(|name| name.trim().to_owned())
        };
        let listed =
            self.keys.get("regions").and_then(Value::as_array).cloned().unwrap_or_default();
        let named = Vec::from_iter(listed.iter().filter_map(|one| Some((name_of(one)?, one))));
        let region = chosen.or(self.list("region_name").first().copied()).map(String::from);
        let region = region.or_else(|| Some(named.first()?.0.clone()));
        if let Some(entry) = region.as_ref().and_then(|region| of_region(&named, region)) {
            self.absorb(&entry["values"]);
        }
        self.keys.insert("region_name".into(), region.into());
        self
    }

    /// The value of the first of `keys` that holds text and is not empty.
    fn first(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.keys.get(*key)?.as_str().filter(|text| !text.is_empty()))
    }

    /// A list, or text with commas.
    fn list(&self, key: &str) -> Vec<&str> {
        let items = match self.keys.get(key) {
            Some(Value::Array(items)) => Vec::from_iter(items.iter().filter_map(Value::as_str)),
            _ => Vec::from_iter(self.first(&[key]).unwrap_or_default().split(',')),
        };
        items.into_iter().map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    /// Fills in `{region_name}`, since vendors write one URL for all their regions.
    fn for_region(&self, url: &str) -> Result<String> {
        const BLANK: &str = "{region_name}";
        match self.region() {
            None if url.contains(BLANK) => {
                Err(self
                    .config_error("has {region_name} in a URL, and no region; set settings.region"))
            }
            region => Ok(url.replace(BLANK, region.unwrap_or_default())),
        }
    }

    fn config_error(&self, what: &str) -> Error {
        Error::try_again(format!("{self} {what}"))
    }

    fn missing_key_error(&self, key: &str, advice: &str) -> Error {
        match self.name {
            Some(_) => self.config_error(&format!("has no `auth.{key}`; {advice}")),
            None => self.config_error(&format!("has no OS_{}; {advice}", key.to_uppercase())),
        }
    }

    fn require_key(&self, key: &str, advice: &str) -> Result<&str> {
        if self.keys.get(key).is_some_and(|value| !value.is_string()) {
            return Err(
                self.config_error(&format!("has an `auth.{key}` that is not text; quote it"))
            );
        }
        self.first(&[key]).ok_or_else(|| self.missing_key_error(key, advice))
    }

    pub(crate) fn region(&self) -> Option<&str> {
        self.first(&["region_name"])
    }

    /// The endpoint interfaces to try for a service, in order of preference.
    pub(crate) fn interfaces(&self, service: &str) -> Vec<String> {
        let own = format!("{}_interface", service.replace('-', "_"));
        let given = [&own, "interface"].map(|key| self.list(key));
        let given = given.into_iter().find(|all| !all.is_empty()).unwrap_or(vec!["public"]);
        given.iter().map(|one| one.to_lowercase().trim_end_matches("url").to_owned()).collect()
    }

    pub(crate) fn endpoint_override(&self, service: &str) -> Result<Option<String>> {
        let service = service.replace('-', "_");
        let keys = [&*format!("{service}_endpoint_override"), &*format!("{service}_endpoint")];
        self.first(&keys).map(|url| self.for_region(url)).transpose()
    }

    /// Whether it says something about TLS, which only the agent can act on.
    pub(crate) fn has_tls_keys(&self) -> bool {
        self.first(&["cacert", "cert", "verify", "insecure"]).is_some()
    }

    pub(crate) fn tokens_url(&self) -> Result<String> {
        let url =
            self.require_key("auth_url", "write it out, since vendor profiles are not read")?;
        let url = self.for_region(url)?;
        let root = url.trim_end_matches('/');
        let root = ["/v3", "/V3", "/v2.0", "/V2.0"]
            .iter()
            .find_map(|end| root.strip_suffix(end))
            .unwrap_or(root);
        Ok(format!("{root}/v3/auth/tokens"))
    }

    /// The body of a login.
    pub(crate) fn login(&self) -> Result<Value> {
        let has_credential = self.first(&["application_credential_secret"]).is_some();
        let kind = self.first(&["auth_type", "auth_plugin"]).map(str::to_lowercase);
        let kind = kind.as_deref().map(|kind| kind.trim_start_matches("v3"));
        let auth = match (kind, has_credential) {
            (Some("applicationcredential"), _) | (None, true) => self.by_credential()?,
            (Some("password") | None, _) => self.by_password()?,
            _ => {
                return Err(self.config_error(
                    "has an `auth_type` that shoal cannot use; use `password` or \
                     `v3applicationcredential`",
                ));
            }
        };
        Ok(json!({ "auth": auth }))
    }

    /// Logs in by application credential. Keystone refuses such a login if it asks for a scope, so
    /// any project is left out.
    fn by_credential(&self) -> Result<Value> {
        let secret = self.require_key("application_credential_secret", "add it")?;
        let credential = match self.first(&["application_credential_id"]) {
            Some(id) => json!({ "id": id, "secret": secret }),
            None => {
                let name = self
                    .require_key("application_credential_name", "add it, or the credential's id")?;
                json!({ "name": name, "user": self.user()?, "secret": secret })
            }
        };
        let methods = ["application_credential"];
        Ok(json!({ "identity": { "methods": methods, "application_credential": credential } }))
    }

    fn by_password(&self) -> Result<Value> {
        let mut user = self.user()?;
        let advice = "the dashboard leaves it out, so add it in quotes, or give secrets.password";
        user["password"] = self.require_key("password", advice)?.into();
        let name = self.first(&["project_name", "tenant_name"]);
        let project = match (self.first(&["project_id", "tenant_id"]), name) {
            (Some(id), _) => json!({ "id": id }),
            (None, Some(name)) => json!({ "name": name, "domain": self.domain("project", "user") }),
            (None, None) => return Err(self.missing_key_error("project_name", "add it")),
        };
        Ok(json!({
            "identity": { "methods": ["password"], "password": { "user": user } },
            "scope": { "project": project },
        }))
    }

    fn user(&self) -> Result<Value> {
        if let Some(id) = self.first(&["user_id"]) {
            return Ok(json!({ "id": id }));
        }
        let name = self.require_key("username", "add it, or an application credential")?;
        Ok(json!({ "name": name, "domain": self.domain("user", "project") }))
    }

    /// The domain of the user or of the project. A user and its project nearly always share a
    /// domain, so either's stands in for the other's.
    fn domain(&self, of: &str, other: &str) -> Value {
        let given = |prefix: &str| {
            let key = |part: &str| {
                Some(json!({ part: self.first(&[&format!("{prefix}domain_{part}")])? }))
            };
            key("id").or_else(|| key("name"))
        };
        let found = [&format!("{of}_"), "", "default_"].into_iter().find_map(given);
        let found = found.or_else(|| Some(json!({ "id": self.first(&["default_domain"])? })));
        found.or_else(|| given(&format!("{other}_"))).unwrap_or_else(|| json!({ "id": "default" }))
    }
}
