//! Names code from inside the process, for a server that does not have the program's files.

use crate::{own_code, platform::modules, tables};
use heapline_proto::v1::{SourceFrame, Symbol, Symbols};

pub(super) fn resolve(locations: &[u32], progressed: impl Fn()) -> Symbols {
    // The program may have filled the same cache, whose blocks would stay live if we were the ones to free them.
    own_code::outside_scope(backtrace::clear_symbol_cache);
    let symbols = locations.iter().map(|&location| {
        progressed();
        Symbol {
            location,
            frames: frames_at(location).unwrap_or_default(),
        }
    });
    let symbols = Symbols {
        symbols: symbols.collect(),
        ..Symbols::default()
    };
    // The parsed debug information can be far larger than all else that we hold.
    own_code::outside_scope(backtrace::clear_symbol_cache);
    symbols
}

fn frames_at(location: u32) -> Option<Vec<SourceFrame>> {
    let (module, offset) = modules::locate(tables::code_of(location)?);
    let return_address = offset.wrapping_add(modules::bias_if_unchanged(module)?);
    let mut frames = Vec::new();
    backtrace::resolve(
        std::ptr::without_provenance_mut(return_address as usize),
        |symbol| {
            frames.extend(symbol.name().map(|name| {
                SourceFrame {
                    function: format!("{name:#}"),
                    file: symbol
                        .filename()
                        .map(|file| file.display().to_string())
                        .unwrap_or_default(),
                    line: symbol.lineno().unwrap_or(0),
                }
            }));
        },
    );
    Some(frames)
}
