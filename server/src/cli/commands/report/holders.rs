//! The report's text about a scan of the heap.

use crate::cli::text::stacks::{place, stack_lines, write_title};
use crate::cli::text::{TextTable, plain, write_note};
use crate::model::program::file_name;
use crate::words::{bytes, count, counted, duration};
use heapline_proto::v1::{Holder, Holders, RootKind, ScanSummary};
use std::io::{self, Write};

fn moment(scan: &ScanSummary) -> String {
    match scan.at_exit {
        true => "the exit".into(),
        false => duration(scan.time_ns),
    }
}

fn amount(blocks: u64, size: u64) -> String {
    match blocks {
        0 => "nothing".into(),
        _ => format!("{} in {}", bytes(size), counted(blocks as i64, "block")),
    }
}

pub(super) fn write_summary(out: &mut dyn Write, scan: &ScanSummary) -> io::Result<()> {
    let when = moment(scan);
    if !scan.refusal.is_empty() {
        return writeln!(
            out,
            "  Unreachable at {when}: unknown. {}",
            plain(&scan.refusal)
        );
    }
    let lost = amount(scan.unreachable_blocks(), scan.unreachable_bytes());
    let cycles = match scan.cycle_blocks() {
        0 => String::new(),
        _ => format!(", {} of it in cycles", bytes(scan.cycle_bytes())),
    };
    writeln!(out, "  Unreachable at {when}: {lost}{cycles}.")?;
    write_note(out, &scan.caveat)
}

pub(super) fn write(out: &mut dyn Write, holders: &Holders, stacks: bool) -> io::Result<()> {
    let title = format!(
        "Holders at {}: {} unreachable, {} held",
        holders.scan.as_ref().map(moment).unwrap_or_default(),
        amount(holders.unreachable_blocks, holders.unreachable_bytes),
        amount(holders.held_blocks, holders.held_bytes),
    );
    write_title(out, &title, &holders.coverage.clone().unwrap_or_default())?;
    if holders.rows.is_empty() {
        let has_blocks = holders
            .scan
            .as_ref()
            .is_some_and(|scan| scan.live_blocks() > 0);
        return match has_blocks {
            true => writeln!(
                out,
                "  No live block passes the filters and suppressions. `--search` takes a part of a name."
            ),
            false => Ok(()),
        };
    }
    let mut table = TextTable::new(["retains", "blocks", ""]);
    for (at, row) in holders.rows.iter().enumerate() {
        let is_open = (holders.rows.get(at + 1)).is_some_and(|next| next.depth > row.depth);
        let indent = "  ".repeat(row.depth as usize);
        table.row([
            bytes(row.retained_bytes),
            count(row.retained_blocks),
            format!("{indent}{}", line(row, is_open)),
        ]);
        for site in row.site.iter().filter(|_| stacks) {
            let lines = stack_lines(&site.stack, true).into_iter();
            lines.for_each(|line| table.note(format!("{indent}{line}")));
        }
    }
    table.write(out)
}

/// Read downwards, the lines of a chain make a sentence.
fn line(row: &Holder, is_open: bool) -> String {
    if row.depth == 0 && row.rest == 0 {
        return match row.root() {
            _ if !is_open => row.sentence.clone(),
            RootKind::Lost => "LOST: nothing points to".into(),
            RootKind::LostCycle => "LOST in cycles of".into(),
            _ if row.shared => format!("{}, like other roots, reaches", row.label),
            _ => format!("{} holds", row.label),
        };
    }
    let mut text = row.phrase.clone();
    if let Some(blamed) = row.site.as_ref().and_then(|site| site.blamed.as_ref()) {
        let (place, file) = (place(blamed), file_name(&blamed.file));
        if let Some(rest) = place.strip_prefix(&row.label).filter(|_| !file.is_empty()) {
            // A label may have the file already, to tell it from a namesake.
            let name = text.strip_suffix(&format!(" ({file})")).unwrap_or(&text);
            text = format!("{name} ({})", rest.trim_start());
        }
    }
    if row.shared {
        text += ", shared with other roots";
    }
    if row.children > 0 {
        text += if row.blocks == 1 {
            ", which holds"
        } else {
            ", which hold"
        };
        text += if is_open { "" } else { " more" };
    }
    text
}
