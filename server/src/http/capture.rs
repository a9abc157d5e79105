//! Switches a running program's zones, sampler and heap.

use super::error::ApiError;
use crate::registry::Registry;
use crate::run::Run;
use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use heapline_proto::v1::command::Kind;
use heapline_proto::v1::sampler_command::Action;
use heapline_proto::v1::{
    CaptureChange, Command, HeapCommand, HeapMode, SamplerAction, SamplerCommand,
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
    let refuses = |run: Arc<Run>| {
        let run = run.read();
        run.live
            && !run
                .model
                .status
                .as_ref()
                .is_some_and(|status| status.can_switch_heap)
    };
    if heap.is_some() && entry.run_in_memory().is_some_and(refuses) {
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
    {
        entry.send(Command { kind: Some(kind) })?;
    }
    Ok(StatusCode::ACCEPTED)
}
