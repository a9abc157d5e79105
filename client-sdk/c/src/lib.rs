//! `libheapline`: the functions of `heapline.h`, and hooks for the C library's allocator.
//!
//! One library serves a program that links it and a program that it is preloaded into. In the second case
//! it starts by itself.
// All of this crate is a boundary with C. What each function expects is in the header or in the C standard.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod api;
#[cfg(hooks)]
mod linux;

/// Sends the SDK's allocations to its own heap. Code here allocates only before a run or under `own_code`.
#[global_allocator]
static ALLOC: sdk::Allocator = sdk::Allocator::system();
