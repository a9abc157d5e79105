//! The zone of each kind of span, and the gauges that follow its spans from their creation until they close.

use super::naming::is_system;
use crate::{
    hook::time,
    platform::process,
    tables::{self, Source, ZoneStyle},
};
use heapline_proto::{OPEN_SPANS_SUFFIX, SPAN_LATENCY_SUFFIX};
use std::{
    collections::BTreeMap,
    sync::{
        OnceLock, PoisonError, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};
use tracing_core::Metadata;

/// Spans that are entered only once need no gauges, unless this many are open: then they are stuck.
const MANY_OPEN: u64 = 16;

/// Both are bounded by the run's table of zones.
static KNOWN: RwLock<Known> = RwLock::new(Known {
    kinds: BTreeMap::new(),
    gauges: BTreeMap::new(),
});

struct Known {
    /// By the descriptor that the span would have by itself.
    kinds: BTreeMap<u32, &'static Kind>,
    gauges: BTreeMap<String, &'static Gauges>,
}

/// The spans of one name from one place.
pub(super) struct Kind {
    pub name: String,
    pub zone: u32,
    gauges: Option<&'static Gauges>,
}

/// Those of all the spans of one name.
struct Gauges {
    name: String,
    open: AtomicU64,
    /// The ids of their names, once they are known to be worth recording.
    ids: OnceLock<[u32; 2]>,
}

/// Where the table of zones is out of reach.
static NO_KIND: Kind = Kind {
    name: String::new(),
    zone: 0,
    gauges: None,
};

impl Kind {
    /// `name` is what the span's fields call it.
    pub fn of(span: &Metadata<'_>, name: Option<&str>) -> &'static Self {
        // In a forked child, the lock's holder may be gone.
        if process::is_forked_child() {
            return &NO_KIND;
        }
        let style = ZoneStyle {
            file: span.file().unwrap_or_default(),
            line: span.line().unwrap_or(0),
            colour: None,
            gc_pause: false,
        };
        let source = name.map_or(Source::Code, |_| Source::RunTime);
        let own_name = name.unwrap_or(span.name());
        let own_zone = tables::zone(own_name, source, style);
        let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(kind) = known.kinds.get(&own_zone) {
            return kind;
        }
        drop(known);

        let Known { kinds, gauges } = &mut *KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        kinds.entry(own_zone).or_insert_with(|| {
            // An attribute names its span after a function, but not after that function's type.
            let is_namesake = span.fields().is_empty() && gauges.contains_key(own_name);
            let file = style.file.rsplit(['/', '\\']).next().unwrap_or_default();
            let name = match is_namesake {
                true => format!("{own_name} ({file}:{})", style.line),
                false => own_name.to_owned(),
            };
            let of_name = *gauges.entry(name.clone()).or_insert_with(|| {
                Box::leak(Box::new(Gauges {
                    name: name.clone(),
                    open: AtomicU64::new(0),
                    ids: OnceLock::new(),
                }))
            });
            Box::leak(Box::new(Self {
                zone: tables::zone(&name, source, style),
                gauges: (!is_system(span)).then_some(of_name),
                name,
            }))
        })
    }
}

impl Gauges {
    fn begin_recording(&self) {
        if self.ids.get().is_none() {
            let id = |suffix| tables::name(&format!("{}{suffix}", self.name), Source::Code);
            self.ids
                .get_or_init(|| [OPEN_SPANS_SUFFIX, SPAN_LATENCY_SUFFIX].map(id));
            self.record_open();
        }
    }

    /// Threads may record out of order, so each goes on until its value is the latest.
    fn record_open(&self) {
        let Some(&[name, _]) = self.ids.get() else {
            return;
        };
        let mut open = self.open.load(SeqCst);
        loop {
            time::gauge(name, open as f64);
            if std::mem::replace(&mut open, self.open.load(SeqCst)) == open {
                return;
            }
        }
    }

    fn add(&self) {
        if self.open.fetch_add(1, SeqCst) + 1 == MANY_OPEN {
            self.begin_recording();
        }
        self.record_open();
    }

    fn remove(&self) {
        self.open.fetch_sub(1, SeqCst);
        self.record_open();
    }
}

/// What is kept with each span.
pub(super) struct OpenSpan {
    kind: &'static Kind,
    made: Instant,
    was_entered: AtomicBool,
}

impl OpenSpan {
    pub fn new(kind: &'static Kind) -> Self {
        kind.gauges.into_iter().for_each(Gauges::add);
        Self {
            kind,
            made: Instant::now(),
            was_entered: AtomicBool::new(false),
        }
    }

    pub fn kind(&self) -> &'static Kind {
        self.kind
    }

    pub fn rename(&mut self, kind: &'static Kind) {
        self.kind.gauges.into_iter().for_each(Gauges::remove);
        kind.gauges.into_iter().for_each(Gauges::add);
        self.kind = kind;
    }

    /// A future's span is entered for each poll, and once more when the future is dropped.
    pub fn enter(&self) -> &'static Kind {
        if self.was_entered.swap(true, SeqCst) {
            self.kind
                .gauges
                .into_iter()
                .for_each(Gauges::begin_recording);
        }
        self.kind
    }

    pub fn close(&self) {
        let Some(gauges) = self.kind.gauges else {
            return;
        };
        gauges.remove();
        if let Some(&[_, latency]) = gauges.ids.get() {
            time::gauge(latency, self.made.elapsed().as_secs_f64() * 1e3);
        }
    }
}
