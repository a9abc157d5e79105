//! What the easy_profiler importer and exporter must agree on.

/// Starts a file, and in version 2.1 also ends its threads and its bookmarks.
pub(crate) const MAGIC: [u8; 4] = *b"ysaE";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Event = 0,
    Block = 1,
    Value = 2,
}

/// Two of the data types of a value.
pub(crate) const DOUBLE: u8 = 11;
pub(crate) const TEXT: u8 = 12;

/// What a block gets when the program names no colour, as 0xAARRGGBB.
pub(crate) const DEFAULT_COLOUR: u32 = 0xffff_ecb3;

/// The thread on which an export writes a block for each frame, and the counters.
pub(crate) const FRAME_THREAD: &str = "Heapline frames";

/// The track whose instants are a capture's bookmarks.
pub(crate) const BOOKMARK_TRACK: &str = "Bookmarks";

/// An export's values have one of these for a source file, since the format knows only plain values: a counter's sum
/// for a frame; a gauge's value from before the file; and the count, sum, least and most of the values that the
/// gauge in the next record was given.
pub(crate) const SUM_FILE: &str = "Heapline counter";
pub(crate) const HELD_FILE: &str = "Heapline gauge, set earlier";
pub(crate) const GIVEN_FILE: &str = "Heapline gauge, all values";
