//! Logs in to Keystone, and finds the services and the microversion to speak to Nova.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shoal_sdk::agent::http::Request;
use shoal_sdk::agent::secrets::Secret;
use shoal_sdk::agent::{Fault, cache, files};
use shoal_sdk::provider::{Error, Result};

use crate::OpenStack;
use crate::api::{self, Reply, Service};
use crate::clouds::{self, Cloud, Files};

/// The first microversion that tags a server as it is made. Without that, a lost reply would lose
/// the server.
const OLDEST_MICROVERSION: u32 = 52;
/// The last microversion with a change that is used here: groups take `policy`.
pub(crate) const NEWEST_MICROVERSION: u32 = 64;
/// How long a refused login is remembered. Otherwise every VM's step would try again, and clouds
/// lock an account after a few bad logins.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);
/// How long a password that was refused twice is not sent again: in effect, until a reload.
const LASTING_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);
/// How long an unanswered login is remembered, so that calls waiting for it do not each retry.
const OUTAGE_MEMORY: Duration = Duration::from_secs(2);
/// The lifetime of a token that states none. A 401 renews any token that ends early.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Session {
    pub(crate) token: Secret,
    pub(crate) project: String,
    pub(crate) region: Option<String>,
    pub(crate) backend: String,
    /// The minor part of Nova's microversion, such as 64 for 2.64.
    pub(crate) microversion: u32,
    compute: String,
    image: String,
    network: String,
    /// None where the cloud has no Cinder.
    volume: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Option<String>,
    expires_at: Option<String>,
    project: Project,
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Session {
    /// The cached session, unless it has the token that was just `refused`.
    pub(crate) fn get(settings: &OpenStack, refused: Option<&Secret>) -> Result<Self> {
        let secrets = Files::read()?;
        let key = format!("session/{}", secrets.fingerprint());
        let cached = || match cache::get::<Result<Self, String>>(&key)? {
            Ok(old) if refused.is_some_and(|bad| bad.expose() == old.token.expose()) => None,
            outcome => Some(outcome.map_err(Error::TryAgain)),
        };
        if let Some(outcome) = cached() {
            return outcome;
        }
        // Steps run at once, and each wrong password counts towards a lockout.
        let _alone = files::lock("login")?;
        cached().unwrap_or_else(|| Self::log_in(&secrets.cloud(settings)?, &key))
    }

    fn log_in(cloud: &Cloud, key: &str) -> Result<Self> {
        let fail = |cause: String, memory: Duration| {
            cache::set(key, &Err::<(), _>(&cause), memory);
            Error::TryAgain(cause)
        };
        let (login, refused_key) = (cloud.login()?, format!("{key}/refused"));
        let request = Request::post(cloud.tokens_url()?).json(&login)?;
        let reply = Reply::to(request, "Keystone")
            .map_err(|fault| fail(describe_unreachable(cloud, &fault), OUTAGE_MEMORY))?;
        // An unknown application credential is a 404.
        if reply.status() == 401 || reply.is_not_found("error") {
            let cause =
                format!("{}; check the credentials and the project of {cloud}", reply.cause());
            let is_password = login["auth"]["identity"]["password"].is_object();
            if is_password && cache::get::<bool>(&refused_key).is_some() {
                let next = "so as not to lock the account, shoal tries again only when they \
                            change, or at `shoal reload`";
                return Err(fail(format!("{cause}; {next}"), LASTING_MEMORY));
            }
            cache::set(&refused_key, &true, LASTING_MEMORY);
            return Err(fail(cause, REFUSAL_MEMORY));
        }
        let reply = reply.ok()?;
        let token: Token = reply.field("token")?;
        cache::remove(&refused_key);
        let session = Self::discover(cloud, &token, reply.token()?)?;
        cache::set(key, &Ok::<_, ()>(&session), token.lifetime().unwrap_or(ASSUMED_LIFETIME));
        Ok(session)
    }

    fn discover(cloud: &Cloud, token: &Token, secret: Secret) -> Result<Self> {
        let versioned = |service, version: &str| {
            let url = token.endpoint(cloud, service)?;
            // Nova's URL may end in the project, which it no longer needs.
            let url = url.trim_end_matches('/').trim_end_matches(&format!("/{}", token.project.id));
            let root = [version, "/v2"].iter().find_map(|end| url.strip_suffix(end)).unwrap_or(url);
            Ok::<_, Error>(format!("{root}{version}"))
        };
        let compute = versioned("compute", "/v2.1")?;
        let (image, network) = (versioned("image", "/v2")?, versioned("network", "/v2.0")?);
        // Until Yoga, Cinder needed the project in its URLs.
        let volume =
            ["block-storage", "volumev3"].iter().find_map(|name| versioned(name, "/v3").ok());
        let volume = volume.map(|root| format!("{root}/{}", token.project.id));
        let request = Request::get(format!("{compute}/")).header(api::TOKEN, secret.expose());
        let version: Value = Reply::to(request, "Nova")?.ok()?.field("version")?;
        let newest = version["version"].as_str().unwrap_or_default();
        let minor = newest.strip_prefix("2.").and_then(|minor| minor.parse().ok()).unwrap_or(0);
        if minor < OLDEST_MICROVERSION {
            return Err(Error::try_again(format!(
                "Nova's newest microversion is {newest:?}; shoal needs 2.{OLDEST_MICROVERSION}, \
                 from OpenStack Pike"
            )));
        }
        Ok(Self {
            token: secret,
            project: token.project.id.clone(),
            region: cloud.region().map(Into::into),
            backend: format!("OpenStack, compute API {newest}, project {}", token.project.name),
            microversion: minor.min(NEWEST_MICROVERSION),
            compute,
            image,
            network,
            volume,
        })
    }

    pub(crate) fn has_cinder(&self) -> bool {
        self.volume.is_some()
    }

    pub(crate) fn url(&self, service: Service) -> &str {
        match service {
            Service::Nova => &self.compute,
            Service::Glance => &self.image,
            Service::Neutron => &self.network,
            Service::Cinder => self.volume.as_deref().unwrap_or_default(),
        }
    }
}

fn describe_unreachable(cloud: &Cloud, fault: &Fault) -> String {
    let hint = match cloud.has_tls_keys() && fault.to_string().contains("certificate") {
        true => "; the TLS keys beside the credentials are not read, so set this provider's `tls`",
        false => "",
    };
    format!("{fault}{hint}")
}

impl Token {
    /// How long to use the token, by Keystone's clock alone. It leaves a margin, since Nova goes on
    /// using a token after it has answered.
    fn lifetime(&self) -> Option<Duration> {
        let read = |time: &Option<String>| humantime::parse_rfc3339(time.as_ref()?).ok();
        Some(read(&self.expires_at)?.duration_since(read(&self.issued_at)?).ok()? * 3 / 4)
    }

    fn endpoint(&self, cloud: &Cloud, service: &str) -> Result<String> {
        if let Some(url) = cloud.endpoint_override(service)? {
            return Ok(url.replace("%(project_id)s", &self.project.id));
        }
        let interfaces = cloud.interfaces(service);
        let entries = self.catalog.iter().filter(|entry| entry.r#type == service);
        let endpoints = Vec::from_iter(entries.flat_map(|entry| &entry.endpoints));
        // The sort is stable, so each region keeps its most wanted interface.
        let mut offered = Vec::from_iter(
            interfaces
                .iter()
                .flat_map(|wanted| endpoints.iter().filter(move |one| one.interface == *wanted))
                .map(|one| {
                    (one.region_id.as_deref().or(one.region.as_deref()).unwrap_or(""), &*one.url)
                }),
        );
        offered.sort_by_key(|(region, _)| *region);
        offered.dedup_by_key(|(region, _)| *region);
        let found = match cloud.region() {
            Some(wanted) => clouds::of_region(&offered, wanted),
            None => offered.first().filter(|_| offered.len() == 1).map(|(_, url)| *url),
        };
        found.map(String::from).ok_or_else(|| {
            let interface = interfaces.join(" or ");
            let regions = Vec::from_iter(offered.iter().map(|(region, _)| *region)).join(", ");
            Error::TryAgain(match offered.is_empty() {
                true => format!(
                    "the catalog has no {interface} endpoint for {service}; check the `interface` \
                     of {cloud}, or give `{service}_endpoint_override`"
                ),
                false => format!(
                    "the catalog has {service} in {regions}; set settings.region to one of those"
                ),
            })
        })
    }
}
