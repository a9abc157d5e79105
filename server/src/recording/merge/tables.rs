//! The tables of several runs as those of one, in which equal rows have one id.

use crate::model::Model;
use crate::model::program::{NameId, PoolId, Site, StackId, Table};
use heapline_proto::FIRST_STACK;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{self, Module, Symbol, Symbols, ZoneDescriptor};
use prost::Message;
use rustc_hash::FxHashMap;
use std::hash::Hash;

#[derive(Default)]
pub(super) struct MergedTables {
    names: FxHashMap<String, u32>,
    modules: FxHashMap<(String, Vec<u8>), u32>,
    /// With the encoded frames, since an address outside any file may mean something else in each process.
    locations: FxHashMap<(u32, u64, Vec<u8>), u32>,
    stacks: FxHashMap<(u32, u32), u32>,
    zones: FxHashMap<u32, u32>,
    sites: FxHashMap<[u32; 6], u32>,
    rows: v1::Tables,
    symbols: Vec<Symbol>,
}

/// The sum's ids, by a run's own.
pub(super) struct Ids {
    pub sites: Vec<u32>,
    /// The stacks that its scans' roots name.
    pub root_stacks: FxHashMap<u32, u32>,
    pub pools: Vec<(PoolId, u32)>,
}

/// Ids count from `first`. `add_row` is called with one that is new.
fn id_of<K: Hash + Eq>(
    ids: &mut FxHashMap<K, u32>,
    key: K,
    first: u32,
    add_row: impl FnOnce(u32),
) -> u32 {
    let next = first + ids.len() as u32;
    *ids.entry(key).or_insert_with(|| {
        add_row(next);
        next
    })
}

impl MergedTables {
    pub fn add(&mut self, model: &Model) -> Ids {
        let tables = &model.tables;
        let mut locations = vec![None; tables.locations.len()];
        let mut stacks: Table<StackId, u32> = tables.stacks.map(|_, _| 0);
        let mut stack_of = |merged: &mut Self, mut at: StackId| {
            let mut unknown = Vec::new();
            while !at.is_root() && stacks[at] == 0 {
                unknown.push(at);
                at = tables.stacks[at].parent;
            }
            let mut stack = if at.is_root() { at.0 } else { stacks[at] };
            for own in unknown.into_iter().rev() {
                let location = tables.stacks[own].location;
                let location = *locations[location as usize]
                    .get_or_insert_with(|| merged.location(model, location));
                stack = merged.stack(stack, location);
                stacks[own] = stack;
            }
            stack
        };
        let mut sites = vec![0];
        for (_, site) in tables.sites.iter().skip(1) {
            let stack = stack_of(self, site.stack);
            sites.push(self.site(model, site, stack));
        }
        let roots = (model.scans.until(u64::MAX).iter()).flat_map(|scan| &scan.roots);
        let root_stacks = roots.map(|root| (root.stack, stack_of(self, StackId(root.stack))));
        let pools = (model.position.pools.iter()).map(|totals| PoolId(totals.pool));
        Ids {
            sites,
            root_stacks: root_stacks.collect(),
            pools: pools
                .map(|pool| (pool, self.name(model, pool.name())))
                .collect(),
        }
    }

    /// One more than the highest site, and the records that define them all.
    pub fn finish(self) -> (usize, Vec<Kind>) {
        let tables = v1::Tables {
            first_name: 1,
            first_module: 1,
            first_location: 1,
            first_stack: FIRST_STACK,
            first_zone: 1,
            first_site: 1,
            ..self.rows
        };
        let symbols = Symbols {
            symbols: self.symbols,
            warnings: Vec::new(),
        };
        (
            self.sites.len() + 1,
            vec![Kind::Tables(tables), Kind::Symbols(symbols)],
        )
    }

    fn name(&mut self, model: &Model, id: NameId) -> u32 {
        match model.tables.name(id) {
            "" => 0,
            name => id_of(&mut self.names, name.to_owned(), 1, |_| {
                self.rows.names.push(name.to_owned())
            }),
        }
    }

    fn location(&mut self, model: &Model, id: u32) -> u32 {
        let own = model.tables.locations[id as usize];
        let file @ Module { path, build_id, .. } = &model.tables.modules[own.module as usize];
        let module = match own.module {
            0 => 0,
            _ => id_of(
                &mut self.modules,
                (path.clone(), build_id.clone()),
                1,
                |_| self.rows.modules.push(file.clone()),
            ),
        };
        let symbol = Symbol {
            location: 0,
            ..crate::recording::symbol(model, id)
        };
        id_of(
            &mut self.locations,
            (module, own.address, symbol.encode_to_vec()),
            1,
            |location| {
                let rows = self.rows.locations.get_or_insert_default();
                rows.module.push(module);
                rows.address.push(own.address);
                self.symbols.push(Symbol { location, ..symbol });
            },
        )
    }

    fn stack(&mut self, parent: u32, location: u32) -> u32 {
        id_of(&mut self.stacks, (parent, location), FIRST_STACK, |id| {
            let rows = self.rows.stacks.get_or_insert_default();
            rows.location.push(location);
            rows.parent_distance.push(id - parent);
        })
    }

    fn site(&mut self, model: &Model, site: &Site, stack: u32) -> u32 {
        let names = [
            site.pool.name(),
            site.type_name,
            site.tag,
            site.thread,
            model.tables.zone_name_id(site.zone),
        ];
        let [pool, type_name, tag, thread, zone] = names.map(|name| self.name(model, name));
        let zone = match zone {
            0 => 0,
            name => id_of(&mut self.zones, name, 1, |_| {
                self.rows.zones.push(ZoneDescriptor {
                    name,
                    ..ZoneDescriptor::default()
                })
            }),
        };
        id_of(
            &mut self.sites,
            [stack, pool, type_name, tag, thread, zone],
            1,
            |_| {
                let rows = self.rows.sites.get_or_insert_default();
                rows.stack.push(stack);
                rows.pool.push(pool);
                rows.type_name.push(type_name);
                rows.tag.push(tag);
                rows.thread_name.push(thread);
                rows.zone.push(zone);
            },
        )
    }
}
