//! Gives each thread and track a small number.

use heapline_proto::v1::{Lane, LaneIdentity};
use rustc_hash::FxHashMap;

/// Later lanes share the number [`OTHER_LANES`], which has statistics but is not drawn.
const MAX_LANES: usize = 16_384;
pub(crate) const OTHER_LANES: u32 = MAX_LANES as u32;

#[derive(Clone, Default)]
pub(crate) struct LaneTable {
    identities: Vec<LaneIdentity>,
    numbers: FxHashMap<(u64, bool), u32>,
}

impl LaneTable {
    pub fn new(identities: Vec<LaneIdentity>) -> Self {
        let numbers = identities
            .iter()
            .map(|lane| (lane.id, lane.track))
            .zip(0..)
            .collect();
        Self {
            identities,
            numbers,
        }
    }

    pub fn identities(&self) -> &[LaneIdentity] {
        &self.identities
    }

    pub fn register(&mut self, lane: &Lane) {
        let identity = LaneIdentity {
            id: lane.id,
            track: lane.track,
            name: lane.name,
        };
        match self.numbers.get(&(lane.id, lane.track)) {
            Some(&number) if lane.name != 0 => self.identities[number as usize] = identity,
            None if !self.is_full() => {
                self.numbers
                    .insert((lane.id, lane.track), self.identities.len() as u32);
                self.identities.push(identity);
            }
            _ => {}
        }
    }

    pub fn number(&self, lane: &Lane) -> u32 {
        self.numbers
            .get(&(lane.id, lane.track))
            .copied()
            .unwrap_or(OTHER_LANES)
    }

    pub fn is_full(&self) -> bool {
        self.identities.len() >= MAX_LANES
    }
}
