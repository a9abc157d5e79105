//! The workloads under dhat.

#[global_allocator]
static ALLOC: dhat::Alloc = dhat::Alloc;

fn main() {
    // For testing, it writes no file.
    let _profiler = dhat::Profiler::builder()
        .testing()
        .trim_backtraces(None)
        .build();
    work::run_named(|| panic!("only puffin and Heapline time zones"));
}
