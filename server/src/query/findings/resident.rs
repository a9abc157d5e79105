//! A resident set that grows without the heap, and the part of it that does.

use super::series::{Judged, Window};
use super::shape::Pace;
use super::{Examination, about_range};
use crate::model::Model;
use crate::model::program::{PoolId, SiteId};
use crate::model::time::Interval;
use crate::query::resident::{ORDER, items, label, memory_limit, part_bytes};
use crate::query::stacks::blamed_name;
use crate::words::{bytes, span};
use heapline_proto::v1::{
    Figure, Finding, FindingKind, ResidentItem, ResidentKind, ResidentReading, Severity,
};
use std::cmp::Reverse;
use std::iter::once;

/// The resident set moves by this much for reasons of the system's own.
const RESIDENT_BYTES: f64 = 4.0 * 1024.0 * 1024.0;
/// A further part is named if it gained this fraction of what the first did.
const NOTABLE_SHARE: i64 = 5;

impl Examination<'_> {
    pub(super) fn resident_growth(&self, window: &Window) -> Option<Finding> {
        let model = &self.run.model;
        let trends = window.trends.process.as_ref();
        let trends = trends.filter(|_| model.has(Figure::LiveBytes, PoolId::HEAP))?;
        let [resident, heap] = trends.each_ref().map(|trend| window.sum(once(trend)));
        let Judged { growth, range, .. } = resident.judge()?;
        // The pages of a heap that rose and fell again may well stay resident.
        let heap_top = heap.sampled(range).into_iter().max()? as f64;
        let heap_gain = heap_top - heap.low_at(range.start_ns);
        if growth.pace < Pace::Steady
            || growth.bytes < RESIDENT_BYTES
            || heap_gain > growth.bytes / 4.0
        {
            return None;
        }
        let mut evidence = vec![format!(
            "In {} it gained {}, and the heap at most {}.",
            span(range.length_ns()),
            bytes(growth.bytes as i64),
            bytes(heap_gain.max(0.0) as i64)
        )];
        let rate = bytes(growth.bytes_per_second as i64);
        let mut summary =
            format!("The resident set grows by {rate} a second while the heap stays flat.");
        let view = match growing_part(model, range) {
            Some((place, sentences)) => {
                summary += &format!(" The growth is in {place}.");
                evidence.extend(sentences);
                ("view", "resident")
            }
            None => {
                evidence.push("This run does not say what its resident set consists of.".into());
                ("metric", "growth-bytes")
            }
        };
        evidence.extend(time_left(model, range.end_ns));
        Some(Finding {
            severity: match growth.pace {
                Pace::Lasting => Severity::High,
                _ => Severity::Medium,
            }
            .into(),
            summary,
            evidence,
            bytes_per_second: Some(growth.bytes_per_second.round()),
            trend_bytes: resident.sampled(range),
            ..about_range(
                self.run,
                FindingKind::RssGrowth,
                "rss".into(),
                range,
                &[view],
            )
        })
    }
}

pub(super) fn time_left(model: &Model, time_ns: u64) -> Option<String> {
    let limit = memory_limit(model, time_ns)?;
    let left = span((limit.seconds_left? * 1e9) as u64);
    Some(format!(
        "At its present rate, the cgroup reaches its limit of {} in {left}.",
        bytes(limit.limit_bytes)
    ))
}

/// Where most of the growth is, and more about it.
fn growing_part(model: &Model, range: Interval) -> Option<(String, Vec<String>)> {
    let after = model.resident.at(range.end_ns)?;
    let before = model.resident.at(range.start_ns).or(model
        .resident
        .all()
        .first()
        .map(|first| &**first))?;
    let gain =
        |kind| part_bytes(after, kind).cast_signed() - part_bytes(before, kind).cast_signed();
    let mut kinds = Vec::from_iter(
        ORDER
            .into_iter()
            .filter(|&kind| kind != ResidentKind::Heapline),
    );
    kinds.sort_by_key(|&kind| Reverse(gain(kind)));
    let (kind, most) = Some((kinds[0], gain(kinds[0]))).filter(|&(_, most)| most > 0)?;
    let notable = kinds
        .into_iter()
        .take_while(|&kind| gain(kind) > most / NOTABLE_SHARE);
    let gains =
        Vec::from_iter(notable.map(|kind| format!("{} in \"{}\"", bytes(gain(kind)), label(kind))));
    let mut sentences = vec![format!("It gained {}.", gains.join(", and "))];

    let item = growing_item(model, [before, after], kind).filter(|&(_, gain)| gain > most / 2);
    let place = match (kind, item.map(|(item, _)| item)) {
        (
            _,
            Some(ResidentItem {
                label: function,
                site: Some(_),
                ..
            }),
        ) => format!("the {} of {function}", label(kind)),
        (_, Some(item)) => format!("{}: {}", label(kind), item.label),
        (ResidentKind::LiveHeap, _) => {
            "blocks that were allocated earlier, and are only now being filled".into()
        }
        (ResidentKind::AllocatorOverhead, _) => {
            "holes between live blocks: the heap is fragmenting".into()
        }
        (ResidentKind::AllocatorFree, _) => "free pages that the allocator keeps".into(),
        (ResidentKind::AllocatorUndivided, _) => {
            "the allocator's memory, not all of whose blocks are recorded".into()
        }
        (ResidentKind::Unexplained, _) => {
            "anonymous memory that no recorded call has mapped".into()
        }
        (kind, None) => label(kind).into(),
    };
    if let (ResidentKind::AllocatorOverhead, Some(&site), Some(&pinned)) =
        (kind, after.pin_site.first(), after.pin_page_bytes.first())
    {
        let function = blamed_name(model, SiteId(site));
        sentences.push(format!(
            "Blocks of {function} keep {} of nearly empty pages resident.",
            bytes(pinned)
        ));
    }
    Some((place, sentences))
}

/// The path or function that gained most within a part.
fn growing_item(
    model: &Model,
    [before, after]: [&ResidentReading; 2],
    kind: ResidentKind,
) -> Option<(ResidentItem, i64)> {
    let all = items(model, [after, before], kind, usize::MAX, false);
    let gain = |label: &str| {
        let same = all.iter().filter(|item| item.label == label);
        same.map(|item| item.bytes.cast_signed() - item.bytes_at_highest.cast_signed())
            .sum::<i64>()
    };
    all.iter()
        .map(|item| (item.clone(), gain(&item.label)))
        .max_by_key(|&(_, gain)| gain)
}
