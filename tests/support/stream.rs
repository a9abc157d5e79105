//! Reads the SDK's dump files directly, for what the server's answers do not show.

use heapline_proto::{
    FIRST_STACK,
    columns::{cell, from_deltas},
    v1::{Module, Snapshot, Status, record::Kind},
    wire,
};
use std::{collections::BTreeMap, fs, path::Path};

/// The websocket messages in a dump.
pub fn messages_of(dump: &[u8]) -> Vec<&[u8]> {
    let mut rest = dump.strip_prefix(wire::DUMP_MAGIC).unwrap();
    let next = || {
        let (length, after) = rest.split_first_chunk()?;
        let message;
        (message, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
        Some(message)
    };
    std::iter::from_fn(next).collect()
}

#[derive(Default)]
pub struct Stream {
    pub snapshots: Vec<Snapshot>,
    pub status: Status,
    /// Each table is indexed by id, less the first id.
    pub modules: Vec<Module>,
    locations: Vec<(u32, u64)>,
    stacks: Vec<(u32, u32)>,
    sites: Vec<u32>,
}

impl Stream {
    pub fn read(path: &Path) -> Self {
        let mut stream = Self::default();
        for message in messages_of(&fs::read(path).unwrap()) {
            wire::unpack(message)
                .unwrap()
                .records
                .into_iter()
                .for_each(|record| stream.take(record.kind.unwrap()));
        }
        stream
    }

    fn take(&mut self, record: Kind) {
        match record {
            Kind::Tables(tables) => {
                self.modules.extend(tables.modules);
                let (locations, stacks) = (tables.locations.unwrap(), tables.stacks.unwrap());
                self.locations
                    .extend(locations.module.into_iter().zip(locations.address));
                let parents = (tables.first_stack..)
                    .zip(stacks.parent_distance)
                    .map(|(id, distance)| id - distance);
                self.stacks.extend(parents.zip(stacks.location));
                self.sites.extend(tables.sites.unwrap().stack);
            }
            Kind::Snapshot(snapshot) => self.snapshots.push(snapshot),
            Kind::Status(status) => self.status = status,
            _ => {}
        }
    }

    /// Allocations by how the stack ended and by the module and address of each caller, innermost first.
    pub fn allocations_by_callers(&self) -> BTreeMap<(u32, Vec<(u32, u64)>), u64> {
        let mut allocations = BTreeMap::new();
        for changes in self
            .snapshots
            .iter()
            .filter_map(|snapshot| snapshot.sites.as_ref())
        {
            for (row, site) in from_deltas(&changes.site_delta).enumerate() {
                let (mut stack, mut frames) = (self.sites[site as usize - 1], Vec::new());
                while let Some(index) = stack.checked_sub(FIRST_STACK) {
                    let (parent, location) = self.stacks[index as usize];
                    frames.push(self.locations[location as usize - 1]);
                    stack = parent;
                }
                *allocations.entry((stack, frames.split_off(1))).or_default() +=
                    cell(&changes.allocations, row);
            }
        }
        allocations
    }
}
