//! What continuous profilers collect: the routes of Go's `net/http/pprof` for each run, and the list of runs as targets.

use super::error::ApiError;
use super::{Shared, blocking, params};
use crate::formats::export::{self, GoProfile};
use crate::model::program::PoolId;
use crate::registry::Registry;
use crate::run::{Run, RunState};
use anyhow::{Result, anyhow};
use axum::extract::{Path, RawQuery, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, HOST};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use heapline_proto::v1::{Figure, Scope};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const DEFAULT_CPU_S: u64 = 30;
const MAX_S: u64 = 3600;

/// How long the last snapshot of a period may take to arrive. Scrapers allow a second beyond the period.
const LATENESS: Duration = Duration::from_millis(700);
const POLL: Duration = Duration::from_millis(10);

/// Like Go, this takes no notice of other parameters, such as `gc`.
#[derive(Deserialize)]
struct ProfileQuery {
    seconds: Option<u64>,
    #[serde(default)]
    debug: u32,
}

pub(super) async fn profile(
    State(runs): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    Path((id, name)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    let kind = match name.as_str() {
        "heap" => GoProfile::Heap,
        "allocs" => GoProfile::Allocs,
        "profile" => GoProfile::Cpu,
        _ => {
            let reason =
                format!("there is no profile named {name:?}, only heap, allocs and profile");
            return Err(ApiError::new(StatusCode::NOT_FOUND, reason));
        }
    };
    let ProfileQuery { seconds, debug } = params::parse(&query.unwrap_or_default())?;
    if debug != 0 {
        return Err(anyhow!("profiles come as protobuf only; leave out debug").into());
    }
    if seconds.is_some_and(|seconds| !(1..=MAX_S).contains(&seconds)) {
        return Err(anyhow!("seconds must be from 1 to {MAX_S}").into());
    }
    let run = shared.workers.load(&runs, &id).await?;
    let (is_live, is_file, now_ns) = {
        let run = run.read();
        (run.live, !run.file.is_empty(), run.model.position.time_ns)
    };
    let seconds = seconds.or((is_live && kind == GoProfile::Cpu).then_some(DEFAULT_CPU_S));
    let mut scope = Scope::default();
    match seconds.map(Duration::from_secs) {
        None => {}
        Some(period) if is_file => scope.last_ns = Some(period.as_nanos() as u64),
        // A program that has ended spends nothing more, however often it is scraped.
        Some(period) => {
            let to_ns = now_ns.saturating_add(period.as_nanos() as u64);
            (scope.from_ns, scope.to_ns) = (Some(now_ns), Some(to_ns));
            let mut stopping = shared.stopping();
            tokio::select! {
                _ = timeout(period + LATENESS, reach(&run, to_ns)) => {}
                () = stopping.asked() => {}
            }
        }
    }
    let write = move || {
        let mut file = Vec::new();
        export::go_profile(&run.read(), kind, &scope, &mut file)?;
        Ok(file)
    };
    let file = shared.workers.scrapes.take(write).await?;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=\"{name}\""),
        ),
    ];
    Ok((headers, file).into_response())
}

/// Returns when the run is known up to that time, or will go no further.
async fn reach(run: &Run, time_ns: u64) {
    let left =
        |run: &RunState| time_ns.saturating_sub(run.model.position.time_ns) * u64::from(run.live);
    loop {
        let left = Duration::from_nanos(left(&run.read()));
        if left.is_zero() {
            return;
        }
        sleep(left.clamp(POLL, 50 * POLL)).await;
    }
}

/// A group in Prometheus's HTTP service discovery.
#[derive(Serialize)]
pub(super) struct Target {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// The programs that are connected.
pub(super) async fn targets(
    State(runs): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Json<Vec<Target>>, ApiError> {
    let settings = &shared.settings;
    let public = (settings.public_url.as_ref())
        .and_then(|url| Some((url.origin.split_once("://")?, url.prefix.as_str())));
    let host = headers.get(HOST).and_then(|host| host.to_str().ok());
    let scheme = if settings.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let ((scheme, address), prefix) = public.unwrap_or(((scheme, host.unwrap_or_default()), ""));
    let [scheme, address, prefix] = [scheme, address, prefix].map(String::from);
    let target = move |run: &RunState| {
        let (info, path) = (&run.model.info, format!("{prefix}/api/runs/{}", run.id));
        let ours = [
            ("__scheme__", scheme.clone()),
            ("__metrics_path__", format!("{path}/metrics")),
            ("__profile_path_prefix__", path),
            ("instance", format!("{}:{}", info.host, info.process_id)),
            ("run", run.id.clone()),
            ("service_name", info.app.clone()),
            ("version", info.app_version.clone()),
        ];
        let labels = (info.labels.iter())
            .filter_map(|(name, value)| Some((label_name(name)?, value.clone())))
            .chain(ours.map(|(name, value)| (name.into(), value)));
        Target {
            targets: [address.clone()],
            labels: labels.filter(|(_, value)| !value.is_empty()).collect(),
        }
    };
    let list = move || {
        let live = runs.list().into_iter().filter(|run| run.live);
        let live = live.filter_map(|run| runs.run(&run.id).ok());
        Ok(live.map(|run| target(&run.read())).collect())
    };
    Ok(Json(blocking(list).await?))
}

/// Prometheus refuses the whole list for one bad name. Names that begin with `__` steer the scraper, so no program sets one.
fn label_name(name: &str) -> Option<String> {
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let name = name.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic());
    match name {
        "" => None,
        // That would take the place of the scrape's own.
        "job" => Some("exported_job".into()),
        _ => Some(name.into()),
    }
}

/// What Prometheus itself takes from a target.
pub(super) async fn metrics(
    State(runs): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    Path(id): Path<String>,
) -> Result<String, ApiError> {
    let run = shared.workers.load(&runs, &id).await?.read();
    let heap = run.model.totals(PoolId::HEAP);
    let figures = [
        ("live_bytes", "gauge", Figure::LiveBytes, heap.live_bytes),
        ("live_blocks", "gauge", Figure::LiveBlocks, heap.live_blocks),
        ("peak_bytes", "gauge", Figure::Peak, heap.peak_bytes),
        (
            "allocations_total",
            "counter",
            Figure::AllocationCounts,
            heap.allocations,
        ),
        (
            "allocated_bytes_total",
            "counter",
            Figure::AllocatedBytes,
            heap.allocated_bytes,
        ),
    ];
    let lines = (figures.into_iter())
        .filter(|&(_, _, figure, _)| run.model.has(figure, PoolId::HEAP))
        .map(|(name, kind, _, value)| {
            format!("# TYPE heapline_{name} {kind}\nheapline_{name} {value}\n")
        });
    Ok(lines.collect())
}
