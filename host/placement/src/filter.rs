//! The hard rules. A placer applies them to its own view of the hosts, which may be stale, and the
//! chosen host applies them again to its actual state.

use std::sync::Arc;

use shoal_model::policy::{Candidate, Load};
use shoal_model::{HostAdvert, ProviderStatus, Rejection, Resources, Rule, VmSpec};

use crate::group;

/// A host as a placer knows it.
pub struct HostCandidate<'a> {
    pub host: &'a Arc<HostAdvert>,
    pub reachable: bool,
    pub lost: bool,
    /// The host's load, including this placer's placements that are still in flight.
    pub load: Load,
    /// The room that belongs to VMs ahead in the queue.
    pub aside: Option<&'a Resources>,
}

/// The hosts that pass the hard rules, and why the others do not.
#[derive(Debug, Default)]
pub struct Filtered {
    pub candidates: Vec<Candidate>,
    pub rejections: Vec<Rejection>,
}

/// Sorts hosts into those that could take the VM now, and the reasons of the rest.
pub fn filter(vm: &VmSpec, prospects: Vec<HostCandidate<'_>>) -> Filtered {
    let mut filtered =
        Filtered { candidates: Vec::with_capacity(prospects.len()), rejections: Vec::new() };
    let home = group::home(vm, &prospects);
    for HostCandidate { host, reachable, mut load, aside, .. } in prospects {
        // A VM that names its host needs no rejection from each of the other hosts.
        if vm.host.as_ref().is_some_and(|name| *name != host.name) {
            continue;
        }
        load.used += &host.unclaimed;
        let needs = host.settings.size_of(vm);
        let verdict = check_rules(host, vm, &needs).and_then(|()| match reachable {
            true => group::check(vm, host, &load, home.as_ref())
                .and_then(|()| check_turn(host, &load.used, aside, &needs)),
            false => Err(Rejection::new(&host.name, Rule::HostUnreachable, "is unreachable")),
        });
        match verdict {
            Ok(()) => filtered.candidates.push(Candidate { host: host.clone(), load, needs }),
            Err(rejection) => filtered.rejections.push(rejection),
        }
    }
    filtered
}

/// Whether the host passes [`check_rules`] and has room. Unlike [`filter`], this ignores
/// reachability, server groups and the room that is kept for queued VMs.
pub fn fits(vm: &VmSpec, host: &HostAdvert, mut load: Load) -> bool {
    load.used += &host.unclaimed;
    let needs = host.settings.size_of(vm);
    lacking(&host.capacity, &load.used, &needs).next().is_none()
        && check_rules(host, vm, &needs).is_ok()
}

/// The rules that do not depend on what else the host runs.
pub fn check_rules(host: &HostAdvert, vm: &VmSpec, needs: &Resources) -> Result<(), Rejection> {
    let reject = |rule, message: String| Err(Rejection::new(&host.name, rule, message));
    let settings = &host.settings;
    if let Some(name) = vm.host.as_ref().filter(|name| **name != host.name) {
        return reject(Rule::WrongHost, format!("is not {name}"));
    }
    if vm.derived.loan.is_some() && host.is_borrowed() {
        return reject(Rule::Borrowed, "is borrowed, and is not lent on".into());
    }
    if let Some(closure) = &host.closure {
        return Err(closure.rejection(&host.name));
    }
    let serving = || host.serving(vm);
    let Some(provider) = serving().find(|provider| provider.ready).or_else(|| serving().next())
    else {
        let is_named = |provider: &ProviderStatus| {
            let is = |name| provider.is(name);
            vm.provider.iter().all(is) && !vm.not_provider.iter().any(is)
        };
        if let Some((image, _)) = vm.image.as_ref().zip(vm.derived.refs.as_ref())
            && host.providers.iter().any(is_named)
        {
            let plugins = host.providers.iter().filter(|one| is_named(one)).map(|one| &*one.plugin);
            let plugins = Vec::from_iter(plugins).join(" or ");
            return reject(Rule::NoImage, format!("needs {image} to have `refs` for {plugins}"));
        }
        let wanted: Vec<&str> = match &vm.provider {
            Some(name) => vec![name],
            None => vm.options.keys().map(|name| &**name).collect(),
        };
        let message = format!("has no provider {}", wanted.join(" or "));
        let but = vm.not_provider.as_ref().map(|name| format!(" but {name}")).unwrap_or_default();
        return reject(Rule::NoProvider, message.trim_end().to_owned() + &but);
    };
    if let Some(arch) = vm.arch.filter(|arch| settings.arch != Some(*arch)) {
        let found = settings.arch.map_or("states no `arch`".into(), |found| format!("is {found}"));
        return reject(Rule::WrongArch, format!("{found}, and the VM needs {arch}"));
    }
    let lacks = |(key, value): &(&String, &String)| settings.labels.get(*key) != Some(value);
    if let Some((key, value)) = vm.requires.iter().find(lacks) {
        return reject(Rule::MissingLabel, format!("lacks the label {key}={value}"));
    }
    if let Some(class) = &vm.storage_class
        && !settings.storage_classes.iter().any(|offered| offered.name == *class)
    {
        return reject(Rule::NoStorageClass, format!("lacks the storage class {class}"));
    }
    if vm.control_plane && !settings.control_plane_allowed {
        return reject(Rule::NoControlPlane, "takes no control-plane VMs".into());
    }
    if let Some(dir) =
        vm.host_dirs.iter().find(|dir| !settings.host_dirs.iter().any(|rule| rule.admits(dir)))
    {
        let access = if dir.read_only { "read" } else { "write" };
        return reject(
            Rule::NoHostDir,
            format!("its `host_dirs` do not let VMs {access} {}", dir.path),
        );
    }
    let hook = vm.startup.as_ref().and_then(|startup| startup.env_from.as_ref());
    if let Some(hook) = hook.filter(|hook| !settings.hooks.contains(hook)) {
        let guess = shoal_model::nearest(hook, settings.hooks.iter().map(|name| &**name));
        let guess = guess.map(|name| format!(", but has {name}"));
        return reject(Rule::NoHook, format!("lacks the hook {hook}{}", guess.unwrap_or_default()));
    }
    // Check readiness before size, since an unready provider has not reported its capacity.
    if !provider.ready {
        let message = format!("provider {} is not ready: {}", provider.name, provider.message);
        return reject(Rule::ProviderNotReady, message);
    }
    match lacking(&host.capacity, &Resources::default(), needs).next() {
        None => Ok(()),
        Some((name, count)) => {
            let (asked, all) = (Resources::describe(name, count), host.capacity.get(name));
            let all = Resources::describe(name, all);
            reject(Rule::TooLarge, format!("has {all} in all, and the VM needs {asked}"))
        }
    }
}

/// Whether `needs` fits beside `used`.
pub fn check_room(host: &HostAdvert, used: &Resources, needs: &Resources) -> Result<(), Rejection> {
    match lacking(&host.capacity, used, needs).next() {
        None => Ok(()),
        Some((name, count)) => {
            let message = format!("does not have {} free", Resources::describe(name, count));
            Err(Rejection::new(&host.name, Rule::NoRoom, message))
        }
    }
}

/// Whether `needs` fits beside `used` and leaves the room that is set `aside` for others.
pub fn check_turn(
    host: &HostAdvert,
    used: &Resources,
    aside: Option<&Resources>,
    needs: &Resources,
) -> Result<(), Rejection> {
    check_room(host, used, needs)?;
    let Some(mut taken) = aside.cloned() else { return Ok(()) };
    taken += used;
    check_room(host, &taken, needs).map_err(|_| {
        Rejection::new(&host.name, Rule::NoRoom, "keeps its free room for VMs ahead in the queue")
    })
}

/// Each resource that would run out, with how much of it is needed.
pub(crate) fn lacking<'a>(
    capacity: &Resources,
    used: &Resources,
    needs: &'a Resources,
) -> impl Iterator<Item = (&'a str, u64)> {
    // A host that states no disk has no limit on it.
    let disk_mib = if capacity.disk_mib == 0 { 0 } else { needs.disk_mib };
    let usual = [
        ("cpu", needs.cpu, used.cpu, capacity.cpu),
        ("memory_mib", needs.memory_mib, used.memory_mib, capacity.memory_mib),
        ("disk_mib", disk_mib, used.disk_mib, capacity.disk_mib),
    ];
    let custom = needs.custom.iter();
    let custom = custom.map(|(name, count)| (&**name, *count, used.get(name), capacity.get(name)));
    usual.into_iter().chain(custom).filter_map(|(name, count, used, capacity)| {
        (count > 0 && used.saturating_add(count) > capacity).then_some((name, count))
    })
}
