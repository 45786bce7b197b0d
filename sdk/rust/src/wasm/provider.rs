//! A provider's exports.

use super::bindings::groups::exports::shoal::plugin::groups;
use super::bindings::guest::exports::shoal::plugin::guest;
use super::bindings::image_cache::exports::shoal::plugin::image_cache;
use super::bindings::images::exports::shoal::plugin::images;
use super::bindings::offer::exports::shoal::plugin::offer;
use super::bindings::provider::exports::shoal::plugin::lifecycle;
use super::bindings::provider::shoal::plugin::{context, types};
use super::{Export, imports, millis};
use crate::provider::{
    self, Amount, CacheEntry, Chunk, Description, Error, Goal, Groups, Guest, ImageCache, Images,
    Invocation, Offer, Owned, Progress, Provider, Report, Route, State, Target, Vm,
};

type Outcome<T> = Result<T, types::Error>;

/// Makes one call on a provider that is fresh from its settings.
fn call<P: Provider, T>(method: impl FnOnce(&P) -> Result<T, Error>) -> Outcome<T> {
    super::report_panics();
    let settings = crate::parse::value("settings", context::settings().as_bytes());
    let provider = settings.map_err(Error::TryAgain).and_then(|value| provider::load(&value));
    provider.and_then(|provider| method(&provider)).map_err(|error| match error {
        Error::Invalid(text) => types::Error::Invalid(text),
        Error::NoRoom(text) => types::Error::NoRoom(text),
        Error::TryAgain(text) => types::Error::TryAgain(text),
        Error::Failed(text) => types::Error::Failed(text),
    })
}

fn lift(vm: types::Vm) -> Vm {
    let types::Vm { uid, name, cpu, memory_mib, disk_mib, spec, options, group, boot, has_run } =
        vm;
    Vm { uid, name, cpu, memory_mib, disk_mib, spec, options, group, boot, has_run }
}

fn amounts(amounts: Vec<Amount>) -> Vec<types::Amount> {
    amounts.into_iter().map(|Amount { name, count }| types::Amount { name, count }).collect()
}

impl<P: Provider> lifecycle::Guest for Export<P> {
    fn describe() -> Outcome<lifecycle::Description> {
        let Description { backend, features, capacity, simulated } = call(P::describe)?;
        Ok(lifecycle::Description { backend, features, capacity: amounts(capacity), simulated })
    }

    fn validate(vm: types::Vm) -> Outcome<Vec<types::Amount>> {
        call(|provider: &P| provider.validate(&lift(vm))).map(amounts)
    }

    fn step(vm: types::Vm, goal: lifecycle::Goal) -> Outcome<lifecycle::Report> {
        let goal = match goal {
            lifecycle::Goal::Running => Goal::Running,
            lifecycle::Goal::Stopped => Goal::Stopped,
            lifecycle::Goal::Deleted => Goal::Deleted,
        };
        let Report { state, message, ip, image_fqn, details, again_in } =
            call(|provider: &P| provider.step(&lift(vm), goal))?;
        let state = match state {
            State::Absent => lifecycle::State::Absent,
            State::Starting => lifecycle::State::Starting,
            State::Running => lifecycle::State::Running,
            State::Stopping => lifecycle::State::Stopping,
            State::Stopped => lifecycle::State::Stopped,
            State::Failed => lifecycle::State::Failed,
        };
        let again_ms = again_in.map(millis);
        Ok(lifecycle::Report { state, message, ip, image_fqn, details, again_ms })
    }

    fn list_owned() -> Outcome<Vec<lifecycle::Owned>> {
        let lower = |Owned { uid, size }| lifecycle::Owned { uid, size: amounts(size) };
        Ok(call(P::list)?.into_iter().map(lower).collect())
    }
}

impl<P: Images> images::Guest for Export<P> {
    fn cached() -> Outcome<Vec<String>> {
        call(P::cached)
    }

    fn pull(key: String, image: String) -> Outcome<images::Progress> {
        let Progress { fqn, percent, message, again_in } =
            call(|provider: &P| provider.pull(&key, &image))?;
        Ok(images::Progress { fqn, percent, message, again_ms: millis(again_in) })
    }
}

fn entries(entries: Vec<CacheEntry>) -> Vec<image_cache::Entry> {
    let lower = |CacheEntry { name, size, used_ms, used_by, partial }| image_cache::Entry {
        name,
        size,
        used_ms,
        used_by,
        partial,
    };
    entries.into_iter().map(lower).collect()
}

impl<P: ImageCache> image_cache::Guest for Export<P> {
    fn contents() -> Outcome<Vec<image_cache::Entry>> {
        call(P::contents).map(entries)
    }

    fn prune(dry_run: bool) -> Outcome<Vec<image_cache::Entry>> {
        call(|provider: &P| provider.prune(dry_run)).map(entries)
    }
}

impl<P: Groups> groups::Guest for Export<P> {
    fn ensure(name: String, policy: String) -> Outcome<String> {
        call(|provider: &P| provider.ensure(&name, &policy))
    }

    fn remove(name: String) -> Outcome<()> {
        call(|provider: &P| provider.remove(&name))
    }

    fn list_owned() -> Outcome<Vec<String>> {
        call(P::list_groups)
    }
}

impl<P: Guest> guest::Guest for Export<P> {
    fn console(vm: types::Vm, cursor: Option<String>, max_bytes: u32) -> Outcome<guest::Chunk> {
        let Chunk { data, cursor, gap } =
            call(|provider: &P| provider.console(&lift(vm), cursor.as_deref(), max_bytes))?;
        let gap = gap.map(|cause| format!("output-missing: {}\n", cause.replace('\n', " ")));
        Ok(guest::Chunk { data, cursor: gap.unwrap_or_default() + &cursor })
    }

    fn find_route(vm: types::Vm, target: guest::Target) -> Outcome<Option<guest::Route>> {
        let target = match target {
            guest::Target::Port(port) => Target::Port(port),
            guest::Target::Exec(guest::Invocation { args, env, terminal }) => {
                Target::Exec(Invocation { args, env, terminal })
            }
        };
        Ok(call(|provider: &P| provider.route(&lift(vm), &target))?.map(|route| match route {
            Route::Tcp(address) => guest::Route::Tcp(address),
            Route::Unix(path) => guest::Route::Unix(path),
            Route::Vsock { socket, port } => guest::Route::Unix(format!("{socket}?vsock={port}")),
            Route::Program(command) => guest::Route::Program(imports::lower_command(&command)),
            Route::Upgrade(request) => guest::Route::Upgrade(imports::lower_request(&request)),
        }))
    }
}

impl<P: Offer> offer::Guest for Export<P> {
    fn exchange(answer: String) -> Outcome<String> {
        let answer = crate::parse::value("answer", answer.as_bytes()).map_err(Error::TryAgain);
        call(|provider: &P| provider.exchange(&answer?)).map(|terms| terms.to_string())
    }
}
