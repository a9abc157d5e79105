//! The workloads with the SDK, which is started unless `NOT_STARTED` is set.

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

fn main() {
    let _profiler = std::env::var_os("NOT_STARTED")
        .is_none()
        .then(heapline::start);
    work::run_named(|| {
        let zone = || {
            heapline::zone!("zone");
        };
        work::timing::time_zones(zone, heapline::frame)
    });
}
