//! The workloads with the SDK, which is started unless `NOT_STARTED` is set.

mod allocating;
#[allow(dead_code, reason = "the peers' halves run in the plain program")]
mod timing;
mod turns;

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

fn main() {
    let _profiler = std::env::var_os("NOT_STARTED")
        .is_none()
        .then(heapline::start);
    allocating::run_named(|name| match name {
        "zones" => timing::time_zones(
            || {
                heapline::zone!("zone");
            },
            heapline::frame,
        ),
        "spin" => timing::spin(),
        _ => panic!("no workload is called {name}"),
    });
}
