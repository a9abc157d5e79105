//! Counters per frame, for a spreadsheet.

use crate::model::program::NameId;
use crate::model::time::Interval;
use crate::query::time::TimeData;
use heapline_proto::v1::{PlotKind, Snapshot, TimeRange};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// A name, and whether it is a gauge's.
type Column = (NameId, bool);

/// The values given in each frame, in the order of their arrival.
type Frames = BTreeMap<u64, Vec<(Column, f64)>>;

/// Writes a row for each frame that begins in the range, and returns what has been thinned.
pub(super) fn write(
    time: &TimeData,
    range: Interval,
    out: &mut dyn Write,
) -> io::Result<Vec<TimeRange>> {
    let mut frames = Frames::new();
    // When each frame that begins in the range ends.
    let mut begun = BTreeMap::new();
    let thinned = time.for_each_snapshot(range, |snapshot| {
        if range.contains(snapshot.frame_start_ns) {
            begun.insert(snapshot.frame, snapshot.end_ns);
        }
        add_values(snapshot, &begun, &mut frames);
        Ok(())
    })?;

    // A gauge that was set before the first row, or in a gap, still has its value.
    let mut held = time.held_values(range)?;
    held.retain(|((kind, _), _)| *kind == PlotKind::Gauge);
    let used: BTreeSet<Column> = frames
        .values()
        .flatten()
        .map(|&(column, _)| column)
        .chain(held.iter().map(|&((_, name), _)| (name, true)))
        .collect();
    let named = |(name, gauge): Column| (time.names.name(name), gauge);
    let mut row: BTreeMap<(&str, bool), f64> = used
        .into_iter()
        .map(|column| (named(column), 0.0))
        .collect();
    let mut held = held.into_iter().peekable();

    let mut table = ::csv::Writer::from_writer(out);
    table.write_record(
        ["Frame".to_owned()]
            .into_iter()
            .chain(row.keys().map(|(name, _)| as_text(name))),
    )?;
    for (frame, values) in &frames {
        row.iter_mut()
            .filter(|((_, gauge), _)| !gauge)
            .for_each(|(_, sum)| *sum = 0.0);
        while let Some(((_, name), point)) =
            held.next_if(|(_, point)| point.start_ns < begun[frame])
        {
            row.insert(named((name, true)), point.last);
        }
        for &(column, value) in values {
            row.entry(named(column))
                .and_modify(|cell| *cell = if column.1 { value } else { *cell + value });
        }
        table.write_record(
            [frame.to_string()]
                .into_iter()
                .chain(row.values().map(f64::to_string)),
        )?;
    }
    // Over no rows, a formula would take in itself.
    for function in ["SUM", "AVERAGE"]
        .into_iter()
        .filter(|_| !frames.is_empty())
    {
        let formulas = (1..=row.len())
            .map(column_letters)
            .map(|column| format!("={function}({column}2:{column}{})", frames.len() + 1));
        table.write_record([function.to_owned()].into_iter().chain(formulas))?;
    }
    table.flush()?;
    Ok(thinned)
}

/// A frame gets a row when it ends or is given a value.
fn add_values(snapshot: &Snapshot, begun: &BTreeMap<u64, u64>, frames: &mut Frames) {
    if snapshot.ends_frame && begun.contains_key(&snapshot.frame) {
        frames.entry(snapshot.frame).or_default();
    }
    for counter in snapshot
        .counters
        .iter()
        .filter(|counter| counter.value.is_finite() && begun.contains_key(&counter.frame))
    {
        frames
            .entry(counter.frame)
            .or_default()
            .push(((NameId(counter.name), counter.gauge), counter.value));
    }
}

/// Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(name: &str) -> String {
    let formula =
        name.starts_with(['\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if formula {
        format!("'{name}")
    } else {
        name.to_owned()
    }
}

/// Column 0 is A, 26 is AA and 702 is AAA.
fn column_letters(column: usize) -> String {
    let last = char::from(b'A' + (column % 26) as u8);
    if column < 26 {
        last.to_string()
    } else {
        format!("{}{last}", column_letters(column / 26 - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_lettered_as_in_a_spreadsheet() {
        let letters = [0, 25, 26, 51, 52, 701, 702, 16_383].map(column_letters);
        assert_eq!(letters, ["A", "Z", "AA", "AZ", "BA", "ZZ", "AAA", "XFD"]);
    }
}
