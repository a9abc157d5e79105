//! The schema shared by Heapline's SDK, server, recordings and dashboard.
//!
//! The `.proto` files beside this crate's source are the reference, and they only grow. The Rust items here are for
//! Heapline's own packages, and may change in any release.
//!
//! prost reads and writes all but the long columns. `benches/codecs` sets each path written here beside prost's.

mod blind_spot;
pub mod columns;
pub mod decode;
mod encode;
mod ending;
#[cfg(feature = "server")]
mod json;
mod language;
mod nesting;
#[cfg(feature = "server")]
pub mod parts;
pub mod secrets;
pub mod spread;
#[cfg(feature = "server")]
pub mod stored;
#[cfg(feature = "server")]
pub mod varints;
pub mod wire;

pub use language::Language;

/// Messages of the `heapline.v1` package.
#[allow(clippy::large_enum_variant, clippy::doc_lazy_continuation)]
pub mod v1;

/// The schema of recordings as an encoded `FileDescriptorSet`.
#[cfg(feature = "server")]
pub const RECORDING_SCHEMA: &[u8] = include_bytes!("v1/recording.bin");

/// The id of the first real stack; those below are [`v1::StackRoot`] values.
pub const FIRST_STACK: u32 = 4;

/// The pool id of the program's heap.
pub const HEAP_POOL: u32 = 0;

/// The most pools that a run may have, the heap included.
pub const MAX_POOLS: usize = 1024;

/// After a span's name, these name the gauges that tell how many such spans are open, and how long each lasted.
pub const OPEN_SPANS_SUFFIX: &str = ": open spans";
pub const SPAN_LATENCY_SUFFIX: &str = ": latency in ms";

/// With these bounds, gprofng's size buckets are sums of ours.
const DECIMAL_BOUNDS: [u64; 5] = [10 << 20, 100 << 20, 10 << 30, 100 << 30, 10 << 40];

/// The inclusive upper bound of the size bucket that holds `size`.
pub fn size_bucket(size: u64) -> u64 {
    let power = lifetime_bucket(size);
    DECIMAL_BOUNDS
        .into_iter()
        .find(|bound| (size..power).contains(bound))
        .unwrap_or(power)
}

/// The inclusive upper bound of the lifetime bucket that holds `nanoseconds`.
#[inline]
pub fn lifetime_bucket(nanoseconds: u64) -> u64 {
    nanoseconds.checked_next_power_of_two().unwrap_or(u64::MAX)
}

/// How many blocks of `size` bytes a recorded one stands for, given [`v1::RunInfo::heap_sample_bytes`].
#[inline]
pub fn blocks_per_sample(sample_bytes: u64, size: u64) -> u64 {
    let size = size.max(1);
    if size >= sample_bytes {
        return 1;
    }
    // The 3/5 keeps it above the inverse of the chance that a sampling point hits the block.
    (5 * u128::from(sample_bytes) + 3 * u128::from(size)).div_ceil(5 * u128::from(size)) as u64
}

impl From<v1::record::Kind> for v1::Record {
    fn from(kind: v1::record::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_buckets_include_their_bound() {
        let sizes = [
            0,
            1,
            1024,
            1025,
            8 << 20,
            (8 << 20) + 1,
            10 << 20,
            (10 << 20) + 1,
        ];
        let bounds = [1, 1, 1024, 2048, 8 << 20, 10 << 20, 10 << 20, 16 << 20];
        assert_eq!(sizes.map(size_bucket), bounds);
    }
}
