use mimalloc::MiMalloc;

// The demo's game runs in this binary. Until it starts the profiler, this is mimalloc alone. With glibc's
// allocator, a busy server spent a quarter of its time on its many small blocks.
#[global_allocator]
static ALLOC: heapline::Allocator<MiMalloc> = heapline::Allocator::new(MiMalloc);

fn main() -> std::process::ExitCode {
    heapline_server::cli::main()
}
