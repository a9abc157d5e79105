//! Switches a running program's zones, sampler and heap, and has its heap scanned.

use super::error::ApiError;
use crate::registry::Registry;
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use heapline_proto::v1::command::Kind;
use heapline_proto::v1::sampler_command::Action;
use heapline_proto::v1::{
    CaptureChange, Command, HeapCommand, HeapMode, SamplerAction, SamplerCommand, ScanCommand,
    Status,
};
use std::sync::Arc;

/// Answers once the commands are on their way; the run's `capture` shows when they have been obeyed.
pub(super) async fn change(
    State(runs): State<Arc<Registry>>,
    Path(id): Path<String>,
    body: Result<Json<CaptureChange>, JsonRejection>,
) -> Result<StatusCode, ApiError> {
    let Json(change) = body.map_err(|error| ApiError::new(error.status(), error.body_text()))?;
    let action = match change.sampler() {
        SamplerAction::None => None,
        SamplerAction::Start => Some(Action::Start),
        SamplerAction::Stop => Some(Action::Stop),
        SamplerAction::Resume => Some(Action::Resume),
    };
    let sampler = action.map(|action| SamplerCommand {
        action: action.into(),
        duration_ns: change.duration_ns,
    });
    let entry = runs.entry(&id).map_err(anyhow::Error::from)?;
    let heap = (change.heap() != HeapMode::Unspecified).then_some(HeapCommand {
        mode: change.heap,
        duration_ns: change.duration_ns,
    });
    let lacks = |ability: fn(&Status) -> bool| {
        let run = entry.run_in_memory().map(|run| run.read());
        run.is_some_and(|run| run.live && !run.model.status.as_ref().is_some_and(ability))
    };
    if change.scan && lacks(|status| status.can_scan) {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "this program cannot be scanned: start it on Linux with `heapline run`",
        ));
    }
    if heap.is_some() && lacks(|status| status.can_switch_heap) {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            "this program cannot switch its heap: its SDK is too old, its allocator is not Heapline's, or it has been switched a thousand times",
        ));
    }
    for kind in change
        .zones
        .map(Kind::SetZones)
        .into_iter()
        .chain(sampler.map(Kind::Sampler))
        .chain(heap.map(Kind::Heap))
        .chain(change.scan.then_some(Kind::Scan(ScanCommand {})))
    {
        entry.send(Command { kind: Some(kind) })?;
    }
    Ok(StatusCode::ACCEPTED)
}
