//! A lane's columns as rows.
//!
//! Times are clamped here, once, so that a start plus a duration never overflows anywhere else.

use crate::model::program::StackId;
use heapline_proto::columns::cell;
use heapline_proto::v1::{OffCpu, Samples, Zones};

/// About 36 years: later times and longer durations are cut to this.
pub(crate) const LATEST_NS: u64 = 1 << 60;

/// One instance of a zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zone {
    /// The id of its descriptor.
    pub descriptor: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub depth: u32,
    /// At most the duration.
    pub children_ns: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
}

impl Zone {
    pub fn end_ns(&self) -> u64 {
        self.start_ns + self.duration_ns
    }
}

/// One CPU sample.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub stack: StackId,
    pub time_ns: u64,
    /// The processor's number plus one; 0 if unknown.
    pub processor: u32,
    /// How many sampling periods it stands for.
    pub periods: u64,
}

/// A stretch during which a thread was off the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub start_ns: u64,
    pub duration_ns: u64,
    pub preempted: bool,
}

pub fn zones(columns: &Option<Zones>) -> impl Iterator<Item = Zone> {
    columns.iter().flat_map(|zones| {
        times(&zones.start_ns_delta, zones.zone.len()).map(|(row, start_ns)| {
            let duration_ns = cell(&zones.duration_ns, row).min(LATEST_NS);
            Zone {
                descriptor: zones.zone[row],
                start_ns,
                duration_ns,
                depth: cell(&zones.depth, row),
                children_ns: cell(&zones.children_ns, row).min(duration_ns),
                allocations: cell(&zones.allocations, row),
                allocated_bytes: cell(&zones.allocated_bytes, row),
            }
        })
    })
}

pub fn samples(columns: &Option<Samples>) -> impl Iterator<Item = Sample> {
    columns.iter().flat_map(|samples| {
        let rows = sample_columns(samples).into_iter().max().unwrap_or(0);
        times(&samples.time_ns_delta, rows).map(|(row, time_ns)| Sample {
            stack: StackId(cell(&samples.stack, row)),
            time_ns,
            processor: cell(&samples.processor, row),
            periods: cell(&samples.extra_periods, row).saturating_add(1),
        })
    })
}

pub fn off_cpu(columns: &Option<OffCpu>) -> impl Iterator<Item = Stretch> {
    columns.iter().flat_map(|stretches| {
        let rows = off_cpu_columns(stretches).into_iter().max().unwrap_or(0);
        times(&stretches.start_ns_delta, rows).map(|(row, start_ns)| Stretch {
            start_ns,
            duration_ns: cell(&stretches.duration_ns, row).min(LATEST_NS),
            preempted: cell(&stretches.preempted, row),
        })
    })
}

/// The lengths of the columns.
pub(crate) fn sample_columns(samples: &Samples) -> [usize; 4] {
    [
        samples.stack.len(),
        samples.time_ns_delta.len(),
        samples.processor.len(),
        samples.extra_periods.len(),
    ]
}

/// The lengths of the columns.
pub(crate) fn off_cpu_columns(stretches: &OffCpu) -> [usize; 3] {
    [
        stretches.start_ns_delta.len(),
        stretches.duration_ns.len(),
        stretches.preempted.len(),
    ]
}

fn times(deltas: &[i64], rows: usize) -> impl Iterator<Item = (usize, u64)> {
    let mut time = 0i64;
    (0..rows).map(move |row| {
        time = time.wrapping_add(cell(deltas, row));
        (row, time.clamp(0, LATEST_NS as i64) as u64)
    })
}
