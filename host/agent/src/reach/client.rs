//! One read of a console by its provider's own cursor, for a caller that is a provider itself.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use shoal_model::Uid;
use shoal_model::provider::ProviderError;
use shoal_node::{Contact, NodeError};

use crate::logs::Output;
use crate::run::Agent;
use crate::streams::{Opening, lost, open, pieces};

/// Returns the next cursor, in hex since it goes into a header, and the output.
pub(crate) async fn read(
    agent: &Arc<Agent>,
    at: Option<&Contact>,
    uid: Uid,
    cursor: Option<String>,
) -> Result<(String, Bytes), NodeError> {
    let cursor = cursor.and_then(|cursor| String::from_utf8(hex::decode(cursor).ok()?).ok());
    let console = match at {
        None => local(agent.clone(), uid, cursor),
        Some(at) => pieces(open(agent, at, Opening::Chunk { uid, cursor }).await?),
    };
    let [cursor, data] = console.try_collect::<Vec<_>>().await?.try_into().map_err(|_| lost())?;
    Ok((hex::encode(cursor), data))
}

/// Two pieces: the next cursor, then the output.
pub(crate) fn local(agent: Arc<Agent>, uid: Uid, cursor: Option<String>) -> Output {
    let read = async move {
        let (tenancy, provider) = agent.tenant(uid).await?.ok_or_else(lost)?;
        let read =
            async { provider.plugin().await?.console(&tenancy.order, cursor.as_deref()).await };
        match read.await {
            Ok(chunk) => Ok(stream::iter([Ok(chunk.cursor.into()), Ok(chunk.data.into())])),
            Err(ProviderError::TryAgain(cause)) => Err(NodeError::Unavailable(cause)),
            Err(error) => Err(NodeError::Conflict(error.to_string())),
        }
    };
    stream::once(read).try_flatten().boxed()
}
