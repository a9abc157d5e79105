//! Massif's snapshots of the live bytes. Some have a tree of them, whose children are callers.
//!
//! Massif takes no snapshot at the exit, so its last one says nothing of leaks.

use super::frames::Frames;
use crate::formats::import::builder::{Builder, Heap};
use crate::formats::import::input::{Input, Result, Stop, bad, excerpt, text};
use crate::formats::import::limits;
use heapline_proto::v1::{self, BlindSpotKind, Figure};

/// Massif's own limit is 200.
const MAX_DEPTH: usize = 1024;

#[derive(Clone, Default)]
struct Snapshot {
    time: i64,
    bytes: i64,
    /// Bytes by site, if it has a tree.
    sites: Option<Vec<(u32, i64)>>,
}

/// A node whose children are being read.
struct Open {
    location: Option<u32>,
    children: u64,
    /// What they have yet to account for.
    bytes: i64,
}

#[derive(Default)]
struct Reader {
    is_in_ms: bool,
    /// Massif marks a peak at the first free, if not before.
    has_freed: bool,
    whole: Vec<Snapshot>,
    current: Option<Snapshot>,
    path: Vec<Open>,
    frames: Frames,
    held: usize,
}

pub(in crate::formats::import) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    let (mut reader, mut bytes) = (Reader::default(), Vec::new());
    while let Some(ended) = input.next_line(&mut bytes)? {
        let line = text(bytes.trim_ascii());
        // A whole last line ends a snapshot.
        if ended || line.ends_with(')') || line.ends_with("empty") {
            reader.line(&line, builder)?;
        } else {
            input.cut |= !line.is_empty();
        }
    }
    input.cut |= reader.current.is_some();
    reader.send(builder)
}

impl Reader {
    fn line(&mut self, line: &str, builder: &mut Builder) -> Result<()> {
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        self.held += 1;
        if self.held > limits::HELD_ITEMS {
            bad!(
                "there are more than {} lines, which is the limit",
                limits::HELD_ITEMS
            );
        }
        let Some(snapshot) = &mut self.current else {
            match line.split_once(':') {
                _ if line.starts_with("snapshot=") => self.current = Some(Snapshot::default()),
                _ if !self.whole.is_empty() => {
                    bad!("expected a snapshot, but found {:?}", excerpt(line))
                }
                Some(("cmd", command)) => builder.ran(command),
                Some(("time_unit", unit)) => self.is_in_ms = unit.trim() == "ms",
                // Massif's options, or more of a command that has line breaks.
                _ => {}
            }
            return Ok(());
        };
        if snapshot.sites.is_some() {
            return self.node(line, builder);
        }
        match line.split_once('=') {
            Some(("time", time)) => snapshot.time = number(time)?,
            Some(("mem_heap_B", bytes)) => snapshot.bytes = number(bytes)?,
            Some(("mem_heap_extra_B" | "mem_stacks_B", bytes)) => _ = number(bytes)?,
            Some(("heap_tree", "empty")) => self.whole.extend(self.current.take()),
            Some(("heap_tree", kind @ ("detailed" | "peak"))) => {
                self.has_freed |= kind == "peak";
                snapshot.sites = Some(Vec::new());
            }
            _ => bad!(
                "expected a figure of a snapshot, but found {:?}",
                excerpt(line)
            ),
        }
        Ok(())
    }

    /// As in `n1: 2000000 0x1091EE: parse (level.c:5)`, which has one child.
    fn node(&mut self, line: &str, builder: &mut Builder) -> Result<()> {
        let parts = line
            .strip_prefix('n')
            .and_then(|line| line.split_once(": "));
        let parts = parts.and_then(|(children, rest)| Some((children, rest.split_once(' ')?)));
        let (
            Some((children, (bytes, description))),
            Some(Snapshot {
                bytes: total,
                sites: Some(sites),
                ..
            }),
        ) = (parts, &mut self.current)
        else {
            bad!(
                "expected a node of the heap's tree, but found {:?}",
                excerpt(line)
            );
        };
        let (children, bytes) = (number(children)? as u64, number(bytes)?);
        let location = match self.path.last_mut() {
            None if bytes != *total => {
                bad!("the tree holds {bytes} bytes, but its snapshot has {total}")
            }
            None => None,
            Some(parent) if bytes > parent.bytes => {
                bad!("the callers hold more bytes than the function that they call")
            }
            Some(parent) => {
                (parent.children, parent.bytes) = (parent.children - 1, parent.bytes - bytes);
                match description.starts_with("in ") {
                    true => Some(builder.tables.function("[below Massif's threshold]")?),
                    false => self.frames.location(description, builder)?,
                }
            }
        };
        if self.path.len() == MAX_DEPTH {
            bad!("the tree is more than {MAX_DEPTH} deep, which is the limit");
        }
        self.path.push(Open {
            location,
            children,
            bytes,
        });
        while let Some(&Open {
            children: 0, bytes, ..
        }) = self.path.last()
        {
            if bytes > 0 {
                let stack = self.path.iter().filter_map(|node| node.location);
                sites.push((builder.tables.site_of(stack)?, bytes));
            }
            self.path.pop();
        }
        if self.path.is_empty() {
            self.whole.extend(self.current.take());
        }
        Ok(())
    }

    /// Gives the largest snapshot a tree if it lacks one, unless another is as near as Massif's own peak need be.
    fn keep_the_peak(&mut self, builder: &mut Builder) -> Result<()> {
        let Some(at) = (0..self.whole.len()).max_by_key(|&at| self.whole[at].bytes) else {
            return Err(Stop::Cut);
        };
        let detailed = |snapshot: &&Snapshot| snapshot.sites.is_some();
        let known = self
            .whole
            .iter()
            .filter(detailed)
            .map(|snapshot| snapshot.bytes)
            .max();
        let slack = if self.has_freed {
            known.unwrap_or(0) / 100
        } else {
            0
        };
        if known.is_some_and(|known| self.whole[at].bytes - known <= slack) {
            return Ok(());
        }
        // In a heap that only grew, all that an earlier tree had is still there.
        let earlier = self.whole[..at]
            .iter()
            .rfind(detailed)
            .filter(|_| !self.has_freed);
        let Snapshot { bytes, sites, .. } = earlier.cloned().unwrap_or_default();
        let location = builder
            .tables
            .function("[no stacks in Massif's snapshot]")?;
        let rest = (
            builder.tables.site_of([location].into_iter())?,
            self.whole[at].bytes - bytes,
        );
        self.whole[at].sites = Some(sites.into_iter().flatten().chain([rest]).collect());
        builder.warn(
            "Massif kept no stacks at the peak. To get them, record with --detailed-freq=1.".into(),
        );
        Ok(())
    }

    fn send(mut self, builder: &mut Builder) -> Result<()> {
        self.keep_the_peak(builder)?;
        builder.run.producer = "Massif".into();
        builder.has_only_totals();
        builder.lacks(&[Figure::Allocations, Figure::LiveBlocks]);
        let mut heap = Heap::default();
        let detailed = self
            .whole
            .into_iter()
            .filter(|snapshot| snapshot.sites.is_some());
        if !self.is_in_ms {
            builder.lacks(&[Figure::Time, Figure::Live]);
            builder.warn(
                "This is the heap at its peak. For its history, record with --time-unit=ms.".into(),
            );
            let peak = detailed.max_by_key(|snapshot| snapshot.bytes);
            heap.hold(peak.and_then(|peak| peak.sites).unwrap_or_default())?;
            return builder.snapshot(heap.cut());
        }
        builder.misses(
            BlindSpotKind::EarlyEnd,
            "Massif takes no snapshot at the exit, so what is live at the end here need not have leaked.",
        )?;
        for Snapshot { time, sites, .. } in detailed {
            let Some(time_ns) = time.checked_mul(1_000_000) else {
                bad!("a snapshot's time is out of range");
            };
            heap.hold(sites.unwrap_or_default())?;
            builder.snapshot(v1::Snapshot {
                end_ns: time_ns as u64,
                ..heap.cut()
            })?;
        }
        Ok(())
    }
}

fn number(text: &str) -> Result<i64> {
    match text.trim().parse() {
        Ok(number @ 0..) => Ok(number),
        _ => bad!("expected a whole number, but found {:?}", excerpt(text)),
    }
}
