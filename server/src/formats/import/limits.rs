//! What an import refuses. docs/formats.md lists these.

/// A file once decompressed. Long heaptrack recordings reach several gigabytes.
pub(super) const FILE_BYTES: u64 = 64 << 30;
/// A pprof profile once decompressed. It is indexed in memory.
pub(super) const PPROF_BYTES: u64 = 1 << 30;
/// One line, protobuf field, hxtelemetry message or run of blanks.
pub(super) const ITEM_BYTES: usize = 16 << 20;
/// One Chrome event, which may hold a whole CPU profile or a screenshot.
pub(super) const EVENT_BYTES: usize = 256 << 20;
/// The longest name, path or message.
pub(super) const STRING_BYTES: usize = 1 << 20;
/// Arrays and objects inside one another.
pub(super) const NESTING: usize = 120;
/// Rows in each table: names, locations, stacks, sites and zone descriptors.
pub(super) const TABLE_ROWS: usize = 16 << 20;
/// Zones, samples, instants and values that must be held for sorting, and live hxtelemetry objects.
pub(super) const HELD_ITEMS: usize = 64 << 20;
