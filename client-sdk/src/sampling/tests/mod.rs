//! Real processes under the sampler. Names come from `nm`, and expected figures from what the programs do.

mod damaged;
mod inside;
mod outside;

use super::{Observation, Place, Sampler};
use heapline_proto::v1::{Module, StackRoot};
use std::{
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

/// Builds `subject.c`, without frame pointers unless `flags` ask for them.
fn compile(folder: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let (source, output) = (folder.join("subject.c"), folder.join(name));
    std::fs::write(&source, include_str!("subject.c")).unwrap();
    let status = Command::new("cc")
        .args(["-O1", "-fomit-frame-pointer", "-fno-builtin", "-pthread"])
        .args(flags)
        .args([&source, Path::new("-o"), &output])
        .status();
    assert!(status.unwrap().success());
    output
}

fn functions_in(path: &str) -> Vec<(Range<u64>, String)> {
    let listing = Command::new("nm")
        .args(["-S", path])
        .output()
        .unwrap()
        .stdout;
    let function = |line: &str| {
        let [start, len, _, name] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
        let [start, len] = [start, len].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        Some((start..start + len, name.to_owned()))
    };
    String::from_utf8(listing)
        .unwrap()
        .lines()
        .filter_map(function)
        .collect()
}

struct Stack {
    thread: u32,
    periods: u32,
    root: StackRoot,
    frames: Vec<Place>,
}

/// All that a sampler has handed over.
#[derive(Default)]
struct Seen {
    modules: Vec<Module>,
    stacks: Vec<Stack>,
    /// By thread, the stretches in which it was blocked.
    waits: HashMap<u32, Vec<Range<u64>>>,
    dropped: u64,
}

impl Seen {
    fn harvest(&mut self, sampler: &mut Sampler) {
        sampler.harvest(&mut |observation| match observation {
            Observation::Module(module) => self.modules.push(module),
            Observation::Stack {
                thread,
                periods,
                root,
                frames,
                ..
            } => {
                assert!(
                    frames
                        .iter()
                        .all(|place| place.module as usize <= self.modules.len())
                );
                let frames = frames.to_vec();
                self.stacks.push(Stack {
                    thread,
                    periods,
                    root,
                    frames,
                });
            }
            Observation::OffCpu {
                preempted: true, ..
            } => {}
            Observation::OffCpu {
                thread,
                start_ns,
                length_ns,
                ..
            } => {
                self.waits
                    .entry(thread)
                    .or_default()
                    .push(start_ns..start_ns + length_ns);
            }
            Observation::Function { name, .. } => panic!("no Python has run {name}"),
            Observation::Fault { .. } | Observation::Followed(_) => {}
            Observation::Dropped(count) => self.dropped += count,
        });
    }

    fn harvest_until(&mut self, sampler: &mut Sampler, mut is_done: impl FnMut(&Self) -> bool) {
        let began = Instant::now();
        while !is_done(self) {
            assert!(
                began.elapsed() < Duration::from_secs(60),
                "{:?}",
                sampler.notes()
            );
            std::thread::sleep(sampler.patience().min(Duration::from_millis(10)));
            self.harvest(sampler);
        }
        self.harvest(sampler);
    }

    fn waited(&self, thread: u32) -> Duration {
        let waits = self.waits.get(&thread).into_iter().flatten();
        Duration::from_nanos(waits.map(|wait| wait.end - wait.start).sum())
    }

    /// Each stack's root, and the names of those of its functions that were built in `folder`, outermost first.
    fn named(&self, folder: &Path) -> Vec<(StackRoot, String)> {
        let modules: HashMap<_, _> = ((1..).zip(&self.modules))
            .filter(|(_, module)| Path::new(&module.path).starts_with(folder))
            .map(|(number, module)| (number, (module.load_bias, functions_in(&module.path))))
            .collect();
        let name = |place: &Place| {
            let (bias, functions) = modules.get(&place.module)?;
            let address = place.return_address - 1 - bias;
            let function = functions.iter().find(|(range, _)| range.contains(&address));
            function.map(|(_, name)| name.as_str())
        };
        let names = |stack: &Stack| {
            stack
                .frames
                .iter()
                .filter_map(name)
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.stacks
            .iter()
            .map(|stack| (stack.root, names(stack)))
            .collect()
    }
}
