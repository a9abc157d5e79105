//! Gives each thread and track a small number.

use crate::model::program::{LaneId, Table};
use heapline_proto::v1::{Lane, LaneIdentity};
use rustc_hash::FxHashMap;

/// Later lanes share the number [`OTHER_LANES`], which has statistics but is not drawn.
const MAX_LANES: usize = 16_384;
pub(crate) const OTHER_LANES: LaneId = LaneId(MAX_LANES as u32);

#[derive(Clone, Default)]
pub(crate) struct LaneTable {
    identities: Table<LaneId, LaneIdentity>,
    numbers: FxHashMap<(u64, bool), LaneId>,
}

impl LaneTable {
    pub fn new(identities: Vec<LaneIdentity>) -> Self {
        let numbers = identities
            .iter()
            .map(|lane| (lane.id, lane.track))
            .zip((0..).map(LaneId))
            .collect();
        Self {
            identities: identities.into(),
            numbers,
        }
    }

    pub fn identities(&self) -> &Table<LaneId, LaneIdentity> {
        &self.identities
    }

    pub fn register(&mut self, lane: &Lane) {
        let identity = LaneIdentity {
            id: lane.id,
            track: lane.track,
            name: lane.name,
        };
        match self.numbers.get(&(lane.id, lane.track)) {
            Some(&number) if lane.name != 0 => self.identities[number] = identity,
            None if !self.is_full() => {
                self.numbers
                    .insert((lane.id, lane.track), self.identities.push(identity));
            }
            _ => {}
        }
    }

    pub fn number(&self, lane: &Lane) -> LaneId {
        self.numbers
            .get(&(lane.id, lane.track))
            .copied()
            .unwrap_or(OTHER_LANES)
    }

    pub fn of_thread(&self, id: u64) -> Option<LaneId> {
        self.numbers.get(&(id, false)).copied()
    }

    pub fn is_full(&self) -> bool {
        self.identities.len() >= MAX_LANES
    }
}
