//! The parts of pprof's `profile.proto` that we read and write. Strings are indexes into the string table.

use prost::Message;

/// Begins a note, and so a profile's comment, that gives a reason why the heap is partial.
pub(super) const PARTIAL_HEAP: &str = "The heap is partial. ";

/// pprof hides these and what they call. Otherwise the allocator would get all the blame. None may call the
/// program's code, as `__rust_try` does.
pub(super) const ALLOCATOR_FRAMES: &str = "<?(alloc::alloc::|alloc::raw_vec::).*|(__rustc::)?__(rust|rdl|rg)_(alloc|alloc_zeroed|realloc)";

/// The field numbers of `Profile`, which is read and written one field at a time.
pub(crate) mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    pub const DROP_FRAMES: u32 = 7;
    pub const KEEP_FRAMES: u32 = 8;
    pub const TIME_NS: u32 = 9;
    pub const DURATION_NS: u32 = 10;
    pub const PERIOD_TYPE: u32 = 11;
    pub const PERIOD: u32 = 12;
    pub const COMMENT: u32 = 13;
    pub const DEFAULT_SAMPLE_TYPE: u32 = 14;
}

/// A heap profile's sample types and units, in their usual order.
pub(crate) const HEAP_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// The keys of the labels that carry a site's thread, tag, type and zone.
pub(crate) const SITE_LABELS: [&str; 4] = ["thread", "tag", "type", "zone"];

#[derive(Clone, Copy, Message)]
pub(crate) struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(Message)]
pub(crate) struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    pub locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub(crate) struct Label {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    /// 0 in a numeric label.
    #[prost(uint64, tag = "2")]
    pub text: u64,
}

#[derive(Message)]
pub(crate) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "5")]
    pub file: u64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_files: bool,
    #[prost(bool, tag = "9")]
    pub has_lines: bool,
    #[prost(bool, tag = "10")]
    pub has_inlined_frames: bool,
}

#[derive(Message)]
pub(crate) struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
}

#[derive(Message)]
pub(crate) struct Line {
    #[prost(uint64, tag = "1")]
    pub function: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
}

#[derive(Message)]
pub(crate) struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "3")]
    pub system_name: u64,
    #[prost(uint64, tag = "4")]
    pub file: u64,
}
