//! The report's text for `--statistics`.

use super::heap::{RowLayout, write_peak, write_rows};
use crate::cli::text::TextTable;
use crate::cli::text::stacks::{doubt_label, write_title};
use crate::words::{bytes, count, duration};
use heapline_proto::v1::{Grouping, Histogram, Metric, Statistics};
use std::io::{self, Write};

const BAR_WIDTH: u64 = 30;

pub(super) fn write(out: &mut dyn Write, statistics: &Statistics, stacks: bool) -> io::Result<()> {
    write_title(
        out,
        "Allocations and leaks by stack",
        &statistics.coverage.clone().unwrap_or_default(),
    )?;
    let columns = [
        Metric::Allocations,
        Metric::AllocatedBytes,
        Metric::LiveBlocks,
        Metric::LiveBytes,
    ];
    let layout = RowLayout {
        metric: Metric::LiveBytes,
        group: Grouping::Stack,
        stacks,
    };
    write_rows(
        out,
        &columns,
        &statistics.total.unwrap_or_default(),
        statistics.stack_count,
        &statistics.stacks,
        layout,
    )?;
    statistics
        .peak
        .iter()
        .try_for_each(|peak| write_peak(out, peak, stacks, usize::MAX))?;
    write_histogram(out, "Allocations by size", &statistics.allocations, bytes)?;
    write_histogram(out, "Live blocks by size", &statistics.live, bytes)?;
    write_histogram(
        out,
        &format!(
            "Freed blocks by lifetime{}",
            doubt_label(statistics.lifetimes_estimated, false)
        ),
        &statistics.lifetimes,
        duration,
    )?;
    write_histogram(out, "Live blocks by age", &statistics.ages, duration)
}

fn write_histogram(
    out: &mut dyn Write,
    title: &str,
    histogram: &Option<Histogram>,
    unit: fn(u64) -> String,
) -> io::Result<()> {
    let Some(histogram) = histogram.as_ref().filter(|histogram| histogram.count > 0) else {
        return Ok(());
    };
    let total = histogram
        .bytes
        .map(|total| format!(" with {}", bytes(total)))
        .unwrap_or_default();
    let extremes = histogram
        .smallest
        .zip(histogram.largest)
        .map(|(a, b)| format!(", from {} to {}", unit(a), unit(b)));
    writeln!(
        out,
        "\n{title}: {}{total}{}",
        count(histogram.count),
        extremes.unwrap_or_default()
    )?;
    let most = histogram
        .buckets
        .iter()
        .map(|bucket| bucket.count)
        .max()
        .unwrap_or(1);
    let mut table = TextTable::new(["up to", "count", ""]);
    for bucket in &histogram.buckets {
        let bar = (BAR_WIDTH as f64 * bucket.count as f64 / most as f64).ceil() as usize;
        table.row([unit(bucket.up_to), count(bucket.count), "#".repeat(bar)]);
    }
    table.write(out)
}
