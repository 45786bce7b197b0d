//! The checks. Each makes the VMs that it needs, so that one failure explains itself.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use shoal_model::provider::{Goal, Order, ProviderError, RESIZE_FEATURE, State};
use shoal_model::{Count, HostSettings, Memory, Resources, Size, Sizing, VmSpec};

use super::harness::{Harness, describe_report};
use super::optional;

const REPEATS: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum Check {
    Describe,
    Validate,
    UnknownOption,
    Start,
    Repeat,
    Adopt,
    OwnOnly,
    Console,
    Pull,
    Groups,
    Route,
    StopAndBoot,
    BornStopped,
    Resize,
    NeverAnew,
    /// Deletes a VM that is in this state. `Absent` means a VM that was never made.
    Delete(State),
}

impl Check {
    pub(super) const ALL: [Self; 21] = [
        Self::Describe,
        Self::UnknownOption,
        Self::Delete(State::Absent),
        Self::Validate,
        Self::Start,
        Self::Repeat,
        Self::Adopt,
        Self::OwnOnly,
        Self::Console,
        Self::Pull,
        Self::Groups,
        Self::Route,
        Self::StopAndBoot,
        Self::BornStopped,
        Self::Resize,
        Self::NeverAnew,
        Self::Delete(State::Starting),
        Self::Delete(State::Running),
        Self::Delete(State::Stopping),
        Self::Delete(State::Stopped),
        Self::Delete(State::Failed),
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Describe => "is ready, and has no VMs yet",
            Self::Validate => "accepts the VM without making anything",
            Self::UnknownOption => "refuses an unknown option",
            Self::Start => "starts a VM, and lists it with its size",
            Self::Repeat => "makes no twin when a step is repeated",
            Self::Adopt => "adopts a VM after a restart",
            Self::OwnOnly => "lists no VM of another cluster or host",
            Self::Console => "reads the console by cursor",
            Self::Pull => "pulls the VM's image, across a restart",
            Self::Groups => "keeps a server group for as long as it has members",
            Self::Route => "finds a route to a port of the guest",
            Self::StopAndBoot => "stops a VM, and boots it again",
            Self::BornStopped => "boots a VM that was asked for as stopped",
            Self::Resize => "gives a VM another size at its next boot",
            Self::NeverAnew => "never makes a VM anew once it has run",
            Self::Delete(State::Absent) => "deletes a VM that was never made",
            Self::Delete(State::Starting) => "deletes a starting VM",
            Self::Delete(State::Running) => "deletes a running VM, and no other",
            Self::Delete(State::Stopping) => "deletes a stopping VM",
            Self::Delete(State::Stopped) => "deletes a stopped VM",
            Self::Delete(State::Failed) => "deletes a failed VM",
        }
    }

    /// Why the later checks are skipped if this one fails.
    pub(super) fn reason_to_skip_rest(self) -> Option<&'static str> {
        match self {
            Self::Describe => Some("the provider must be ready first"),
            Self::Validate => Some("it must accept the `[vm]` of conformance.toml first"),
            Self::Start => Some("it must start a VM first"),
            _ => None,
        }
    }

    pub(super) fn skip_reason(self, harness: &Harness) -> Option<&'static str> {
        let lacks = |list: &[String], word: &str| !list.iter().any(|one| one == word);
        match self {
            Self::StopAndBoot
            | Self::BornStopped
            | Self::Delete(State::Stopping | State::Stopped) => {
                lacks(&harness.description.features, "stop")
                    .then_some("it lacks the feature `stop`")
            }
            Self::Resize => lacks(&harness.description.features, RESIZE_FEATURE)
                .then_some("it lacks the feature `resize`"),
            Self::Console | Self::Route if lacks(&harness.plugin.shape().exports, "guest") => {
                Some("it does not export `guest`")
            }
            Self::Route => harness.plan.port.is_none().then_some("conformance.toml has no `port`"),
            Self::Pull if lacks(&harness.plugin.shape().exports, "images") => {
                Some("it does not export `images`")
            }
            Self::Pull => harness.plan.vm.image.is_none().then_some("the `[vm]` has no `image`"),
            Self::Groups => lacks(&harness.plugin.shape().exports, "groups")
                .then_some("it does not export `groups`"),
            Self::Delete(State::Failed) => harness
                .plan
                .failing_vm
                .is_none()
                .then_some("conformance.toml has no `[failing_vm]`"),
            _ => None,
        }
    }

    pub(super) async fn run(self, harness: &mut Harness) -> Result<()> {
        match self {
            Self::Describe => check_describe(harness).await,
            Self::Validate => check_validate(harness).await,
            Self::UnknownOption => check_unknown_option(harness).await,
            Self::Start => check_start(harness).await,
            Self::Repeat => check_repeat(harness).await,
            Self::Adopt => check_adopt(harness).await,
            Self::OwnOnly => check_own_only(harness).await,
            Self::Console => check_console(harness).await,
            Self::Pull => optional::check_pull(harness).await,
            Self::Groups => optional::check_groups(harness).await,
            Self::Route => optional::check_route(harness).await,
            Self::StopAndBoot => check_stop_and_boot(harness).await,
            Self::BornStopped => check_born_stopped(harness).await,
            Self::Resize => check_resize(harness).await,
            Self::NeverAnew => check_never_anew(harness).await,
            Self::Delete(state) => check_delete(harness, state).await,
        }
    }
}

async fn check_describe(harness: &mut Harness) -> Result<()> {
    harness.description = harness.plugin.describe().await.context("`describe` failed")?;
    if let Some(owned) = harness.plugin.list().await.context("`list` failed")?.first() {
        bail!("`list` has {:?}, which it did not make for this cluster", owned.uid);
    }
    Ok(())
}

async fn check_validate(harness: &mut Harness) -> Result<()> {
    let vm = harness.new_vm();
    let extra = harness.plugin.validate(&vm).await.context("`validate` refused it")?;
    ensure!(harness.plugin.validate(&vm).await? == extra, "`validate` gave two costs for one VM");
    ensure!(harness.find_in_list(&vm).await?.is_none(), "`list` has a VM that was only validated");
    ensure!(harness.jobs()?.is_empty(), "`validate` started a job");
    Ok(())
}

async fn check_unknown_option(harness: &mut Harness) -> Result<()> {
    let mut spec = VmSpec::clone(&harness.plan.vm);
    let options = spec.options.entry(harness.plan.config.plugin.clone()).or_default();
    options.insert("no_such_option".into(), true.into());
    let vm = harness.new_order(Arc::new(spec));
    match harness.plugin.validate(&vm).await {
        Err(ProviderError::Invalid(_)) => Ok(()),
        Err(other) => bail!("`validate` should answer `invalid`, and gave another error: {other}"),
        Ok(_) => bail!("`validate` accepted `no_such_option`, so a user's typo would be ignored"),
    }
}

async fn check_start(harness: &mut Harness) -> Result<()> {
    let vm = harness.start_new_vm().await?;
    check_listed_size(harness, &vm).await
}

async fn check_listed_size(harness: &Harness, vm: &Order) -> Result<()> {
    let listed = harness.find_in_list(vm).await?.context("`list` no longer has the VM")?.size;
    let mut size = harness.retry(async || harness.plugin.validate(vm).await).await?;
    // A disk is left out, since many back ends cannot tell its size.
    size += &Resources { disk_mib: 0, ..vm.size.clone() };
    ensure!(
        size.iter().all(|(name, count)| listed.get(name) >= count),
        "`list` says that the VM takes {listed}; with what `validate` adds, it takes {size}"
    );
    Ok(())
}

/// Steps a VM that is at its goal, which must change nothing.
async fn check_steady(harness: &Harness, vm: &mut Order, goal: Goal, state: State) -> Result<()> {
    let jobs = harness.jobs()?;
    for _ in 0..REPEATS {
        let report = harness.step(vm, goal).await?;
        ensure!(report.state == state, "a further step found the VM {}", describe_report(&report));
    }
    match harness.jobs()?.into_iter().find(|job| job.1 && !jobs.contains(job)) {
        Some((key, _)) => bail!("a further step started the job {key}"),
        None => Ok(()),
    }
}

/// Takes a step and drops the answer, like an agent that never learns that the VM has run.
async fn step_and_drop_report(harness: &Harness, vm: &Order) -> Result<()> {
    let report = harness.step(&mut vm.clone(), Goal::Running).await?;
    ensure!(
        report.state != State::Failed,
        "a repeated step found the VM {}",
        describe_report(&report)
    );
    Ok(())
}

async fn check_repeat(harness: &mut Harness) -> Result<()> {
    let mut vm = harness.new_vm();
    for _ in 0..REPEATS {
        step_and_drop_report(harness, &vm).await?;
    }
    harness.reach(&mut vm, Goal::Running, State::Running).await?;
    check_steady(harness, &mut vm, Goal::Running, State::Running).await
}

async fn check_adopt(harness: &mut Harness) -> Result<()> {
    let mut vm = harness.new_vm();
    step_and_drop_report(harness, &vm).await?;
    harness.restart().await?;
    harness.reach(&mut vm, Goal::Running, State::Running).await?;
    harness.restart().await?;
    ensure!(
        harness.find_in_list(&vm).await?.is_some(),
        "after a restart, `list` no longer has the VM"
    );
    check_steady(harness, &mut vm, Goal::Running, State::Running).await
}

async fn check_own_only(harness: &mut Harness) -> Result<()> {
    harness.start_new_vm().await?;
    for (is_same_cluster, other) in [(false, "cluster"), (true, "host")] {
        let neighbour = harness.load_neighbour(is_same_cluster).await?;
        let listed =
            harness.retry(async || neighbour.list().await).await.context("`list` failed")?;
        ensure!(
            listed.is_empty(),
            "another {other}'s `list` has the VM; mark each VM with the cluster's id and the host's name"
        );
    }
    Ok(())
}

async fn check_console(harness: &mut Harness) -> Result<()> {
    let vm = harness.start_new_vm().await?;
    let first = match harness.retry(async || harness.plugin.console(&vm, None).await).await {
        // The provider's back end keeps no console.
        Err(ProviderError::Invalid(_)) => return Ok(()),
        outcome => outcome.context("`console` failed")?,
    };
    harness.restart().await?;
    let next = harness.retry(async || harness.plugin.console(&vm, Some(&first.cursor)).await).await;
    let next = next.context("`console` refused its own cursor")?;
    ensure!(
        next.data.is_empty() || next.cursor != first.cursor,
        "`console` gave output and the same cursor"
    );
    Ok(())
}

async fn check_stop_and_boot(harness: &mut Harness) -> Result<()> {
    let mut vm = harness.start_new_vm().await?;
    harness.reach(&mut vm, Goal::Stopped, State::Stopped).await?;
    harness.restart().await?;
    check_steady(harness, &mut vm, Goal::Stopped, State::Stopped).await?;
    vm.boot += 1;
    harness.reach(&mut vm, Goal::Running, State::Running).await
}

async fn check_born_stopped(harness: &mut Harness) -> Result<()> {
    let mut vm = harness.new_vm();
    harness.reach(&mut vm, Goal::Stopped, State::Stopped).await?;
    vm.boot += 1;
    harness.reach(&mut vm, Goal::Running, State::Running).await
}

async fn check_resize(harness: &mut Harness) -> Result<()> {
    let can_stop = harness.description.features.iter().any(|feature| feature == "stop");
    ensure!(can_stop, "a size changes at a boot, so the feature `resize` needs `stop` too");
    let mut vm = harness.start_new_vm().await?;
    let spec = Arc::new(vm.spec.resized(Sizing {
        cpu: Some(Count(vm.size.cpu + 1)),
        memory: Some(Memory(Size { mib: vm.size.memory_mib + 128 })),
        disk: vm.spec.disk.map(|disk| Size { mib: disk.mib + 1024 }),
    }));
    let mut larger = Order { size: HostSettings::default().size_of(&spec), spec, ..vm.clone() };
    let accepted = harness.retry(async || harness.plugin.validate(&larger).await).await;
    accepted.context("`validate` refused a larger size for a running VM")?;
    check_steady(harness, &mut vm, Goal::Running, State::Running).await?;
    harness.reach(&mut vm, Goal::Stopped, State::Stopped).await?;
    larger.boot += 1;
    step_and_drop_report(harness, &larger).await?;
    harness.restart().await?;
    harness.reach(&mut larger, Goal::Running, State::Running).await?;
    check_listed_size(harness, &larger).await.context("after a boot with a larger size")
}

async fn check_never_anew(harness: &mut Harness) -> Result<()> {
    let mut vm = Order { has_run: true, ..harness.new_vm() };
    let report = harness.step(&mut vm, Goal::Running).await?;
    ensure!(
        matches!(report.state, State::Failed | State::Absent),
        "a VM with `has_run`, of which nothing exists, is {}; its disk is gone, so it should fail",
        describe_report(&report)
    );
    Ok(())
}

async fn check_delete(harness: &mut Harness, from: State) -> Result<()> {
    let mut vm = match (from, harness.plan.failing_vm.clone()) {
        (State::Failed, Some(spec)) => harness.new_order(spec),
        (State::Absent | State::Starting, _) => harness.new_vm(),
        _ => harness.start_new_vm().await?,
    };
    match from {
        State::Absent => {}
        State::Starting => drop(harness.step(&mut vm, Goal::Running).await?),
        State::Stopping => drop(harness.step(&mut vm, Goal::Stopped).await?),
        State::Stopped => harness.reach(&mut vm, Goal::Stopped, from).await?,
        State::Failed => harness.reach(&mut vm, Goal::Running, from).await?,
        State::Running => {
            // Two VMs may have one name, as when one is made while the other is being deleted.
            let mut other = harness.start_new_vm().await?;
            harness.reach(&mut other, Goal::Deleted, State::Absent).await?;
            let spared = check_steady(harness, &mut vm, Goal::Running, from).await;
            spared.context("after another VM of its name was deleted")?;
        }
    }
    harness.step(&mut vm, Goal::Deleted).await?;
    harness.restart().await?;
    harness.reach(&mut vm, Goal::Deleted, State::Absent).await?;
    check_steady(harness, &mut vm, Goal::Deleted, State::Absent).await?;
    let uid = vm.uid.to_string();
    match harness.jobs()?.into_iter().find(|(key, runs)| *runs || key.contains(&uid)) {
        Some((key, _)) => {
            bail!("the VM is absent, and its job {key} is left; end it and remove it")
        }
        None => Ok(()),
    }
}
