//! What the agent does in and for a provider's guests: keys, folders, readiness and scripts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use shoal_guest::{Credentials, GuestAccess, HostKeys, Quoted, SCRIPT_TASK, SHELL, Script, Server};
use shoal_model::life::{DEFAULT_LOGIN, HostDirRule, HostKeyLife, Reach, Secret, Startup};
use shoal_model::provider::{Goal, Order, ProviderError};
use shoal_model::{Digest, Name, Uid};
use shoal_runtime::{Jobs, Progress, Route, Target};

use super::access::{Access, AccessTable};
use super::host_dirs::resolve;
use super::plugin::Plugin;
use super::recorder::{Recorder, script_key};

const SSH_PORT: u16 = 22;

/// What all providers of one host share.
#[derive(Clone)]
pub(super) struct GuestSettings {
    pub(super) host_dirs: Vec<HostDirRule>,
    pub(super) hooks: Arc<BTreeMap<Name, Vec<String>>>,
    pub(super) scripts: Jobs,
    pub(super) access: Arc<AccessTable>,
    /// The keys of a guest that has no seed of its own come from this.
    pub(super) key_root: Digest,
}

pub(crate) struct Guests {
    settings: GuestSettings,
    plugin: Arc<Plugin>,
    recorder: Recorder,
}

impl Guests {
    pub(super) fn new(settings: GuestSettings, plugin: Arc<Plugin>, recorder: Recorder) -> Self {
        Self { settings, plugin, recorder }
    }

    pub(crate) fn access(&self, uid: Uid) -> Arc<Access> {
        self.settings.access.of(uid)
    }

    fn derive_credentials(&self, Order { uid, spec, key_seed, .. }: &Order) -> Credentials {
        let login = spec.login.clone();
        let root =
            key_seed.as_ref().map_or(self.settings.key_root, |Secret(seed)| Digest::of(seed));
        Credentials {
            seed: Digest::of_parts(&[&root.0, &uid.to_bytes()]).0,
            password: login
                .as_ref()
                .map_or(Some(Secret(DEFAULT_LOGIN.into())), |login| login.password.clone()),
            username: login.unwrap_or_default().username,
        }
    }

    /// The agent's public keys for a guest. Working out a P-256 key takes longer than most steps
    /// do, so each VM's are kept.
    fn public_keys(&self, order: &Order) -> [Option<String>; 2] {
        self.settings.access.public_keys(order.uid, &self.derive_credentials(order))
    }

    fn ssh_server(&self, order: &Order, route: Route) -> Server {
        let spec = &order.spec;
        // A guest with no disk has nowhere to keep a key.
        let is_per_boot = spec.image.is_none()
            || spec.login.as_ref().is_some_and(|login| login.host_key == HostKeyLife::PerBoot);
        Server {
            vm: spec.name.clone(),
            route,
            credentials: self.derive_credentials(order),
            key_boot: is_per_boot.then_some(order.boot),
        }
    }

    /// The order as a provider gets it. `is_about_to_boot` has its folders checked.
    pub(super) async fn prepare(
        &self,
        order: &Order,
        is_about_to_boot: bool,
    ) -> Result<Order, ProviderError> {
        let mut prepared = order.clone();
        if order.spec.needs_login() {
            let login = Arc::make_mut(&mut prepared.spec).login.get_or_insert_default();
            [login.agent_key, login.agent_ecdsa_key] = self.public_keys(order);
        }
        if is_about_to_boot && !order.spec.host_dirs.is_empty() {
            let (rules, dirs) = (self.settings.host_dirs.clone(), order.spec.host_dirs.clone());
            let resolve = move || dirs.into_iter().map(|dir| resolve(&rules, dir)).collect();
            let resolved = tokio::task::spawn_blocking(resolve).await;
            let resolved: Result<_, String> =
                resolved.map_err(|error| ProviderError::TryAgain(error.to_string()))?;
            Arc::make_mut(&mut prepared.spec).host_dirs =
                resolved.map_err(ProviderError::Invalid)?;
        }
        Ok(prepared)
    }

    /// Removes what is kept of a VM that is gone.
    pub(super) async fn forget(&self, order: &Order) -> Result<(), ProviderError> {
        let removed = self.settings.access.remove(order.uid).await;
        removed.map_err(|error| ProviderError::TryAgain(format!("{error:#}")))?;
        match order.spec.startup {
            Some(_) => self.forget_scripts(order.uid).await,
            None => Ok(()),
        }
    }

    async fn forget_scripts(&self, uid: Uid) -> Result<(), ProviderError> {
        let cleared = self.settings.scripts.clear(format!("{uid}.")).await;
        cleared.map_err(|error| {
            ProviderError::TryAgain(format!("cannot remove its script's output: {error}"))
        })
    }

    /// Kills a VM's scripts before a boot, a stop or a delete. A script that is still logging in
    /// could otherwise reach the next boot, or the next guest to have the address.
    pub(super) async fn end_old_scripts(
        &self,
        order: &Order,
        goal: Goal,
    ) -> Result<(), ProviderError> {
        if order.spec.startup.is_none() || (goal == Goal::Running && order.has_booted) {
            return Ok(());
        }
        let spared = (goal == Goal::Running).then(|| script_key(order));
        let killed = self.settings.scripts.kill(format!("{}.", order.uid), spared).await;
        killed.map_err(|error| ProviderError::TryAgain(format!("cannot end its script: {error}")))
    }

    pub(super) async fn script_outcome(&self, order: &Order) -> Option<Reach> {
        let key = script_key(order);
        let Ok(Progress::Ended(code)) = self.settings.scripts.progress(&key).await else {
            return None;
        };
        Some(self.read_script_ending(&key, code).await)
    }

    /// The file that says why a script could not run. It is in the job's folder, so that it is
    /// removed with the job.
    fn fault_file(&self, key: &str) -> PathBuf {
        self.settings.scripts.0.join(key).join("fault")
    }

    async fn read_script_ending(&self, key: &str, code: Option<i32>) -> Reach {
        let file = self.fault_file(key);
        if let Ok(Ok(cause)) = tokio::task::spawn_blocking(|| std::fs::read_to_string(file)).await {
            let message = format!("its script did not run to its end: {cause}");
            return Reach::ScriptEnded { code: None, message };
        }
        let message = match code {
            Some(code) => format!("its script exited with code {code}"),
            None => "its script's outcome is unknown, as when the host restarts".into(),
        };
        Reach::ScriptEnded { code, message }
    }

    /// Asks the plugin for a route into a guest. The plugin is asked for one route of a VM at a
    /// time, since it may have to set the route up.
    pub(crate) async fn route(
        &self,
        order: &Order,
        target: Target,
    ) -> Result<Option<Route>, ProviderError> {
        let access = self.access(order.uid);
        let _turn = access.routing.lock().await;
        self.plugin.get().await?.route(order, target).await
    }

    /// Finds a way into a guest: SSH where there is a route to it, else the provider's own way to
    /// run `args`.
    pub(crate) async fn find_entrance(
        &self,
        order: &Order,
        args: Option<&[String]>,
    ) -> Result<Option<GuestAccess>> {
        if let Some(route) = self.route(order, Target::Port(SSH_PORT)).await? {
            return Ok(Some(GuestAccess::Ssh(self.ssh_server(order, route))));
        }
        let Some(args) = args else { return Ok(None) };
        // The provider's error may hold text from the guest, so it is marked as quoted.
        let quoted = |error: ProviderError| Quoted::new(GuestAccess::NO_COMMAND, error.to_string());
        let route = self.route(order, Target::Exec(args.into())).await.map_err(quoted)?;
        Ok(route.map(GuestAccess::Program))
    }

    pub(super) async fn reach(&self, order: &Order, before: &Reach) -> Result<Reach> {
        let key = script_key(order);
        if order.spec.startup.is_some() {
            match (self.settings.scripts.progress(&key).await?, before) {
                (Progress::Running, _) => return Ok(Reach::ScriptRuns),
                (Progress::Ended(code), _) => return Ok(self.read_script_ending(&key, code).await),
                // Its folder is gone, and it must not run twice.
                (Progress::Absent, Reach::ScriptRuns) => {
                    return Ok(self.read_script_ending(&key, None).await);
                }
                (Progress::Absent, _) => {}
            }
        }
        let Some(entrance) = self.find_entrance(order, Some(&["true".into()])).await? else {
            let message = format!(
                "the provider {} has no way into this guest, so its script cannot run",
                self.plugin.config.name
            );
            return Ok(order
                .spec
                .startup
                .as_ref()
                .map_or(Reach::Unwatched, |_| Reach::ScriptEnded { code: None, message }));
        };
        let logins = &self.access(order.uid).logins;
        entrance.check_ready(logins).await?;
        let Some(startup) = &order.spec.startup else { return Ok(Reach::Ready) };
        let entrance = match entrance {
            GuestAccess::Ssh(..) => Some(entrance),
            GuestAccess::Program(_) => {
                self.find_entrance(order, Some(&SHELL.map(String::from))).await?
            }
        };
        let entrance = entrance.context("its route has gone")?;
        let script = self.build_script(order, startup, entrance, logins.host_keys().await)?;
        self.recorder.save_script(order).await;
        self.forget_scripts(order.uid).await?;
        self.settings.scripts.start(&key, SCRIPT_TASK, serde_json::to_vec(&script)?).await?;
        Ok(Reach::ScriptRuns)
    }

    fn build_script(
        &self,
        order: &Order,
        startup: &Startup,
        entrance: GuestAccess,
        host_keys: HostKeys,
    ) -> Result<Script> {
        let hook = |name: &Name| {
            let argv = self.settings.hooks.get(name).with_context(|| {
                format!("the host no longer has the hook {name}; put it back in agent.toml")
            });
            argv.map(|argv| (name.clone(), argv.clone()))
        };
        let facts = [
            ("SHOAL_VM_NAME", order.spec.name.to_string()),
            ("SHOAL_VM_UID", order.uid.to_string()),
            ("SHOAL_HOST", self.plugin.config.host.to_string()),
        ];
        Ok(Script {
            entrance,
            host_keys,
            text: startup.script.clone(),
            awaits_cloud_init: order.spec.user_data.is_some(),
            facts: facts.map(|(name, value)| (name.into(), value)).into(),
            env: startup.env.clone(),
            hook: startup.env_from.as_ref().map(hook).transpose()?,
            fault_file: self.fault_file(&script_key(order)),
            log_command: format!("shoal logs {}", order.spec.name),
        })
    }
}
