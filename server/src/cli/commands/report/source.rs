//! The report's part about source.

use crate::cli::text::stacks::{amount, write_title};
use crate::cli::text::{TextTable, plain, write_note};
use crate::model::program::short_name;
use crate::query::heap::metric_name;
use crate::run::RunState;
use crate::words::count;
use anyhow::{Result, bail};
use heapline_proto::v1::{Metric, Source, SourceQuery};
use std::collections::BTreeSet;
use std::io::{self, Write};

const CONTEXT_LINES: u32 = 12;

/// Reads `--source`: a function by its full or short name, or the end of a file's path and maybe a line.
pub(super) fn query(run: &RunState, wanted: &str, metric: Metric) -> Result<SourceQuery> {
    let with_line = wanted
        .rsplit_once(':')
        .and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (name, line) = with_line.unwrap_or((wanted, 0));
    let ends_in_name = |whole: &str, separator: &str| {
        whole
            .strip_suffix(name)
            .is_some_and(|start| start.is_empty() || start.ends_with(separator))
    };
    let (tables, code) = (&run.model.tables, &run.model.code);
    let frames =
        || (1..tables.locations.len() as u32).flat_map(|location| code.frames_at(location));
    let files: BTreeSet<&str> = frames().map(|frame| code.file(frame)).collect();
    let files: Vec<&str> = files
        .into_iter()
        .filter(|file| ends_in_name(file, "/"))
        .collect();
    let ids: BTreeSet<u32> = frames().map(|frame| frame.function).collect();
    let keys_of = |is_wanted: &dyn Fn(u32) -> bool| {
        BTreeSet::from_iter(
            ids.iter()
                .filter(|&&id| is_wanted(id))
                .map(|&id| code.key(id)),
        )
    };
    let is_function = |id| {
        let full = &code.function(id).name;
        [&**full, &short_name(full), &run.model.function_label(id)]
            .iter()
            .any(|spelling| ends_in_name(spelling, "::"))
    };
    let exact = keys_of(&|id| code.is_called(id, name));
    let keys = if exact.is_empty() {
        keys_of(&is_function)
    } else {
        exact
    };
    let functions: Vec<&str> = keys.iter().map(|key| &**key).collect();

    let query = SourceQuery {
        line,
        metric: metric.into(),
        context: CONTEXT_LINES,
        ..SourceQuery::default()
    };
    match (functions.as_slice(), files.as_slice()) {
        ([function], []) => Ok(SourceQuery {
            function: (*function).to_owned(),
            ..query
        }),
        ([], [file]) => Ok(SourceQuery {
            file: (*file).to_owned(),
            ..query
        }),
        ([], []) => bail!("no stack of this run passes through a function or file named {name:?}"),
        _ => {
            let some: Vec<String> = functions
                .iter()
                .chain(&files)
                .take(10)
                .map(|name| plain(name))
                .collect();
            bail!("{name:?} could be any of these:\n  {}", some.join("\n  "))
        }
    }
}

pub(super) fn write(out: &mut dyn Write, source: &Source, metric: Metric) -> io::Result<()> {
    let place = if source.file.is_empty() {
        String::new()
    } else {
        format!(" at {}:{}", plain(&source.file), source.line)
    };
    write_title(
        out,
        &format!("Source{place}"),
        &source.coverage.clone().unwrap_or_default(),
    )?;
    write_note(out, &source.note)?;
    let shown: Vec<(u32, &str)> = match source.text.is_empty() {
        true => source
            .lines
            .iter()
            .map(|figures| (figures.line, ""))
            .collect(),
        false => (source.first_line..)
            .zip(source.text.iter().map(String::as_str))
            .collect(),
    };
    let mut table = TextTable::new([
        &metric_name(metric).replace('-', " "),
        "self",
        "CPU periods",
        "line",
        "",
    ]);
    for &(line, text) in &shown {
        let figures = source
            .lines
            .iter()
            .find(|figures| figures.line == line)
            .copied()
            .unwrap_or_default();
        let cell = |value: i64| {
            if value == 0 {
                String::new()
            } else {
                amount(metric, value)
            }
        };
        let samples = if figures.cpu_samples == 0 {
            String::new()
        } else {
            count(figures.cpu_samples)
        };
        table.row([
            cell(figures.value),
            cell(figures.self_value),
            samples,
            line.to_string(),
            text.replace('\t', "    "),
        ]);
    }
    if shown.is_empty() {
        Ok(())
    } else {
        table.write(out)
    }
}
