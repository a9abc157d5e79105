//! The report's text about the run and its sites.

use crate::cli::text::stacks::{amount, context, doubt_label, place, stack_lines, write_title};
use crate::cli::text::{TextTable, plain};
use crate::query::heap::{figure, metric_name};
use crate::words::{bytes, count, duration};
use heapline_proto::v1::{
    BlockPage, Figures, Grouping, HeapPeriod, Metric, Overview, Peak, RunSummary, SiteRow,
    SiteTable,
};
use std::io::{self, Write};

pub(super) fn write_summary(out: &mut dyn Write, overview: &Overview) -> io::Result<()> {
    let run = overview.run.clone().unwrap_or_default();
    let mut facts = Vec::new();
    facts.extend((run.process_id != 0).then(|| format!("process {}", run.process_id)));
    facts.extend(overview.has_timeline.then(|| duration(run.duration_ns)));
    facts.extend((run.frames != 0).then(|| format!("{} frames", count(run.frames))));
    facts.push(
        if run.complete {
            "complete"
        } else {
            "INCOMPLETE: the run's end is missing"
        }
        .into(),
    );
    facts.extend(
        run.ending
            .iter()
            .map(|ending| plain(&ending.to_string()).to_string()),
    );
    writeln!(out, "{}: {}", plain(&run.app), facts.join(", "))?;
    let periods = overview
        .capture
        .as_ref()
        .map_or(&[][..], |capture| &capture.heap_periods);
    if periods.len() > 1 {
        let words = |period: &HeapPeriod| {
            let mode = period.mode().as_str_name().trim_start_matches("HEAP_MODE_");
            format!("{} from {}", mode.to_lowercase(), duration(period.from_ns))
        };
        writeln!(
            out,
            "Heap: {}",
            Vec::from_iter(periods.iter().map(words)).join(", ")
        )?;
    }
    if run.heap_sample_bytes != 0 {
        let every = bytes(run.heap_sample_bytes.cast_signed());
        let figures = if periods.len() > 1 {
            "figures with sampled blocks in them"
        } else {
            "all heap figures"
        };
        writeln!(
            out,
            "Sampled: {figures} are estimates, from one sample in about {every} allocated"
        )?;
    }
    for spot in &overview.blind_spots {
        writeln!(out, "PARTIAL HEAP: {}", plain(&spot.reason))?;
    }
    for warning in &overview.warnings {
        writeln!(out, "Warning: {}", plain(warning))?;
    }
    for gap in &overview.gaps {
        let (from, to) = (duration(gap.from_ns), duration(gap.to_ns));
        writeln!(
            out,
            "Gap: no detail from {from} to {to} ({} snapshots lost)",
            count(gap.lost_snapshots)
        )?;
    }
    if overview.thinned_until_ns > 0 {
        writeln!(
            out,
            "Thinned: only coarse history is left before {}",
            duration(overview.thinned_until_ns)
        )?;
    }
    if overview.pools.is_empty() {
        return Ok(());
    }
    let mut table = TextTable::new([
        "allocations",
        "allocated",
        "live blocks",
        "live",
        "peak",
        "peak at",
        "",
    ]);
    for pool in &overview.pools {
        let name = if pool.name.is_empty() {
            "heap".into()
        } else {
            format!("pool {}", pool.name)
        };
        let partial = pool.name.is_empty() && !overview.blind_spots.is_empty();
        let name = name + doubt_label(pool.estimated, partial);
        let cells = [
            pool.allocations.map(count),
            pool.allocated_bytes.map(bytes),
            pool.live_blocks.map(count),
            pool.live_bytes.map(bytes),
            pool.peak_bytes.map(bytes),
            pool.peak_ns.map(duration),
            Some(name),
        ];
        table.row(cells.map(|cell| cell.unwrap_or_else(|| "-".into())));
    }
    writeln!(out)?;
    table.write(out)
}

#[derive(Clone, Copy)]
pub(super) struct RowLayout {
    pub metric: Metric,
    pub group: Grouping,
    pub stacks: bool,
}

pub(super) fn write_sites(
    out: &mut dyn Write,
    run: &RunSummary,
    sites: &SiteTable,
    layout: RowLayout,
) -> io::Result<()> {
    use Metric::*;
    let coverage = sites.coverage.clone().unwrap_or_default();
    let (from, to) = (duration(coverage.from_ns), duration(coverage.to_ns));
    let is_end = coverage.to_ns == run.duration_ns;
    let range = if coverage.from_ns == 0 && is_end {
        String::new()
    } else {
        format!(" from {from} to {to}")
    };
    let (title, columns) = match layout.metric {
        LiveBytes | LiveBlocks if is_end && run.complete => {
            ("Live at the end (leaks)".into(), [LiveBytes, LiveBlocks])
        }
        LiveBytes | LiveBlocks => (format!("Live at {to}"), [LiveBytes, LiveBlocks]),
        PeakBytes => ("Held at the peak".into(), [PeakBytes, LiveBytes]),
        Allocations => (
            format!("Most allocations{range}"),
            [Allocations, AllocatedBytes],
        ),
        AllocatedBytes => (
            format!("Most bytes allocated{range}"),
            [AllocatedBytes, Allocations],
        ),
        Frees | FreedBytes => (format!("Freed{range}"), [FreedBytes, Frees]),
        GrowthBlocks | GrowthBytes => (format!("Growth{range}"), [GrowthBytes, GrowthBlocks]),
        RetainedBlocks | RetainedBytes => (
            format!("Born{range} and still live"),
            [RetainedBytes, RetainedBlocks],
        ),
        ChurnedBlocks | ChurnedBytes => (
            format!("Born{range} and freed again"),
            [ChurnedBytes, ChurnedBlocks],
        ),
        UnreachableBytes | UnreachableBlocks => (
            match is_end && run.complete {
                true => "Unreachable".into(),
                false => format!("Unreachable by {to}"),
            },
            [UnreachableBytes, UnreachableBlocks],
        ),
        Temporaries => (format!("Temporaries{range}"), [Temporaries, Allocations]),
        Reallocs => (format!("Reallocs{range}"), [Reallocs, AllocatedBytes]),
        AllocationsPerSecond | BytesPerSecond => (
            format!("Rates{range}"),
            [BytesPerSecond, AllocationsPerSecond],
        ),
    };
    write_title(out, &title, &coverage)?;
    let total = sites.total.unwrap_or_default();
    write_rows(out, &columns, &total, sites.row_count, &sites.rows, layout)
}

pub(super) fn write_rows(
    out: &mut dyn Write,
    columns: &[Metric],
    total: &Figures,
    row_count: u64,
    rows: &[SiteRow],
    layout: RowLayout,
) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "  none");
    }
    let columns: Vec<Metric> = columns
        .iter()
        .copied()
        .filter(|&metric| figure(total, metric).is_some())
        .collect();
    let cells = |figures: &Figures, label: String| {
        let cells = columns
            .iter()
            .map(|&metric| amount(metric, figure(figures, metric).unwrap_or(0)));
        cells.chain([label]).collect::<Vec<_>>()
    };
    let mut table = TextTable::new(
        columns
            .iter()
            .map(|&metric| metric_name(metric).replace('-', " "))
            .chain([String::new()]),
    );
    table.row(cells(
        total,
        format!("total ({} of {} rows shown)", rows.len(), count(row_count)),
    ));
    for row in rows {
        let blamed = row.blamed.clone().unwrap_or_default();
        let label = match layout.group {
            Grouping::Site => {
                let context = context([&row.thread, &row.tag, &row.zone, &row.type_name]);
                format!(
                    "{}  [{}]",
                    place(&blamed),
                    [vec![format!("site {}", row.site)], context]
                        .concat()
                        .join(", ")
                )
            }
            Grouping::Stack | Grouping::Function => place(&blamed),
            _ => row.label.clone(),
        };
        table.row(cells(&row.figures.unwrap_or_default(), label));
        if matches!(layout.group, Grouping::Site | Grouping::Stack) {
            stack_lines(&row.stack, layout.stacks)
                .into_iter()
                .for_each(|line| table.note(line));
        }
    }
    table.write(out)
}

pub(super) fn write_peak(
    out: &mut dyn Write,
    peak: &Peak,
    stacks: bool,
    limit: usize,
) -> io::Result<()> {
    let process = if peak.process_id == 0 {
        String::new()
    } else {
        format!(" in process {}", peak.process_id)
    };
    writeln!(
        out,
        "\nPeak of {} ({} bytes){process}",
        bytes(peak.bytes),
        count(peak.bytes)
    )?;
    if peak.moments.is_empty() {
        return Ok(());
    }
    let mut table = TextTable::new(["at", "reached by"]);
    for moment in peak.moments.iter().take(limit) {
        let blamed = moment.blamed.clone().unwrap_or_default();
        table.row([duration(moment.time_ns), place(&blamed)]);
        stack_lines(&moment.stack, stacks)
            .into_iter()
            .for_each(|line| table.note(line));
    }
    if peak.moments.len() > limit {
        table.note(format!("and {} more", peak.moments.len() - limit));
    }
    table.write(out)
}

pub(super) fn write_blocks(out: &mut dyn Write, page: &BlockPage) -> io::Result<()> {
    let title = format!(
        "Live blocks: {} with {}",
        count(page.count),
        bytes(page.bytes)
    );
    write_title(out, &title, &page.coverage.clone().unwrap_or_default())?;
    let mut table = TextTable::new(["address", "bytes", "born", "age", "site", ""]);
    for block in &page.blocks {
        let (born, age) = (duration(block.born_ns), duration(block.age_ns));
        table.row([
            block.address.clone(),
            count(block.size),
            born,
            age,
            block.site.to_string(),
            block.label.clone(),
        ]);
    }
    if page.blocks.is_empty() {
        Ok(())
    } else {
        table.write(out)
    }
}
