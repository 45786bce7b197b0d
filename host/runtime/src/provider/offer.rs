//! Calls a provider whose back end is an offer.

use shoal_model::offer::{LoanAnswer, Terms};
use shoal_model::provider::ProviderError;
use wasmtime::Store;

use super::imports::Instance;
use super::{CallResult, DEADLINE, ProviderPlugin};

/// Limits the size of an offer's terms, since every agent stores them.
const TERMS_BYTES: usize = 256 << 10;

impl ProviderPlugin {
    pub fn fronts_offer(&self) -> bool {
        self.exports.offer.is_some()
    }

    pub async fn exchange(&self, answer: LoanAnswer) -> CallResult<Terms> {
        let plugin = &self.services.config.plugin;
        let fault = |cause: String| ProviderError::TryAgain(format!("the plugin {plugin} {cause}"));
        let exports = self.exports.offer.as_ref().ok_or_else(|| fault("fronts no offer".into()))?;
        let answer = serde_json::json!(answer).to_string();
        let exchange = async |store: &mut Store<Instance>| {
            let instance = exports.instantiate_async(&mut *store).await?;
            instance.shoal_plugin_offer().call_exchange(store, &answer).await
        };
        let terms = self.call(DEADLINE, exchange).await?;
        if terms.len() > TERMS_BYTES {
            return Err(fault(format!("gave terms of more than {}KiB", TERMS_BYTES >> 10)));
        }
        Terms::parse(&terms).map_err(|cause| fault(format!("gave unsound terms: {cause}")))
    }
}
