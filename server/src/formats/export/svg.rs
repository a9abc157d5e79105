//! A flame graph as a picture. It has no script, so that it shows wherever images do.

use super::markup::{abridged, escaped};
use super::{ExportOptions, Weight, heap_notes, prune, thinned_notes};
use crate::model::time::Interval;
use crate::query::heap::{self, metric_name};
use crate::query::range::{Range, seconds};
use crate::query::time;
use crate::run::RunState;
use crate::words;
use anyhow::{Result, bail, ensure};
use heapline_proto::v1::{
    CallTree, CallTreeQuery, DiffFlameQuery, Flame, FlameFunction, FlameQuery, Metric, Scope,
    TreeClock,
};
use std::io::{self, Write};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: f64 = 18.0;
/// Of the 11-pixel monospace font, at most.
const LETTER: f64 = 6.7;
const LINE_LETTERS: usize = ((WIDTH - 2.0 * MARGIN) / LETTER) as usize;
const MIN_SHARE: f64 = 0.5 / WIDTH;
const MOST_BOXES: usize = 5000;
const MOST_NAME_LETTERS: usize = 300;

const PLAIN: &str = "#dfe2e8";
const FILLS: [&str; 11] = [
    "#a9ddb5", "#9adfc9", "#92dedd", "#97dbef", "#a6d4fb", "#bacdff", "#d0c5f9", "#e4bfeb",
    "#f6bad2", "#fcbab7", "#f8c0a2",
];

/// What a graph's values count.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Bytes,
    Count,
    Nanoseconds,
}

struct Graph {
    flame: Flame,
    subject: String,
    unit: Unit,
    /// Boxes are coloured by how much of them grew or shrank.
    is_change: bool,
    covered: Interval,
    notes: Vec<String>,
}

/// Returns the stretch that it covers, and the notes, which the picture has too.
pub(super) fn write(
    run: &RunState,
    options: &ExportOptions,
    output: &mut dyn Write,
) -> Result<(Interval, Vec<String>)> {
    let mut graph = match options.weight(run) {
        Weight::Heap(metric) => of_heap(run, options, metric)?,
        _ if options.base.is_some() => bail!("only heaps can be compared"),
        Weight::CpuSamples => of_time(run, &options.scope, TreeClock::Cpu)?,
        Weight::WaitNs => of_time(run, &options.scope, TreeClock::Wait)?,
    };
    if prune::flame(&mut graph.flame, MOST_BOXES) {
        let note = format!("Only the widest {MOST_BOXES} boxes are drawn.");
        graph.notes.push(note);
    }
    let mut title = format!("{}: {}", abridged(&run.model.info.app, 40), graph.subject);
    let range = Range::new(run, &options.scope)?;
    if !range.is_whole() {
        let covered = range.coverage(graph.covered);
        let [from, to] = [covered.from_ns, covered.to_ns].map(seconds);
        title += &format!(", from {from} to {to}");
    }
    let captions = filters(&options.scope).into_iter();
    let captions = Vec::from_iter(captions.chain(graph.notes.iter().cloned()));
    graph.draw(title.trim_start_matches(": "), &captions, output)?;
    Ok((graph.covered, graph.notes))
}

fn of_heap(run: &RunState, options: &ExportOptions, metric: Metric) -> Result<Graph> {
    let (scope, name) = (&options.scope, metric_name(metric));
    let (mut subject, mut notes) = (name.replace('-', " "), Vec::new());
    let flame = if let Some(base) = &options.base {
        subject += " against the base; red is more, and blue is less";
        let query = DiffFlameQuery {
            metric: metric.into(),
            min_share: MIN_SHARE,
            unchanged: true,
            ..DiffFlameQuery::default()
        };
        heap::diff_flame((base, scope), (run, scope), &query)?
    } else {
        notes.extend(
            heap_notes(run)
                .into_iter()
                .filter(|_| scope.pool.is_empty()),
        );
        let query = FlameQuery {
            metric: metric.into(),
            min_share: MIN_SHARE,
            ..FlameQuery::default()
        };
        heap::flame(run, scope, &query)?
    };
    let coverage = flame.coverage.clone().unwrap_or_default();
    notes.extend(coverage.notes);
    Ok(Graph {
        flame,
        subject,
        unit: match name.contains("bytes") {
            true => Unit::Bytes,
            false => Unit::Count,
        },
        is_change: options.base.is_some() || name.starts_with("growth"),
        covered: Interval::new(coverage.from_ns, coverage.to_ns),
        notes,
    })
}

fn of_time(run: &RunState, scope: &Scope, clock: TreeClock) -> Result<Graph> {
    let (subject, unit) = match clock {
        TreeClock::Cpu => ("CPU samples", Unit::Count),
        _ => ("waits", Unit::Nanoseconds),
    };
    let query = CallTreeQuery {
        min_percent: 100.0 * MIN_SHARE,
        limit: MOST_BOXES as u32,
        clock: clock.into(),
        ..CallTreeQuery::default()
    };
    let tree = time::call_tree(run, scope, &query)?;
    ensure!(tree.samples > 0, "there are no {subject} to draw");
    let coverage = tree.coverage.unwrap_or_default();
    Ok(Graph {
        subject: subject.into(),
        unit,
        is_change: false,
        covered: Interval::new(
            tree.restarted_ns.unwrap_or(coverage.from_ns),
            coverage.to_ns,
        ),
        notes: thinned_notes(&tree.thinned),
        flame: as_flame(tree),
    })
}

fn as_flame(tree: CallTree) -> Flame {
    let mut flame = Flame {
        total: tree.samples.cast_signed(),
        ..Flame::default()
    };
    let mut push = |function, depth, samples: u64, own: u64| {
        flame.function.push(flame.functions.len() as u32);
        flame.functions.push(function);
        flame.depth.push(depth);
        flame.width.push(samples);
        flame.value.push(samples.cast_signed());
        flame.self_value.push(own.cast_signed());
    };
    let all = FlameFunction {
        function: "all".into(),
        short_name: "all".into(),
        ..FlameFunction::default()
    };
    push(all, 0, tree.samples, 0);
    for node in tree.nodes {
        let function = FlameFunction {
            function: node.name,
            short_name: node.short_name,
            crate_name: node.crate_name,
            runtime: node.runtime,
            ..FlameFunction::default()
        };
        push(function, node.depth + 1, node.samples, node.self_samples);
    }
    flame
}

/// Whoever gets the picture must see that it is of a part.
fn filters(scope: &Scope) -> Option<String> {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let filters = [
        ("pool", given(&scope.pool)),
        ("text", given(&scope.search)),
        ("site", scope.site.map(|site| site.to_string())),
        ("stack", scope.stack.map(|stack| stack.to_string())),
        ("function", scope.function.clone()),
        ("crate", scope.crate_name.clone()),
        ("tag", scope.tag.clone()),
        ("thread", scope.thread.clone()),
        ("type", scope.type_name.clone()),
        ("zone", scope.zone.clone()),
    ];
    let words = filters
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} “{}”", abridged(&value?, 80))));
    let words = Vec::from_iter(words);
    (!words.is_empty()).then(|| format!("Only the sites with {}.", words.join(" and ")))
}

impl Graph {
    /// Callers are above their callees, as in the dashboard.
    fn draw(&self, title: &str, captions: &[String], output: &mut dyn Write) -> io::Result<()> {
        let Flame { depth, width, .. } = &self.flame;
        let lines = Vec::from_iter(captions.iter().flat_map(|caption| wrapped(caption)));
        let top = 38.0 + 15.0 * lines.len() as f64;
        let rows = depth.iter().max().map_or(1, |deepest| deepest + 1);
        let (height, title) = (top + ROW * f64::from(rows) + MARGIN, escaped(title));
        writeln!(
            output,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="11" fill="#171a21">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="{MARGIN}" y="23" font-size="14" font-weight="bold">{title}</text>"##
        )?;
        for (index, line) in lines.iter().enumerate() {
            let (y, line) = (41 + 15 * index, escaped(line));
            writeln!(
                output,
                r##"<text x="{MARGIN}" y="{y}" fill="#596273">{line}</text>"##
            )?;
        }
        let whole = WIDTH - 2.0 * MARGIN;
        // Where the next box of each row begins.
        let mut lefts = vec![MARGIN];
        for (node, &row) in depth.iter().enumerate() {
            let pixels = match node {
                0 => whole,
                _ => whole * width[node] as f64 / width[0].max(1) as f64,
            };
            lefts.resize(row as usize + 1, MARGIN);
            let left = lefts[row as usize];
            lefts[row as usize] += pixels;
            lefts.push(left);
            self.draw_box(node, [left, top + ROW * f64::from(row), pixels], output)?;
        }
        writeln!(output, "</svg>")
    }

    fn draw_box(&self, node: usize, place: [f64; 3], output: &mut dyn Write) -> io::Result<()> {
        let ([x, y, pixels], flame) = (place, &self.flame);
        let function = &flame.functions[flame.function[node] as usize];
        let (value, figure) = (flame.value[node], self.figure(flame.value[node]));
        let share = match self.is_change || flame.total == 0 {
            true => String::new(),
            false => format!(", {:.1}%", 100.0 * value as f64 / flame.total as f64),
        };
        let fill = if self.is_change {
            change_fill(value as f64 / flame.width[node].max(1) as f64)
        } else if node == 0 || function.runtime {
            PLAIN.into()
        } else {
            name_fill(function).into()
        };
        write!(
            output,
            r#"<g><title>{} ({figure}{share})</title><rect x="{x:.1}" y="{y}" width="{:.1}" height="{}" rx="2" fill="{fill}"/>"#,
            escaped(&abridged(&function.function, MOST_NAME_LETTERS)),
            (pixels - 1.0).max(pixels / 2.0),
            ROW - 1.0,
        )?;
        let room = ((pixels - 8.0) / LETTER) as usize;
        if room >= 3 {
            let name = fitted(&function.short_name, room);
            let (baseline, has_room) = (y + 12.0, name.chars().count() + figure.len() + 2 <= room);
            let (left, right, name) = (x + 4.0, x + pixels - 5.0, escaped(&name));
            write!(
                output,
                r#"<text x="{left:.1}" y="{baseline}">{name}</text>"#
            )?;
            if has_room {
                write!(
                    output,
                    r#"<text x="{right:.1}" y="{baseline}" text-anchor="end" opacity=".7">{figure}</text>"#
                )?;
            }
        }
        writeln!(output, "</g>")
    }

    fn figure(&self, value: i64) -> String {
        let is_estimate = (self.flame.coverage.as_ref()).is_some_and(|of| of.estimated);
        format!(
            "{}{}{}",
            if is_estimate { "≈" } else { "" },
            if self.is_change && value > 0 { "+" } else { "" },
            match self.unit {
                Unit::Bytes => words::bytes(value),
                Unit::Count => words::count(value),
                Unit::Nanoseconds => words::duration(value.unsigned_abs()),
            }
        )
    }
}

/// As much of a name's start as fits, where a wide letter, such as a Chinese one, takes two places.
fn fitted(name: &str, room: usize) -> String {
    let places = |letter: char| 1 + usize::from(letter >= '\u{2e80}');
    let ends = name.chars().scan(0, |end, letter| {
        *end += places(letter);
        Some(*end)
    });
    abridged(name, ends.take_while(|&end| end <= room).count())
}

fn wrapped(text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in abridged(text, 4 * LINE_LETTERS).split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_LETTERS => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// The crate picks a stretch of the colours, and the type or module one in it.
fn name_fill(function: &FlameFunction) -> &'static str {
    let hash = |text: &str| crc32fast::hash(text.as_bytes()) as usize;
    let module = function.short_name.split("::").next().unwrap_or_default();
    FILLS[(hash(&function.crate_name) % FILLS.len() + hash(module) % 6) % FILLS.len()]
}

/// From blue at -1, through grey, to red at 1.
fn change_fill(share: f64) -> String {
    let full = if share > 0.0 {
        [255.0, 150.0, 145.0]
    } else {
        [135.0, 190.0, 255.0]
    };
    let strength = share.abs().min(1.0).sqrt();
    let [red, green, blue] = full.map(|end: f64| (232.0 + (end - 232.0) * strength) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
