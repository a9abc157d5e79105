//! The files whose code another process has loaded, and the stack of a thread that has been stopped there.

use super::{Image, Process, Symbols};
use crate::platform::linux::{cpu::Registers, perf::now_ns, unwind::walk};
use crate::stack::MAX_DEPTH;
use heapline_proto::v1::Module;
use std::ops::Range;

/// One executable mapping of a file.
pub struct LoadedCode {
    /// Where it is mapped.
    pub range: Range<u64>,
    /// The file's inode, by which it can be told from one that has taken its path.
    #[cfg(feature = "__launcher")]
    pub inode: u64,
    image: Image,
}

impl LoadedCode {
    /// All that the process has, by address; `None` once it has ended.
    pub fn of(process: u32) -> Option<Vec<Self>> {
        let process = Process::Other(process);
        let mappings = process.code()?.into_iter();
        let loaded = mappings
            .filter(|mapping| mapping.may_have_image())
            .filter_map(|mapping| {
                let image = Image::from_file(process, &mapping, now_ns())
                    .or_else(|| Image::from_memory(process, &mapping))?;
                Some(Self {
                    range: mapping.range,
                    #[cfg(feature = "__launcher")]
                    inode: mapping.inode,
                    image,
                })
            });
        Some(loaded.collect())
    }

    /// What identifies the file, and its bias.
    pub fn module(&self) -> &Module {
        &self.image.module
    }

    /// The addresses of the file's variables in the process.
    pub(crate) fn variables(&self) -> impl Iterator<Item = Range<u64>> {
        let bias = self.module().load_bias;
        (self.image.segments.writable())
            .map(move |it| it.start.wrapping_add(bias)..it.end.wrapping_add(bias))
    }

    pub(crate) fn thread_local_bytes(&self) -> u64 {
        self.image.segments.thread_local_bytes()
    }

    /// `None` if the file is gone.
    pub(crate) fn symbols(&self) -> Option<Symbols<'_>> {
        Symbols::all(self.image.file()?)
    }

    pub(crate) fn dynamic_symbols(&self) -> Option<Symbols<'_>> {
        Symbols::dynamic(self.image.file()?)
    }

    /// The return address and the stack pointer of each frame of a thread with this `rip`, `rsp` and `rbp`, innermost
    /// first, as far as they can be found, and whether that is to the end. `read` gives a word of the stack.
    pub fn frames(
        all: &mut [Self],
        [ip, sp, bp]: [u64; 3],
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> (Vec<(u64, u64)>, bool) {
        let leaf = Registers::interrupted(ip, sp, bp, Default::default());
        let mut is_whole = false;
        let frames = std::iter::successors(Some(leaf), |&frame| {
            let call = frame.pc.wrapping_sub(1);
            let Self { image, .. } = all.iter_mut().find(|code| code.range.contains(&call))?;
            match image.rule_at(frame.pc)? {
                rule if rule.is_outermost() => {
                    is_whole = true;
                    None
                }
                rule if rule.is_regular() => walk::step(rule.after_pops(), frame, &mut read),
                _ => image.step(frame, &mut read),
            }
        });
        let frames = frames
            .take(MAX_DEPTH)
            .map(|frame| (frame.pc, frame.sp))
            .collect();
        (frames, is_whole)
    }
}
