// The demo's game runs in this binary. Until it starts the profiler, this is the system allocator.
#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

fn main() -> std::process::ExitCode {
    heapline_server::main()
}
