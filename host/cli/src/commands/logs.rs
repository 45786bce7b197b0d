//! `logs`. It exits with 0 only if it has printed all that it was asked for.

use anyhow::{Context, Result};
use http::Method;
use http_body_util::BodyExt;
use shoal_model::Name;

use crate::api_client::ApiClient;
use crate::args::Global;
use crate::output;

const CUT_OFF: &str = "the log was cut off, because an agent on its way stopped answering, the \
                       token ended or the VM's host could not keep all of it; try again";

pub(super) async fn logs(
    global: &Global,
    vm: &Name,
    previous: bool,
    follow: bool,
    only: Option<String>,
) -> Result<()> {
    let api = ApiClient::connect(global)?;
    let only = only.map(|source| format!("&only={source}")).unwrap_or_default();
    let previous = if previous { "&previous=true" } else { "" };
    let path = format!("vms/{vm}/logs?follow={follow}{only}{previous}");
    let mut body = api.open(Method::GET, &path, None).await?.into_body();
    loop {
        // A frozen agent looks the same as a quiet guest, so probe the agent while waiting.
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            silence = api.await_silence() => return Err(silence.context(CUT_OFF)),
        };
        let Some(frame) = frame else { return Ok(()) };
        frame.ok().context(CUT_OFF)?.data_ref().map(|data| output::write(data)).transpose()?;
    }
}
