//! A finished summary as the pages that a recording stores.

use heapline_proto::v1::{TimeSummary, TimeTotals};
use prost::Message;

/// An encoded summary, for the run's archive to keep.
#[derive(Clone)]
pub struct SummaryPage {
    pub key: u64,
    /// 0 for the finest. A page is of use for as long as those of higher levels are kept too.
    pub level: u32,
    pub bytes: Vec<u8>,
}

/// What each of a summary's pages holds, in the order of their keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Piece {
    Children,
    Rows,
    Series,
    Totals,
    /// With the waits.
    Samples,
}

pub const PAGES_PER_SUMMARY: usize = Piece::Samples as usize + 1;

pub(crate) fn split(mut summary: TimeSummary) -> impl Iterator<Item = SummaryPage> {
    starts_to_deltas(&mut summary);
    let TimeSummary {
        node,
        children,
        rows,
        series,
        totals,
    } = summary;
    let (node, mut totals) = (node.unwrap_or_default(), totals.unwrap_or_default());
    let samples = TimeTotals {
        samples: std::mem::take(&mut totals.samples),
        samples_dropped: std::mem::take(&mut totals.samples_dropped),
        waits: std::mem::take(&mut totals.waits),
        waits_dropped: std::mem::take(&mut totals.waits_dropped),
        ..Default::default()
    };
    let pieces: [_; PAGES_PER_SUMMARY] = [
        TimeSummary {
            children,
            ..Default::default()
        },
        TimeSummary {
            rows,
            ..Default::default()
        },
        TimeSummary {
            series,
            ..Default::default()
        },
        TimeSummary {
            totals: Some(totals),
            ..Default::default()
        },
        TimeSummary {
            totals: Some(samples),
            ..Default::default()
        },
    ];
    (0..).zip(pieces).map(move |(index, piece)| SummaryPage {
        key: node.key.wrapping_add(index),
        level: node.level,
        bytes: piece.encode_to_vec(),
    })
}

pub(crate) fn starts_to_deltas(summary: &mut TimeSummary) {
    for row in &mut summary.rows {
        let mut previous = 0;
        for span in &mut row.spans {
            span.start_ns = span
                .start_ns
                .wrapping_sub(std::mem::replace(&mut previous, span.start_ns));
        }
    }
}

pub(crate) fn starts_from_deltas(summary: &mut TimeSummary) {
    for row in &mut summary.rows {
        let mut start_ns = 0u64;
        for span in &mut row.spans {
            start_ns = start_ns.wrapping_add(span.start_ns);
            span.start_ns = start_ns;
        }
    }
}
