//! The checks. Each makes the VMs that it needs, so that one failure explains itself.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use shoal_model::provider::{Goal, Order, ProviderError, RESIZE_FEATURE, State};
use shoal_model::{Count, HostSettings, Memory, Resources, Size, Sizing, VmSpec};

use super::optional;
use super::rig::{Rig, said};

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
    pub(super) fn blocks(self) -> Option<&'static str> {
        match self {
            Self::Describe => Some("the provider must be ready first"),
            Self::Validate => Some("it must accept the `[vm]` of conformance.toml first"),
            Self::Start => Some("it must start a VM first"),
            _ => None,
        }
    }

    pub(super) fn obstacle(self, rig: &Rig) -> Option<&'static str> {
        let lacks = |list: &[String], word: &str| !list.iter().any(|one| one == word);
        match self {
            Self::StopAndBoot
            | Self::BornStopped
            | Self::Delete(State::Stopping | State::Stopped) => {
                lacks(&rig.description.features, "stop").then_some("it lacks the feature `stop`")
            }
            Self::Resize => lacks(&rig.description.features, RESIZE_FEATURE)
                .then_some("it lacks the feature `resize`"),
            Self::Console | Self::Route if lacks(&rig.plugin.shape().exports, "guest") => {
                Some("it does not export `guest`")
            }
            Self::Route => rig.plan.port.is_none().then_some("conformance.toml has no `port`"),
            Self::Pull if lacks(&rig.plugin.shape().exports, "images") => {
                Some("it does not export `images`")
            }
            Self::Pull => rig.plan.vm.image.is_none().then_some("the `[vm]` has no `image`"),
            Self::Groups => lacks(&rig.plugin.shape().exports, "groups")
                .then_some("it does not export `groups`"),
            Self::Delete(State::Failed) => {
                rig.plan.failing_vm.is_none().then_some("conformance.toml has no `[failing_vm]`")
            }
            _ => None,
        }
    }

    pub(super) async fn run(self, rig: &mut Rig) -> Result<()> {
        match self {
            Self::Describe => describe(rig).await,
            Self::Validate => validate(rig).await,
            Self::UnknownOption => unknown_option(rig).await,
            Self::Start => start(rig).await,
            Self::Repeat => repeat(rig).await,
            Self::Adopt => adopt(rig).await,
            Self::OwnOnly => own_only(rig).await,
            Self::Console => console(rig).await,
            Self::Pull => optional::pull(rig).await,
            Self::Groups => optional::groups(rig).await,
            Self::Route => optional::route(rig).await,
            Self::StopAndBoot => stop_and_boot(rig).await,
            Self::BornStopped => born_stopped(rig).await,
            Self::Resize => resize(rig).await,
            Self::NeverAnew => never_anew(rig).await,
            Self::Delete(state) => delete(rig, state).await,
        }
    }
}

async fn describe(rig: &mut Rig) -> Result<()> {
    rig.description = rig.plugin.describe().await.context("`describe` failed")?;
    if let Some(owned) = rig.plugin.list().await.context("`list` failed")?.first() {
        bail!("`list` has {:?}, which it did not make for this cluster", owned.uid);
    }
    Ok(())
}

async fn validate(rig: &mut Rig) -> Result<()> {
    let vm = rig.fresh();
    let extra = rig.plugin.validate(&vm).await.context("`validate` refused it")?;
    ensure!(rig.plugin.validate(&vm).await? == extra, "`validate` gave two costs for one VM");
    ensure!(rig.listed(&vm).await?.is_none(), "`list` has a VM that was only validated");
    ensure!(rig.jobs()?.is_empty(), "`validate` started a job");
    Ok(())
}

async fn unknown_option(rig: &mut Rig) -> Result<()> {
    let mut spec = VmSpec::clone(&rig.plan.vm);
    let options = spec.options.entry(rig.plan.config.plugin.clone()).or_default();
    options.insert("no_such_option".into(), true.into());
    let vm = rig.order(Arc::new(spec));
    match rig.plugin.validate(&vm).await {
        Err(ProviderError::Invalid(_)) => Ok(()),
        Err(other) => bail!("`validate` should answer `invalid`, and gave another error: {other}"),
        Ok(_) => bail!("`validate` accepted `no_such_option`, so a user's typo would be ignored"),
    }
}

async fn start(rig: &mut Rig) -> Result<()> {
    let vm = rig.running().await?;
    is_listed_with_its_size(rig, &vm).await
}

async fn is_listed_with_its_size(rig: &Rig, vm: &Order) -> Result<()> {
    let listed = rig.listed(vm).await?.context("`list` no longer has the VM")?.size;
    let mut size = rig.retry(async || rig.plugin.validate(vm).await).await?;
    // A disk is left out, since many back ends cannot tell its size.
    size += &Resources { disk_mib: 0, ..vm.size.clone() };
    ensure!(
        size.iter().all(|(name, count)| listed.get(name) >= count),
        "`list` says that the VM takes {listed}; with what `validate` adds, it takes {size}"
    );
    Ok(())
}

/// Steps a VM that is at its goal, which must change nothing.
async fn stays(rig: &Rig, vm: &mut Order, goal: Goal, state: State) -> Result<()> {
    let jobs = rig.jobs()?;
    for _ in 0..REPEATS {
        let report = rig.step(vm, goal).await?;
        ensure!(report.state == state, "a further step found the VM {}", said(&report));
    }
    match rig.jobs()?.into_iter().find(|job| job.1 && !jobs.contains(job)) {
        Some((key, _)) => bail!("a further step started the job {key}"),
        None => Ok(()),
    }
}

/// Takes a step and drops the answer, like an agent that never learns that the VM has run.
async fn unheard_step(rig: &Rig, vm: &Order) -> Result<()> {
    let report = rig.step(&mut vm.clone(), Goal::Running).await?;
    ensure!(report.state != State::Failed, "a repeated step found the VM {}", said(&report));
    Ok(())
}

async fn repeat(rig: &mut Rig) -> Result<()> {
    let mut vm = rig.fresh();
    for _ in 0..REPEATS {
        unheard_step(rig, &vm).await?;
    }
    rig.reach(&mut vm, Goal::Running, State::Running).await?;
    stays(rig, &mut vm, Goal::Running, State::Running).await
}

async fn adopt(rig: &mut Rig) -> Result<()> {
    let mut vm = rig.fresh();
    unheard_step(rig, &vm).await?;
    rig.restart().await?;
    rig.reach(&mut vm, Goal::Running, State::Running).await?;
    rig.restart().await?;
    ensure!(rig.listed(&vm).await?.is_some(), "after a restart, `list` no longer has the VM");
    stays(rig, &mut vm, Goal::Running, State::Running).await
}

async fn own_only(rig: &mut Rig) -> Result<()> {
    rig.running().await?;
    for (is_same_cluster, other) in [(false, "cluster"), (true, "host")] {
        let neighbour = rig.neighbour(is_same_cluster).await?;
        let listed = rig.retry(async || neighbour.list().await).await.context("`list` failed")?;
        ensure!(
            listed.is_empty(),
            "another {other}'s `list` has the VM; mark each VM with the cluster's id and the host's name"
        );
    }
    Ok(())
}

async fn console(rig: &mut Rig) -> Result<()> {
    let vm = rig.running().await?;
    let first = match rig.retry(async || rig.plugin.console(&vm, None).await).await {
        // The provider's back end keeps no console.
        Err(ProviderError::Invalid(_)) => return Ok(()),
        outcome => outcome.context("`console` failed")?,
    };
    rig.restart().await?;
    let next = rig.retry(async || rig.plugin.console(&vm, Some(&first.cursor)).await).await;
    let next = next.context("`console` refused its own cursor")?;
    ensure!(
        next.data.is_empty() || next.cursor != first.cursor,
        "`console` gave output and the same cursor"
    );
    Ok(())
}

async fn stop_and_boot(rig: &mut Rig) -> Result<()> {
    let mut vm = rig.running().await?;
    rig.reach(&mut vm, Goal::Stopped, State::Stopped).await?;
    rig.restart().await?;
    stays(rig, &mut vm, Goal::Stopped, State::Stopped).await?;
    vm.boot += 1;
    rig.reach(&mut vm, Goal::Running, State::Running).await
}

async fn born_stopped(rig: &mut Rig) -> Result<()> {
    let mut vm = rig.fresh();
    rig.reach(&mut vm, Goal::Stopped, State::Stopped).await?;
    vm.boot += 1;
    rig.reach(&mut vm, Goal::Running, State::Running).await
}

async fn resize(rig: &mut Rig) -> Result<()> {
    let can_stop = rig.description.features.iter().any(|feature| feature == "stop");
    ensure!(can_stop, "a size changes at a boot, so the feature `resize` needs `stop` too");
    let mut vm = rig.running().await?;
    let spec = Arc::new(vm.spec.resized(Sizing {
        cpu: Some(Count(vm.size.cpu + 1)),
        memory: Some(Memory(Size { mib: vm.size.memory_mib + 128 })),
        disk: vm.spec.disk.map(|disk| Size { mib: disk.mib + 1024 }),
    }));
    let mut larger = Order { size: HostSettings::default().size_of(&spec), spec, ..vm.clone() };
    let accepted = rig.retry(async || rig.plugin.validate(&larger).await).await;
    accepted.context("`validate` refused a larger size for a running VM")?;
    stays(rig, &mut vm, Goal::Running, State::Running).await?;
    rig.reach(&mut vm, Goal::Stopped, State::Stopped).await?;
    larger.boot += 1;
    unheard_step(rig, &larger).await?;
    rig.restart().await?;
    rig.reach(&mut larger, Goal::Running, State::Running).await?;
    is_listed_with_its_size(rig, &larger).await.context("after a boot with a larger size")
}

async fn never_anew(rig: &mut Rig) -> Result<()> {
    let mut vm = Order { has_run: true, ..rig.fresh() };
    let report = rig.step(&mut vm, Goal::Running).await?;
    ensure!(
        matches!(report.state, State::Failed | State::Absent),
        "a VM with `has_run`, of which nothing exists, is {}; its disk is gone, so it should fail",
        said(&report)
    );
    Ok(())
}

async fn delete(rig: &mut Rig, from: State) -> Result<()> {
    let mut vm = match (from, rig.plan.failing_vm.clone()) {
        (State::Failed, Some(spec)) => rig.order(spec),
        (State::Absent | State::Starting, _) => rig.fresh(),
        _ => rig.running().await?,
    };
    match from {
        State::Absent => {}
        State::Starting => drop(rig.step(&mut vm, Goal::Running).await?),
        State::Stopping => drop(rig.step(&mut vm, Goal::Stopped).await?),
        State::Stopped => rig.reach(&mut vm, Goal::Stopped, from).await?,
        State::Failed => rig.reach(&mut vm, Goal::Running, from).await?,
        State::Running => {
            // Two VMs may have one name, as when one is made while the other is being deleted.
            let mut other = rig.running().await?;
            rig.reach(&mut other, Goal::Deleted, State::Absent).await?;
            let spared = stays(rig, &mut vm, Goal::Running, from).await;
            spared.context("after another VM of its name was deleted")?;
        }
    }
    rig.step(&mut vm, Goal::Deleted).await?;
    rig.restart().await?;
    rig.reach(&mut vm, Goal::Deleted, State::Absent).await?;
    stays(rig, &mut vm, Goal::Deleted, State::Absent).await?;
    let uid = vm.uid.to_string();
    match rig.jobs()?.into_iter().find(|(key, runs)| *runs || key.contains(&uid)) {
        Some((key, _)) => {
            bail!("the VM is absent, and its job {key} is left; end it and remove it")
        }
        None => Ok(()),
    }
}
