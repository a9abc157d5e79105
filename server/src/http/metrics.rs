//! The routes for a supervisor and for Prometheus.

use super::error::ApiError;
use super::limits::Refused;
use super::{Shared, blocking};
use crate::registry::Registry;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Metrics {
    messages: AtomicU64,
    bytes: AtomicU64,
    refusals: [AtomicU64; Refused::NAMES.len()],
}

impl Metrics {
    pub fn count_message(&self, bytes: usize) {
        self.messages.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_refusal(&self, why: Refused) {
        self.refusals[why as usize].fetch_add(1, Relaxed);
    }
}

/// ClickHouse is left out: restarting this server would not bring it back.
pub(super) async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

pub(super) async fn prometheus(
    State(registry): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
) -> Result<impl IntoResponse, ApiError> {
    let runs = blocking(move || Ok(registry.list().len())).await?;
    let Metrics {
        messages,
        bytes,
        refusals,
    } = &shared.metrics;
    let mut families = vec![
        (
            "programs",
            "Programs that are connected.",
            shared.programs.taken() as u64,
        ),
        (
            "programs_limit",
            "The value of --max-programs.",
            shared.programs.count as u64,
        ),
        (
            "viewers",
            "Dashboards that are connected.",
            shared.viewers.taken() as u64,
        ),
        (
            "viewers_limit",
            "The value of --max-viewers.",
            shared.viewers.count as u64,
        ),
        (
            "questions",
            "Questions that are being answered.",
            shared.workers.questions_at_work() as u64,
        ),
        (
            "exports",
            "Exports that are being made.",
            shared.workers.exports_at_work() as u64,
        ),
        ("runs", "Runs, live or ended.", runs as u64),
        (
            "ingest_messages_total",
            "Messages from programs.",
            messages.load(Relaxed),
        ),
        (
            "ingest_bytes_total",
            "Their size as sent.",
            bytes.load(Relaxed),
        ),
    ];
    if let Some(status) = shared.settings.fleet.as_ref().map(|fleet| fleet.status()) {
        families.extend([
            (
                "clickhouse_up",
                "Whether the last write to ClickHouse worked.",
                status.error.is_none().into(),
            ),
            (
                "rollups_written_total",
                "Rollups that ClickHouse has taken.",
                status.written,
            ),
            (
                "rollups_lost_total",
                "Rollups dropped from a full queue.",
                status.lost,
            ),
            ("rollups_waiting", "Rollups in the queue.", status.waiting),
            (
                "rollups_waiting_bytes",
                "The size of the queue.",
                status.waiting_bytes,
            ),
        ]);
    }
    let mut text = String::new();
    for (name, help, value) in families {
        text += &format!("{}heapline_{name} {value}\n", heading(name, help));
    }
    text += &heading("refusals_total", "Peers that were turned away or cut off.");
    for (reason, count) in Refused::NAMES.iter().zip(refusals) {
        text += &format!(
            "heapline_refusals_total{{reason=\"{reason}\"}} {}\n",
            count.load(Relaxed)
        );
    }
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    ))
}

fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    format!("# HELP heapline_{name} {help}\n# TYPE heapline_{name} {kind}\n")
}
