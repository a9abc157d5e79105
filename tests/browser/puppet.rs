//! A profiled program that the browser tests steer, one command a line on standard input:
//! `leak BYTES TAG`, `cache BYTES TAG`, `evict`, `churn BYTES TAG`, `flood BLOCKS TAG` and `pool BYTES TYPE`.
//! Each is answered with the block's address and the time just before it was allocated, in milliseconds since 1970.
//! With the argument `frames` it ends a frame 60 times a second, and with `tiny-stash` it soon loses snapshots
//! while there is no server.

use std::hint::black_box;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

static SCRIPTS: heapline::Pool = heapline::Pool::new("scripts");

#[inline(never)]
fn plant_leak(bytes: usize) -> usize {
    black_box(vec![0u8; bytes].leak()).as_ptr().addr()
}

#[inline(never)]
fn fill_cache(cache: &mut Vec<Vec<u8>>, bytes: usize) -> usize {
    let entry = black_box(vec![0u8; bytes]);
    let address = entry.as_ptr().addr();
    cache.push(entry);
    address
}

#[inline(never)]
fn flood(blocks: usize) -> usize {
    (0..blocks)
        .map(|_| black_box(Box::into_raw(Box::new(0u64))).addr())
        .fold(0, usize::max)
}

#[inline(never)]
fn churn(bytes: usize) -> usize {
    let scratch = black_box(vec![0u8; bytes]);
    scratch.as_ptr().addr()
}

/// Fills the cache of the crate that the SDK finds names with too.
#[inline(never)]
fn resolve_a_backtrace() -> usize {
    backtrace::Backtrace::new().frames().len()
}

/// Keeps the program's own plumbing out of the figures that the tests expect.
fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let _ignore = heapline::ignore();
    work()
}

fn end_frames() {
    loop {
        std::thread::sleep(Duration::from_micros(16_600));
        heapline::frame();
    }
}

fn main() {
    let mut cache = Vec::with_capacity(1024);
    let mut lines = std::io::stdin().lines();
    let given = |flag| std::env::args().any(|argument| argument == flag);
    if given("frames") {
        std::thread::spawn(end_frames);
    }
    let stash_bytes = if given("tiny-stash") {
        4 << 10
    } else {
        64 << 20
    };
    let _profiler = heapline::Profiler::builder()
        .stash_bytes(stash_bytes)
        .start();
    let mut script_address = 0;
    while let Some(Ok(line)) = unrecorded(|| lines.next()) {
        let mut words = line.splitn(3, ' ');
        let command = words.next().unwrap_or_default();
        let bytes = words
            .next()
            .map_or(0, |word| word.parse().expect("a number of bytes"));
        let name = words.next().unwrap_or_default();
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .expect("a time after 1970");
        heapline::tag!(name);
        let address = match command {
            "leak" => plant_leak(bytes),
            "cache" => fill_cache(&mut cache, bytes),
            "churn" => churn(bytes),
            "flood" => flood(bytes),
            "backtrace" => resolve_a_backtrace(),
            "evict" => {
                cache.clear();
                0
            }
            "pool" => {
                SCRIPTS.alloc_typed(script_address as u64, bytes as u64, name);
                script_address += bytes;
                script_address - bytes
            }
            _ => panic!("unknown command {command}"),
        };
        unrecorded(|| println!("{address} {}", now.as_secs_f64() * 1e3));
    }
}
