//! The run's append-only tables, indexed by id.

use super::{NameId, PoolId, SiteId, StackId, Table};
use crate::model::CopyOnWrite;
use crate::model::check::{self, BadRecord};
use heapline_proto::FIRST_STACK;
use heapline_proto::columns::cell;
use heapline_proto::v1::{self, Module, ZoneDescriptor};

const MAX_NAMES: usize = 1 << 22;
const MAX_MODULES: usize = 1 << 16;
const MAX_LOCATIONS: usize = 1 << 24;
const MAX_STACKS: usize = 1 << 25;
const MAX_ZONES: usize = 1 << 22;
const MAX_SITES: usize = 1 << 22;
const MAX_DEPTH: u16 = 1 << 14;

#[derive(Clone, Copy, Default)]
pub struct Location {
    pub module: u32,
    pub address: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub location: u32,
    /// Always a lower id.
    pub parent: StackId,
}

#[derive(Clone, Copy, Default)]
pub struct Site {
    pub stack: StackId,
    pub pool: PoolId,
    pub type_name: NameId,
    pub tag: NameId,
    pub thread: NameId,
    /// A descriptor's id.
    pub zone: u32,
}

/// The rows below each table's first real id are blank.
#[derive(Clone)]
pub struct Tables {
    pub names: CopyOnWrite<Table<NameId, String>>,
    pub modules: CopyOnWrite<Vec<Module>>,
    pub locations: CopyOnWrite<Vec<Location>>,
    pub stacks: CopyOnWrite<Table<StackId, Stack>>,
    pub zones: CopyOnWrite<Vec<ZoneDescriptor>>,
    pub sites: CopyOnWrite<Table<SiteId, Site>>,
    depths: CopyOnWrite<Table<StackId, u16>>,
    has_pools: bool,
}

/// The length of each table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Lengths([usize; 6]);

impl Default for Lengths {
    fn default() -> Self {
        Self([1, 1, 1, FIRST_STACK as usize, 1, 1])
    }
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            names: Table::from(vec![String::new()]).into(),
            modules: vec![Module::default()].into(),
            locations: vec![Location::default()].into(),
            stacks: Table::from(vec![Stack::default(); FIRST_STACK as usize]).into(),
            zones: vec![ZoneDescriptor::default()].into(),
            sites: Table::from(vec![Site::default()]).into(),
            depths: Table::from(vec![0; FIRST_STACK as usize]).into(),
            has_pools: false,
        }
    }
}

impl Tables {
    pub fn name(&self, id: NameId) -> &str {
        self.names.get(id).map_or("", String::as_str)
    }

    pub fn zone_name(&self, zone: u32) -> &str {
        self.name(self.zone_name_id(zone))
    }

    pub fn zone_name_id(&self, zone: u32) -> NameId {
        NameId(self.zones.get(zone as usize).map_or(0, |zone| zone.name))
    }

    /// Whether any site is outside the heap.
    pub fn has_pools(&self) -> bool {
        self.has_pools
    }

    /// Reads no row in the usual run, which has only the heap.
    pub fn pool_of(&self, site: SiteId) -> PoolId {
        if self.has_pools {
            self.sites[site].pool
        } else {
            PoolId::HEAP
        }
    }

    /// A stack's locations, innermost first.
    pub fn locations_of(&self, mut stack: StackId) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let row = self.stacks.get(stack).filter(|_| !stack.is_root())?;
            stack = row.parent;
            Some(row.location)
        })
    }

    /// The `StackRoot` value that a stack ends in.
    pub fn root_of(&self, mut stack: StackId) -> StackId {
        while !stack.is_root() {
            stack = self.stacks[stack].parent;
        }
        stack
    }

    pub(crate) fn lengths(&self) -> Lengths {
        let Self {
            names,
            modules,
            locations,
            stacks,
            zones,
            sites,
            ..
        } = self;
        Lengths([
            names.len(),
            modules.len(),
            locations.len(),
            stacks.len(),
            zones.len(),
            sites.len(),
        ])
    }

    /// Adds all the new rows, or none.
    pub(crate) fn extend(&mut self, new: &v1::Tables) -> Result<(), BadRecord> {
        let Lengths([names, modules, locations, stacks, zones, sites]) = self.lengths();
        self.append(new).inspect_err(|_| {
            self.names.truncate(names);
            self.modules.truncate(modules);
            self.locations.truncate(locations);
            self.stacks.truncate(stacks);
            self.depths.truncate(stacks);
            self.zones.truncate(zones);
            self.sites.truncate(sites);
        })
    }

    fn append(&mut self, new: &v1::Tables) -> Result<(), BadRecord> {
        let rows = unseen(
            "names",
            new.first_name,
            new.names.len(),
            self.names.len(),
            MAX_NAMES,
        )?;
        for row in rows {
            self.names.push(new.names[row].clone());
        }
        let names = self.names.len();
        let name = |id| check::defined("name", id, names).map(|()| NameId(id));

        let rows = unseen(
            "modules",
            new.first_module,
            new.modules.len(),
            self.modules.len(),
            MAX_MODULES,
        )?;
        rows.for_each(|row| self.modules.push(new.modules[row].clone()));

        if let Some(v1::Locations { module, address }) = &new.locations {
            let count = check::rows("locations", &[module.len(), address.len()])?;
            for row in unseen(
                "locations",
                new.first_location,
                count,
                self.locations.len(),
                MAX_LOCATIONS,
            )? {
                check::defined("module", cell(module, row), self.modules.len())?;
                self.locations.push(Location {
                    module: cell(module, row),
                    address: cell(address, row),
                });
            }
        }
        if let Some(stacks) = &new.stacks {
            self.append_stacks(new.first_stack, stacks)?;
        }
        for zone in &new.zones[unseen(
            "zones",
            new.first_zone,
            new.zones.len(),
            self.zones.len(),
            MAX_ZONES,
        )?] {
            name(zone.name).and(name(zone.file))?;
            self.zones.push(*zone);
        }
        if let Some(v1::Sites {
            stack,
            pool,
            type_name,
            tag,
            thread_name,
            zone,
        }) = &new.sites
        {
            let count = check::rows(
                "sites",
                &[stack, pool, type_name, tag, thread_name, zone].map(Vec::len),
            )?;
            for row in unseen("sites", new.first_site, count, self.sites.len(), MAX_SITES)? {
                check::defined("stack", cell(stack, row), self.stacks.len())?;
                check::defined("zone", cell(zone, row), self.zones.len())?;
                self.has_pools |= PoolId(cell(pool, row)) != PoolId::HEAP;
                self.sites.push(Site {
                    stack: StackId(cell(stack, row)),
                    pool: PoolId(name(cell(pool, row))?.0),
                    type_name: name(cell(type_name, row))?,
                    tag: name(cell(tag, row))?,
                    thread: name(cell(thread_name, row))?,
                    zone: cell(zone, row),
                });
            }
        }
        Ok(())
    }

    fn append_stacks(&mut self, first: u32, stacks: &v1::Stacks) -> Result<(), BadRecord> {
        let count = check::rows(
            "stacks",
            &[stacks.location.len(), stacks.parent_distance.len()],
        )?;
        for row in unseen("stacks", first, count, self.stacks.len(), MAX_STACKS)? {
            let (id, location) = (self.stacks.len() as u32, cell(&stacks.location, row));
            check::defined("location", location, self.locations.len())?;
            let parent = id.wrapping_sub(cell(&stacks.parent_distance, row));
            check::defined("stack", parent, self.stacks.len())?;
            let parent = StackId(parent);
            if self.depths[parent] == MAX_DEPTH {
                return Err(BadRecord::Limit("frames in a stack", MAX_DEPTH.into()));
            }
            let depth = self.depths[parent] + 1;
            self.depths.push(depth);
            self.stacks.push(Stack { location, parent });
        }
        Ok(())
    }

    /// The rows added since the tables had these lengths.
    pub(crate) fn since(&self, lengths: Lengths) -> v1::Tables {
        use heapline_proto::columns::sparse;
        let Lengths([names, modules, locations, stacks, zones, sites]) = lengths;
        let (new_locations, new_stacks) =
            (&self.locations[locations..], &self.stacks.rows()[stacks..]);
        let column = |field: fn(&Site) -> u32| self.sites.rows()[sites..].iter().map(field);
        v1::Tables {
            first_name: names as u32,
            names: self.names.rows()[names..].to_vec(),
            first_module: modules as u32,
            modules: self.modules[modules..].to_vec(),
            first_location: locations as u32,
            locations: Some(v1::Locations {
                module: new_locations
                    .iter()
                    .map(|location| location.module)
                    .collect(),
                address: sparse(new_locations.iter().map(|location| location.address)),
            }),
            first_stack: stacks as u32,
            stacks: Some(v1::Stacks {
                location: new_stacks.iter().map(|stack| stack.location).collect(),
                parent_distance: (stacks as u32..)
                    .zip(new_stacks)
                    .map(|(id, stack)| id - stack.parent.0)
                    .collect(),
            }),
            first_zone: zones as u32,
            zones: self.zones[zones..].to_vec(),
            first_site: sites as u32,
            sites: Some(v1::Sites {
                stack: column(|site| site.stack.0).collect(),
                pool: sparse(column(|site| site.pool.0)),
                type_name: sparse(column(|site| site.type_name.0)),
                tag: sparse(column(|site| site.tag.0)),
                thread_name: sparse(column(|site| site.thread.0)),
                zone: sparse(column(|site| site.zone)),
            }),
        }
    }
}

/// Which of `count` rows that start at id `first` are new to a table of `known` rows.
fn unseen(
    table: &'static str,
    first: u32,
    count: usize,
    known: usize,
    limit: usize,
) -> Result<std::ops::Range<usize>, BadRecord> {
    if count == 0 {
        Ok(0..0)
    } else if first as usize > known {
        Err(BadRecord::Hole(table, first))
    } else if first as usize + count > limit {
        Err(BadRecord::Limit(table, limit))
    } else {
        Ok((known - first as usize).min(count)..count)
    }
}
