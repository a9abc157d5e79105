//! The report's part about where threads waited, and for whom.

use crate::cli::text::stacks::with_line;
use crate::cli::text::{TextTable, write_note};
use crate::model::program::file_name;
use crate::query::time::{self, kind_name};
use crate::run::RunState;
use crate::words::{count, duration};
use anyhow::{Result, bail};
use heapline_proto::v1::{
    CallTree, CallTreeQuery, Grouping, Scope, TreeClock, TreeShape, WaitFigures, WaitGrouping,
    WaitParty, WaitPlace, WaitTable, WaitsQuery,
};
use std::io::{self, Write};

/// How many callers follow a place when its whole stack is not asked for.
const CALLERS: usize = 3;
/// A digest lists so many locks, if they were waited for so long.
const DIGEST_LOCKS: usize = 3;
const DIGEST_LEAST_NS: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub group: Grouping,
    pub stacks: bool,
    pub enders: bool,
}

pub(super) fn table(
    run: &RunState,
    scope: &Scope,
    group: Grouping,
    [offset, limit]: [u32; 2],
) -> Result<WaitTable> {
    let group = match group {
        Grouping::Site | Grouping::Stack => WaitGrouping::Stack,
        Grouping::Function => WaitGrouping::Function,
        Grouping::Thread => WaitGrouping::Thread,
        _ => bail!("waits are grouped by stack, function or thread"),
    };
    let query = WaitsQuery {
        group: group.into(),
        offset,
        limit,
        stacks: true,
        ..WaitsQuery::default()
    };
    time::waits(run, scope, &query)
}

pub(super) fn tree(run: &RunState, scope: &Scope, inverted: bool) -> Result<CallTree> {
    let query = CallTreeQuery {
        clock: TreeClock::Wait.into(),
        shape: if inverted {
            TreeShape::BottomUp
        } else {
            TreeShape::TopDown
        }
        .into(),
        min_percent: 1.0,
        ..CallTreeQuery::default()
    };
    time::call_tree(run, scope, &query)
}

pub(super) fn write(
    out: &mut dyn Write,
    waits: &WaitTable,
    note: &str,
    layout: Layout,
) -> io::Result<()> {
    writeln!(
        out,
        "\nTime off the CPU: {} over all threads",
        duration(waits.wait_ns)
    )?;
    let kinds =
        (waits.kinds.iter()).map(|it| format!("{} {}", kind_name(it.kind()), duration(it.wait_ns)));
    let kinds = Vec::from_iter(kinds).join(", ");
    writeln!(out, "  {}", if kinds.is_empty() { "none" } else { &kinds })?;
    write_note(out, note)?;
    if waits.dropped > 0 {
        writeln!(
            out,
            "  Note: the program had no room for {} waits",
            count(waits.dropped)
        )?;
    }
    for range in &waits.thinned {
        let [from, to] = [range.from_ns, range.to_ns].map(duration);
        writeln!(
            out,
            "  Note: this leaves out {from} to {to}, which was thinned to save disk space"
        )?;
    }
    if waits.rows.is_empty() {
        return Ok(());
    }
    let mut table = TextTable::new(["waited", "waits", "longest", "for", ""]);
    for row in &waits.rows {
        let place = row.place.clone().unwrap_or_default();
        let label = match layout.group {
            Grouping::Thread => format!("thread {}", place.thread),
            Grouping::Function => code(&place),
            _ => whereabouts(&place),
        };
        table.row(
            cells(row.figures)
                .into_iter()
                .chain([kind_name(row.kind()).into(), label]),
        );
        if matches!(layout.group, Grouping::Site | Grouping::Stack) {
            callers(&place, layout.stacks)
                .into_iter()
                .for_each(|line| table.note(line));
        }
        for ender in row.enders.iter().filter(|_| layout.enders) {
            write_party(&mut table, "ended by", ender, layout.stacks);
        }
    }
    note_rest(&mut table, waits.row_count as usize, waits.rows.len());
    table.write(out)?;
    if layout.enders {
        write_locks(out, waits, waits.locks.len(), layout.stacks)?;
    }
    Ok(())
}

pub(super) fn write_digest(out: &mut dyn Write, waits: &WaitTable) -> io::Result<()> {
    let locks = waits.locks.iter().take(DIGEST_LOCKS);
    match locks
        .filter(|lock| lock.figures.is_some_and(|it| it.wait_ns >= DIGEST_LEAST_NS))
        .count()
    {
        0 => Ok(()),
        shown => write_locks(out, waits, shown, false),
    }
}

fn write_locks(
    out: &mut dyn Write,
    waits: &WaitTable,
    shown: usize,
    stacks: bool,
) -> io::Result<()> {
    writeln!(out, "\nContended locks")?;
    if shown == 0 {
        return writeln!(out, "  none");
    }
    let mut table = TextTable::new(["waited", "waits", "longest", ""]);
    for lock in &waits.locks[..shown] {
        let label = match lock.locks {
            0 => "a lock".into(),
            1 => format!("the lock at {}", lock.address),
            locks => format!(
                "{} locks, most of all that at {}",
                count(locks),
                lock.address
            ),
        };
        table.row(cells(lock.figures).into_iter().chain([label]));
        (lock.waiters.iter()).for_each(|party| write_party(&mut table, "wanted by", party, stacks));
        (lock.enders.iter()).for_each(|party| write_party(&mut table, "held by", party, stacks));
    }
    note_rest(&mut table, waits.lock_count as usize, shown);
    table.write(out)
}

pub(super) fn write_tree(out: &mut dyn Write, tree: &CallTree) -> io::Result<()> {
    writeln!(out, "\nCall tree of time off the CPU, down to 1%")?;
    let mut table = TextTable::new(["total", "share", ""]);
    for node in &tree.nodes {
        let name = format!("{}{}", " ".repeat(node.depth as usize), node.short_name);
        table.row([
            duration(node.samples),
            format!("{:.1}%", node.percent),
            name,
        ]);
    }
    table.write(out)
}

fn note_rest(table: &mut TextTable, rows: usize, shown: usize) {
    if rows > shown {
        table.note(format!(
            "and {} more; see --waits and --limit",
            rows - shown
        ));
    }
}

fn write_party(table: &mut TextTable, role: &str, party: &WaitParty, stacks: bool) {
    let (place, figures) = (
        party.place.clone().unwrap_or_default(),
        party.figures.unwrap_or_default(),
    );
    table.note(format!(
        "  {role} {}: {}",
        whereabouts(&place),
        duration(figures.wait_ns)
    ));
    for line in callers(&place, true).into_iter().filter(|_| stacks) {
        table.note(format!("  {line}"));
    }
}

fn cells(figures: Option<WaitFigures>) -> [String; 3] {
    let figures = figures.unwrap_or_default();
    let longest = Some(figures.longest_ns).filter(|&longest_ns| longest_ns > 0);
    [
        duration(figures.wait_ns),
        count(figures.count),
        longest.map_or("-".into(), duration),
    ]
}

fn code(place: &WaitPlace) -> String {
    match place.short_name.as_str() {
        "" => "[no stack]".into(),
        name => with_line(name, file_name(&place.file), place.line),
    }
}

fn whereabouts(place: &WaitPlace) -> String {
    let parts = [("in", &place.call), ("thread", &place.thread)].into_iter();
    let parts = parts.filter(|(_, name)| !name.is_empty());
    parts.fold(code(place), |text, (what, name)| {
        format!("{text}, {what} {name}")
    })
}

fn callers(place: &WaitPlace, whole: bool) -> Vec<String> {
    let callers = place.stack.iter().skip(1);
    if whole {
        return Vec::from_iter(callers.map(|it| {
            format!(
                "    {}",
                with_line(&it.function, file_name(&it.file), it.line)
            )
        }));
    }
    let more = (callers.len() > CALLERS).then_some("...");
    let names = callers.take(CALLERS).map(|frame| frame.short_name.as_str());
    let line = names
        .chain(more)
        .fold(String::new(), |line, name| format!("{line} < {name}"));
    Vec::from_iter((!line.is_empty()).then(|| format!(" {line}")))
}
