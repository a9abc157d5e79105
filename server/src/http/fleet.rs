//! The fleet's routes, which ask ClickHouse and not this server's runs.

use super::Shared;
use super::error::ApiError;
use crate::fleet::{App, Fleet, Question, Status, Summary};
use crate::registry::Registry;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router};
use std::sync::Arc;

type Answer<T> = Result<Json<T>, ApiError>;

pub(super) fn routes() -> Router<Arc<Registry>> {
    Router::new()
        .route("/api/fleet", get(summary))
        .route("/api/fleet/apps", get(apps))
        .route("/api/fleet/status", get(status))
}

async fn summary(
    Extension(shared): Extension<Arc<Shared>>,
    RawQuery(query): RawQuery,
) -> Answer<Summary> {
    let (fleet, question) = (fleet(&shared)?, question(query)?);
    question.check()?;
    ask(&shared, move || fleet.store().summary(&question)).await
}

async fn apps(
    Extension(shared): Extension<Arc<Shared>>,
    RawQuery(query): RawQuery,
) -> Answer<Vec<App>> {
    let (fleet, question) = (fleet(&shared)?, question(query)?);
    ask(&shared, move || fleet.store().apps(question.last_s)).await
}

async fn status(Extension(shared): Extension<Arc<Shared>>) -> Answer<Status> {
    Ok(Json(fleet(&shared)?.status()))
}

fn fleet(shared: &Shared) -> Result<Arc<Fleet>, ApiError> {
    let missing = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "this server was started without --clickhouse",
        )
    };
    shared.settings.fleet.clone().ok_or_else(missing)
}

fn question(query: Option<String>) -> anyhow::Result<Question> {
    Ok(serde_html_form::from_str(&query.unwrap_or_default())?)
}

async fn ask<T: Send + 'static>(
    shared: &Shared,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Answer<T> {
    shared
        .workers
        .fleet_questions
        .take(work)
        .await
        .map(Json)
        .map_err(|error| ApiError::new(StatusCode::BAD_GATEWAY, format!("{error:#}")))
}
