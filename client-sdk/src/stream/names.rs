//! Names code from inside the process, for a server that does not have the program's files.

use crate::{own_code, platform::modules, tables};
use heapline_proto::v1::{SourceFrame, Symbol, Symbols};

pub(super) fn resolve(locations: &[u32], progressed: impl Fn()) -> Symbols {
    // Looking up other code could push out what the program has cached.
    clear_cache();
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
    clear_cache();
    symbols
}

/// The program may have filled the same cache, whose blocks would stay live if they were freed as ours.
fn clear_cache() {
    // The first use of the cache allocates, which must not count as the program's.
    backtrace::resolve(std::ptr::null_mut(), |_| {});
    own_code::outside_scope(backtrace::clear_symbol_cache);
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
