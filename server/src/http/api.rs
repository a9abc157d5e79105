//! The JSON API.

use super::error::ApiError;
use super::{Shared, blocking, capture, params, scrapers, transfer};
use crate::registry::Registry;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;

use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::{OverviewQuery, RunSummary, SourceQuery, StackQuery, View};
use std::sync::Arc;

type Runs = State<Arc<Registry>>;

pub(super) fn routes() -> Router<Arc<Registry>> {
    Router::new()
        .route("/runs", get(list))
        .route("/runs/{id}", get(overview).delete(delete))
        .route("/runs/{id}/recording", get(transfer::recording))
        .route("/runs/{id}/export", get(transfer::export))
        .route("/runs/{id}/capture", post(capture::change))
        .route("/runs/{id}/debug/pprof/{name}", get(scrapers::profile))
        .route("/runs/{id}/metrics", get(scrapers::metrics))
        .route("/targets", get(scrapers::targets))
        .route("/imports", post(transfer::import))
        .route("/runs/{id}/{view}", get(view))
}

async fn list(State(runs): Runs) -> Result<Json<Vec<RunSummary>>, ApiError> {
    Ok(Json(blocking(move || Ok(runs.list())).await?))
}

async fn overview(
    State(runs): Runs,
    Extension(shared): Extension<Arc<Shared>>,
    Path(id): Path<String>,
) -> Result<Json<Kind>, ApiError> {
    let view = View {
        run: id,
        scope: None,
        query: Some(Query::Overview(OverviewQuery {})),
    };
    Ok(Json(shared.workers.answer(&runs, &view).await?))
}

async fn delete(State(runs): Runs, Path(id): Path<String>) -> Result<StatusCode, ApiError> {
    blocking(move || runs.delete(&id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn view(
    State(runs): Runs,
    Extension(shared): Extension<Arc<Shared>>,
    Path((run, name)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Json<Kind>, ApiError> {
    let (mut scope, rest) = params::split(query.as_deref())?;
    let query = match name.as_str() {
        "timeline" => Query::Timeline(params::parse(&rest)?),
        "sites" => Query::Sites(params::parse(&rest)?),
        "flame" => Query::Flame(params::parse(&rest)?),
        "stack" => Query::Stack(StackQuery {
            site: scope.site.unwrap_or(0),
        }),
        "findings" => Query::Findings(params::parse(&rest)?),
        // Here `function` says what to show, and filters nothing.
        "source" => Query::Source(SourceQuery {
            function: scope.function.take().unwrap_or_default(),
            ..params::parse(&rest)?
        }),
        "diff" => Query::Diff(params::parse(&rest)?),
        "diff-flame" => Query::DiffFlame(params::parse(&rest)?),
        "peak" => Query::Peak(params::parse(&rest)?),
        "blocks" => Query::Blocks(params::parse(&rest)?),
        "statistics" => Query::Statistics(params::parse(&rest)?),
        "resident" => Query::Resident(params::parse(&rest)?),
        "processes" => Query::Processes(params::parse(&rest)?),
        "scans" => Query::Scans(params::parse(&rest)?),
        "holders" => Query::Holders(params::parse(&rest)?),
        "lanes" => Query::Lanes(params::parse(&rest)?),
        "zones" => Query::Zones(params::parse(&rest)?),
        "frames" => Query::Frames(params::parse(&rest)?),
        "counters" => Query::Counters(params::parse(&rest)?),
        "threads" => Query::Threads(params::parse(&rest)?),
        "cpu" => Query::Cpu(params::parse(&rest)?),
        "waits" => Query::Waits(params::parse(&rest)?),
        _ => {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                format!("there is no view named {name:?}"),
            ));
        }
    };
    let view = View {
        run,
        scope: Some(scope),
        query: Some(query),
    };
    Ok(Json(shared.workers.answer(&runs, &view).await?))
}
