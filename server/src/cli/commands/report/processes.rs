//! The report's text about a process tree.

use crate::cli::text::TextTable;
use crate::words::{bytes, count, duration};
use heapline_proto::v1::{ProcessRow, ProcessTree};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

const TITLE_LETTERS: usize = 80;
/// Of a larger tree, the digest shows the largest processes and their ancestors.
const DIGEST_ROWS: usize = 20;

pub(super) fn write(out: &mut dyn Write, tree: &ProcessTree, is_digest: bool) -> io::Result<()> {
    let shown = largest(&tree.rows, if is_digest { DIGEST_ROWS } else { usize::MAX });
    write!(
        out,
        "\nProcesses ({} of {} shown)",
        count(shown.len() as u64),
        count(tree.rows.len() as u64)
    )?;
    if let Some((time_ns, total)) = tree.time_ns.zip(tree.total_bytes) {
        write!(
            out,
            ": at most {} in memory with shared pages once, at {}",
            bytes(total),
            duration(time_ns)
        )?;
    }
    writeln!(out)?;
    let headings = [
        "process",
        "parent",
        "start",
        "lasted",
        "heap peak",
        "most resident",
        "resident then",
        "share then",
        "file",
        "",
    ];
    let (mut table, figure) = (TextTable::new(headings), |value: Option<u64>| {
        value.map_or("-".into(), bytes)
    });
    let sums = [
        figure(tree.resident_bytes),
        figure(tree.total_bytes),
        String::new(),
        "total".into(),
    ];
    table.row(vec![String::new(); 6].into_iter().chain(sums));
    for row in shown.into_iter().map(|index| &tree.rows[index]) {
        let run = row.run.clone().unwrap_or_default();
        let mishap = run
            .ending
            .filter(|ending| !ending.is_success())
            .map(|ending| format!("  [{ending}]"));
        let indent = "  ".repeat(row.depth.min(16) as usize);
        table.row([
            run.process_id.to_string(),
            run.parent_process_id.to_string(),
            duration(row.start_ns),
            duration(run.duration_ns),
            run.peak_bytes.map_or("-".into(), bytes),
            figure(row.highest_resident_bytes),
            figure(row.resident_bytes),
            figure(row.share_bytes),
            run.file,
            format!(
                "{indent}{}{}",
                short_title(&row.title),
                mishap.unwrap_or_default()
            ),
        ]);
    }
    table.write(out)
}

/// The indexes of so many of the largest rows, and of their ancestors.
fn largest(rows: &[ProcessRow], limit: usize) -> BTreeSet<usize> {
    let (mut ranked, mut shown) = (Vec::from_iter(0..rows.len()), BTreeSet::new());
    ranked.sort_by_key(|&index| {
        Reverse((rows[index].share_bytes, rows[index].highest_resident_bytes))
    });
    for index in ranked.into_iter().take(limit) {
        let mut next = Some(index);
        while let Some(index) = next.filter(|&index| shown.insert(index)) {
            next = rows[..index]
                .iter()
                .rposition(|row| row.depth < rows[index].depth);
        }
    }
    shown
}

pub(super) fn short_title(title: &str) -> String {
    match title.char_indices().nth(TITLE_LETTERS) {
        Some((end, _)) => format!("{}...", &title[..end]),
        None => title.to_owned(),
    }
}
