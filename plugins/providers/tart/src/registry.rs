//! Commands that may download from a registry.

use serde::Deserialize;
use shoal_sdk::agent::{Command, secrets};
use shoal_sdk::provider::Result;

use crate::reference::{self, Reference};
use crate::{Tart, cli};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Registry {
    username: Option<String>,
    /// Which of the provider's `secrets` holds the password.
    password_secret: Option<String>,
    /// Plain HTTP.
    insecure: bool,
}

impl Registry {
    pub(crate) fn check(&self, host: &str) -> Result<(), String> {
        if !reference::is_valid_host_name(host) {
            return Err(format!("registries: write {host:?} as HOST or HOST:PORT, as images do"));
        }
        if self.username.is_some() != self.password_secret.is_some() {
            let advice = "give both `username` and `password_secret`, or neither";
            return Err(format!("registries.{host:?}: {advice}"));
        }
        Ok(())
    }
}

impl Tart {
    /// `tart pull IMAGE` or `tart clone IMAGE`, with what the image's registry needs.
    pub(crate) fn download(&self, verb: &str, image: &Reference) -> Result<Command> {
        // Without `CI`, progress comes with cursor movements.
        let concurrency = self.pull_concurrency.map(|layers| format!("--concurrency={layers}"));
        let mut command = cli::tart([verb, image.text()]).env("CI", "1").args(concurrency);
        let known = image.registry().and_then(|host| self.registries.get_key_value(host));
        let Some((host, registry)) = known else { return Ok(command) };
        if registry.insecure {
            command = command.arg("--insecure");
        }
        if let (Some(username), Some(secret)) = (&registry.username, &registry.password_secret) {
            command = command
                .env("TART_REGISTRY_HOSTNAME", host)
                .env("TART_REGISTRY_USERNAME", username)
                .env("TART_REGISTRY_PASSWORD", secrets::text(secret)?.expose());
        }
        Ok(command)
    }
}
