//! What the agent does in and for a provider's guests: keys, folders, readiness and scripts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use shoal_guest::{Credentials, Entrance, HostKeys, Quoted, SCRIPT_TASK, SHELL, Script, Server};
use shoal_model::life::{DEFAULT_LOGIN, HostDir, HostDirRule, HostKeyLife, Reach, Secret, Startup};
use shoal_model::provider::{Goal, Order, ProviderError};
use shoal_model::{Digest, Name, Uid};
use shoal_runtime::{Jobs, Progress, Route, Target};

use super::WasmProvider;
use super::access::AccessTable;

const SSH_PORT: u16 = 22;

/// What a host's `agent.toml` says of guests.
#[derive(Clone)]
pub(crate) struct Guests {
    pub(crate) host_dirs: Vec<HostDirRule>,
    pub(crate) hooks: Arc<BTreeMap<Name, Vec<String>>>,
    pub(crate) scripts: Jobs,
    pub(crate) access: Arc<AccessTable>,
    /// The keys of a guest that has no seed of its own come from this.
    pub(crate) key_root: Digest,
}

pub(crate) fn script_key(order: &Order) -> String {
    format!("{}.{}", order.uid, order.boot)
}

impl Guests {
    fn credentials(&self, Order { uid, spec, key_seed, .. }: &Order) -> Credentials {
        let login = spec.login.clone();
        let root = key_seed.as_ref().map_or(self.key_root, |Secret(seed)| Digest::of(seed));
        Credentials {
            seed: Digest::of_parts(&[&root.0, &uid.to_bytes()]).0,
            password: login
                .as_ref()
                .map_or(Some(Secret(DEFAULT_LOGIN.into())), |login| login.password.clone()),
            username: login.unwrap_or_default().username,
        }
    }

    /// Working out a P-256 key takes longer than most steps do, so each VM's are kept.
    fn public_keys(&self, order: &Order) -> [Option<String>; 2] {
        self.access.public_keys(order.uid, &self.credentials(order))
    }

    fn server(&self, order: &Order, route: Route) -> Server {
        let spec = &order.spec;
        // A guest with no disk has nowhere to keep a key.
        let is_per_boot = spec.image.is_none()
            || spec.login.as_ref().is_some_and(|login| login.host_key == HostKeyLife::PerBoot);
        Server {
            vm: spec.name.clone(),
            route,
            credentials: self.credentials(order),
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
            let (rules, dirs) = (self.host_dirs.clone(), order.spec.host_dirs.clone());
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
        let removed = self.access.remove(order.uid).await;
        removed.map_err(|error| ProviderError::TryAgain(format!("{error:#}")))?;
        match order.spec.startup {
            Some(_) => self.forget_scripts(order.uid).await,
            None => Ok(()),
        }
    }

    async fn forget_scripts(&self, uid: Uid) -> Result<(), ProviderError> {
        let cleared = self.scripts.clear(format!("{uid}.")).await;
        cleared.map_err(|error| {
            ProviderError::TryAgain(format!("cannot remove its script's output: {error}"))
        })
    }

    /// A script that is still logging in could otherwise reach the next boot, or the next guest to
    /// have the address.
    pub(super) async fn end_old_scripts(
        &self,
        order: &Order,
        goal: Goal,
    ) -> Result<(), ProviderError> {
        if order.spec.startup.is_none() || (goal == Goal::Running && order.has_booted) {
            return Ok(());
        }
        let spared = (goal == Goal::Running).then(|| script_key(order));
        let killed = self.scripts.kill(format!("{}.", order.uid), spared).await;
        killed.map_err(|error| ProviderError::TryAgain(format!("cannot end its script: {error}")))
    }

    pub(super) async fn outcome(&self, order: &Order) -> Option<Reach> {
        let key = script_key(order);
        let Ok(Progress::Ended(code)) = self.scripts.progress(&key).await else { return None };
        Some(self.ending(&key, code).await)
    }

    /// It is in the job's folder, and so goes with the job.
    fn fault_file(&self, key: &str) -> PathBuf {
        self.scripts.0.join(key).join("fault")
    }

    async fn ending(&self, key: &str, code: Option<i32>) -> Reach {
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
}

/// The real path, if the rules allow that too. A VM may have put a symlink in a folder that it could write.
fn resolve(rules: &[HostDirRule], dir: HostDir) -> Result<HostDir, String> {
    let real = |path: &str| {
        std::fs::canonicalize(path)
            .ok()
            .filter(|path| path.is_dir())?
            .into_os_string()
            .into_string()
            .ok()
    };
    let given = dir.path.clone();
    let dir = HostDir {
        path: real(&given).ok_or_else(|| format!("host_dirs: there is no folder {given}"))?,
        ..dir
    };
    let admits = |rule: &HostDirRule| {
        real(&rule.prefix).is_some_and(|prefix| HostDirRule { prefix, ..*rule }.admits(&dir))
    };
    match rules.iter().any(admits) {
        true => Ok(dir),
        false => Err(format!("host_dirs: {given} leads out of what the host's `host_dirs` allow")),
    }
}

impl WasmProvider {
    /// Asked one at a time for each VM, since a provider may have to set the route up.
    pub(crate) async fn route(
        &self,
        order: &Order,
        target: Target,
    ) -> Result<Option<Route>, ProviderError> {
        let access = self.guests.access.of(order.uid);
        let _turn = access.routing.lock().await;
        self.plugin().await?.route(order, target).await
    }

    /// SSH where there is a route to it, else the provider's own way to run `args`.
    pub(crate) async fn entrance(
        &self,
        order: &Order,
        args: Option<&[String]>,
    ) -> Result<Option<Entrance>> {
        if let Some(route) = self.route(order, Target::Port(SSH_PORT)).await? {
            return Ok(Some(Entrance::Ssh(self.guests.server(order, route))));
        }
        let Some(args) = args else { return Ok(None) };
        // The provider may have tried the guest's own agent, and be quoting it.
        let quoted = |error: ProviderError| Quoted::new(Entrance::NO_COMMAND, error.to_string());
        let route = self.route(order, Target::Exec(args.into())).await.map_err(quoted)?;
        Ok(route.map(Entrance::Program))
    }

    pub(super) async fn reach_guest(&self, order: &Order, before: &Reach) -> Result<Reach> {
        let (guests, key) = (&self.guests, script_key(order));
        if order.spec.startup.is_some() {
            match (guests.scripts.progress(&key).await?, before) {
                (Progress::Running, _) => return Ok(Reach::ScriptRuns),
                (Progress::Ended(code), _) => return Ok(guests.ending(&key, code).await),
                // Its folder is gone, and it must not run twice.
                (Progress::Absent, Reach::ScriptRuns) => {
                    return Ok(guests.ending(&key, None).await);
                }
                (Progress::Absent, _) => {}
            }
        }
        let Some(entrance) = self.entrance(order, Some(&["true".into()])).await? else {
            let message = format!(
                "the provider {} has no way into this guest, so its script cannot run",
                self.config.name
            );
            return Ok(order
                .spec
                .startup
                .as_ref()
                .map_or(Reach::Unwatched, |_| Reach::ScriptEnded { code: None, message }));
        };
        let logins = &guests.access.of(order.uid).logins;
        entrance.knock(logins).await?;
        let Some(startup) = &order.spec.startup else { return Ok(Reach::Ready) };
        let entrance = match entrance {
            Entrance::Ssh(..) => Some(entrance),
            Entrance::Program(_) => self.entrance(order, Some(&SHELL.map(String::from))).await?,
        };
        let entrance = entrance.context("its route has gone")?;
        let script = self.script(order, startup, entrance, logins.host_keys().await)?;
        self.save_script(order).await;
        guests.forget_scripts(order.uid).await?;
        guests.scripts.start(&key, SCRIPT_TASK, serde_json::to_vec(&script)?).await?;
        Ok(Reach::ScriptRuns)
    }

    fn script(
        &self,
        order: &Order,
        startup: &Startup,
        entrance: Entrance,
        host_keys: HostKeys,
    ) -> Result<Script> {
        let hook = |name: &Name| {
            let argv = self.guests.hooks.get(name).with_context(|| {
                format!("the host no longer has the hook {name}; put it back in agent.toml")
            });
            argv.map(|argv| (name.clone(), argv.clone()))
        };
        let facts = [
            ("SHOAL_VM_NAME", order.spec.name.to_string()),
            ("SHOAL_VM_UID", order.uid.to_string()),
            ("SHOAL_HOST", self.config.host.to_string()),
        ];
        Ok(Script {
            entrance,
            host_keys,
            text: startup.script.clone(),
            awaits_cloud_init: order.spec.user_data.is_some(),
            facts: facts.map(|(name, value)| (name.into(), value)).into(),
            env: startup.env.clone(),
            hook: startup.env_from.as_ref().map(hook).transpose()?,
            fault_file: self.guests.fault_file(&script_key(order)),
            log_command: format!("shoal logs {}", order.spec.name),
        })
    }
}
