//! Stacks, as answers give them.

use super::search::Search;
use crate::model::Model;
use crate::model::program::{Duty, Frame, Role, SiteId, StackId, Trace};
use crate::run::RunState;
use anyhow::{Context, Result};
use heapline_proto::v1::{CallStack, FlameFunction, StackFrame, StackQuery};
use std::borrow::Cow;

pub fn stack(run: &RunState, query: &StackQuery) -> Result<CallStack> {
    let model = &run.model;
    let site = model
        .tables
        .sites
        .get(SiteId(query.site))
        .filter(|_| query.site != 0);
    let site = site.with_context(|| format!("this run has no site {}", query.site))?;
    let frames = stack_frames(model, site.stack);
    Ok(CallStack {
        blamed: frames.iter().position(|frame| frame.blamed).unwrap_or(0) as u32,
        frames,
    })
}

/// Innermost first.
pub fn stack_frames(model: &Model, stack: StackId) -> Vec<StackFrame> {
    let trace = model.blame().trace(stack);
    let mut frames = Vec::from_iter(trace.frames.iter().map(|frame| describe(model, frame)));
    frames[trace.at].blamed = true;
    if trace.frames[trace.at].function == trace.blamed.function {
        frames[trace.at].through = through(model, &trace);
    }
    frames
}

pub(super) fn blamed_frame(model: &Model, stack: StackId) -> StackFrame {
    let trace = model.blame().trace(stack);
    StackFrame {
        blamed: true,
        through: through(model, &trace),
        ..describe(model, &trace.blamed)
    }
}

fn through(model: &Model, trace: &Trace) -> String {
    let call = model.blame().through(trace);
    call.map(|call| model.call_label(call)).unwrap_or_default()
}

pub(super) fn blamed_name(model: &Model, site: SiteId) -> String {
    let frame = model.blame().frame(model.tables.sites[site].stack);
    model.function_label(frame.function)
}

pub fn describe(model: &Model, frame: &Frame) -> StackFrame {
    let function = model.code.function(frame.function);
    let library = model
        .blame()
        .library(frame.function)
        .filter(|_| function.library != 0);
    StackFrame {
        function: function.name.to_string(),
        key: own_key(model, frame.function),
        short_name: model.function_label(frame.function),
        crate_name: model.code.crate_name(function.crate_name).to_owned(),
        file: model.code.file(frame).to_owned(),
        line: frame.line,
        inlined: frame.inlined,
        runtime: frame.role != Role::Application,
        library: library
            .map_or("", |id| {
                model.code.function(id).name.trim_matches(['[', ']'])
            })
            .to_owned(),
        ..StackFrame::default()
    }
}

/// Empty unless the function's name is not enough to stand for it.
fn own_key(model: &Model, function: u32) -> String {
    match model.code.key(function) {
        Cow::Owned(key) => key,
        Cow::Borrowed(_) => String::new(),
    }
}

pub(super) fn describe_function(model: &Model, id: u32, search: &Search) -> FlameFunction {
    let function = model.code.function(id);
    FlameFunction {
        function: function.name.to_string(),
        key: own_key(model, id),
        short_name: model.function_label(id),
        crate_name: model.code.crate_name(function.crate_name).to_owned(),
        runtime: function.role != Role::Application || function.duty == Duty::Library,
        matches: !search.is_empty() && search.matches_function(model, id),
    }
}
