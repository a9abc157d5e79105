//! The workloads under Tracy, with 32 frames of each stack. No viewer connects, so events only queue up.

use std::alloc::System;
use tracy_client::{Client, ProfiledAllocator};

#[global_allocator]
static ALLOC: ProfiledAllocator<System> = ProfiledAllocator::new(System, 32);

fn main() {
    let _client = Client::start();
    work::run_named(|| panic!("only puffin and Heapline time zones"));
}
