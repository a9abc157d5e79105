//! What the resident set consists of.

mod limit;
mod parts;

pub(super) use limit::memory_limit;
pub(super) use parts::{ORDER, label, part_bytes};

use super::heap::site_row;
use super::range::{Range, missing_detail};
use super::stacks::blamed_name;
use crate::model::program::{NameId, SiteId};
use crate::model::{Model, Moment};
use crate::run::RunState;
use anyhow::{Context, Result};
use heapline_proto::columns::cell;
use heapline_proto::parts::Parts;
use heapline_proto::v1::{
    Resident, ResidentItem, ResidentKind, ResidentPart, ResidentPin, ResidentQuery,
    ResidentReading, Scope, SiteRow,
};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where the model has dropped readings, so much of a range's end is read again from the detail.
const REPLAYED_NS: u64 = 120_000_000_000;

pub fn resident(run: &RunState, scope: &Scope, query: &ResidentQuery) -> Result<Resident> {
    let (model, range) = (
        &run.model,
        Range::unfiltered(run, scope, "the resident set")?,
    );
    let readings = readings(run, &range)?;
    let (first, last) = readings
        .first()
        .zip(readings.last())
        .context("this run has no readings of its resident set")?;
    let inside = readings
        .iter()
        .filter(|reading| reading.time_ns >= range.from_ns);
    let highest = inside
        .min_by_key(|reading| Reverse(reading.total_bytes()))
        .unwrap_or(last);
    let history = history(&readings, query.points as usize);
    let limit = if query.limit == 0 {
        usize::MAX
    } else {
        query.limit as usize
    };

    let part = |kind: ResidentKind| ResidentPart {
        name: kind.into(),
        label: label(kind).into(),
        description: parts::description(kind).into(),
        bytes: part_bytes(last, kind),
        bytes_at_highest: part_bytes(highest, kind),
        growth_bytes: part_bytes(last, kind).cast_signed() - part_bytes(first, kind).cast_signed(),
        items: items(model, [last, highest], kind, limit, query.stacks),
        history_bytes: history
            .iter()
            .map(|reading| part_bytes(reading, kind))
            .collect(),
    };
    let is_shown = |&kind: &ResidentKind| {
        kind == ResidentKind::Unexplained
            || readings.iter().any(|reading| part_bytes(reading, kind) > 0)
    };
    let pin = |row: usize| ResidentPin {
        site: site(model, last.pin_site[row], query.stacks),
        pinned_bytes: cell(&last.pin_page_bytes, row),
        blocks: cell(&last.pin_blocks, row),
        live_bytes: cell(&last.pin_live_bytes, row),
    };
    Ok(Resident {
        time_ns: last.time_ns,
        total_bytes: last.total_bytes(),
        parts: ORDER.into_iter().filter(is_shown).map(part).collect(),
        highest_ns: highest.time_ns,
        highest_bytes: highest.total_bytes(),
        pins: (0..last.pin_site.len()).take(limit).map(pin).collect(),
        limit: memory_limit(model, range.to_ns),
        history_ns: history.iter().map(|reading| reading.time_ns).collect(),
    })
}

/// Those in the range, and the last before it. If there are none, the run's first.
fn readings(run: &RunState, range: &Range) -> Result<Vec<Arc<ResidentReading>>> {
    let kept = run.model.resident.all();
    let count_until = |time_ns| kept.partition_point(|reading| reading.time_ns <= time_ns);
    let (start, end) = (
        count_until(range.from_ns).saturating_sub(1),
        count_until(range.to_ns),
    );
    let mut readings = kept[start..end.max(kept.len().min(1))].to_vec();
    let from_ns = range.from_ns.max(range.to_ns.saturating_sub(REPLAYED_NS));
    if run.model.resident.is_thinned() && end < kept.len() && missing_detail(run, from_ns).is_none()
    {
        run.snapshots(from_ns..=range.to_ns, Parts::NONE, |snapshot| {
            readings.extend(snapshot.resident.clone().map(Arc::new));
        })?;
        readings.sort_by_key(|reading| reading.time_ns);
        readings.dedup_by_key(|reading| reading.time_ns);
    }
    Ok(readings)
}

/// At most so many of the readings: the highest of each few in a row, and the last.
fn history(readings: &[Arc<ResidentReading>], points: usize) -> Vec<&ResidentReading> {
    let Some((last, earlier)) = readings.split_last().filter(|_| points > 0) else {
        return Vec::new();
    };
    let groups = earlier.chunks(earlier.len().div_ceil((points - 1).max(1)).max(1));
    let highest =
        groups.filter_map(|group| group.iter().max_by_key(|reading| reading.total_bytes()));
    highest
        .take(points - 1)
        .chain([last])
        .map(|reading| &**reading)
        .collect()
}

/// A part's largest sites and names, each with what it has in a reading and in another.
pub(super) fn items(
    model: &Model,
    readings: [&ResidentReading; 2],
    kind: ResidentKind,
    limit: usize,
    with_stacks: bool,
) -> Vec<ResidentItem> {
    let mut by_ids = BTreeMap::<(u32, u32), [u64; 2]>::new();
    for (index, reading) in readings.into_iter().enumerate() {
        for row in parts::rows(reading, kind) {
            by_ids
                .entry((cell(&reading.site, row), cell(&reading.name, row)))
                .or_default()[index] += reading.bytes[row];
        }
    }
    by_ids.remove(&(0, 0));
    let mut rows = Vec::from_iter(by_ids);
    rows.sort_by_key(|&(_, [a, b])| Reverse(a.max(b)));
    let item = |((site_id, name), [bytes, bytes_at_highest]): ((u32, u32), [u64; 2])| {
        let site = site(model, site_id, with_stacks);
        let label = site
            .as_ref()
            .map_or(model.tables.name(NameId(name)), |site| &site.label)
            .to_owned();
        ResidentItem {
            label,
            bytes,
            site,
            bytes_at_highest,
        }
    };
    rows.into_iter().take(limit).map(item).collect()
}

fn site(model: &Model, id: u32, with_stack: bool) -> Option<SiteRow> {
    (id != 0).then(|| SiteRow {
        key: id.to_string(),
        label: blamed_name(model, SiteId(id)),
        sites: 1,
        ..site_row(model, SiteId(id), with_stack)
    })
}
