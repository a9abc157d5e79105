//! One thread with known allocations.

use crate::{ALLOC, Scenario, block, leak};
use std::{
    alloc::{GlobalAlloc, Layout},
    hint::black_box,
    thread::sleep,
    time::Duration,
};

pub const SCENARIOS: &[Scenario] = &[
    ("known", known),
    ("layouts", layouts),
    ("ignored", ignored),
    ("idle", || sleep(Duration::from_millis(300))),
    ("replaced", replaced),
    ("libraries", libraries),
];

/// 1,114 allocations of 1,166,500 bytes; a peak of 1,010,000; 11 blocks of 10,800 bytes left.
fn known() {
    load_level();
    heapline::frame();
    spike();
    heapline::frame();
    scratch();
    let mut held = [const { Vec::new() }; 100];
    fill_cache(&mut held);
    heapline::frame();
    drop(held);
    grow();
    // A tail call would take this function off the stack.
    black_box(());
}

#[inline(never)]
fn load_level() {
    heapline::tag!("level");
    (0..10).for_each(|_| leak(1000));
}

#[inline(never)]
fn spike() {
    block(1_000_000);
}

#[inline(never)]
fn scratch() {
    (0..1000).for_each(|_| drop(block(100)));
}

#[inline(never)]
fn fill_cache(held: &mut [Vec<u8>]) {
    heapline::tag!(format_args!("cache {}", black_box(1)));
    held.fill_with(|| block(552));
}

#[inline(never)]
fn grow() {
    let mut growing = block(100);
    for size in [400, 800] {
        growing.reserve_exact(size);
        black_box(&mut growing);
    }
    std::mem::forget(growing);
}

#[inline(never)]
fn layouts() {
    for (size, align) in [(100, 64), (5000, 4096), (7, 1), (5 << 30, 8)] {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the layout is not empty, and the first bytes of a zeroed block may be read.
        unsafe {
            let zeroed = black_box(ALLOC.alloc_zeroed(layout));
            assert!(!zeroed.is_null() && zeroed.addr().is_multiple_of(align));
            assert_eq!(std::slice::from_raw_parts(zeroed, 7), [0; 7]);
        }
    }
}

fn ignored() {
    let (tracked, mut resized) = (block(111), block(222));
    {
        let _outer = heapline::ignore();
        drop(heapline::ignore());
        leak(1000);
        drop(tracked);
        resized.reserve_exact(5000);
    }
    leak(7);
    std::mem::forget(resized);
}

#[inline(never)]
fn replaced() {
    let mut current = block(64);
    for _ in 0..10 {
        heapline::frame();
        drop(current);
        current = block(64);
    }
    std::mem::forget(current);
}

/// Real libraries, whose stacks are deep and varied. It allocates the same on every run.
#[inline(never)]
pub fn libraries() {
    black_box(syn::parse_file(include_str!("stacks.rs")).unwrap());
    let record = r#"{"name": "a", "parts": [[1, 2, {"deep": ["x", {"deeper": [null, "y"]}]}], {}], "size": 3.5}"#;
    let document: serde_json::Value =
        serde_json::from_str(&format!("[{}]", [record; 200].join(","))).unwrap();
    std::mem::forget(black_box(
        serde_json::to_string_pretty(&document.clone()).unwrap(),
    ));
}
