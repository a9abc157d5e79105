//! A service on mimalloc, with the sampled heap that suits production.
//!
//! `cargo build -p heapline --example mimalloc && heapline run -- target/debug/examples/mimalloc`

use heapline::{Allocator, HeapMode, Profiler};
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOC: Allocator<MiMalloc> = Allocator::new(MiMalloc);

fn main() {
    let _profiler = Profiler::builder().heap(HeapMode::Sampled).start();
    for _ in 0..200_000 {
        remember_request();
    }
}

#[inline(never)]
fn remember_request() {
    std::hint::black_box(Vec::<u8>::with_capacity(1000)).leak();
}
