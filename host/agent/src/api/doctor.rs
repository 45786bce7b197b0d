//! `/api/v1/doctor`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use shoal_model::checkup::Checkup;

use super::extract::{NoParams, Params};
use crate::doctor::Doctor;

pub(super) async fn get(State(doctor): State<Arc<Doctor>>, _: Params<NoParams>) -> Json<Checkup> {
    Json(doctor.examine().await)
}
