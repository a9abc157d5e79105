//! The workloads under dhat.

mod allocating;
mod turns;

#[global_allocator]
static ALLOC: dhat::Alloc = dhat::Alloc;

fn main() {
    // For testing, it writes no file.
    let _profiler = dhat::Profiler::builder()
        .testing()
        .trim_backtraces(None)
        .build();
    allocating::run_named(|name| panic!("no workload is called {name}"));
}
