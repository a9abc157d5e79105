//! A measurement's stacks in words, with the user's code first.

use super::{Figure, Measurement};
use crate::{
    api::labels::ignore,
    hook::measure::{Figures, Outcome, addresses},
    stream::frames_at,
};
use heapline_proto::v1::SourceFrame;
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap, path::Path};

const SHOWN_STACKS: usize = 8;
const SHOWN_FRAMES: usize = 12;

pub(super) fn failure(stacks: &Outcome, figure: Figure, found: u64, limit: u64) -> String {
    let _ignore = ignore();
    let found = match figure {
        Figure::Allocations => format!("made {}", counted(found, "allocation")),
        Figure::AllocatedBytes => format!("allocated {}", counted(found, "byte")),
        Figure::PeakBytes => format!("held {} at its peak", counted(found, "byte")),
        Figure::KeptBytes => format!("kept {}", counted(found, "byte")),
    };
    let (limit, stacks) = (grouped(limit), ranked(stacks, figure));
    format!("the measured code {found}, and the limit is {limit}\n{stacks}")
}

pub(super) fn overview<T>(measured: &Measurement<T>) -> String {
    let _ignore = ignore();
    format!(
        "{} of {} in all, {} at the peak, {} kept\n{}",
        counted(measured.allocations, "allocation"),
        counted(measured.allocated_bytes, "byte"),
        grouped(measured.peak_bytes),
        grouped(measured.kept_bytes),
        ranked(&measured.stacks, Figure::Allocations)
    )
}

/// Stacks that differ only in frames which are not shown are one.
fn ranked(stacks: &Outcome, figure: Figure) -> String {
    let amount = |row: &Figures| match figure {
        Figure::Allocations | Figure::AllocatedBytes => [row.allocated_bytes, row.allocations],
        Figure::PeakBytes => row.at_peak,
        Figure::KeptBytes => row.live,
    };
    let (mut named, mut sums) = (FxHashMap::default(), BTreeMap::<String, [u64; 2]>::new());
    for (stack, row) in stacks.iter().filter(|(_, row)| amount(row)[1] > 0) {
        let addresses = addresses(*stack);
        for &address in &addresses {
            named.entry(address).or_insert_with(|| frames_at(address));
        }
        let frames = Vec::from_iter(addresses.iter().flat_map(|address| &named[address]));
        let sum = sums.entry(describe(&frames)).or_default();
        *sum = [0, 1].map(|part| sum[part] + amount(row)[part]);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, [bytes, blocks])| match figure {
        Figure::Allocations => Reverse([blocks, bytes]),
        _ => Reverse([bytes, blocks]),
    });
    let heading = |[bytes, blocks]: [u64; 2]| {
        let bytes = counted(bytes, "byte");
        match figure {
            Figure::Allocations => format!("{} of {bytes} in all", counted(blocks, "allocation")),
            _ => format!("{bytes} in {}", counted(blocks, "block")),
        }
    };
    let (shown, rest) = sums.split_at(sums.len().min(SHOWN_STACKS));
    let paragraph = |(stack, sum): &(String, _)| format!("\n{}{stack}\n", heading(*sum));
    let mut text = String::from_iter(shown.iter().map(paragraph));
    if !rest.is_empty() {
        let sum = heading([0, 1].map(|part| rest.iter().map(|(_, sum)| sum[part]).sum()));
        let others = counted(rest.len() as u64, "more stack");
        text += &format!("\n{sum}, from {others}\n");
    }
    text
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Author {
    User,
    /// Code without debug info: a dependency, unless the user's has none either.
    Unknown,
    Dependency,
    /// The standard library, the test harness and the system.
    Runtime,
    /// The way from a call of the allocator to the tally.
    Hook,
}

fn author(frame: &SourceFrame) -> Author {
    let file = frame.file.replace('\\', "/");
    let own_sources = Path::new(file!()).ancestors().nth(3);
    // In `<u8 as alloc::Fill>::fill` as in `alloc::fill`, the word before the first `::`.
    let krate = frame.function.split_once("::").map(|(before, _)| {
        let words = before.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.take(1).collect::<String>()
    });
    let has = |parts: &[&str]| parts.iter().any(|part| file.contains(part));
    match krate.as_deref() {
        Some("heapline" | "backtrace") => Author::Hook,
        _ if frame.function.contains("__rust_")
            || own_sources.is_some_and(|own| Path::new(&frame.file).starts_with(own)) =>
        {
            Author::Hook
        }
        _ if file.starts_with("/rustc/") || has(&["/rust/deps/", "/rustlib/src/"]) => {
            Author::Runtime
        }
        _ if has(&["/registry/src/", "/git/checkouts/", "/vendor/"]) => Author::Dependency,
        _ if file.ends_with(".rs") && !file.starts_with("library/") => Author::User,
        None | Some("std" | "core" | "alloc" | "hashbrown" | "test") => Author::Runtime,
        Some(_) => Author::Unknown,
    }
}

/// What follows a stack's figures: the call that left the user's code, and then that code, innermost first.
fn describe(frames: &[&SourceFrame]) -> String {
    let authors = Vec::from_iter(frames.iter().map(|frame| author(frame)));
    let Some(&nearest) = authors.iter().min() else {
        return "\n    (no names: the stack is unknown, or the program is stripped)".into();
    };
    let first = authors.iter().take_while(|&&it| it != nearest).count();
    let mut text = match first.checked_sub(1) {
        Some(callee) if authors[callee] != Author::Hook => {
            format!(", through {}", frames[callee].function)
        }
        _ => String::new(),
    };
    let here = std::env::current_dir().unwrap_or_default();
    let shown = frames.iter().zip(&authors).filter(|it| *it.1 == nearest);
    let mut shown = Vec::from_iter(shown.map(|(frame, _)| frame));
    // The harness calls each test through a closure.
    if matches!(shown[..], [.., test, caller] if caller.function.starts_with(&format!("{}::{{", test.function)))
    {
        shown.pop();
    }
    for frame in shown.iter().take(SHOWN_FRAMES) {
        text += &format!("\n    {}", frame.function);
        if frame.line != 0 {
            let file = Path::new(&frame.file);
            let file = file.strip_prefix(&here).unwrap_or(file);
            text += &format!(" at {}:{}", file.display(), frame.line);
        }
    }
    text + shown.get(SHOWN_FRAMES).map_or("", |_| "\n    ...")
}

fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", grouped(number))
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
