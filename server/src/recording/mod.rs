//! Makes other recordings of a run: saved as one file, clipped to a range, thinned to save room, or summed with those
//! of its process tree.

mod clip;
mod merge;
mod save;
mod thin;

pub use merge::{merge, tree_times};

use crate::model::Model;
use heapline_proto::v1::{SourceFrame, Symbol};

/// What the run knows of a location, as a stream would say it.
fn symbol(Model { code, .. }: &Model, location: u32) -> Symbol {
    let frames = if code.is_named(location) {
        code.frames_at(location)
    } else {
        &[]
    };
    let frames = frames.iter().map(|frame| SourceFrame {
        function: code.function(frame.function).name.to_string(),
        file: code.file(frame).into(),
        line: frame.line,
    });
    Symbol {
        location,
        frames: frames.collect(),
    }
}
