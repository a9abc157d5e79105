//! The heap dumps of jemalloc and gperftools: counts for stacks of addresses, and then the process's memory map.

mod counts;
mod map;

use super::Identify;
use super::builder::{Builder, Heap, ImportedFigures};
use super::input::{Input, Result, Stop, bad, excerpt, text};
use super::limits;
use counts::Counts;
use heapline_proto::v1::Figure;
use map::MemoryMap;

const JEMALLOC: &str = "heap_v2/";
const GPERFTOOLS: &str = "heap profile:";

/// Go's text and gperftools' profiles of growth begin like a heap dump, and name another kind after the `@`.
pub(super) fn recognises(head: &[u8]) -> bool {
    let mut lines = head.trim_ascii_start().split(|byte| b"\r\n".contains(byte));
    let line = text(lines.next().unwrap_or_default());
    let is_other = ["@ heap/", "@ growth", "@ fragmentation"]
        .iter()
        .any(|kind| line.contains(kind));
    line.starts_with(JEMALLOC) || line.starts_with(GPERFTOOLS) && !is_other
}

#[derive(Default)]
struct Dump {
    /// In jemalloc's form a stack's line comes first, and then its counts for all threads and for each.
    is_by_thread: bool,
    /// The mean bytes between samples; 0 if every block was counted.
    period: u64,
    total: Option<Counts>,
    /// Return addresses, innermost first.
    stacks: Vec<(Vec<u64>, Counts)>,
    uncounted: Option<Vec<u64>>,
    addresses: usize,
    map: Option<MemoryMap>,
}

pub(super) fn read(
    input: &mut Input,
    builder: &mut Builder,
    identify: Option<Identify>,
) -> Result<()> {
    let (mut dump, mut bytes, mut is_first) = (Dump::default(), Vec::new(), true);
    while let Some(ended) = input.next_line(&mut bytes)? {
        let line = text(bytes.trim_ascii());
        match &mut dump.map {
            _ if line.is_empty() => {}
            Some(map) => match map.add(&line) {
                Err(_) if !ended => input.cut = true,
                outcome => outcome?,
            },
            // It may have lost digits.
            None if !ended => {}
            None if std::mem::take(&mut is_first) => dump.header(&line)?,
            None => dump.line(&line)?,
        }
    }
    input.cut |= dump.map.is_none();
    dump.send(input.cut, builder, identify)
}

impl Dump {
    fn header(&mut self, line: &str) -> Result<()> {
        let kind = match line.strip_prefix(GPERFTOOLS) {
            Some(rest) => {
                let (total, kind) = Counts::parse(rest)?;
                self.total = Some(total);
                kind.trim_start_matches(['@', ' '])
            }
            None => {
                self.is_by_thread = true;
                line
            }
        };
        let period = kind
            .strip_prefix(JEMALLOC)
            .or(kind.strip_prefix("heapz_v2/"));
        self.period = match period.map(str::parse) {
            Some(Ok(period)) => period,
            None if kind == "heapprofile" => 0,
            _ => bad!(
                "expected heapprofile or heap_v2/ and a number, but found {:?}",
                excerpt(kind)
            ),
        };
        Ok(())
    }

    fn line(&mut self, line: &str) -> Result<()> {
        let (counts, addresses) = match (self.is_by_thread, line.split_once(':')) {
            (_, Some(("MAPPED_LIBRARIES", _))) if self.uncounted.is_none() => {
                self.map = Some(MemoryMap::default());
                return Ok(());
            }
            (true, Some(("t*", rest))) => match self.uncounted.take() {
                Some(addresses) => (Counts::parse(rest)?.0, addresses),
                None if self.total.is_none() => {
                    self.total = Some(Counts::parse(rest)?.0);
                    return Ok(());
                }
                None => bad!("these counts follow no stack"),
            },
            (true, _) if self.uncounted.is_some() => {
                bad!("the stack before this line has no counts")
            }
            // One thread's share.
            (true, Some((key, _)))
                if key.starts_with('t') && key[1..].bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                return Ok(());
            }
            (true, _) => {
                self.uncounted = Some(parse_stack(line)?);
                return Ok(());
            }
            (false, _) => {
                let (counts, rest) = Counts::parse(line)?;
                (counts, parse_stack(rest)?)
            }
        };
        self.addresses += 1 + addresses.len();
        if self.addresses > limits::HELD_ITEMS {
            bad!(
                "the stacks have more than {} frames, which is the limit",
                limits::HELD_ITEMS
            );
        }
        self.stacks.push((addresses, counts));
        Ok(())
    }

    fn send(self, is_cut: bool, builder: &mut Builder, identify: Option<Identify>) -> Result<()> {
        let total = match self.total {
            _ if is_cut && self.stacks.is_empty() => return Err(Stop::Cut),
            Some(total) => total,
            None => bad!("the dump has no line of totals"),
        };
        builder.run.producer = if self.is_by_thread {
            "jemalloc"
        } else {
            "gperftools"
        }
        .into();
        builder.run.heap_sample_bytes = if self.period > 1 { self.period } else { 0 };
        builder.has_only_totals();
        builder.lacks(&[Figure::Time, Figure::Peak]);
        // Without `prof_accum` jemalloc writes zeros, and tcmalloc's sampler repeats the live figures.
        let repeats_live = !self.is_by_thread && self.period > 0 && total.allocated == total.live;
        let has_allocations = !repeats_live && total.allocated.blocks >= total.live.blocks.max(1);
        if !has_allocations {
            builder.lacks(&[Figure::Allocations]);
        }

        let map = self.map.unwrap_or_default();
        let addresses = self.stacks.iter().flat_map(|stack| &stack.0).copied();
        let locations = map.locate(addresses, identify, builder)?;
        let (mut heap, mut rest) = (Heap::default(), total);
        let mut add = |site, counts: Counts| {
            let [live, allocated] =
                [counts.live, counts.allocated].map(|count| count.unsampled(self.period));
            let allocated = if has_allocations {
                allocated
            } else {
                Default::default()
            };
            let figures = ImportedFigures {
                allocations: allocated.blocks as u64,
                allocated_bytes: allocated.bytes as u64,
                live_blocks: live.blocks,
                live_bytes: live.bytes,
                ..ImportedFigures::default()
            };
            heap.add(site, figures)
        };
        for (addresses, counts) in &self.stacks {
            let own = addresses
                .iter()
                .take_while(|&&address| map.is_allocator(address))
                .count();
            let stack = addresses[own..].iter().map(|address| locations[address]);
            add(builder.tables.site_of(stack)?, *counts)?;
            rest = rest.minus(*counts);
        }
        // gperftools writes into a buffer of 1 MiB, and leaves out the smallest stacks if they do not fit.
        if self.period == 0 && !self.is_by_thread && rest != Counts::default() {
            let location = builder
                .tables
                .function("[stacks that are not in the dump]")?;
            add(builder.tables.site_of([location].into_iter())?, rest)?;
        }
        builder.snapshot(heap.cut())
    }
}

/// As in `@ 0x55602fb84174 0x55602fb84273`.
fn parse_stack(text: &str) -> Result<Vec<u64>> {
    let Some(addresses) = text.strip_prefix('@') else {
        bad!("expected @ and a stack, but found {:?}", excerpt(text));
    };
    let address =
        |word: &str| match u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16) {
            Ok(address) => Ok(address),
            Err(_) => bad!("expected an address, but found {:?}", excerpt(word)),
        };
    addresses.split_whitespace().map(address).collect()
}
