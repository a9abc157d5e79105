//! The sums of one reading, and its bounded form in the stream.

use super::coverage::Pin;
use heapline_proto::v1::{ResidentKind as Kind, ResidentReading};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap};

/// The most sites and names that a part lists, and the most pins.
const MAX_ITEMS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item<'a> {
    Site(u32),
    Name(&'a str),
    Rest,
}

impl<'a> Item<'a> {
    pub fn named(name: &'a str) -> Self {
        if name.is_empty() {
            Self::Rest
        } else {
            Self::Name(name)
        }
    }
}

#[derive(Default)]
pub(super) struct Rows<'a> {
    pub bytes: BTreeMap<(Kind, Item<'a>), u64>,
    pub pins: FxHashMap<u32, Pin>,
}

impl<'a> Rows<'a> {
    pub fn add(&mut self, kind: Kind, item: Item<'a>, bytes: u64) {
        if bytes > 0 {
            *self.bytes.entry((kind, item)).or_default() += bytes;
        }
    }

    /// What gets no id for its name joins the rest of its part.
    pub fn into_reading(self, mut id_of: impl FnMut(&str) -> Option<u32>) -> ResidentReading {
        let (mut reading, mut rows) = (ResidentReading::default(), Vec::from_iter(self.bytes));
        rows.sort_by_key(|&((kind, item), bytes)| (kind, item == Item::Rest, Reverse(bytes)));
        for part in rows.chunk_by(|a, b| a.0.0 == b.0.0) {
            let mut push = |(site, name), bytes| {
                reading.kind.push(part[0].0.0.into());
                reading.site.push(site);
                reading.name.push(name);
                reading.bytes.push(bytes);
            };
            let mut rest = 0;
            for (rank, &((_, item), bytes)) in part.iter().enumerate() {
                let ids = match item {
                    Item::Site(site) if rank < MAX_ITEMS => Some((site, 0)),
                    Item::Name(name) if rank < MAX_ITEMS => id_of(name).map(|name| (0, name)),
                    _ => None,
                };
                match ids {
                    Some(ids) => push(ids, bytes),
                    None => rest += bytes,
                }
            }
            if rest > 0 {
                push((0, 0), rest);
            }
        }
        let mut pins = Vec::from_iter(self.pins);
        pins.sort_unstable_by_key(|&(site, pin)| (Reverse(pin.page_bytes), site));
        for (site, pin) in pins.into_iter().take(MAX_ITEMS) {
            reading.pin_site.push(site);
            reading.pin_page_bytes.push(pin.page_bytes);
            reading.pin_blocks.push(pin.blocks);
            reading.pin_live_bytes.push(pin.live_bytes);
        }
        reading
    }
}
