//! Calls a policy: a pure function, with a fixed clock and seeded randomness.

use std::sync::Arc;
use std::time::Duration;

use shoal_model::plugin::Kind;
use shoal_model::policy::{Candidate, Load, PolicyChoice, Question, Ranking, Verdict};
use shoal_model::{Digest, HostAdvert, Name, Resources, Timestamp, VmSpec, clip, plural};
use tokio::sync::Semaphore;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime_wasi::{Deterministic, HostMonotonicClock, HostWallClock, WasiCtxBuilder};

use crate::sandbox::{MESSAGE_BYTES, Sandbox, bare_wasi};
use crate::{LoadError, Runtime};
use bindings::exports::shoal::plugin::ranking;
use bindings::shoal::plugin::hosts;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "policy",
        imports: { default: trappable },
        exports: { default: async },
        with: { "shoal:plugin/log": crate::provider::bindings::shoal::plugin::log },
    });
}

const DEADLINE: Duration = Duration::from_secs(1);
/// Limits what a looping policy can consume. A sound policy returns before the next call begins.
const CONCURRENT_CALLS: usize = 8;
const REASON_BYTES: usize = 256;

type State = Sandbox<Question>;

pub struct PolicyPlugin {
    runtime: Runtime,
    name: Name,
    digest: Digest,
    settings: String,
    plugin: bindings::PolicyPre<State>,
    calls: Semaphore,
}

impl Runtime {
    pub async fn load_policy(
        &self,
        choice: &PolicyChoice,
        code: &[u8],
    ) -> Result<PolicyPlugin, LoadError> {
        let (component, shape) = self.load_component(code, Some(Kind::Policy)).await?;
        Ok(PolicyPlugin {
            runtime: self.clone(),
            name: choice.name.clone(),
            digest: shape.digest,
            settings: serde_json::json!(choice.settings).to_string(),
            plugin: self.link_policy(&component)?,
            calls: Semaphore::new(CONCURRENT_CALLS),
        })
    }

    pub(crate) fn link_policy(
        &self,
        component: &Component,
    ) -> Result<bindings::PolicyPre<State>, LoadError> {
        let link = || {
            let mut linker = Linker::<State>::new(&self.engine);
            wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
            bindings::Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
            bindings::PolicyPre::new(linker.instantiate_pre(component)?)
        };
        link().map_err(LoadError::mismatch)
    }
}

impl PolicyPlugin {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn with_settings(&self, settings: &serde_json::Map<String, serde_json::Value>) -> Self {
        Self {
            runtime: self.runtime.clone(),
            name: self.name.clone(),
            digest: self.digest,
            settings: serde_json::json!(settings).to_string(),
            plugin: self.plugin.clone(),
            calls: Semaphore::new(CONCURRENT_CALLS),
        }
    }

    /// Runs the policy with its settings on a made-up request, to check that it works.
    pub async fn try_out(&self) -> Result<(), LoadError> {
        let verdicts = self.decide(trial_question(&self.name)).await.verdicts;
        verdicts.map(drop).map_err(|cause| LoadError::Trial(format!("it {cause}")))
    }

    pub async fn rank(&self, question: Question) -> Ranking {
        let Ranking { verdicts, log } = self.decide(question).await;
        let verdicts = verdicts.map_err(|cause| format!("the policy {} {cause}", self.name));
        Ranking { verdicts, log }
    }

    async fn decide(&self, question: Question) -> Ranking {
        let Question { vm, candidates, seed } = &question;
        let _permit = self.calls.acquire().await;
        let request = ranking::Request {
            name: vm.name.to_string(),
            image: vm.image.clone().unwrap_or_default(),
            labels: vm.labels.clone().into_iter().collect(),
            priority: vm.priority,
            spec: vm.to_written().to_string(),
        };
        let flat: Vec<_> = candidates.iter().map(flatten).collect();
        let call = async |store: &mut wasmtime::Store<State>| {
            let instance = self.plugin.instantiate_async(&mut *store).await?;
            instance.shoal_plugin_ranking().call_rank(store, &request, &self.settings, &flat).await
        };
        let (answer, log) =
            self.runtime.confine((replayable_wasi(*seed), question.clone()), DEADLINE, call).await;
        Ranking { verdicts: answer.and_then(|answer| check(answer, flat.len())), log }
    }
}

fn check(
    answer: Result<Vec<ranking::Verdict>, String>,
    hosts: usize,
) -> Result<Vec<Verdict>, String> {
    let verdicts = answer.map_err(|cause| format!("said: {}", clip(cause, MESSAGE_BYTES)))?;
    if verdicts.len() != hosts {
        let counts = (plural(verdicts.len(), "verdict"), plural(hosts, "host"));
        return Err(format!("returned {} for {}", counts.0, counts.1));
    }
    let check = |verdict| match verdict {
        ranking::Verdict::Score(score) if score.is_finite() => Ok(Verdict::Score(score)),
        ranking::Verdict::Score(score) => {
            Err(format!("returned the score {score}, which is not finite"))
        }
        ranking::Verdict::Reject(why) => Ok(Verdict::Reject(clip(why, REASON_BYTES))),
    };
    verdicts.into_iter().map(check).collect()
}

fn flatten(Candidate { host, load, needs }: &Candidate) -> ranking::Candidate {
    let size = |of: &Resources| ranking::Size {
        cpu: of.cpu,
        memory_mib: of.memory_mib,
        disk_mib: of.disk_mib,
    };
    ranking::Candidate {
        capacity: size(&host.capacity),
        used: size(&load.used),
        needs: size(needs),
        vms: load.vms,
        price: host.settings.price_of(needs),
        remote: host.remote,
    }
}

/// A VM with nothing but a name, and two hosts with nothing but room.
fn trial_question(name: &Name) -> Question {
    let vm = VmSpec::named(name.clone());
    let candidate = |cpu: u64| {
        let name = format!("trial-{cpu}").parse().expect("a valid name");
        let capacity = Resources { cpu, memory_mib: cpu * 4096, ..Resources::default() };
        let host = HostAdvert { capacity, ..HostAdvert::bare(name, Timestamp::default()) };
        Candidate { needs: host.settings.size_of(&vm), host: Arc::new(host), load: Load::default() }
    };
    Question { candidates: Arc::new([candidate(16), candidate(8)]), vm: Arc::new(vm), seed: 0 }
}

fn replayable_wasi(seed: u64) -> WasiCtxBuilder {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut source = || {
        // The source repeats, so its length is a prime that no read's size divides.
        let mut bytes = vec![0; 1021];
        rng.fill(&mut bytes);
        Deterministic::new(bytes)
    };
    let mut wasi = bare_wasi();
    wasi.secure_random(source()).insecure_random(source()).insecure_random_seed(seed.into());
    wasi.wall_clock(FixedClock).monotonic_clock(FixedClock);
    wasi
}

struct FixedClock;

impl HostWallClock for FixedClock {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

impl HostMonotonicClock for FixedClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        0
    }
}

impl State {
    fn candidate(&self, position: u32) -> wasmtime::Result<&Candidate> {
        let candidate = self.imports.candidates.get(position as usize);
        candidate.ok_or_else(|| wasmtime::format_err!("there is no host at position {position}"))
    }
}

impl hosts::Host for State {
    fn name(&mut self, host: u32) -> wasmtime::Result<String> {
        Ok(self.candidate(host)?.host.name.to_string())
    }

    fn label(&mut self, host: u32, key: String) -> wasmtime::Result<Option<String>> {
        Ok(self.candidate(host)?.host.settings.labels.get(&key).cloned())
    }

    fn custom_resource(&mut self, host: u32, name: String) -> wasmtime::Result<hosts::Supply> {
        let Candidate { host, load, .. } = self.candidate(host)?;
        Ok(hosts::Supply { capacity: host.capacity.get(&name), used: load.used.get(&name) })
    }

    fn has_image(&mut self, host: u32, image: String) -> wasmtime::Result<bool> {
        let (cached, vm) = (&self.candidate(host)?.host.images, &self.imports.vm);
        // A host lists a catalogue's image under its provider's reference.
        let refs = vm.derived.refs.iter().filter(|_| vm.image.as_ref() == Some(&image));
        Ok(refs.flat_map(|refs| refs.values()).chain([&image]).any(|one| cached.contains(one)))
    }

    fn vms_with_label(&mut self, host: u32, key: String, value: String) -> wasmtime::Result<u32> {
        Ok(self.candidate(host)?.load.tenants.with_label(&(key, value)))
    }

    fn recent_vms_with_label(
        &mut self,
        host: u32,
        key: String,
        value: String,
    ) -> wasmtime::Result<u32> {
        Ok(self.candidate(host)?.load.tenants.departed_with_label(&(key, value)))
    }
}
