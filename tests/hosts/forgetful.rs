//! A program that starts the profiler, and lacks its allocator.

fn main() {
    let _profiler = heapline::start();
    std::mem::forget(std::hint::black_box(vec![1u8; 5000]));
    heapline::frame();
}
