//! Calls a provider's `images` and `groups`, which it need not have.

use std::time::Duration;

use shoal_model::provider::ProviderError;
use shoal_model::pull::{PullProgress, PullState};
use wasmtime::Store;

use super::answers::text;
use super::imports::Instance;
use super::{Called, DEADLINE, ProviderPlugin};

/// One call of an optional interface, in a fresh instance.
macro_rules! call {
    ($plugin:ident.$interface:ident, $getter:ident.$function:ident($($argument:expr),*)) => {{
        let exports = $plugin.exports.$interface.as_ref();
        let exports = exports.ok_or_else(|| $plugin.lacks(stringify!($interface)))?;
        let call = async |store: &mut Store<Instance>| {
            let instance = exports.instantiate_async(&mut *store).await?;
            instance.$getter().$function(store, $($argument),*).await
        };
        $plugin.call(DEADLINE, call).await
    }};
}

impl ProviderPlugin {
    fn lacks(&self, interface: &str) -> ProviderError {
        let plugin = &self.services.config.plugin;
        ProviderError::Invalid(format!("the plugin {plugin} does not export `{interface}`"))
    }

    pub(super) async fn cached_images(&self) -> Called<Vec<String>> {
        Ok(call!(self.images, shoal_plugin_images.call_cached())?.into_iter().map(text).collect())
    }

    /// Also says when to call again.
    pub async fn pull(&self, key: &str, image: &str) -> Called<(PullProgress, Duration)> {
        let answer = call!(self.images, shoal_plugin_images.call_pull(key, image))?;
        let progress = PullProgress {
            state: if answer.fqn.is_some() { PullState::Done } else { PullState::Pulling },
            percent: answer.percent.map(|percent| percent.min(100)),
            message: text(answer.message),
            image_fqn: answer.fqn.map(text),
        };
        Ok((progress, Duration::from_millis(answer.again_ms.into())))
    }

    pub async fn ensure_group(&self, name: &str, policy: &str) -> Called<String> {
        call!(self.groups, shoal_plugin_groups.call_ensure(name, policy)).map(text)
    }

    pub async fn remove_group(&self, name: &str) -> Called<()> {
        call!(self.groups, shoal_plugin_groups.call_remove(name))
    }

    pub async fn list_groups(&self) -> Called<Vec<String>> {
        call!(self.groups, shoal_plugin_groups.call_list_owned())
    }
}
