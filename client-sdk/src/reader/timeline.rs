//! The open snapshot's time data: what each thread and track did, and the counters.

use super::zones::{self, TrackRows, Zone};
use heapline_proto::{
    columns::{sparse, to_deltas},
    v1::{CounterValue, GaugeValues, Lane, Mark, OffCpu, Samples, Snapshot, Waits},
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub(super) struct CpuSample {
    pub stack: u32,
    pub time_ns: u64,
    pub processor: Option<u32>,
    pub periods: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Absence {
    pub start_ns: u64,
    pub duration_ns: u64,
    pub preempted: bool,
    /// Another piece adjoins it.
    pub goes_on: bool,
}

impl Absence {
    pub fn times(&self) -> std::ops::Range<u64> {
        self.start_ns..self.start_ns + self.duration_ns
    }
}

#[derive(Default)]
pub(super) struct ThreadLane {
    /// The lane's name id; 0 if only the sampler has seen the thread.
    pub name: u32,
    pub zones: Vec<Zone>,
    pub open_zones: Vec<Zone>,
    pub marks: Vec<Mark>,
    pub samples: Vec<CpuSample>,
    pub off_cpu: Vec<Absence>,
    /// The times and stacks of page faults, which only serve to explain absences.
    pub faults: Vec<(u64, u32)>,
    pub waits: Option<Waits>,
}

#[derive(Default)]
pub(super) struct Timeline {
    threads: BTreeMap<u32, ThreadLane>,
    spans: BTreeMap<u32, Vec<Zone>>,
    track_rows: FxHashMap<u32, TrackRows>,
    /// By name.
    counters: BTreeMap<u32, f64>,
    /// By name: the stamp and value of the last, and all of them.
    gauges: BTreeMap<u32, ((u64, f64), GaugeValues)>,
    pub samples_dropped: u64,
    pub samples_restarted: bool,
}

impl Timeline {
    pub fn thread(&mut self, id: u32) -> &mut ThreadLane {
        self.threads.entry(id).or_default()
    }

    pub fn threads(&self) -> impl Iterator<Item = (u32, &ThreadLane)> {
        self.threads.iter().map(|(&id, lane)| (id, lane))
    }

    pub fn known_thread(&mut self, id: u32) -> Option<&mut ThreadLane> {
        self.threads.get_mut(&id)
    }

    pub fn add_span(&mut self, track: u32, span: Zone) {
        self.spans.entry(track).or_default().push(span);
    }

    pub fn count(&mut self, name: u32, value: f64) {
        *self.counters.entry(name).or_default() += value;
    }

    pub fn gauge(&mut self, name: u32, stamp: u64, value: f64) {
        if !value.is_finite() {
            return;
        }
        let none = GaugeValues {
            count: 0,
            sum: 0.0,
            min: value,
            max: value,
        };
        let (last, given) = self.gauges.entry(name).or_insert(((stamp, value), none));
        if stamp >= last.0 {
            *last = (stamp, value);
        }
        *given = GaugeValues {
            count: given.count + 1,
            sum: (given.sum + value).clamp(f64::MIN, f64::MAX),
            min: given.min.min(value),
            max: given.max.max(value),
        };
    }

    /// `name_of` names the threads that have not named themselves.
    pub fn cut(&mut self, snapshot: &mut Snapshot, mut name_of: impl FnMut(u32) -> u32) {
        for (id, lane) in std::mem::take(&mut self.threads) {
            snapshot.lanes.push(Lane {
                id: id.into(),
                name: if lane.name == 0 {
                    name_of(id)
                } else {
                    lane.name
                },
                track: false,
                zones: zones::columns(&lane.zones),
                open_zones: zones::columns(&lane.open_zones),
                samples: sample_columns(&lane.samples),
                off_cpu: off_cpu_columns(&lane.off_cpu),
                marks: lane.marks,
                waits: lane.waits,
            });
        }
        for (name, mut spans) in std::mem::take(&mut self.spans) {
            self.track_rows.entry(name).or_default().arrange(&mut spans);
            snapshot.lanes.push(Lane {
                id: name.into(),
                name,
                track: true,
                zones: zones::columns(&spans),
                ..Lane::default()
            });
        }
        let frame = snapshot.frame;
        let counters = std::mem::take(&mut self.counters)
            .into_iter()
            .filter(|(_, value)| value.is_finite())
            .map(|(name, value)| CounterValue {
                name,
                frame,
                value,
                ..CounterValue::default()
            });
        let gauges =
            std::mem::take(&mut self.gauges)
                .into_iter()
                .map(|(name, ((_, value), given))| CounterValue {
                    name,
                    gauge: true,
                    frame,
                    value,
                    given: (given.count > 1).then_some(given),
                });
        snapshot.counters = counters.chain(gauges).collect();
        snapshot.samples_dropped = std::mem::take(&mut self.samples_dropped);
        snapshot.samples_restarted = std::mem::take(&mut self.samples_restarted);
    }
}

fn sample_columns(samples: &[CpuSample]) -> Option<Samples> {
    (!samples.is_empty()).then(|| Samples {
        stack: samples.iter().map(|sample| sample.stack).collect(),
        time_ns_delta: to_deltas(samples.iter().map(|sample| sample.time_ns as i64)),
        processor: samples
            .iter()
            .map(|sample| sample.processor.map_or(0, |number| number + 1))
            .collect(),
        extra_periods: sparse(samples.iter().map(|sample| u64::from(sample.periods) - 1)),
    })
}

fn off_cpu_columns(absences: &[Absence]) -> Option<OffCpu> {
    (!absences.is_empty()).then(|| OffCpu {
        start_ns_delta: to_deltas(absences.iter().map(|absence| absence.start_ns as i64)),
        duration_ns: absences.iter().map(|absence| absence.duration_ns).collect(),
        preempted: sparse(absences.iter().map(|absence| absence.preempted)),
    })
}
