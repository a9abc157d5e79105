//! A lane's columns as rows.
//!
//! Times are clamped here, once, so that a start plus a duration never overflows anywhere else.

use super::Interval;
use crate::model::program::{NameId, StackId};
use heapline_proto::columns::cell;
use heapline_proto::v1::{OffCpu, Samples, WaitKind, Waits, Zones};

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

/// All that tells waits apart but their thread and their times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitCause {
    pub kind: WaitKind,
    pub call: NameId,
    pub stack: StackId,
    pub object: u64,
    pub ender_thread: u64,
    pub ender_stack: StackId,
}

/// One wait, a piece of one, or a sum of short ones.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub cause: WaitCause,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// At most the duration.
    pub working_ns: u64,
    pub summed: u64,
    /// At most the start.
    pub earlier_ns: u64,
    pub unfinished: bool,
}

impl Wait {
    pub fn end_ns(&self) -> u64 {
        self.start_ns + self.duration_ns
    }

    /// A sum lies wholly where it starts, and a call's work is spread evenly.
    pub fn waited_ns(&self, range: Interval) -> u64 {
        let inside_ns = match self.summed {
            0 => range.overlap_ns(self.start_ns, self.end_ns()),
            _ => self.duration_ns * u64::from(range.contains(self.start_ns)),
        };
        let waited = u128::from(self.duration_ns - self.working_ns) * u128::from(inside_ns);
        waited.checked_div(self.duration_ns.into()).unwrap_or(0) as u64
    }
}

pub fn waits(columns: &Option<Waits>) -> impl Iterator<Item = Wait> {
    columns.iter().flat_map(|waits| {
        let rows = wait_columns(waits).into_iter().max().unwrap_or(0);
        times(&waits.start_ns_delta, rows).map(|(row, start_ns)| {
            let duration_ns = cell(&waits.duration_ns, row).min(LATEST_NS);
            Wait {
                cause: WaitCause {
                    kind: WaitKind::try_from(cell(&waits.kind, row)).unwrap_or_default(),
                    call: NameId(cell(&waits.call, row)),
                    stack: StackId(cell(&waits.stack, row)),
                    object: cell(&waits.object, row),
                    ender_thread: cell(&waits.ender_thread, row),
                    ender_stack: StackId(cell(&waits.ender_stack, row)),
                },
                start_ns,
                duration_ns,
                working_ns: cell(&waits.working_ns, row).min(duration_ns),
                summed: cell(&waits.summed, row),
                earlier_ns: cell(&waits.earlier_ns, row).min(start_ns),
                unfinished: cell(&waits.unfinished, row),
            }
        })
    })
}

/// The lengths of the columns.
pub(crate) fn wait_columns(waits: &Waits) -> [usize; 12] {
    [
        waits.kind.len(),
        waits.call.len(),
        waits.stack.len(),
        waits.start_ns_delta.len(),
        waits.duration_ns.len(),
        waits.working_ns.len(),
        waits.object.len(),
        waits.ender_thread.len(),
        waits.ender_stack.len(),
        waits.summed.len(),
        waits.earlier_ns.len(),
        waits.unfinished.len(),
    ]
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
