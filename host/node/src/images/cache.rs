//! Asks hosts which images they have, and has them remove those that no VM needs.

use futures::future::join_all;
use shoal_cluster::AdvertisedHost;
use shoal_model::document::Invalid;
use shoal_model::image_cache::{CachedImage, ImageCache, ImageCaches, PruneRequest};
use shoal_model::provider::IMAGE_CACHE_FEATURE;
use shoal_model::{Name, ProviderStatus};

use super::Images;
use crate::actor::Actor;
use crate::error::Result;
use crate::rpc::{Request, Response};

impl Images {
    pub async fn list_caches(&self) -> Result<ImageCaches> {
        let hosts = self.hosts_named(&[])?;
        let list = |host, provider| Request::ListImages { host, provider };
        let mut caches = self.ask_caches(&hosts, list).await;
        // Where no provider can list its cache, the names in the host's advert are all that is
        // known.
        for AdvertisedHost { host, .. } in &hosts {
            if !host.images.is_empty() && !host.providers.iter().any(has_cache) {
                let named =
                    |image: &String| CachedImage { image: image.clone(), ..Default::default() };
                let (images, host) = (host.images.iter().map(named).collect(), host.name.clone());
                caches.push(ImageCache { host, provider: None, images, error: None });
            }
        }
        caches.sort_by(|one, other| one.host.cmp(&other.host));
        Ok(ImageCaches { caches })
    }

    pub async fn prune(&self, actor: &Actor, request: PruneRequest) -> Result<ImageCaches> {
        let PruneRequest { hosts: mut names, dry_run } = request;
        names.sort_unstable();
        names.dedup();
        let hosts = self.hosts_named(&names)?;
        let unable = hosts.iter().find(|it| !it.host.providers.iter().any(has_cache));
        if let Some(AdvertisedHost { host, .. }) = unable.filter(|_| !names.is_empty()) {
            let cause = format!("{} has no provider that is ready and can prune images", host.name);
            return Err(Invalid::at(["hosts"], cause).into());
        }
        let prune = |host, provider| Request::PruneImages {
            host,
            provider,
            dry_run,
            account: actor.account(),
        };
        Ok(ImageCaches { caches: self.ask_caches(&hosts, prune).await })
    }

    async fn ask_caches(
        &self,
        hosts: &[AdvertisedHost],
        request: impl Fn(Name, Name) -> Request,
    ) -> Vec<ImageCache> {
        let mut asked = Vec::new();
        for advertised @ AdvertisedHost { host, .. } in hosts {
            // A provider that has never answered may have images too, and users should see its
            // fault.
            let may_have_cache = |provider: &&ProviderStatus| {
                has_cache(provider)
                    || (!host.remote && !provider.ready && provider.features.is_empty())
            };
            for provider in host.providers.iter().filter(may_have_cache) {
                let request = request(host.name.clone(), provider.name.clone());
                asked.push(self.ask_cache(advertised, &provider.name, request));
            }
        }
        join_all(asked).await
    }

    async fn ask_cache(
        &self,
        AdvertisedHost { agent, host }: &AdvertisedHost,
        provider: &Name,
        request: Request,
    ) -> ImageCache {
        let (images, error) = match self.peers.call_if_in_sight(*agent, request).await {
            Some(Response::Images(Ok(images))) => (images, None),
            Some(Response::Images(Err(cause))) => (Vec::new(), Some(cause)),
            _ => (Vec::new(), Some("it is unreachable".into())),
        };
        ImageCache { host: host.name.clone(), provider: Some(provider.clone()), images, error }
    }
}

fn has_cache(provider: &ProviderStatus) -> bool {
    provider.has(IMAGE_CACHE_FEATURE)
}
