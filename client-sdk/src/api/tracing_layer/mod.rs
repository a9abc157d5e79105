//! The bridge from the `tracing` crate.

#[cfg(feature = "enabled")]
mod kinds;
#[cfg(feature = "enabled")]
mod naming;

use super::{labels::ignore, profiler::frame, profiler::is_recording, zones::zones_are_recorded};
#[cfg(feature = "enabled")]
use crate::hook::time;
#[cfg(feature = "enabled")]
use kinds::{Kind, OpenSpan};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tracing_core::{
    Event, Subscriber,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

/// How Bevy and the `profiling` crate mark the end of a frame.
const FRAME_MARK: &str = "tracy.frame_mark";

/// Bevy sends that mark only with its feature `trace_tracy`. Otherwise its span `update` is the frame.
static SAW_FRAME_MARK: AtomicBool = AtomicBool::new(false);

/// Records `tracing` spans as zones, so that time and retained bytes can be grouped by span.
///
/// Each entry of a span is one zone, on the thread that entered it, so a future may move between threads. Spans that
/// are entered for each poll also get their whole latency, and the number that are open.
///
/// A span goes by its field `otel.name`, or by its own name and its `http.route`. The values of other fields are not
/// recorded, except the names of Bevy's systems and of the `profiling` crate's functions. An event with the field
/// `tracy.frame_mark` ends a frame.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// let subscriber = tracing_subscriber::registry().with(heapline::TracingLayer::new());
/// ```
#[derive(Clone, Debug)]
pub struct TracingLayer {
    fields: &'static [&'static str],
}

impl TracingLayer {
    /// A layer that records whenever the profiler runs.
    pub const fn new() -> Self {
        Self {
            fields: &["otel.name", "http.route"],
        }
    }

    /// Tells spans apart by these fields, in place of `otel.name` and `http.route`. Their values are stored, so they
    /// should be few and no secret.
    ///
    /// ```
    /// let layer = heapline::TracingLayer::new().with_fields(&["method", "matched_path"]);
    /// ```
    pub const fn with_fields(self, fields: &'static [&'static str]) -> Self {
        Self { fields }
    }
}

impl Default for TracingLayer {
    fn default() -> Self {
        Self::new()
    }
}

/// Spans' tokens lie above those of `zone!`.
fn token(span: &Id) -> u64 {
    span.into_u64() | 1 << 63
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if_enabled!({
            let metadata = attributes.metadata();
            // Bevy makes its systems' spans once, which may be before the profiler starts.
            if (is_recording() || naming::is_system(metadata))
                && let Some(span) = context.span(id)
            {
                let _ours = ignore();
                let name = naming::name(metadata, metadata.name(), self.fields, |visitor| {
                    attributes.record(visitor)
                });
                span.extensions_mut()
                    .replace(OpenSpan::new(Kind::of(metadata, name.as_deref())));
            }
        });
    }

    /// A route is often known only after its span was made.
    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if_enabled!({
            if let Some(span) = context.span(id)
                && span
                    .metadata()
                    .fields()
                    .iter()
                    .any(|field| self.fields.contains(&field.name()))
            {
                let (_ours, metadata) = (ignore(), span.metadata());
                // A value's own formatting may use spans, so no lock is held meanwhile.
                let kind = span.extensions().get::<OpenSpan>().map(OpenSpan::kind);
                let name = kind.and_then(|kind| {
                    naming::name(metadata, &kind.name, self.fields, |visitor| {
                        values.record(visitor)
                    })
                });
                if let Some(name) = name
                    && let Some(open) = span.extensions_mut().get_mut::<OpenSpan>()
                {
                    open.rename(Kind::of(metadata, Some(&name)));
                }
            }
        });
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if_enabled!({
            if zones_are_recorded()
                && let Some(span) = context.span(id)
            {
                let _ours = ignore();
                let kind = span.extensions().get::<OpenSpan>().map(OpenSpan::enter);
                let kind = kind.unwrap_or_else(|| Kind::of(span.metadata(), None));
                time::begin_zone(kind.zone, Some(token(id)));
            }
        });
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        if_enabled!({
            time::end_zone(token(id));
            // Its closing would be too late: a span that is made during the update, and kept, holds it open.
            if is_recording()
                && !SAW_FRAME_MARK.load(Relaxed)
                && let Some(span) = context.metadata(id)
                && span.name() == "update"
                && span.target().starts_with("bevy_app")
            {
                frame();
            }
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if_enabled!({
            if let Some(span) = context.span(&id) {
                span.extensions()
                    .get::<OpenSpan>()
                    .into_iter()
                    .for_each(OpenSpan::close);
            }
        });
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if is_recording() && event.metadata().fields().field(FRAME_MARK).is_some() {
            SAW_FRAME_MARK.store(true, Relaxed);
            frame();
        }
    }
}
