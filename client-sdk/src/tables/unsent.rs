//! Turns the rows that a reader does not have yet into messages.

use super::{Labels, ROWS};
use crate::{guest::lock, platform::modules};
use heapline_proto::{
    FIRST_STACK,
    columns::sparse,
    v1::{Locations, Sites, Stacks, Tables},
};
use std::ops::Range;

/// The most rows in one message, which keeps it small and the lock short.
const MAX_ROWS: usize = 16_384;

/// How much of each table one reader has: modules, names, locations, stacks, zones and sites. A row only
/// refers to earlier rows and earlier tables.
#[derive(Default)]
pub(crate) struct Unsent([usize; 6]);

impl Unsent {
    /// Messages with all rows that exist now. Those added meanwhile are left for the next call.
    pub fn catch_up(&mut self) -> impl Iterator<Item = Tables> {
        let rows = lock(&ROWS);
        let (locations, stacks) = (rows.stacks.locations.len(), rows.stacks.nodes.len());
        let ends = [
            modules::count() as usize,
            rows.names.len(),
            locations,
            stacks,
            rows.zones.len(),
            rows.sites.len(),
        ];
        drop(rows);
        std::iter::from_fn(move || {
            let mut room = MAX_ROWS;
            let spans = std::array::from_fn(|table| {
                let start = self.0[table];
                self.0[table] = ends[table].min(start + room);
                room -= self.0[table] - start;
                start..self.0[table]
            });
            (room < MAX_ROWS).then(|| encode(spans))
        })
    }
}

fn encode([module_span, names, locations, stacks, zones, sites]: [Range<usize>; 6]) -> Tables {
    let first = |span: &Range<usize>| span.start as u32 + 1;
    let first_stack = stacks.start as u32 + FIRST_STACK;
    let described = module_span
        .clone()
        .map(|index| modules::describe(index as u32 + 1))
        .collect();
    let rows = lock(&ROWS);
    let (module, address) = rows.stacks.locations[locations.clone()]
        .iter()
        .map(|&code| modules::locate(code))
        .map(|(module, return_address)| (module, return_address.wrapping_sub(1)))
        .unzip();
    let (location, parent_distance) = rows.stacks.nodes[stacks]
        .iter()
        .zip(first_stack..)
        .map(|(node, id)| (node.location, id - node.parent))
        .unzip();
    let site_rows = &rows.sites[sites.clone()];
    let label = |pick: fn(&Labels) -> u32| sparse(site_rows.iter().map(|(_, labels)| pick(labels)));
    Tables {
        first_module: first(&module_span),
        modules: described,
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
