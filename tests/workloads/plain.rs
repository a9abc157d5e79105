//! The workloads without the SDK: the baseline, and what the peers profile.

mod allocating;
mod timing;
mod turns;

fn main() {
    // glibc's allocator takes locks only once a program has had a second thread.
    if std::env::var_os("THREADED").is_some() {
        std::thread::spawn(|| {}).join().unwrap();
    }
    allocating::run_named(|name| match name {
        "zones" => timing::puffin_zones(),
        "spin" => timing::spin(),
        "spin-empty-handler" => timing::spin_with_empty_handler(),
        _ => panic!("no workload is called {name}"),
    });
}
