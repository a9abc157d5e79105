//! Names code from inside the process, for a server that does not have the program's files.

use crate::{guest::lock, own_code, platform::modules, reader::Story};
use heapline_proto::v1::{SourceFrame, Symbol, Symbols};
use rustc_hash::FxHashMap;

pub(super) fn resolve(locations: &[u32], story: &Story, progressed: impl Fn()) -> Symbols {
    // Looking up other code could push out what the program has cached.
    clear_cache();
    let mut unchanged = FxHashMap::default();
    let symbols = locations.iter().map(|&location| {
        progressed();
        let found = lock(&story.catalog)
            .locate(location)
            .map(|(address, module)| (address, module.cloned()));
        let address = found.filter(|(address, module)| {
            module.as_ref().is_none_or(|module| {
                let key = (
                    module.path.clone(),
                    module.build_id.clone(),
                    module.load_bias,
                    module.file_modified_unix_ns,
                );
                *unchanged
                    .entry(key)
                    .or_insert_with(|| modules::is_unchanged(module, *address))
            })
        });
        Symbol {
            location,
            frames: address.map_or_else(Vec::new, |(address, _)| frames_at(address)),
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

pub(crate) fn frames_at(return_address: u64) -> Vec<SourceFrame> {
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
    frames
}
