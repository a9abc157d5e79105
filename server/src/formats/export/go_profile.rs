//! The profiles that a Go program serves, with Go's meaning for each figure.

use super::{ExportOptions, Format, Weight, export, notes_of, pprof};
use crate::query::heap::{Selection, SiteFigures};
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Metric, Scope};
use std::io::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum GoProfile {
    Heap,
    /// The same as `Heap`, but viewers open it on the bytes allocated.
    Allocs,
    Cpu,
}

/// In a profile of a period, `inuse_*` is the change over that period.
pub fn go_profile(
    run: &RunState,
    kind: GoProfile,
    scope: &Scope,
    output: &mut dyn Write,
) -> Result<()> {
    let metric = match kind {
        GoProfile::Heap => Metric::LiveBytes,
        GoProfile::Allocs => Metric::AllocatedBytes,
        GoProfile::Cpu => {
            let options = ExportOptions {
                weight: Some(Weight::CpuSamples),
                scope: scope.clone(),
                ..ExportOptions::default()
            };
            return export(run, Format::Pprof, &options, output).map(drop);
        }
    };
    let in_use = match scope.from_ns.or(scope.last_ns) {
        Some(_) => pprof::InUse::Change,
        None => pprof::InUse::AtEnd,
    };
    let figures = SiteFigures::new(Selection::new(run, scope)?, metric)?;
    pprof::write_heap(&figures, metric, in_use, &notes_of(&figures), output)
}
