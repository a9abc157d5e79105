//! The bridge from the `tracing` crate.

use super::{
    labels::ignore,
    profiler::frame,
    profiler::is_recording,
    text::{MAX_NAME_BYTES, with_text},
    zones::zones_are_recorded,
};
#[cfg(feature = "enabled")]
use crate::{
    hook::time,
    tables::{self, Source, ZoneStyle},
};
use std::fmt::{Debug, Display};
use tracing_core::{
    Event, Metadata, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

/// How Bevy and the `profiling` crate mark the end of a frame.
const FRAME_MARK: &str = "tracy.frame_mark";
/// Bevy calls all its systems' spans "system", and tells them apart by this field.
const NAME_FIELD: &str = "name";
/// The crates whose spans have the name of a system, a schedule or an app in that field.
const BEVY_CRATES: [&str; 3] = ["bevy_ecs", "bevy_app", "bevy_render"];

/// Records `tracing` spans as zones, so that time and retained bytes can be grouped by span.
///
/// Each entry of a span is one zone, on the thread that entered it, so a future may move between threads. The values
/// of a span's fields are not recorded, except that Bevy's systems and schedules go by their `name`. An event with the
/// field `tracy.frame_mark` ends a frame.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// let subscriber = tracing_subscriber::registry().with(heapline::TracingLayer::new());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TracingLayer;

impl TracingLayer {
    /// A layer that records whenever the profiler runs.
    pub const fn new() -> Self {
        Self
    }
}

/// The zone of a span that goes by its `name` field.
struct Descriptor(u32);

/// Spans' tokens lie above those of `zone!`.
fn token(span: &Id) -> u64 {
    span.into_u64() | 1 << 63
}

#[cfg(feature = "enabled")]
fn style<'a>(metadata: &'a Metadata<'_>) -> ZoneStyle<'a> {
    ZoneStyle {
        file: metadata.file().unwrap_or_default(),
        line: metadata.line().unwrap_or(0),
        colour: None,
        gc_pause: false,
    }
}

/// Whether the span's `name` field names code. Anywhere else it holds the program's data, such as a user's name.
fn goes_by_name_field(span: &Metadata<'_>) -> bool {
    let crate_name = span.target().split("::").next();
    crate_name.is_some_and(|name| BEVY_CRATES.contains(&name))
        || span.name() == "system" && span.fields().len() == 1
}

struct Namer(&'static Metadata<'static>, Option<Descriptor>);

impl Namer {
    fn name(&mut self, field: &Field, value: &dyn Display) {
        if_enabled!({
            if field.name() == NAME_FIELD {
                let describe = |name: &str| tables::zone(name, Source::RunTime, style(self.0));
                self.1 = Some(Descriptor(with_text::<MAX_NAME_BYTES, _>(
                    &format_args!("{} {value}", self.0.name()),
                    describe,
                )));
            }
        });
    }
}

impl Visit for Namer {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.name(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.name(field, &format_args!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if !goes_by_name_field(attributes.metadata()) {
            return;
        }
        let mut namer = Namer(attributes.metadata(), None);
        attributes.record(&mut namer);
        if let Some(descriptor) = namer.1
            && let Some(span) = context.span(id)
        {
            let _ours = ignore();
            span.extensions_mut().replace(descriptor);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if_enabled!({
            if zones_are_recorded()
                && let Some(span) = context.span(id)
            {
                let named = span
                    .extensions()
                    .get::<Descriptor>()
                    .map(|descriptor| descriptor.0);
                let zone = named.unwrap_or_else(|| {
                    tables::zone(span.name(), Source::Code, style(span.metadata()))
                });
                time::begin_zone(zone, Some(token(id)));
            }
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if_enabled!({
            if is_recording() {
                time::end_zone(token(id));
            }
        });
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if is_recording() && event.metadata().fields().field(FRAME_MARK).is_some() {
            frame();
        }
    }
}
