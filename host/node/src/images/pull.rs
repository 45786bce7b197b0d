//! Has hosts fetch an image before any VM needs it.

use std::sync::Arc;

use futures::future::join_all;
use shoal_cluster::AdvertisedHost;
use shoal_model::document::Invalid;
use shoal_model::provider::IMAGES_FEATURE;
use shoal_model::pull::{HostPull, Pull, PullProgress, PullRequest, PullState};
use shoal_model::{HostAdvert, Name, ProviderStatus, VmSpec};

use super::Images;
use crate::error::Result;
use crate::rpc::{Request, Response};
use crate::rules::with_image_refs;

impl Images {
    /// Begins a pull, or with its `id` says how far it is.
    pub async fn pull(&self, request: PullRequest) -> Result<Pull> {
        let PullRequest { image, hosts, provider, id } = request;
        let id = id.unwrap_or_else(|| self.new_pull_id());
        let entry = serde_json::json!({ "name": "pull", "image": image, "provider": provider });
        let vm = with_image_refs(&self.ledger.index(), &Arc::new(VmSpec::from_value(entry)?), &[])?;
        let targets = self.hosts_named(&hosts)?;
        let mut pulls = Vec::new();
        for target in &targets {
            let providers = able_to_pull(&target.host, &vm);
            if providers.is_empty() && !hosts.is_empty() {
                let cause = format!("{} has no provider that can pull {image}", target.host.name);
                return Err(Invalid::at(["hosts"], cause).into());
            }
            pulls.extend(providers.into_iter().map(|it| self.ask_to_pull(&id, target, it, &vm)));
        }
        if pulls.is_empty() {
            let cause = format!("no host has a provider that can pull {image}");
            return Err(Invalid::whole(cause).into());
        }
        let hosts = join_all(pulls).await;
        let done = hosts.iter().all(|host| host.progress.state != PullState::Pulling);
        Ok(Pull { id, image, done, hosts })
    }

    pub(crate) fn new_pull_id(&self) -> Name {
        self.rt.scratch_uid().to_name()
    }

    /// Has a host get a VM's image. Returns the pull that is under way or has failed. None means
    /// that the host has the image, or has no way to pull it.
    pub(crate) async fn pull_for(
        &self,
        id: &Name,
        host: &Name,
        vm: &VmSpec,
    ) -> Option<PullProgress> {
        let Some(advertised) = self.ledger.index().fleet.hosts().get(host).cloned() else {
            return Some(PullProgress::new(PullState::Failed, "it is no longer a host"));
        };
        let mut unfinished = None;
        // While no provider is ready, nothing shows that the image exists, so the pull fails.
        let any_ready = advertised.host.serving(vm).any(|it| it.ready);
        let providers = able_to_pull(&advertised.host, vm).into_iter();
        for provider in providers.filter(|it| it.ready || !any_ready) {
            let image = advertised.host.image_ref(provider, vm).or(vm.image.clone())?;
            // A pull would fetch a tag that has moved, which `if-not-present` does not ask for.
            if advertised.host.images.contains(&image) {
                return None;
            }
            let progress = self.ask_to_pull(id, &advertised, provider, vm).await.progress;
            match progress.state {
                PullState::Done => return None,
                PullState::Pulling => return Some(progress),
                PullState::Failed => unfinished = Some(progress),
                // The reference may be meant for another of the host's providers, which pulls
                // nothing.
                PullState::Refused
                    if advertised.host.serving(vm).any(|it| !it.has(IMAGES_FEATURE)) => {}
                PullState::Refused => _ = unfinished.get_or_insert(progress),
            }
        }
        unfinished
    }

    async fn ask_to_pull(
        &self,
        id: &Name,
        AdvertisedHost { agent, host }: &AdvertisedHost,
        status: &ProviderStatus,
        vm: &VmSpec,
    ) -> HostPull {
        let image = host.image_ref(status, vm).or(vm.image.clone()).unwrap_or_default();
        let (id, host, provider) = (id.clone(), host.name.clone(), status.name.clone());
        let request = Request::Pull { id, host: host.clone(), provider: provider.clone(), image };
        let failed = |cause: &str| PullProgress::new(PullState::Failed, cause);
        let progress = if !status.ready && self.peers.sees(*agent) {
            failed(&format!("it is not ready: {}", status.message))
        } else {
            match self.peers.call_if_in_sight(*agent, request).await {
                Some(Response::Pulled(progress)) => progress,
                _ => failed("it is unreachable"),
            }
        };
        HostPull { host, provider, progress }
    }
}

/// The providers of a host that can pull a VM's image. A simulated provider is left out where a
/// real one is ready, so that no pull is only pretended.
fn able_to_pull<'a>(host: &'a HostAdvert, vm: &'a VmSpec) -> Vec<&'a ProviderStatus> {
    let mut providers: Vec<_> =
        host.serving(vm).filter(|it| !it.ready || it.has(IMAGES_FEATURE)).collect();
    let any_real = providers.iter().any(|it| it.ready && !it.simulated);
    providers.retain(|it| !(it.simulated && any_real));
    providers
}
