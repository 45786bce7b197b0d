//! Calls a provider's `images`, `image-cache` and `groups`, which it need not have.

use std::time::Duration;

use shoal_model::Timestamp;
use shoal_model::image_cache::CachedImage;
use shoal_model::provider::ProviderError;
use shoal_model::pull::{PullProgress, PullState};
use wasmtime::Store;

use super::answers::clip_text;
use super::bindings::image_cache::exports::shoal::plugin::image_cache::Entry;
use super::imports::Instance;
use super::{CallResult, DEADLINE, ProviderPlugin};

/// One call of an optional interface, in a fresh instance.
macro_rules! call {
    ($plugin:ident.$interface:ident, $getter:ident.$function:ident($($argument:expr),*)) => {{
        let exports = $plugin.exports.$interface.as_ref();
        let exports = exports.ok_or_else(|| $plugin.missing_export_error(stringify!($interface)))?;
        let call = async |store: &mut Store<Instance>| {
            let instance = exports.instantiate_async(&mut *store).await?;
            instance.$getter().$function(store, $($argument),*).await
        };
        $plugin.call(DEADLINE, call).await
    }};
}

impl ProviderPlugin {
    fn missing_export_error(&self, interface: &str) -> ProviderError {
        let plugin = &self.services.config.plugin;
        ProviderError::Invalid(format!("the plugin {plugin} does not export `{interface}`"))
    }

    pub(super) async fn cached_images(&self) -> CallResult<Vec<String>> {
        Ok(call!(self.images, shoal_plugin_images.call_cached())?
            .into_iter()
            .map(clip_text)
            .collect())
    }

    /// Starts or continues a pull. Returns its progress, and how long to wait before calling again.
    pub async fn pull(&self, key: &str, image: &str) -> CallResult<(PullProgress, Duration)> {
        let answer = call!(self.images, shoal_plugin_images.call_pull(key, image))?;
        let progress = PullProgress {
            state: if answer.fqn.is_some() { PullState::Done } else { PullState::Pulling },
            percent: answer.percent.map(|percent| percent.min(100)),
            message: clip_text(answer.message),
            image_fqn: answer.fqn.map(clip_text),
        };
        Ok((progress, Duration::from_millis(answer.again_ms.into())))
    }

    /// Lists the provider's cached images. Each image's `used_by` holds uids, not names.
    pub async fn image_cache(&self) -> CallResult<Vec<CachedImage>> {
        call!(self.image_cache, shoal_plugin_image_cache.call_contents()).map(convert_cached_images)
    }

    pub async fn prune_images(&self, dry_run: bool) -> CallResult<Vec<CachedImage>> {
        call!(self.image_cache, shoal_plugin_image_cache.call_prune(dry_run))
            .map(convert_cached_images)
    }

    pub async fn ensure_group(&self, name: &str, policy: &str) -> CallResult<String> {
        call!(self.groups, shoal_plugin_groups.call_ensure(name, policy)).map(clip_text)
    }

    pub async fn remove_group(&self, name: &str) -> CallResult<()> {
        call!(self.groups, shoal_plugin_groups.call_remove(name))
    }

    pub async fn list_groups(&self) -> CallResult<Vec<String>> {
        call!(self.groups, shoal_plugin_groups.call_list_owned())
    }
}

fn convert_cached_images(entries: Vec<Entry>) -> Vec<CachedImage> {
    let image = |Entry { name, size, used_ms, used_by, partial }| CachedImage {
        image: clip_text(name),
        size_bytes: Some(size),
        used_at: used_ms.map(|ms| Timestamp(0).plus(Duration::from_millis(ms))),
        used_by: used_by.into_iter().map(clip_text).collect(),
        partial,
    };
    entries.into_iter().map(image).collect()
}
