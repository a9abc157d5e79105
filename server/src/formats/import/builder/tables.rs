//! Gives ids to names, locations, stacks, sites and zones, and remembers which have yet to be sent.

use crate::formats::import::input::{Result, Stop, bad};
use crate::formats::import::limits;
use heapline_proto::FIRST_STACK;
use heapline_proto::v1::{self, SourceFrame, StackRoot, record::Kind};
use rustc_hash::FxHashMap;

/// The parent of every outermost frame.
pub(in crate::formats) const WHOLE_STACK: u32 = StackRoot::Whole as u32;

/// Keeps a record far below the size limit of a batch.
const RECORD_BYTES: usize = 1 << 20;

/// All but `stack` are name ids.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(in crate::formats) struct ImportedSite {
    pub stack: u32,
    pub type_name: u32,
    pub tag: u32,
    pub thread_name: u32,
    /// A zone descriptor's id.
    pub zone: u32,
}

#[derive(Default)]
pub(in crate::formats) struct Tables {
    names: FxHashMap<Box<str>, u32>,
    modules: FxHashMap<Box<str>, u32>,
    module_count: usize,
    functions: FxHashMap<Box<str>, u32>,
    locations: usize,
    stacks: FxHashMap<(u32, u32), u32>,
    sites: FxHashMap<ImportedSite, u32>,
    zones: FxHashMap<(u32, u32, u32, Option<u32>, bool), u32>,
    garbled_names: u64,
    new: v1::Tables,
    new_symbols: Vec<v1::Symbol>,
    new_bytes: usize,
    full: Vec<Kind>,
}

impl Tables {
    /// The empty name is 0.
    pub fn name(&mut self, name: &str) -> Result<u32> {
        if let Some(&id) = self.names.get(name).or(name.is_empty().then_some(&0)) {
            return Ok(id);
        }
        let id = self.add_row(self.names.len(), "names", &[name])?;
        self.names.insert(name.into(), id);
        first(&mut self.new.first_name, id);
        self.new.names.push(name.into());
        Ok(id)
    }

    pub fn module(&mut self, path: &str) -> Result<u32> {
        if let Some(&id) = self.modules.get(path).or(path.is_empty().then_some(&0)) {
            return Ok(id);
        }
        let id = self.new_module(v1::Module {
            path: path.into(),
            ..v1::Module::default()
        })?;
        self.modules.insert(path.into(), id);
        Ok(id)
    }

    pub fn new_module(&mut self, module: v1::Module) -> Result<u32> {
        let id = self.add_row(self.module_count, "modules", &[&module.path])?;
        self.module_count += 1;
        first(&mut self.new.first_module, id);
        self.new.modules.push(module);
        Ok(id)
    }

    /// A new location, with its frames innermost first.
    pub fn location(&mut self, module: u32, address: u64, frames: Vec<SourceFrame>) -> Result<u32> {
        let strings: Vec<&str> = frames
            .iter()
            .flat_map(|frame| [&*frame.function, &*frame.file])
            .collect();
        let id = self.add_location(module, address, &strings)?;
        self.new_symbols.push(v1::Symbol {
            location: id,
            frames,
        });
        Ok(id)
    }

    /// A new location, to be named from its module's file.
    pub fn address(&mut self, module: u32, address: u64) -> Result<u32> {
        self.add_location(module, address, &[])
    }

    fn add_location(&mut self, module: u32, address: u64, strings: &[&str]) -> Result<u32> {
        let id = self.add_row(self.locations, "code locations", strings)?;
        self.locations += 1;
        first(&mut self.new.first_location, id);
        let locations = self.new.locations.get_or_insert_default();
        locations.module.push(module);
        locations.address.push(address);
        Ok(id)
    }

    /// The location of a function of which only the name is known.
    pub fn function(&mut self, name: &str) -> Result<u32> {
        if let Some(&id) = self.functions.get(name) {
            return Ok(id);
        }
        let id = self.location(
            0,
            0,
            vec![SourceFrame {
                function: name.into(),
                ..SourceFrame::default()
            }],
        )?;
        self.functions.insert(name.into(), id);
        Ok(id)
    }

    /// The stack of `location` called from `parent`.
    pub fn stack(&mut self, parent: u32, location: u32) -> Result<u32> {
        if let Some(&id) = self.stacks.get(&(parent, location)) {
            return Ok(id);
        }
        let id = self.add_row(self.stacks.len(), "stacks", &[])? + (FIRST_STACK - 1);
        self.stacks.insert((parent, location), id);
        first(&mut self.new.first_stack, id);
        let stacks = self.new.stacks.get_or_insert_default();
        stacks.location.push(location);
        stacks.parent_distance.push(id - parent);
        Ok(id)
    }

    /// The site of which only the stack is known, given innermost first.
    pub fn site_of(&mut self, locations: impl DoubleEndedIterator<Item = u32>) -> Result<u32> {
        let stack = locations
            .rev()
            .try_fold(WHOLE_STACK, |stack, location| self.stack(stack, location))?;
        self.site(ImportedSite {
            stack,
            ..ImportedSite::default()
        })
    }

    pub fn site(&mut self, site: ImportedSite) -> Result<u32> {
        if let Some(&id) = self.sites.get(&site) {
            return Ok(id);
        }
        let id = self.add_row(self.sites.len(), "allocation sites", &[])?;
        self.sites.insert(site, id);
        first(&mut self.new.first_site, id);
        let sites = self.new.sites.get_or_insert_default();
        sites.stack.push(site.stack);
        sites.type_name.push(site.type_name);
        sites.tag.push(site.tag);
        sites.thread_name.push(site.thread_name);
        sites.zone.push(site.zone);
        Ok(id)
    }

    pub fn zone(&mut self, zone: v1::ZoneDescriptor) -> Result<u32> {
        let key = (zone.name, zone.file, zone.line, zone.colour, zone.gc_pause);
        if let Some(&id) = self.zones.get(&key) {
            return Ok(id);
        }
        let id = self.add_row(self.zones.len(), "kinds of zone", &[])?;
        self.zones.insert(key, id);
        first(&mut self.new.first_zone, id);
        self.new.zones.push(zone);
        Ok(id)
    }

    /// A zone of which only the name is known.
    pub fn named_zone(&mut self, name: &str) -> Result<u32> {
        let name = self.name(if name.is_empty() { "(unnamed)" } else { name })?;
        self.zone(v1::ZoneDescriptor {
            name,
            ..v1::ZoneDescriptor::default()
        })
    }

    pub(super) fn garbled_names(&self) -> u64 {
        self.garbled_names
    }

    pub(super) fn take_new(&mut self) -> Vec<Kind> {
        self.close_record();
        std::mem::take(&mut self.full)
    }

    /// Checks the limits, and gives the id of the row that follows `rows` others.
    fn add_row(&mut self, rows: usize, table: &str, strings: &[&str]) -> Result<u32> {
        if rows >= limits::TABLE_ROWS {
            bad!(
                "there are more than {} distinct {table}, which is the limit",
                limits::TABLE_ROWS
            );
        }
        if strings
            .iter()
            .any(|string| string.len() > limits::STRING_BYTES)
        {
            return Err(Stop::over_limit("a name", limits::STRING_BYTES));
        }
        if self.new_bytes > RECORD_BYTES {
            self.close_record();
        }
        self.garbled_names += strings
            .iter()
            .filter(|string| string.contains('\u{fffd}'))
            .count() as u64;
        self.new_bytes += 16 + strings.iter().map(|string| string.len()).sum::<usize>();
        Ok(rows as u32 + 1)
    }

    fn close_record(&mut self) {
        if std::mem::take(&mut self.new_bytes) > 0 {
            self.full.push(Kind::Tables(std::mem::take(&mut self.new)));
        }
        if !self.new_symbols.is_empty() {
            let symbols = std::mem::take(&mut self.new_symbols);
            self.full.push(Kind::Symbols(v1::Symbols {
                symbols,
                ..v1::Symbols::default()
            }));
        }
    }
}

fn first(first: &mut u32, id: u32) {
    if *first == 0 {
        *first = id;
    }
}
