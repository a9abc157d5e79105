//! Adds Python's frames to samples.
//!
//! They lie in the heap, of which the kernel copies nothing. So a thread of ours reads them as soon as a sample is
//! taken, mostly before the sampled thread runs again. Where that has gone on, the sample keeps only those of its native
//! frames that cannot have changed, so that it shows no call that never happened.

use super::{Observation, Place, Visit};
use crate::{
    guest::lock,
    interpreter::{Placed, PythonPlaces, interleave, python::RemotePython},
    platform::{
        inspect::{Memory, Process},
        perf::{self, Lookout, Ring, Sample},
        threads,
    },
    stack::Code,
};
use heapline_proto::v1::StackRoot;
use rustc_hash::FxHashMap;
use std::{
    io,
    ops::Range,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

/// A harvest waits this long for a sample's frames. Those that are read later are not the sample's.
const MAX_DELAY_NS: u64 = 40_000_000;
/// How soon the thread notices that sampling has ended.
const PATIENCE: Duration = Duration::from_millis(50);
const MAX_WAITING: usize = 4096;
/// How much of the native stack is kept, below the record of the innermost call of the interpreter's loop.
const WITNESS_WORDS: u64 = 96;
/// A return address, and the registers that a callee saves, among which the loop has its frame and its instruction.
const CALLEES_BYTES: u64 = 56;

struct Reading {
    /// Innermost first, and not empty.
    frames: Vec<Placed<Code>>,
    /// From the record downwards.
    witness: Vec<u64>,
}

#[derive(Default)]
struct Desk {
    /// By the thread and time of their samples.
    readings: FxHashMap<(u32, u64), Arc<Reading>>,
    new_functions: Vec<(u32, String, String)>,
    /// All samples until then have been dealt with.
    done_ns: u64,
}

pub(super) struct ScriptFrames {
    /// The reading thread ends when this is dropped.
    desk: Arc<Mutex<Desk>>,
    interpreter: Range<u64>,
    script: Vec<Placed<Place>>,
}

impl ScriptFrames {
    pub fn start(
        process: Process,
        places: &PythonPlaces,
        rings: Vec<Arc<Ring>>,
    ) -> io::Result<Self> {
        let python = RemotePython::new(places.clone(), Memory::of(process)?)
            .ok_or(io::ErrorKind::InvalidData)?;
        let desk = Arc::default();
        let weak = Arc::downgrade(&desk);
        threads::spawn("heapline-python", move || {
            read(process, python, Lookout::new(rings), &weak)
        })?;
        Ok(Self {
            desk,
            interpreter: places.code.clone(),
            script: Vec::new(),
        })
    }

    /// The time up to which samples can be merged now.
    pub fn ready_ns(&self) -> u64 {
        lock(&self.desk)
            .done_ns
            .max(perf::now_ns().saturating_sub(MAX_DELAY_NS))
    }

    /// Forgets what was read for samples that have been passed over.
    pub fn forget_until(&self, time_ns: u64) {
        lock(&self.desk)
            .readings
            .retain(|&(_, sampled_ns), _| sampled_ns > time_ns);
    }

    /// Merges the script's frames with the sample's `native` ones, innermost first; `None` if it has none.
    pub fn merge(
        &mut self,
        (sample, thread, time_ns): (&Sample<'_>, u32, u64),
        (root, native): (StackRoot, &[Placed<Place>]),
        merged: &mut Vec<Place>,
        visit: Visit<'_>,
    ) -> Option<StackRoot> {
        let (reading, functions) = {
            let mut desk = lock(&self.desk);
            (
                desk.readings.remove(&(thread, time_ns))?,
                std::mem::take(&mut desk.new_functions),
            )
        };
        for (number, name, file) in functions {
            visit(Observation::Function { number, name, file });
        }
        self.script.clear();
        self.script
            .extend(reading.frames.iter().map(|&Placed { frame, at }| Placed {
                frame: Place {
                    module: Place::SCRIPT,
                    return_address: frame.0,
                },
                at,
            }));
        let loop_at = |record: u64| {
            let index = native
                .windows(2)
                .position(|pair| (pair[0].at..pair[1].at).contains(&record))?;
            Some(index).filter(|&index| {
                self.interpreter
                    .contains(&native[index].frame.return_address)
            })
        };
        let record = reading.frames[0].at;
        let is_same_call = loop_at(record).is_some_and(|index| {
            let lowest = (native[index].at.saturating_sub(CALLEES_BYTES)).max(native[0].at);
            let addresses = (lowest..record)
                .rev()
                .filter(|address| address.is_multiple_of(8));
            addresses
                .zip(&reading.witness)
                .all(|(address, &word)| sample.read(address) == Some(word))
        });
        if is_same_call {
            return Some(interleave((root, native), &self.script, merged));
        }
        // A thread that was in no call of the loop has run no script.
        let outermost = reading
            .frames
            .iter()
            .rev()
            .find_map(|frame| loop_at(frame.at));
        let is_cut_inside =
            root != StackRoot::Whole || reading.frames.iter().any(|frame| frame.at == 0);
        match outermost {
            Some(index) => {
                self.script
                    .iter_mut()
                    .for_each(|frame| frame.at = native[index].at);
                Some(interleave((root, &native[index..]), &self.script, merged))
            }
            None => {
                is_cut_inside.then(|| interleave((StackRoot::TooDeep, &[]), &self.script, merged))
            }
        }
    }
}

fn read(
    process: Process,
    mut python: RemotePython,
    mut lookout: Lookout,
    desk: &Weak<Mutex<Desk>>,
) {
    let (id, mut sightings, mut woken_ns) = (process.id(), Vec::new(), 0);
    while lookout.wait(PATIENCE, &mut sightings)
        && let Some(desk) = desk.upgrade()
    {
        let now_ns = perf::now_ns();
        sightings.retain(|seen| {
            seen.process == id
                && now_ns.saturating_sub(seen.time_ns) < MAX_DELAY_NS
                && !process.is_sdk_thread(seen.thread)
        });
        sightings.sort_unstable_by_key(|seen| (seen.thread, seen.time_ns));
        let mut latest = None;
        for samples in sightings.chunk_by(|a, b| a.thread == b.thread) {
            let Some(frames) = python.frames_of(samples[0].thread) else {
                continue;
            };
            let below =
                (1..=WITNESS_WORDS).map(|words| (frames[0].at & !7).wrapping_sub(8 * words));
            let witness = below
                .map_while(|address| python.memory().word(address))
                .collect();
            let (reading, mut desk) = (Arc::new(Reading { frames, witness }), lock(&desk));
            desk.new_functions.extend(python.take_new_functions());
            for seen in samples {
                latest = latest.max(Some((seen.time_ns, seen.processor)));
                if desk.readings.len() < MAX_WAITING {
                    desk.readings
                        .insert((seen.thread, seen.time_ns), Arc::clone(&reading));
                }
            }
        }
        sightings.clear();
        lock(&desk).done_ns = std::mem::replace(&mut woken_ns, now_ns);
        if let Some((_, processor)) = latest {
            lookout.move_to(processor);
        }
    }
}
