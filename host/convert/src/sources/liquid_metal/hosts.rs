//! The daemons that Liquid Metal's kinds name, as remotes.
//!
//! A Secret's values are never read. The remotes name files for the user to put them in.

use std::net::Ipv6Addr;

use shoal_model::Name;

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;

const TLS_FILES: [(&str, &str); 3] = [("ca", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")];

pub(crate) fn convert_cluster(cluster: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    if scope.is_task {
        return Ok(());
    }
    let pool = cluster.get("spec.placement.staticPool");
    let hosts = pool.get("hosts").items()?;
    if hosts.is_empty() {
        return Err(pool
            .get("hosts")
            .fault("is missing or empty; list the hosts, each with its `endpoint`"));
    }
    for host in hosts {
        // The Secret keys each host's token by the host's address, without the port.
        let endpoint = host.get("endpoint").text()?;
        let key = endpoint.split(':').next().unwrap_or_default();
        add_remote((&host, &cluster.get("spec")), (&pool.get("basicAuthSecret"), key), scope, out)?;
    }
    Ok(())
}

pub(super) fn add_microvm_remote(
    host: &Field<'_>,
    spec: &Field<'_>,
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<Name> {
    add_remote((host, spec), (&spec.get("basicAuthSecret"), "token"), scope, out)
}

/// Adds a remote for `host`. `spec` has the TLS and proxy settings. `token` is the field that names
/// a Secret, and `token_key` is the token's key in that Secret.
fn add_remote(
    (host, spec): (&Field<'_>, &Field<'_>),
    (token, token_key): (&Field<'_>, &str),
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<Name> {
    let endpoint = host.get("endpoint").require()?;
    let (address, tls) = (endpoint.text()?, spec.get("tlsSecretRef"));
    if !is_host_and_port(&address) {
        // The error leaves out the address, which may contain a password.
        return Err(endpoint.fault("write it as HOST:PORT, like metal-1.example:9090"));
    }
    let words = address.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let derived = || Vec::from_iter(words).join("-").parse().map_err(|it| endpoint.fault(it));
    let name = parse_name(&host.get("name"))?.map_or_else(derived, Ok)?;

    let origin = format!("{}://{address}", if tls.is_given() { "https" } else { "http" });
    let mut keys = Draft::table(host);
    keys.set("plugin", host, "flintlock");
    keys.set("settings.endpoint", &endpoint, &*origin);
    keys.set("allow.origins", &endpoint, [&*origin]);
    if let Some(secret) = parse_name(token)?.filter(|it| may_have_key(token, it, token_key, scope))
    {
        keys.set("secrets.token.file", token, format!("secrets/{secret}/{token_key}"));
        out.note(token, unpack_advice(&secret));
    }
    if let Some(secret) = parse_name(&tls)? {
        for (key, file) in TLS_FILES {
            keys.set(&format!("tls.{key}"), &tls, format!("secrets/{secret}/{file}"));
        }
        out.note(&tls, unpack_advice(&secret));
    }
    set_proxy(&mut keys, &spec.get("microvmProxy.endpoint"), out)?;
    let allowed = host.get("controlplaneAllowed");
    keys.set("control_plane_allowed", &allowed, allowed.flag()?.unwrap_or(true));
    out.remotes.add(&name, keys)?;
    Ok(name)
}

fn parse_name(field: &Field<'_>) -> Result<Option<Name>> {
    let text = field.text()?;
    (!text.is_empty()).then(|| text.parse().map_err(|cause| field.fault(cause))).transpose()
}

/// Whether the Secret may have `key`. It is false if the Secret is among the files and lacks `key`,
/// in which case the host needs no token.
fn may_have_key(from: &Field<'_>, secret: &str, key: &str, scope: &Scope<'_>) -> bool {
    scope.find(from.object, "Secret", secret).is_none_or(|secret| {
        ["data", "stringData"].iter().any(|table| secret.value[table].get(key).is_some())
    })
}

fn unpack_advice(secret: &str) -> String {
    format!("decode each key of this Secret into a file in secrets/{secret}/, beside agent.toml")
}

/// Sets the remote's `proxy`. Liquid Metal uses only the URL's host and port, and sends a plain
/// CONNECT.
fn set_proxy(keys: &mut Draft, field: &Field<'_>, out: &mut Output) -> Result<()> {
    let url = field.text()?;
    if url.is_empty() {
        return Ok(());
    }
    let rest = url.split_once("://").map_or(&*url, |(_, rest)| rest).trim_end_matches('/');
    let address = rest.rsplit('@').next().unwrap_or(rest);
    if !is_host_and_port(address) && !is_valid_host(address) {
        return Err(field.fault("write it like http://proxy.example:3128"));
    } else if address != rest {
        out.note(field, "its user and password are left out, since a proxy is sent none");
    }
    keys.set("proxy", field, format!("http://{address}"));
    Ok(())
}

fn is_host_and_port(text: &str) -> bool {
    text.rsplit_once(':')
        .is_some_and(|(host, port)| is_valid_host(host) && port.parse::<u16>().is_ok())
}

fn is_valid_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        }
    }
}
