//! Chrome's Trace Event JSON, as its many producers really write it.

mod cpuprofile;
mod event;
mod pairs;
mod samples;
mod threads;
mod trace;

use super::builder::Builder;
use super::input::{Input, Result, Stop, bad, text};
use super::json::Splitter;
use cpuprofile::CpuProfile;
use event::Event;
use trace::Trace;

/// Folded stacks can start with `[unknown]` or `{main}`, so the second character counts too.
pub(super) fn recognises(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    let is_json = matches!(
        (marks.next(), marks.next()),
        (Some(b'['), Some(b'{' | b']' | b',') | None) | (Some(b'{'), Some(b'"' | b'}') | None)
    );
    // A pprof profile starts with a line feed's byte, but has a control character soon after.
    is_json && !head.iter().take(4).any(|&byte| byte < b'\t')
}

pub(super) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    let mut trace = Trace::new(builder);
    let outcome = document(&mut Splitter::new(input), &mut trace);
    input.allow_cut(outcome)?;
    match trace.has_events() {
        true => trace.finish(),
        false if input.cut => Err(Stop::Cut),
        false => bad!("this JSON holds no Chrome trace events"),
    }
}

fn document(json: &mut Splitter, trace: &mut Trace) -> Result<()> {
    if json.peek()? == b'[' {
        array(json, |event| trace.event(event))?;
    } else {
        let mut profile = CpuProfile::default();
        json.object(|key, json| match key {
            "traceEvents" => array(json, |event| trace.event(event)),
            "samples" if json.peek()? == b'[' => json.array(|json| match json.peek()? {
                b'0'..=b'9' => profile.add_sample(&text(json.value()?)),
                _ => trace.sample(&Event::parse(&text(json.value()?))?),
            }),
            "nodes" | "startTime" | "timeDeltas" => {
                profile.set(key, text(json.value()?).into());
                Ok(())
            }
            "stackFrames" if json.peek()? == b'{' => {
                json.object(|id, json| trace.stack_frame(id, &Event::parse(&text(json.value()?))?))
            }
            "baseTimeNanoseconds" | "beginningOfTime" => {
                let value = text(json.value()?);
                let base_ns = if key == "beginningOfTime" {
                    event::nanoseconds(&value)
                } else {
                    value.trim().parse().ok()
                };
                trace.base_unix_ns = base_ns;
                Ok(())
            }
            _ => json.skip(),
        })?;
        if let Some(event) = profile.into_event() {
            trace.event(&Event::parse(&event)?)?;
        }
    }
    match json.peek() {
        Ok(_) => bad!("more follows the end of the trace; open each trace from a file of its own"),
        Err(Stop::Cut) => Ok(()),
        Err(other) => Err(other),
    }
}

fn array(json: &mut Splitter, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
    json.array(|json| visit(&Event::parse(&text(json.value()?))?))
}
