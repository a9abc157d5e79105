//! Frames far slower than usual.

use super::explanation::{Explanation, explain_frame, is_slow, scan_pause_ns};
use super::{about_range, milliseconds};
use crate::model::time::Interval;
use crate::query::stacks::describe;
use crate::run::RunState;
use crate::words::{counted, span};
use anyhow::Result;
use heapline_proto::v1::{Finding, FindingKind, FrameCost, FrameStatistics, Severity};

/// How many of the slowest frames are counted, and how many of those are looked into.
pub(super) const LISTED: u32 = 100;
const EXAMINED: usize = 6;
/// Frames that a busy machine slowed do not count among those, up to this many.
const EXCUSED: usize = 10;
const LEAST_FRAMES: u64 = 20;

/// Whether the profiler's own pause is what made a frame slow.
fn is_our_doing(duration_ns: u64, paused_ns: u64, usual_ns: u64) -> bool {
    let own_ns = duration_ns.saturating_sub(paused_ns);
    paused_ns > 0 && (!is_slow(own_ns, usual_ns) || paused_ns >= own_ns - usual_ns)
}

fn times_of(frame: &FrameCost) -> Interval {
    Interval::new(
        frame.start_ns,
        frame.start_ns.saturating_add(frame.duration_ns),
    )
}

pub(super) fn slow_frames(run: &RunState, frames: &FrameStatistics) -> Result<Vec<Finding>> {
    // The first frame holds the program's start.
    let stands_out =
        |frame: &&FrameCost| frame.index > 0 && is_slow(frame.duration_ns, frames.median_ns);
    let slow: Vec<&FrameCost> = frames
        .slowest
        .iter()
        .filter(stands_out)
        .filter(|_| frames.count >= LEAST_FRAMES)
        .filter(|frame| {
            !is_our_doing(
                frame.duration_ns,
                scan_pause_ns(run, times_of(frame)),
                frames.median_ns,
            )
        })
        .collect();
    let mut found: Vec<(Finding, Vec<u64>)> = Vec::new();
    let mut examined = 0;
    for frame in slow.iter().take(EXAMINED + EXCUSED) {
        if examined == EXAMINED {
            break;
        }
        let range = times_of(frame);
        let why = explain_frame(run, range, frames.median_ns)?;
        if !is_slow(frame.duration_ns, why.usual_ns)
            || is_our_doing(frame.duration_ns, why.paused_ns, why.usual_ns)
        {
            continue;
        }
        examined += usize::from(!why.preempted);
        let key = format!("slow-frame:{}", why.cause);
        match found.iter_mut().find(|(finding, _)| finding.key == key) {
            Some((_, others)) => others.push(frame.index),
            None => found.push((
                describe_frame(run, frame.index, range, key, why),
                Vec::new(),
            )),
        }
    }
    let finish = |(mut finding, mut others): (Finding, Vec<u64>)| {
        others.sort_unstable();
        let list = others
            .iter()
            .map(u64::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        match others.len() {
            0 => {}
            1 => finding
                .evidence
                .push(format!("Frame {list} was slow in the same way.")),
            _ => finding
                .evidence
                .push(format!("Frames {list} were slow in the same way.")),
        }
        if slow.len() > EXAMINED {
            let at_least = if frames
                .slowest
                .last()
                .is_some_and(|frame| stands_out(&frame))
            {
                "At least "
            } else {
                ""
            };
            let all = counted(frames.count as i64, "frame");
            finding.evidence.push(format!(
                "{at_least}{} of {all} took over three times as long as usual.",
                slow.len()
            ));
        }
        finding
    };
    Ok(found.into_iter().map(finish).collect())
}

fn describe_frame(
    run: &RunState,
    index: u64,
    range: Interval,
    key: String,
    why: Explanation,
) -> Finding {
    let (took, usual) = (span(range.length_ns()), span(why.usual_ns));
    let margin_ns = range.length_ns() / 2;
    let zoom = milliseconds(Interval::new(
        range.start_ns.saturating_sub(margin_ns),
        range.end_ns.saturating_add(margin_ns),
    ));
    let view = [
        (
            "view",
            if run.time().capture().has_lanes {
                "timeline"
            } else {
                ""
            },
        ),
        ("zoom", &zoom),
    ];
    let code = why
        .code
        .map(|frame| describe(&run.model, &frame))
        .unwrap_or_default();
    let (ender_thread, ender) = why.ender.unwrap_or_default();
    Finding {
        ender_thread,
        ender_function: ender
            .map_or_else(String::new, |frame| describe(&run.model, &frame).function),
        severity: if why.preempted {
            Severity::Low
        } else {
            Severity::Medium
        }
        .into(),
        summary: format!(
            "Frame {index} took {took} instead of the usual {usual}{}.",
            why.cause
        ),
        evidence: why.differences,
        function: code.function,
        short_name: code.short_name,
        file: code.file,
        line: code.line,
        frame: Some(index),
        usual_frame_ns: Some(why.usual_ns),
        zone: why.zone,
        ..about_range(run, FindingKind::SlowFrame, key, range, &view)
    }
}
