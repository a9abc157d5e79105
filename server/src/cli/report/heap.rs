//! The report's text about the run and its sites.

use crate::cli::text::{Table, bytes, count, duration, plain};
use crate::query::{figure, metric_name};
use heapline_proto::v1::{
    BlockPage, Coverage, Figures, Flame, Grouping, Metric, Overview, Peak, RunSummary, SiteRow, SiteTable,
    StackFrame,
};
use std::io::{self, Write};

/// How many of the application's callers follow a site when its whole stack is not asked for.
const CALLERS: usize = 3;

pub(super) fn write_summary(out: &mut dyn Write, overview: &Overview) -> io::Result<()> {
    let run = overview.run.clone().unwrap_or_default();
    let mut facts = Vec::new();
    facts.extend((run.process_id != 0).then(|| format!("process {}", run.process_id)));
    facts.extend(overview.has_timeline.then(|| duration(run.duration_ns)));
    facts.extend((run.frames != 0).then(|| format!("{} frames", count(run.frames))));
    facts.push(if run.complete { "complete" } else { "INCOMPLETE: the run's end is missing" }.into());
    writeln!(out, "{}: {}", plain(&run.app), facts.join(", "))?;
    if run.heap_sample_bytes != 0 {
        let every = bytes(run.heap_sample_bytes.cast_signed());
        writeln!(out, "Sampled: all heap figures are estimates, from one sample in about {every} allocated")?;
    }
    for warning in &overview.warnings {
        writeln!(out, "Warning: {}", plain(warning))?;
    }
    for gap in &overview.gaps {
        let (from, to) = (duration(gap.from_ns), duration(gap.to_ns));
        writeln!(out, "Gap: no detail from {from} to {to} ({} snapshots lost)", count(gap.lost_snapshots))?;
    }
    if overview.thinned_until_ns > 0 {
        writeln!(out, "Thinned: only coarse history is left before {}", duration(overview.thinned_until_ns))?;
    }
    if overview.pools.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["allocations", "allocated", "live blocks", "live", "peak", "peak at", ""]);
    for pool in &overview.pools {
        let name = if pool.name.is_empty() { "heap".into() } else { format!("pool {}", pool.name) };
        let name = name + estimate_label(pool.estimated);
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
pub(super) struct Layout {
    pub metric: Metric,
    pub group: Grouping,
    pub stacks: bool,
}

pub(super) fn write_sites(
    out: &mut dyn Write,
    run: &RunSummary,
    sites: &SiteTable,
    layout: Layout,
) -> io::Result<()> {
    use Metric::*;
    let coverage = sites.coverage.clone().unwrap_or_default();
    let (from, to) = (duration(coverage.from_ns), duration(coverage.to_ns));
    let is_end = coverage.to_ns == run.duration_ns;
    let range = if coverage.from_ns == 0 && is_end { String::new() } else { format!(" from {from} to {to}") };
    let (title, columns) = match layout.metric {
        LiveBytes | LiveBlocks if is_end && run.complete => {
            ("Live at the end (leaks)".into(), [LiveBytes, LiveBlocks])
        }
        LiveBytes | LiveBlocks => (format!("Live at {to}"), [LiveBytes, LiveBlocks]),
        PeakBytes => ("Held at the peak".into(), [PeakBytes, LiveBytes]),
        Allocations => (format!("Most allocations{range}"), [Allocations, AllocatedBytes]),
        AllocatedBytes => (format!("Most bytes allocated{range}"), [AllocatedBytes, Allocations]),
        Frees | FreedBytes => (format!("Freed{range}"), [FreedBytes, Frees]),
        GrowthBlocks | GrowthBytes => (format!("Growth{range}"), [GrowthBytes, GrowthBlocks]),
        RetainedBlocks | RetainedBytes => {
            (format!("Born{range} and still live"), [RetainedBytes, RetainedBlocks])
        }
        ChurnedBlocks | ChurnedBytes => {
            (format!("Born{range} and freed again"), [ChurnedBytes, ChurnedBlocks])
        }
        Temporaries => (format!("Temporaries{range}"), [Temporaries, Allocations]),
        Reallocs => (format!("Reallocs{range}"), [Reallocs, AllocatedBytes]),
        AllocationsPerSecond | BytesPerSecond => {
            (format!("Rates{range}"), [BytesPerSecond, AllocationsPerSecond])
        }
    };
    write_title(out, &title, &coverage)?;
    let total = sites.total.unwrap_or_default();
    write_rows(out, &columns, &total, sites.row_count, &sites.rows, layout)
}

fn estimate_label(estimated: bool) -> &'static str {
    if estimated { " (estimated)" } else { "" }
}

pub(super) fn write_title(out: &mut dyn Write, title: &str, coverage: &Coverage) -> io::Result<()> {
    writeln!(out, "\n{title}{}", estimate_label(coverage.estimated))?;
    coverage.notes.iter().try_for_each(|note| writeln!(out, "  Note: {note}"))
}

pub(super) fn write_rows(
    out: &mut dyn Write,
    columns: &[Metric],
    total: &Figures,
    row_count: u64,
    rows: &[SiteRow],
    layout: Layout,
) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "  none");
    }
    let columns: Vec<Metric> =
        columns.iter().copied().filter(|&metric| figure(total, metric).is_some()).collect();
    let cells = |figures: &Figures, label: String| {
        let cells = columns.iter().map(|&metric| amount(metric, figure(figures, metric).unwrap_or(0)));
        cells.chain([label]).collect::<Vec<_>>()
    };
    let mut table = Table::new(
        columns.iter().map(|&metric| metric_name(metric).replace('-', " ")).chain([String::new()]),
    );
    table.row(cells(total, format!("total ({} of {} rows shown)", rows.len(), count(row_count))));
    for row in rows {
        let blamed = row.blamed.clone().unwrap_or_default();
        let label = match layout.group {
            Grouping::Site => format!("{}  [{}]", place(&blamed), context(row)),
            Grouping::Stack | Grouping::Function => place(&blamed),
            _ => row.label.clone(),
        };
        table.row(cells(&row.figures.unwrap_or_default(), label));
        if matches!(layout.group, Grouping::Site | Grouping::Stack) {
            stack_lines(&row.stack, &blamed, layout.stacks).into_iter().for_each(|line| table.note(line));
        }
    }
    table.write(out)
}

pub(super) fn write_peak(out: &mut dyn Write, peak: &Peak, stacks: bool, limit: usize) -> io::Result<()> {
    let process =
        if peak.process_id == 0 { String::new() } else { format!(" in process {}", peak.process_id) };
    writeln!(out, "\nPeak of {} ({} bytes){process}", bytes(peak.bytes), count(peak.bytes))?;
    if peak.moments.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["at", "reached by"]);
    for moment in peak.moments.iter().take(limit) {
        let blamed = moment.blamed.clone().unwrap_or_default();
        table.row([duration(moment.time_ns), place(&blamed)]);
        stack_lines(&moment.stack, &blamed, stacks).into_iter().for_each(|line| table.note(line));
    }
    if peak.moments.len() > limit {
        table.note(format!("and {} more", peak.moments.len() - limit));
    }
    table.write(out)
}

pub(in crate::cli) fn write_tree(out: &mut dyn Write, tree: &Flame, metric: Metric) -> io::Result<()> {
    let title = format!("Call tree of {}, down to 1%", metric_name(metric).replace('-', " "));
    write_title(out, &title, &tree.coverage.clone().unwrap_or_default())?;
    let mut table = Table::new(["total", "share", "self", ""]);
    for (node, &depth) in tree.depth.iter().enumerate() {
        let share = 100.0 * tree.width[node] as f64 / tree.width[0].max(1) as f64;
        let name = format!(
            "{}{}",
            " ".repeat(depth as usize),
            tree.functions[tree.function[node] as usize].short_name
        );
        table.row([
            amount(metric, tree.value[node]),
            format!("{share:.1}%"),
            amount(metric, tree.self_value[node]),
            name,
        ]);
    }
    table.write(out)
}

pub(super) fn write_blocks(out: &mut dyn Write, page: &BlockPage) -> io::Result<()> {
    let title = format!("Live blocks: {} with {}", count(page.count), bytes(page.bytes));
    write_title(out, &title, &page.coverage.clone().unwrap_or_default())?;
    let mut table = Table::new(["address", "bytes", "born", "age", "site", ""]);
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
    if page.blocks.is_empty() { Ok(()) } else { table.write(out) }
}

pub(in crate::cli) fn amount(metric: Metric, value: i64) -> String {
    if metric_name(metric).contains("bytes") { bytes(value) } else { count(value) }
}

pub(in crate::cli) fn place(frame: &StackFrame) -> String {
    with_line(&frame.short_name, frame.file.rsplit(['/', '\\']).next().unwrap_or_default(), frame.line)
}

fn with_line(name: &str, file: &str, line: u32) -> String {
    match (file, line) {
        ("", _) => name.to_owned(),
        (_, 0) => format!("{name}  {file}"),
        _ => format!("{name}  {file}:{line}"),
    }
}

fn context(row: &SiteRow) -> String {
    let parts = [("thread", &row.thread), ("tag", &row.tag), ("zone", &row.zone), ("type", &row.type_name)];
    let parts =
        parts.iter().filter(|(_, name)| !name.is_empty()).map(|(kind, name)| format!(", {kind} {name}"));
    format!("site {}{}", row.site, parts.collect::<String>())
}

pub(in crate::cli) fn stack_lines(stack: &[StackFrame], blamed: &StackFrame, whole: bool) -> Vec<String> {
    if whole {
        let line = |frame: &StackFrame| {
            format!(
                "    {}{}",
                with_line(&frame.function, &frame.file, frame.line),
                if frame.inlined { " (inlined)" } else { "" }
            )
        };
        return stack.iter().map(line).collect();
    }
    let callers = stack.iter().skip_while(|frame| *frame != blamed).skip(1).filter(|frame| !frame.runtime);
    let names: Vec<&str> = callers.take(CALLERS + 1).map(|frame| frame.short_name.as_str()).collect();
    let more = if names.len() > CALLERS { " < ..." } else { "" };
    let line = format!("  < {}{more}", names[..names.len().min(CALLERS)].join(" < "));
    if names.is_empty() { Vec::new() } else { vec![line] }
}
