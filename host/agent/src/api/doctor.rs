//! `/api/v1/doctor`.

use axum::Json;
use axum::extract::State;
use shoal_model::checkup::Checkup;

use super::App;
use super::extract::{NoParams, Params};

pub(super) async fn get(State(agent): App, _: Params<NoParams>) -> Json<Checkup> {
    Json(agent.examine().await)
}
