//! Timed stretches of a thread, and of tracks that the program times itself.

use super::{
    ThisThread,
    names::{LazyId, Name},
    profiler::is_recording,
    text::{MAX_NAME_BYTES, with_text},
};
#[cfg(feature = "enabled")]
use crate::{
    hook::time,
    tables::{self, Source, ZoneStyle},
};
use std::{fmt::Display, marker::PhantomData, time::Instant};

/// Turns the recording of zones on or off, as the dashboard's switch does. Zones that are open end as usual.
///
/// ```
/// heapline::set_zones(false);
/// heapline::zone!("not recorded");
/// ```
#[inline]
pub fn set_zones(on: bool) {
    if_enabled!({ time::set_zones(on) });
}

/// Whether the profiler is running with zones on.
#[inline(always)]
pub fn zones_are_recorded() -> bool {
    if_enabled!({ time::zones_are_on() } else { false })
}

/// Ends a zone when it is dropped.
#[derive(Debug)]
#[must_use = "the zone ends when this is dropped"]
pub struct Zone {
    #[cfg(feature = "enabled")]
    token: u64,
    _thread: ThisThread,
}

impl Zone {
    /// Enters another thread's zone on this one, unless it is in that zone already.
    #[inline]
    pub(super) fn resume(zone: u32) -> Self {
        let is_new = if_enabled!({ zone != 0 && zone != time::innermost_zone() } else { false });
        Self::begin_if(is_new && zones_are_recorded(), || zone)
    }

    #[inline(always)]
    fn begin_if(is_wanted: bool, descriptor: impl FnOnce() -> u32) -> Self {
        if_enabled!({
            Self { token: if is_wanted { time::begin_zone(descriptor(), None) } else { 0 }, _thread: PhantomData }
        } else {
            Self { _thread: PhantomData }
        })
    }
}

impl Drop for Zone {
    #[inline(always)]
    fn drop(&mut self) {
        if_enabled!({
            if self.token != 0 {
                time::end_zone(self.token);
            }
        });
    }
}

/// One place in the source that begins zones.
pub struct ZoneSite {
    file: &'static str,
    line: u32,
    colour: Option<u32>,
    descriptor: LazyId,
}

impl ZoneSite {
    /// The colour is `0xRRGGBB`.
    pub const fn new(file: &'static str, line: u32, colour: Option<u32>) -> Self {
        Self {
            file,
            line,
            colour,
            descriptor: LazyId::new(),
        }
    }

    /// Begins a zone. `name` is asked only once, so it must always give the same text.
    #[inline(always)]
    pub fn begin(&self, name: impl FnOnce() -> &'static str) -> Zone {
        let descriptor = || if_enabled!({ self.descriptor.get(|| tables::zone(name(), Source::Code, self.style())) } else { 0 });
        Zone::begin_if(zones_are_recorded(), descriptor)
    }

    /// Begins a zone whose name is made at run time.
    #[inline]
    pub fn begin_named(&self, name: &dyn Display) -> Zone {
        Zone::begin_if(true, || self.descriptor_named(name))
    }

    #[inline]
    fn descriptor_named(&self, name: &dyn Display) -> u32 {
        if_enabled!({ with_text::<MAX_NAME_BYTES, _>(name, |name| tables::zone(name, Source::RunTime, self.style())) } else { 0 })
    }

    #[cfg(feature = "enabled")]
    fn style(&self) -> ZoneStyle<'static> {
        ZoneStyle {
            file: self.file,
            line: self.line,
            colour: self.colour.map(|colour| colour & 0xff_ffff),
            gc_pause: false,
        }
    }
}

/// The path of the function in which `closure` is written.
pub fn enclosing_function<F>(_closure: F) -> &'static str {
    std::any::type_name::<F>().trim_end_matches("::{{closure}}")
}

/// Times a garbage collector's pause until the guard is dropped. Each frame shows its pauses, also while zones are off.
///
/// ```
/// let _pause = heapline::gc_pause();
/// ```
#[inline]
pub fn gc_pause() -> GcPause {
    GcPause {
        _zone: Zone::begin_if(is_recording(), describe_gc_pause),
    }
}

/// The guard of [`gc_pause`].
#[derive(Debug)]
#[must_use = "the pause ends when this is dropped"]
pub struct GcPause {
    _zone: Zone,
}

/// The id of the zone that all pauses are.
#[inline]
pub fn describe_gc_pause() -> u32 {
    if_enabled!({
        static DESCRIPTOR: LazyId = LazyId::new();
        let style = ZoneStyle { file: "", line: 0, colour: None, gc_pause: true };
        DESCRIPTOR.get(|| tables::zone("GC pause", Source::Code, style))
    } else {
        0
    })
}

/// A lane of the timeline for work that the program times itself, such as a GPU's.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// static GPU: heapline::Track = heapline::Track::new("GPU");
///
/// let end = Instant::now();
/// GPU.span("shadows", end - Duration::from_millis(2), end);
/// ```
#[derive(Debug)]
pub struct Track(Name);

impl Track {
    /// Tracks with the same name are one track.
    pub const fn new(name: &'static str) -> Self {
        Self(Name::new(name))
    }

    /// Records a span that has ended. Any thread may do so.
    #[inline]
    pub fn span(&self, name: impl Display, start: Instant, end: Instant) {
        if_enabled!({
            if zones_are_recorded() {
                time::span(
                    self.0.id(),
                    ZoneSite::new("", 0, None).descriptor_named(&name),
                    start,
                    end,
                );
            }
        });
    }
}
