//! DHAT's JSON: for each stack its totals, and what it held at the peak and at the end. The frames' names come last.

use super::frames::Frames;
use crate::formats::import::builder::{Builder, Heap, ImportedFigures};
use crate::formats::import::input::{Input, Result, Stop, bad, excerpt, text};
use crate::formats::import::json::Splitter;
use crate::formats::import::limits;
use heapline_proto::v1::Figure;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const VERSION: u32 = 2;

#[derive(Deserialize)]
struct ProgramPoint {
    #[serde(rename = "tb")]
    allocated_bytes: u64,
    #[serde(rename = "tbk")]
    allocations: u64,
    #[serde(rename = "gb")]
    peak_bytes: u64,
    #[serde(rename = "eb")]
    live_bytes: u64,
    #[serde(rename = "ebk")]
    live_blocks: u64,
    /// Innermost first.
    #[serde(rename = "fs")]
    frames: Vec<u32>,
}

pub(in crate::formats::import) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    let (mut points, mut locations) = (Vec::<ProgramPoint>::new(), Vec::new());
    let (mut frames, mut held) = (Frames::default(), 0);
    let mut hold = |items: usize| {
        held += items;
        if held > limits::HELD_ITEMS {
            bad!(
                "the stacks have more than {} frames, which is the limit",
                limits::HELD_ITEMS
            );
        }
        Ok(())
    };
    Splitter::new(input).object(|key, json| {
        match key {
            "dhatFileVersion" => match value(json, key)? {
                VERSION => {}
                other => {
                    bad!("this is DHAT's format {other}, and only format {VERSION} is supported")
                }
            },
            "mode" => match value::<String>(json, key)?.as_str() {
                "heap" | "rust-heap" => {}
                other => bad!(
                    "this profile is of DHAT's mode {:?}; record one with --mode=heap",
                    excerpt(other)
                ),
            },
            "cmd" => builder.ran(&value::<String>(json, key)?),
            "pid" => builder.run.process_id = value(json, key)?,
            "pps" => json.array(|json| {
                let point: ProgramPoint = value(json, "program point")?;
                hold(1 + point.frames.len())?;
                points.push(point);
                Ok(())
            })?,
            "ftbl" => json.array(|json| {
                hold(1)?;
                locations.push(frames.location(&value::<String>(json, "frame")?, builder)?);
                Ok(())
            })?,
            _ => json.skip()?,
        }
        Ok(())
    })?;
    if locations.is_empty() {
        bad!("the profile has no table of frames");
    }
    builder.run.producer = "DHAT".into();
    builder.has_only_totals();
    builder.lacks(&[Figure::Time]);

    let (mut heap, mut at_peak, mut at_end) = (Heap::default(), Vec::new(), Vec::new());
    for point in points {
        if let Some(frame) = point
            .frames
            .iter()
            .find(|&&frame| frame as usize >= locations.len())
        {
            bad!(
                "a stack uses frame {frame}, and the table has only {}",
                locations.len()
            );
        }
        if point.peak_bytes.max(point.live_bytes) > point.allocated_bytes
            || point.live_blocks > point.allocations
        {
            bad!("a stack holds more than it allocated, so the profile is damaged");
        }
        let stack = point
            .frames
            .iter()
            .filter_map(|&frame| locations[frame as usize]);
        let site = builder.tables.site_of(stack)?;
        let figures = ImportedFigures {
            allocations: point.allocations,
            allocated_bytes: point.allocated_bytes,
            live_blocks: point.live_blocks as i64,
            ..ImportedFigures::default()
        };
        heap.add(site, figures)?;
        at_peak.push((site, point.peak_bytes as i64));
        at_end.push((site, point.live_bytes as i64));
    }
    heap.hold(at_peak)?;
    heap.hold(at_end)?;
    builder.snapshot(heap.cut())
}

fn value<T: DeserializeOwned>(json: &mut Splitter, what: &str) -> Result<T> {
    serde_json::from_str(&text(json.value()?)).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.split(" at line").next().unwrap_or_default();
        Stop::Bad(format!("bad {what} in DHAT's profile: {cause:.200}"))
    })
}
