//! The workloads without the SDK: the baseline, and what heaptrack profiles.

fn main() {
    // glibc's allocator takes locks only once a program has had a second thread.
    if std::env::var_os("THREADED").is_some() {
        std::thread::spawn(|| {}).join().unwrap();
    }
    work::run_named(|| {
        puffin::set_scopes_on(true);
        let zone = || {
            puffin::profile_scope!("zone");
        };
        work::timing::time_zones(zone, || puffin::GlobalProfiler::lock().new_frame())
    });
}
