//! The workloads without the SDK: the baseline, and what the peers profile.

mod allocating;
mod timing;
mod turns;

fn main() {
    allocating::run_named(|name| match name {
        "zones" => timing::puffin_zones(),
        "spin" => timing::spin(),
        "spin-empty-handler" => timing::spin_with_empty_handler(),
        _ => panic!("no workload is called {name}"),
    });
}
