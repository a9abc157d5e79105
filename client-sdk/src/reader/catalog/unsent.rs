//! Turns the rows that a listener does not have yet into messages.

use super::Catalog;
use crate::{guest::lock, ledger::Labels, stack::Code};
use heapline_proto::{
    FIRST_STACK,
    columns::sparse,
    v1::{Locations, Sites, Stacks, Symbol, Symbols, Tables, record::Kind},
};
use std::{ops::Range, sync::Mutex};

/// The most rows in one message, which keeps it small and the lock short.
const MAX_ROWS: usize = 16_384;

/// How much of each table one listener has: modules, names, locations, stacks, zones and sites. A row only
/// refers to earlier rows and earlier tables.
#[derive(Default)]
pub(in crate::reader) struct Unsent([usize; 6]);

impl Unsent {
    /// Messages with all rows that exist now, and the names that came with them. Those added meanwhile are left for the next call.
    pub fn catch_up(&mut self, catalog: &Mutex<Catalog>) -> impl Iterator<Item = Kind> {
        let rows = lock(catalog);
        let ends = [
            rows.modules.len(),
            rows.names.len(),
            rows.stacks.locations.len(),
            rows.stacks.nodes.len(),
            rows.zones.len(),
            rows.sites.len(),
        ];
        drop(rows);
        std::iter::from_fn(move || {
            let mut room = MAX_ROWS;
            let spans: [_; 6] = std::array::from_fn(|table| {
                let start = self.0[table];
                self.0[table] = ends[table].min(start + room);
                room -= self.0[table] - start;
                start..self.0[table]
            });
            (room < MAX_ROWS).then(|| {
                let rows = lock(catalog);
                let names = name(&rows, spans[2].clone());
                [Kind::Tables(encode(&rows, spans))]
                    .into_iter()
                    .chain(names)
            })
        })
        .flatten()
    }
}

fn name(rows: &Catalog, locations: Range<usize>) -> Option<Kind> {
    let symbol = |index: usize| {
        Some(Symbol {
            location: index as u32 + 1,
            frames: vec![rows.frame_of(rows.stacks.locations[index])?],
        })
    };
    let symbols: Vec<_> = locations.filter_map(symbol).collect();
    (!symbols.is_empty()).then(|| {
        Kind::Symbols(Symbols {
            symbols,
            warnings: Vec::new(),
        })
    })
}

fn encode(
    rows: &Catalog,
    [modules, names, locations, stacks, zones, sites]: [Range<usize>; 6],
) -> Tables {
    let first = |span: &Range<usize>| span.start as u32 + 1;
    let first_stack = stacks.start as u32 + FIRST_STACK;
    let inside_call = |&code: &Code| {
        let bias = rows.module_of(code).map_or(0, |module| module.load_bias);
        (
            u32::from(code.unloadable_module()),
            code.address().wrapping_sub(bias).wrapping_sub(1),
        )
    };
    let (module, address) = rows.stacks.locations[locations.clone()]
        .iter()
        .map(inside_call)
        .unzip();
    let (location, parent_distance) = rows.stacks.nodes[stacks]
        .iter()
        .zip(first_stack..)
        .map(|(node, id)| (node.location, id - node.parent))
        .unzip();
    let site_rows = &rows.sites[sites.clone()];
    let label = |pick: fn(&Labels) -> u32| sparse(site_rows.iter().map(|(_, labels)| pick(labels)));
    Tables {
        first_module: first(&modules),
        modules: rows.modules[modules].to_vec(),
        first_name: first(&names),
        names: rows.names[names]
            .iter()
            .map(|name| name.to_string())
            .collect(),
        first_location: first(&locations),
        locations: Some(Locations { module, address }),
        first_stack,
        stacks: Some(Stacks {
            location,
            parent_distance,
        }),
        first_zone: first(&zones),
        zones: rows.zones[zones].to_vec(),
        first_site: first(&sites),
        sites: Some(Sites {
            stack: site_rows.iter().map(|&(stack, _)| stack).collect(),
            pool: label(|labels| labels.pool),
            type_name: label(|labels| labels.type_name),
            tag: label(|labels| labels.tag),
            thread_name: label(|labels| labels.thread_name),
            zone: label(|labels| labels.zone),
        }),
    }
}
