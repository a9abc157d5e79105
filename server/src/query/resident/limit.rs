//! The control group's limit, and how soon it will be reached.

use crate::model::Model;
use heapline_proto::v1::MemoryLimit;

/// The rate is that of the longest of these last stretches in each third of which the use has risen.
const STRETCHES_NS: [u64; 4] = [
    180_000_000_000,
    60_000_000_000,
    15_000_000_000,
    4_500_000_000,
];
/// A third that rose this many times as much as another had a step or a warm-up in it.
const UNEVEN: f64 = 4.0;
/// With more time than this, a rise is noise.
const HORIZON_SECONDS: f64 = 30.0 * 86_400.0;

pub fn memory_limit(model: &Model, time_ns: u64) -> Option<MemoryLimit> {
    let last = model
        .resident
        .at(time_ns)
        .filter(|reading| reading.limit_bytes > 0)?;
    let rate_over = |length_ns: u64| {
        let mut edges = Vec::new();
        for thirds in [3, 2, 1, 0] {
            let reading = model
                .resident
                .at(time_ns.checked_sub(length_ns / 3 * thirds)?)?;
            edges.push(Some(reading).filter(|reading| reading.limit_bytes > 0)?);
        }
        let rate = |from: usize, to: usize| {
            let seconds = (edges[to].time_ns - edges[from].time_ns).max(1) as f64 / 1e9;
            (edges[to].group_bytes as f64 - edges[from].group_bytes as f64) / seconds
        };
        let mut rates = [rate(0, 1), rate(1, 2), rate(2, 3)];
        rates.sort_by(f64::total_cmp);
        (rates[0] > 0.0 && rates[2] <= UNEVEN * rates[0]).then(|| rate(0, 3))
    };
    let room = last.limit_bytes.saturating_sub(last.group_bytes) as f64;
    let rate = STRETCHES_NS
        .into_iter()
        .find_map(rate_over)
        .filter(|rate| room / rate < HORIZON_SECONDS);
    Some(MemoryLimit {
        limit_bytes: last.limit_bytes,
        used_bytes: last.group_bytes,
        bytes_per_second: rate.map(f64::round),
        seconds_left: rate.map(|rate| (room / rate).round()),
    })
}
