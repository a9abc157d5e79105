//! Other people's libraries, each doing its usual job on a seeded input.

pub mod formats;
mod inputs;
pub mod maps;
pub mod numbers;
pub mod text;
pub mod web;
