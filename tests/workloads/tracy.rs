//! The workloads under Tracy, with 32 frames of each stack. No viewer connects, so events only queue up.

mod allocating;
mod turns;

use std::alloc::System;
use tracy_client::{Client, ProfiledAllocator};

#[global_allocator]
static ALLOC: ProfiledAllocator<System> = ProfiledAllocator::new(System, 32);

fn main() {
    let _client = Client::start();
    allocating::run_named(|name| panic!("no workload is called {name}"));
}
