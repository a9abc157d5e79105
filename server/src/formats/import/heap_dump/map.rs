//! The copy of `/proc/PID/maps` that ends a heap dump, which turns its addresses into places in files.

use crate::formats::import::builder::Builder;
use crate::formats::import::input::{Result, bad, excerpt};
use crate::formats::import::{Identify, limits};
use crate::model::program::file_name;
use crate::symbols::MappedCode;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

const ALLOCATORS: [&str; 2] = ["libjemalloc", "libtcmalloc"];

struct Mapping {
    end: u64,
    offset: u64,
    inode: u64,
    path: String,
}

/// The executable mappings of files, by their start.
#[derive(Default)]
pub(super) struct MemoryMap(BTreeMap<u64, Mapping>);

impl MemoryMap {
    pub fn add(&mut self, line: &str) -> Result<()> {
        let Some((start, is_code, mapping)) = parse(line) else {
            bad!(
                "expected a line of the memory map, but found {:?}",
                excerpt(line)
            );
        };
        if self.0.len() >= limits::TABLE_ROWS {
            bad!(
                "the memory map has more than {} lines, which is the limit",
                limits::TABLE_ROWS
            );
        }
        if is_code && !mapping.path.is_empty() {
            self.0.insert(start, mapping);
        }
        Ok(())
    }

    pub fn is_allocator(&self, address: u64) -> bool {
        let name = self
            .find(address)
            .map_or("", |(mapping, _)| file_name(&mapping.path));
        ALLOCATORS.iter().any(|start| name.starts_with(start))
    }

    /// Gives a location to each return address, and names the run after its program, which is mapped lowest.
    pub fn locate(
        &self,
        addresses: impl Iterator<Item = u64>,
        identify: Option<Identify>,
        builder: &mut Builder,
    ) -> Result<FxHashMap<u64, u32>> {
        if let Some(program) = self.0.values().next() {
            builder.run.app = file_name(&program.path).into();
        }
        let mut locations = FxHashMap::default();
        let mut files = BTreeMap::<(&str, u64), (Vec<u64>, Vec<u64>)>::new();
        for address in addresses.collect::<BTreeSet<_>>() {
            match self.find(address) {
                Some((mapping, offset)) => {
                    let (addresses, offsets) =
                        files.entry((&mapping.path, mapping.inode)).or_default();
                    addresses.push(address);
                    offsets.push(offset);
                }
                None => {
                    _ = locations.insert(
                        address,
                        builder.tables.address(0, address.saturating_sub(1))?,
                    )
                }
            }
        }
        for ((path, inode), (addresses, returns)) in files {
            let code = MappedCode {
                path,
                inode,
                returns: &returns,
            };
            let (module, in_file) = match identify.and_then(|identify| identify(&code)) {
                Some(found) => (builder.tables.new_module(found.module)?, found.returns),
                None => (builder.tables.module(path)?, returns),
            };
            for (address, in_file) in addresses.into_iter().zip(in_file) {
                locations.insert(
                    address,
                    builder.tables.address(module, in_file.saturating_sub(1))?,
                );
            }
        }
        Ok(locations)
    }

    /// With the offset in its file.
    fn find(&self, address: u64) -> Option<(&Mapping, u64)> {
        let (start, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end).then(|| (mapping, mapping.offset.wrapping_add(address - start)))
    }
}

/// As in `5586ac772000-5586ac773000 r-xp 00001000 fe:00 968984 /opt/my game`.
fn parse(mut line: &str) -> Option<(u64, bool, Mapping)> {
    let [range, rights, offset, _device, inode] = [(); 5].map(|()| {
        let (word, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        line = rest.trim_start();
        word
    });
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-')?;
    let mapping = Mapping {
        end: hex(end)?,
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        path: line.strip_suffix(" (deleted)").unwrap_or(line).into(),
    };
    Some((hex(start)?, rights.contains('x'), mapping))
}
