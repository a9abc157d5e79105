//! The report's call tree of CPU samples.

use crate::cli::options::scope::named;
use crate::cli::text::{TextTable, write_note};
use crate::words::{count, duration};
use anyhow::Result;
use heapline_proto::v1::{CallTree, CallTreeQuery, Capture, TreeShape, TreeSplit};
use std::io::{self, Write};

const DEFAULT_MIN_PERCENT: f64 = 1.0;

/// Any of these options asks for the call tree alone.
#[derive(clap::Args, Default, PartialEq)]
pub(super) struct CpuArgs {
    /// The CPU's call tree as top-down, bottom-up or flat [default: top-down]
    #[arg(long, value_name = "SHAPE", value_parser = named::<TreeShape>)]
    cpu_shape: Option<TreeShape>,
    /// Split it by thread, processor, thread-processor or processor-thread
    #[arg(long, value_name = "LEVELS", value_parser = named::<TreeSplit>)]
    cpu_split: Option<TreeSplit>,
    /// Keep the functions that match, with * and ?, and their ancestors
    #[arg(long, value_name = "WILDCARD")]
    cpu_filter: Option<String>,
    /// Leave out what has a smaller share of the samples [default: 1, or 0 with a filter]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    cpu_min_percent: Option<f64>,
    /// Below each function that matches, list every function once
    #[arg(long, value_name = "WILDCARD")]
    cpu_flatten: Option<String>,
    /// Keep every frame of the standard library, the allocator and the profiler
    #[arg(long)]
    cpu_runtime: bool,
}

impl CpuArgs {
    pub fn query(&self) -> CallTreeQuery {
        let usual = if self.cpu_filter.is_some() {
            0.0
        } else {
            DEFAULT_MIN_PERCENT
        };
        CallTreeQuery {
            shape: self.cpu_shape.unwrap_or_default().into(),
            split: self.cpu_split.unwrap_or_default().into(),
            filter: self.cpu_filter.clone().unwrap_or_default(),
            min_percent: self.cpu_min_percent.unwrap_or(usual),
            flatten: self.cpu_flatten.clone().unwrap_or_default(),
            runtime: self.cpu_runtime,
            ..CallTreeQuery::default()
        }
    }
}

fn percent(text: &str) -> Result<f64> {
    let percent = text.trim_end_matches('%').parse()?;
    anyhow::ensure!((0.0..=100.0).contains(&percent), "it must be from 0 to 100");
    Ok(percent)
}

pub(super) fn write(
    out: &mut dyn Write,
    tree: &CallTree,
    query: &CallTreeQuery,
    capture: &Capture,
) -> io::Result<()> {
    let shape = match query.shape() {
        TreeShape::TopDown => "top down",
        TreeShape::BottomUp => "bottom up",
        TreeShape::Flat => "flat",
    };
    let least = if query.min_percent > 0.0 {
        format!(", down to {}%", query.min_percent)
    } else {
        String::new()
    };
    let since = tree
        .restarted_ns
        .map(|time| format!(" since the sampler was restarted at {}", duration(time)));
    let [samples, too_deep, failed, not_stored] = [
        tree.samples,
        tree.too_deep,
        tree.unwind_failed,
        tree.not_stored,
    ]
    .map(count);
    let unit = match capture.sampler_hz {
        0 => "samples".into(),
        hz => format!("periods of {}", duration(1_000_000_000 / u64::from(hz))),
    };
    writeln!(
        out,
        "\nCPU, {shape}{least}: {samples} {unit}{}",
        since.unwrap_or_default()
    )?;
    writeln!(
        out,
        "  {too_deep} too deep, {failed} failed to unwind, {not_stored} not stored"
    )?;
    write_note(out, &capture.sampler_note)?;
    if tree.nodes.is_empty() {
        return writeln!(
            out,
            "  {}",
            if tree.samples == 0 {
                "none"
            } else {
                "no function passes the filters"
            }
        );
    }
    let mut table = TextTable::new(["total", "%", "self", "%", ""]);
    for node in &tree.nodes {
        let name = &node.short_name;
        table.row([
            count(node.samples),
            format!("{:.1}", node.percent),
            count(node.self_samples),
            format!(
                "{:.1}",
                100.0 * node.self_samples as f64 / tree.samples as f64
            ),
            format!(
                "{}{name}{}",
                " ".repeat(node.depth as usize),
                if node.flattened { " (flattened)" } else { "" }
            ),
        ]);
    }
    table.write(out)
}
