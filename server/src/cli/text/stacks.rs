//! Stacks, trees and their figures as text, for `report`, `diff` and `check`.

use super::TextTable;
use crate::model::program::file_name;
use crate::query::heap::metric_name;
use crate::words::{bytes, count, counted};
use heapline_proto::v1::{Coverage, Flame, Metric, StackFrame};
use std::io::{self, Write};

/// How many of the application's callers follow a site when its whole stack is not asked for.
const CALLERS: usize = 3;

/// What follows a title or a name whose figures are not exact and whole.
pub fn doubt_label(estimated: bool, partial: bool) -> &'static str {
    match (estimated, partial) {
        (false, false) => "",
        (true, false) => " (estimated)",
        (false, true) => " (partial)",
        (true, true) => " (estimated, partial)",
    }
}

pub fn write_title(out: &mut dyn Write, title: &str, coverage: &Coverage) -> io::Result<()> {
    writeln!(
        out,
        "\n{title}{}",
        doubt_label(coverage.estimated, coverage.partial)
    )?;
    coverage
        .notes
        .iter()
        .try_for_each(|note| super::write_note(out, note))
}

pub fn write_tree(out: &mut dyn Write, tree: &Flame, metric: Metric) -> io::Result<()> {
    let title = format!(
        "Call tree of {}, down to 1%",
        metric_name(metric).replace('-', " ")
    );
    write_title(out, &title, &tree.coverage.clone().unwrap_or_default())?;
    let mut table = TextTable::new(["total", "share", "self", ""]);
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

pub fn amount(metric: Metric, value: i64) -> String {
    if metric_name(metric).contains("bytes") {
        bytes(value)
    } else {
        count(value)
    }
}

pub fn place(frame: &StackFrame) -> String {
    let place = with_line(&frame.short_name, file_name(&frame.file), frame.line);
    match frame.through.as_str() {
        "" => place,
        call => format!("{place}, through {call}"),
    }
}

pub fn with_line(name: &str, file: &str, line: u32) -> String {
    match (file, line) {
        ("", _) => name.to_owned(),
        (_, 0) => format!("{name}  {file}"),
        _ => format!("{name}  {file}:{line}"),
    }
}

/// Takes a site's thread, tag, zone and type, and tells those that it has.
pub fn context(names: [&String; 4]) -> Vec<String> {
    let parts = ["thread", "tag", "zone", "type"]
        .into_iter()
        .zip(names)
        .filter(|(_, name)| !name.is_empty());
    parts.map(|(kind, name)| format!("{kind} {name}")).collect()
}

/// One line for each frame, but one for each library in a run of dependencies' frames.
fn folded_lines(stack: &[StackFrame]) -> Vec<String> {
    let line = |frame: &StackFrame| {
        let inlined = if frame.inlined { " (inlined)" } else { "" };
        format!(
            "    {}{inlined}",
            with_line(&frame.function, &frame.file, frame.line)
        )
    };
    let is_foreign =
        |frame: &StackFrame| !frame.blamed && (frame.runtime || !frame.library.is_empty());
    let mut lines = Vec::new();
    for run in stack.chunk_by(|a, b| is_foreign(a) && is_foreign(b)) {
        if run.len() == 1 || run.iter().all(|frame| frame.runtime) {
            lines.extend(run.iter().map(line));
            continue;
        }
        let mut libraries: Vec<(&str, i64)> = Vec::new();
        for frame in run.iter().rev() {
            let name = if frame.runtime {
                "runtime"
            } else {
                &frame.library
            };
            match libraries.iter_mut().find(|known| known.0 == name) {
                Some(known) => known.1 += 1,
                None => libraries.push((name, 1)),
            }
        }
        let folded =
            |&(name, frames): &(&str, i64)| format!("    [{name}] {}", counted(frames, "frame"));
        lines.extend(libraries.iter().rev().map(folded));
    }
    lines
}

pub fn stack_lines(stack: &[StackFrame], whole: bool) -> Vec<String> {
    if whole {
        return folded_lines(stack);
    }
    let callers = stack
        .iter()
        .skip_while(|frame| !frame.blamed)
        .skip(1)
        .filter(|frame| !frame.runtime && frame.library.is_empty());
    let names: Vec<&str> = callers
        .take(CALLERS + 1)
        .map(|frame| frame.short_name.as_str())
        .collect();
    let more = if names.len() > CALLERS { " < ..." } else { "" };
    let line = format!(
        "  < {}{more}",
        names[..names.len().min(CALLERS)].join(" < ")
    );
    if names.is_empty() {
        Vec::new()
    } else {
        vec![line]
    }
}
