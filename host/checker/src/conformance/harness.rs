//! Drives a provider as an agent does, and checks each of its reports against its list of VMs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use shoal_model::backoff;
use shoal_model::provider::{Description, Goal, Order, Owned, ProviderError, Report, State};
use shoal_model::{HostSettings, Uid, VmSpec, format_duration};
use shoal_runtime::{LoadError, ProviderPlugin, Runtime};
use tempfile::TempDir;

use super::Plan;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The test harness: the provider under test, and what the checks have made with it.
pub(super) struct Harness {
    pub(super) plugin: ProviderPlugin,
    pub(super) plan: Plan,
    pub(super) description: Description,
    runtime: Runtime,
    code: Vec<u8>,
    folder: TempDir,
    last_uid: Uid,
    pub(super) patience: Duration,
    /// The present check's VMs.
    made: Vec<Order>,
    /// The present check's server group.
    pub(super) group: Option<&'static str>,
    /// What earlier checks left behind, which the present one is not blamed for.
    old_vms: BTreeSet<String>,
    old_jobs: Vec<(String, bool)>,
    stuck: Vec<String>,
}

pub(super) fn state_name(state: State) -> String {
    format!("{state:?}").to_lowercase()
}

/// Formats a report to end a sentence such as "the VM is ...".
pub(super) fn describe_report(Report { state, message, .. }: &Report) -> String {
    if message.is_empty() {
        state_name(*state)
    } else {
        format!("{} ({message})", state_name(*state))
    }
}

fn cluster_id(origin: u64) -> String {
    format!("{origin:016x}")
}

impl Harness {
    pub(super) async fn open(
        runtime: Runtime,
        code: Vec<u8>,
        mut plan: Plan,
        patience: Duration,
    ) -> Result<Self, LoadError> {
        let (folder, origin) = (tempfile::tempdir()?, fastrand::u64(1..));
        plan.config.folder = folder.path().join("own");
        let plugin = runtime.load_provider(plan.config.clone(), &cluster_id(origin), &code).await?;
        let (description, made, old_vms, old_jobs, stuck) = Default::default();
        let last_uid = Uid { origin, counter: 0 };
        Ok(Self {
            plugin,
            plan,
            description,
            runtime,
            code,
            folder,
            last_uid,
            patience,
            made,
            group: None,
            old_vms,
            old_jobs,
            stuck,
        })
    }

    /// Loads the plugin afresh, with its folder and notes and without its cache.
    pub(super) async fn restart(&mut self) -> Result<()> {
        let (config, cluster) = (self.plan.config.clone(), cluster_id(self.last_uid.origin));
        self.plugin = self.runtime.load_provider(config, &cluster, &self.code).await?;
        Ok(())
    }

    /// Loads the provider again on the same back end, as another host or as another cluster.
    pub(super) async fn load_neighbour(&self, is_same_cluster: bool) -> Result<ProviderPlugin> {
        let (mut config, origin) = (self.plan.config.clone(), self.last_uid.origin);
        config.folder = self.folder.path().join("other");
        if is_same_cluster {
            config.host = "plugin-test-neighbour".parse().map_err(anyhow::Error::msg)?;
        }
        let cluster = cluster_id(if is_same_cluster { origin } else { !origin });
        Ok(self.runtime.load_provider(config, &cluster, &self.code).await?)
    }

    /// Returns a fresh VM in `group`. The order kept for clean-up names the group too.
    pub(super) fn new_vm_in_group(&mut self, group: &str) -> Order {
        let order = Order { group: Some(group.to_owned()), ..self.new_vm() };
        self.made.pop();
        self.made.push(order.clone());
        order
    }

    /// A VM that the provider has not seen, which is removed after the check.
    pub(super) fn new_order(&mut self, spec: Arc<VmSpec>) -> Order {
        self.last_uid.counter += 1;
        let size = HostSettings::default().size_of(&spec);
        let options = Some(self.plan.config.plugin.clone());
        let order = Order { options, ..Order::new(self.last_uid, spec, size) };
        self.made.push(order.clone());
        order
    }

    pub(super) fn new_vm(&mut self) -> Order {
        self.new_order(self.plan.vm.clone())
    }

    pub(super) async fn start_new_vm(&mut self) -> Result<Order> {
        let mut vm = self.new_vm();
        self.reach(&mut vm, Goal::Running, State::Running).await?;
        Ok(vm)
    }

    pub(super) async fn record_leftovers(&mut self) {
        let listed = self.plugin.list().await.unwrap_or_default();
        self.old_vms = listed.into_iter().map(|owned| owned.uid).collect();
        self.old_jobs = self.plugin.jobs().unwrap_or_default();
    }

    /// The present check's jobs, and whether each runs.
    pub(super) fn jobs(&self) -> Result<Vec<(String, bool)>> {
        let is_new = |(key, _): &(String, bool)| self.old_jobs.iter().all(|(old, _)| old != key);
        Ok(self.plugin.jobs()?.into_iter().filter(is_new).collect())
    }

    /// Returns the VM's entry in `list`. Fails if it is listed twice, or an unknown VM is listed.
    pub(super) async fn find_in_list(&self, vm: &Order) -> Result<Option<Owned>> {
        let mut listed =
            self.retry(async || self.plugin.list().await).await.context("`list` failed")?;
        listed.retain(|owned| !self.old_vms.contains(&owned.uid));
        let is_made = |owned: &&Owned| self.made.iter().any(|one| one.uid.to_string() == owned.uid);
        if let Some(stranger) = listed.iter().find(|owned| !is_made(owned)) {
            bail!("`list` has {:?}, which is the uid of no VM that it was asked for", stranger.uid);
        }
        listed.retain(|owned| owned.uid == vm.uid.to_string());
        ensure!(
            listed.len() <= 1,
            "`list` has one VM {} times, so a repeated step made a twin",
            listed.len()
        );
        Ok(listed.pop())
    }

    /// Retries a call while it answers `TryAgain`, until time runs out or the cause is a lasting
    /// one.
    pub(super) async fn retry<T>(
        &self,
        call: impl AsyncFn() -> Result<T, ProviderError>,
    ) -> Result<T, ProviderError> {
        let (began, mut failures) = (Instant::now(), 0);
        loop {
            match call().await {
                Err(ProviderError::TryAgain(cause))
                    if began.elapsed() < self.patience && !self.plugin.is_lasting(&cause) =>
                {
                    tokio::time::sleep(backoff(FIRST_RETRY, failures, LONGEST_PAUSE)).await;
                    failures += 1;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_step(&self, vm: &Order, goal: Goal) -> Result<Report, ProviderError> {
        self.retry(async || self.plugin.step(vm, goal).await).await
    }

    /// Takes one step, and checks the report against `list`. A `Failed` or `Invalid` error on the
    /// way to running counts as a report that the VM failed.
    pub(super) async fn step(&self, vm: &mut Order, goal: Goal) -> Result<Report> {
        let report = match self.try_step(vm, goal).await {
            Err(ProviderError::Failed(message) | ProviderError::Invalid(message))
                if goal == Goal::Running =>
            {
                let (ip, image_fqn, details, again) = Default::default();
                Report { state: State::Failed, message, ip, image_fqn, details, again }
            }
            outcome => outcome.context("`step` failed")?,
        };
        vm.has_run |= report.state == State::Running;
        match (report.state, self.find_in_list(vm).await?) {
            (State::Running | State::Stopped, None) => {
                bail!(
                    "`step` says that the VM is {}, and `list` does not have it",
                    state_name(report.state)
                )
            }
            (State::Absent, Some(_)) => {
                bail!("`step` says that the VM is absent, and `list` still has it")
            }
            _ => Ok(report),
        }
    }

    /// Steps until the VM is in `wanted`, or has come to rest in another state.
    pub(super) async fn reach(&self, vm: &mut Order, goal: Goal, wanted: State) -> Result<()> {
        let began = Instant::now();
        loop {
            let report = self.step(vm, goal).await?;
            let is_at_rest = match report.state {
                state if state == wanted => return Ok(()),
                // An agent counts a VM that was never made as stopped.
                State::Absent if wanted == State::Stopped && !vm.has_run => return Ok(()),
                State::Failed => goal != Goal::Deleted,
                State::Stopped => goal == Goal::Running,
                _ => false,
            };
            let (now, wanted) = (describe_report(&report), state_name(wanted));
            ensure!(!is_at_rest, "the VM is {now}, and should be {wanted}");
            ensure!(
                began.elapsed() < self.patience,
                "the VM is still {now} after {}, and should be {wanted}; if it is only slow, raise --timeout",
                format_duration(self.patience)
            );
            pause(report.again).await;
        }
    }

    /// Deletes the check's VMs and group without judging the provider. VMs that stay go in `stuck`.
    pub(super) async fn remove_all(&mut self) {
        while let Some(vm) = self.made.last() {
            let began = Instant::now();
            loop {
                match self.try_step(vm, Goal::Deleted).await {
                    Ok(Report { state: State::Absent, .. }) => break,
                    Ok(report) if began.elapsed() < self.patience => pause(report.again).await,
                    _ => break self.stuck.push(vm.uid.to_string()),
                }
            }
            self.made.pop();
        }
        if let Some(name) = self.group.take() {
            self.retry(async || self.plugin.remove_group(name).await).await.ok();
        }
    }

    pub(super) async fn close(mut self) -> Vec<String> {
        self.remove_all().await;
        // The jobs' folder is deleted with the harness, after which nothing could find them.
        self.plugin.kill_jobs().ok();
        self.stuck
    }
}

pub(super) async fn pause(asked: Option<Duration>) {
    let asked = asked.unwrap_or(FIRST_RETRY);
    tokio::time::sleep(asked.clamp(Duration::from_millis(10), LONGEST_PAUSE)).await;
}
