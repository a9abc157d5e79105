//! CPU samples in a trace: V8's profiles, and the generic `samples` with their `stackFrames`.

use super::event::{Event, Field};
use crate::formats::import::builder::{Builder, ImportedLane, Timeline, WHOLE_STACK};
use crate::formats::import::input::{Result, bad};
use crate::formats::import::limits;
use heapline_proto::v1::{SourceFrame, StackRoot};
use rustc_hash::FxHashMap;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct V8Profile<'a> {
    start_time: Field<'a>,
    cpu_profile: Option<Box<V8Profile<'a>>>,
    nodes: Vec<V8Node>,
    samples: Vec<u64>,
    time_deltas: Vec<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct V8Node {
    id: u64,
    parent: Option<u64>,
    children: Vec<u64>,
    call_frame: V8Frame,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct V8Frame {
    function_name: String,
    url: String,
    /// The line, counted from 0.
    line_number: Option<i32>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// `None` for V8's root, which is not a function.
    location: Option<u32>,
    parent: Option<u64>,
    stack: Option<u32>,
}

/// A call tree and the samples that point into it. Either may come first.
#[derive(Default)]
struct Profile {
    nodes: FxHashMap<u64, Node>,
    /// Node, time and weight; and the lane, unless it is the profile's.
    samples: Vec<(u64, i64, u64, Option<ImportedLane>)>,
    lane: Option<ImportedLane>,
    start: i64,
    elapsed: i64,
}

#[derive(Default)]
pub(super) struct SampleReader {
    /// By process and id.
    v8: FxHashMap<(String, String), Profile>,
    generic: Profile,
    /// The generic profile's node ids, which are text.
    frame_ids: FxHashMap<String, u64>,
    count: usize,
}

impl SampleReader {
    /// Takes a `Profile`, a `ProfileChunk` or an old, whole `CpuProfile`.
    pub fn v8(
        &mut self,
        event: &Event,
        time: i64,
        lane: impl FnOnce() -> ImportedLane,
        builder: &mut Builder,
    ) -> Result<()> {
        let id = if event.id.is_present() {
            event.id.text()
        } else {
            event.tid.text()
        };
        let profile = self
            .v8
            .entry((event.pid.text().into(), id.into()))
            .or_default();
        let data = event.args.member("data");
        let Some(mut outer) = (if data.is_present() {
            data.parse()
        } else {
            Some(V8Profile::default())
        }) else {
            builder.note("Parts of V8 profiles skipped that could not be read");
            return Ok(());
        };
        let inner = *outer.cpu_profile.take().unwrap_or_default();
        if profile.lane.is_none() || event.name.text() != "ProfileChunk" {
            profile.lane = Some(lane());
            profile.start = outer
                .start_time
                .nanoseconds()
                .or(inner.start_time.nanoseconds())
                .unwrap_or(time);
        }
        for node in inner.nodes {
            profile.add_v8_node(node, builder)?;
        }
        let mut deltas = outer.time_deltas.into_iter().chain(inner.time_deltas);
        self.count += inner.samples.len();
        for node in inner.samples {
            profile.elapsed = profile
                .elapsed
                .saturating_add((deltas.next().unwrap_or(0.0) * 1e3) as i64);
            profile.samples.push((node, profile.elapsed, 1, None));
        }
        self.check_count()
    }

    pub fn stack_frame(&mut self, id: &str, frame: &Event, builder: &mut Builder) -> Result<()> {
        let (id, parent) = (
            self.frame_id(id),
            frame
                .parent
                .is_present()
                .then(|| self.frame_id(&frame.parent.text())),
        );
        let location = Some(builder.tables.function(&frame.name.text())?);
        self.generic.nodes.insert(
            id,
            Node {
                location,
                parent,
                stack: None,
            },
        );
        Ok(())
    }

    pub fn sample(&mut self, sample: &Event, time: i64, lane: ImportedLane) -> Result<()> {
        let (node, weight) = (
            self.frame_id(&sample.sf.text()),
            sample.weight.number().unwrap_or(1.0),
        );
        self.generic
            .samples
            .push((node, time, weight.round() as u64, Some(lane)));
        self.count += 1;
        self.check_count()
    }

    pub fn finish(self, timeline: &mut Timeline, builder: &mut Builder) -> Result<()> {
        for mut profile in self.v8.into_values().chain([self.generic]) {
            for (node, time, weight, lane) in std::mem::take(&mut profile.samples) {
                let stack = profile.stack(node, builder)?;
                if let Some(lane) = lane.or(profile.lane) {
                    timeline.sample(lane, profile.start.saturating_add(time), stack, weight)?;
                }
            }
        }
        Ok(())
    }

    fn frame_id(&mut self, text: &str) -> u64 {
        let next = self.frame_ids.len() as u64;
        *self.frame_ids.entry(text.into()).or_insert(next)
    }

    fn check_count(&self) -> Result<()> {
        if self.count > limits::HELD_ITEMS {
            bad!(
                "there are more than {} samples, which is the limit",
                limits::HELD_ITEMS
            );
        }
        Ok(())
    }
}

impl Profile {
    fn add_v8_node(&mut self, node: V8Node, builder: &mut Builder) -> Result<()> {
        let V8Frame {
            function_name,
            url,
            line_number,
        } = node.call_frame;
        let location = if function_name == "(root)" {
            None
        } else {
            let function = if function_name.is_empty() {
                "(anonymous)".into()
            } else {
                function_name
            };
            let line = line_number
                .and_then(|line| u32::try_from(line).ok())
                .map_or(0, |line| line + 1);
            Some(builder.tables.location(
                0,
                0,
                vec![SourceFrame {
                    function,
                    file: url,
                    line,
                }],
            )?)
        };
        let own = self.nodes.entry(node.id).or_default();
        (own.location, own.parent) = (location, node.parent.or(own.parent));
        for child in node.children {
            self.nodes.entry(child).or_default().parent = Some(node.id);
        }
        Ok(())
    }

    fn stack(&mut self, leaf: u64, builder: &mut Builder) -> Result<u32> {
        if !self.nodes.contains_key(&leaf) {
            builder.note("CPU samples whose stack is not in the file");
            return Ok(StackRoot::UnwindFailed as u32);
        }
        let (mut unresolved, mut stack, mut next) = (Vec::new(), WHOLE_STACK, Some(leaf));
        while let Some(id) = next {
            let Some(node) = self.nodes.get(&id) else {
                stack = StackRoot::UnwindFailed as u32;
                break;
            };
            if let Some(known) = node.stack {
                stack = known;
                break;
            }
            if unresolved.len() == self.nodes.len() {
                bad!("a stack frame is its own ancestor");
            }
            unresolved.push((id, *node));
            next = node.parent;
        }
        for (id, node) in unresolved.into_iter().rev() {
            if let Some(location) = node.location {
                stack = builder.tables.stack(stack, location)?;
            }
            self.nodes.insert(
                id,
                Node {
                    stack: Some(stack),
                    ..node
                },
            );
        }
        Ok(stack)
    }
}
