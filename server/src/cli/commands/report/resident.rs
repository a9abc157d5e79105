//! The report's text about the resident set.

use crate::cli::text::TextTable;
use crate::cli::text::stacks::{place, stack_lines};
use crate::words::{bytes, count, duration, span};
use heapline_proto::v1::{MemoryLimit, Resident, ResidentPart};
use std::io::{self, Write};

/// The digest lists only so many items of a part, and only those with one part in so many of the whole.
const DIGEST_ITEMS: usize = 3;
const DIGEST_SHARE: u64 = 100;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub is_digest: bool,
    pub stacks: bool,
    /// In the report of a tree, whose sites have other ids.
    pub process_id: Option<u32>,
}

pub(super) fn write(out: &mut dyn Write, resident: &Resident, layout: Layout) -> io::Result<()> {
    let Resident {
        total_bytes,
        highest_bytes,
        ..
    } = *resident;
    let is_worthy = |&(rank, bytes): &(usize, u64)| {
        !layout.is_digest || rank < DIGEST_ITEMS && bytes >= highest_bytes / DIGEST_SHARE
    };
    let has_fallen = highest_bytes > total_bytes + total_bytes / DIGEST_SHARE;
    let whose = layout.process_id.map(|id| format!(" of process {id}"));
    write!(
        out,
        "\nResident set{} at {}",
        whose.unwrap_or_default(),
        duration(resident.time_ns)
    )?;
    if has_fallen {
        write!(
            out,
            ", and at its highest reading, at {}",
            duration(resident.highest_ns)
        )?;
    }
    writeln!(out)?;

    let headings = ["resident", "share"]
        .into_iter()
        .chain(has_fallen.then_some("at highest"));
    let mut table = TextTable::new(headings.chain([""]));
    let cells = |now: u64, at_highest: u64, label: String| {
        let share = format!("{:.1}%", 100.0 * now as f64 / total_bytes.max(1) as f64);
        let at_highest = has_fallen.then(|| bytes(at_highest));
        [bytes(now), share]
            .into_iter()
            .chain(at_highest)
            .chain([label])
    };
    table.row(cells(total_bytes, highest_bytes, "total".into()));
    for part @ ResidentPart { items, .. } in &resident.parts {
        table.row(cells(part.bytes, part.bytes_at_highest, part.label.clone()));
        for (_, item) in items
            .iter()
            .enumerate()
            .filter(|(rank, item)| is_worthy(&(*rank, item.bytes.max(item.bytes_at_highest))))
        {
            let blamed = item.site.as_ref().and_then(|site| site.blamed.as_ref());
            table.row(cells(
                item.bytes,
                item.bytes_at_highest,
                format!("  {}", blamed.map_or(item.label.clone(), place)),
            ));
            let lines = item
                .site
                .iter()
                .flat_map(|site| stack_lines(&site.stack, layout.stacks));
            lines.for_each(|line| table.note(format!("  {line}")));
        }
    }
    table.write(out)?;
    resident
        .limit
        .iter()
        .try_for_each(|limit| write_limit(out, limit))?;

    let pins = resident
        .pins
        .iter()
        .enumerate()
        .filter(|(rank, pin)| is_worthy(&(*rank, pin.pinned_bytes)));
    let (mut table, mut has_pins) = (TextTable::new(["pinned", "blocks", "live", ""]), false);
    for (pin, site) in pins.filter_map(|(_, pin)| Some((pin, pin.site.as_ref()?))) {
        let mut label = place(&site.blamed.clone().unwrap_or_default());
        if layout.process_id.is_none() {
            label += &format!("  [site {}]", site.site);
        }
        table.row([
            bytes(pin.pinned_bytes),
            count(pin.blocks),
            bytes(pin.live_bytes),
            label,
        ]);
        stack_lines(&site.stack, layout.stacks)
            .into_iter()
            .for_each(|line| table.note(line));
        has_pins = true;
    }
    if has_pins {
        writeln!(out, "\nBlocks that keep nearly empty pages resident")?;
        table.write(out)?;
    }
    Ok(())
}

fn write_limit(out: &mut dyn Write, limit: &MemoryLimit) -> io::Result<()> {
    write!(
        out,
        "  The cgroup uses {} of its limit of {}",
        bytes(limit.used_bytes),
        bytes(limit.limit_bytes)
    )?;
    if let Some((rate, seconds)) = limit.bytes_per_second.zip(limit.seconds_left) {
        write!(
            out,
            ". At {} a second, it is full in {}",
            bytes(rate as u64),
            span((seconds * 1e9) as u64)
        )?;
    }
    writeln!(out, ".")
}
