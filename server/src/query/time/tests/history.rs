//! Random runs: the plain lists of what happened, and the snapshots that tell of it.

use crate::model::time::rows::Zone;
use heapline_proto::columns::{sparse, to_deltas};
use heapline_proto::v1::{
    CounterValue, Lane, Mark, OffCpu, Overhead, Samples, Snapshot, Waits, Zones,
};

pub const LANES: usize = 3;
pub const DESCRIPTORS: u32 = 6;
pub const STACKS: u32 = 24;
pub const COUNTER: u32 = 20;
pub const GAUGE: u32 = 21;

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.u64(..bound)
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    /// Small and large lengths are about equally likely.
    pub fn length(&mut self, bits: u64) -> u64 {
        let bound = 1 << self.below(bits);
        self.below(bound)
    }
}

pub struct Sampled {
    pub lane: usize,
    pub time_ns: u64,
    pub stack: u32,
    pub processor: u32,
    pub periods: u64,
    pub snapshot: u64,
}

/// A whole wait, however many pieces the snapshots have of it.
pub struct Waited {
    pub lane: usize,
    pub stack: u32,
    pub times: std::ops::Range<u64>,
    pub last_piece_ns: u64,
    pub has_ended: bool,
}

pub struct Frame {
    pub index: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub overhead_ns: u64,
    pub counted: f64,
}

#[derive(Default)]
pub struct History {
    pub snapshots: Vec<Snapshot>,
    /// With their lanes. Those that are open at the end come last, with their figures so far.
    pub zones: Vec<(usize, Zone)>,
    pub samples: Vec<Sampled>,
    /// Lane, start, duration and whether preempted.
    pub stretches: Vec<(usize, u64, u64, bool)>,
    pub waits: Vec<Waited>,
    pub frames: Vec<Frame>,
    /// The start of the snapshot, and the value.
    pub gauge: Vec<(u64, f64)>,
    pub end_ns: u64,
}

impl History {
    pub fn new(random: &mut Random) -> Self {
        let mut history = Self::default();
        let mut stacks: [Vec<Zone>; LANES] = Default::default();
        let (mut frame_start_ns, mut overhead_ns) = (0, 0);
        let cuts = 1 + random.below(150);
        for number in 0..cuts {
            let start_ns = history.end_ns;
            history.end_ns += 1000 + random.length(17);
            let mut snapshot = Snapshot {
                number,
                start_ns,
                end_ns: history.end_ns,
                frame: history.frames.len() as u64,
                frame_start_ns,
                ends_frame: number + 1 == cuts || !random.one_in(4),
                samples_restarted: random.one_in(150),
                overhead: Some(Overhead {
                    recording_ns: random.below(9),
                    ..Default::default()
                }),
                ..Default::default()
            };
            snapshot.lanes = (0..LANES)
                .map(|lane| history.lane(random, lane, &mut stacks[lane], &snapshot))
                .collect();
            overhead_ns += snapshot.overhead.unwrap().recording_ns;
            if snapshot.ends_frame {
                let (index, duration_ns) = (snapshot.frame, snapshot.end_ns - frame_start_ns);
                history.frames.push(Frame {
                    index,
                    start_ns: frame_start_ns,
                    duration_ns,
                    overhead_ns,
                    counted: 0.0,
                });
                (frame_start_ns, overhead_ns) = (snapshot.end_ns, 0);
            }
            history.count(random, &mut snapshot);
            history.snapshots.push(snapshot);
        }
        for (lane, stack) in stacks.iter().enumerate() {
            history.zones.extend(
                so_far(stack, history.end_ns)
                    .into_iter()
                    .map(|zone| (lane, zone)),
            );
        }
        history
    }

    /// Counts towards one of the last few frames, and may set the gauge.
    fn count(&mut self, random: &mut Random, snapshot: &mut Snapshot) {
        for _ in 0..random.below(3) {
            let late = random.below(3) as usize;
            if let Some(frame) = self.frames.iter_mut().rev().nth(late) {
                let value = 1.0 + random.below(50) as f64;
                frame.counted += value;
                snapshot.counters.push(CounterValue {
                    name: COUNTER,
                    gauge: false,
                    frame: frame.index,
                    value,
                    given: None,
                });
            }
        }
        if random.one_in(20) {
            let value = random.below(100) as f64;
            self.gauge.push((snapshot.start_ns, value));
            snapshot.counters.push(CounterValue {
                name: GAUGE,
                gauge: true,
                frame: snapshot.frame,
                value,
                given: None,
            });
        }
    }

    /// Goes on with the lane's wait, or begins one.
    fn wait(&mut self, lane: usize, cut: &Snapshot) -> Waits {
        let mut random = fastrand::Rng::with_seed(cut.end_ns + lane as u64);
        let is_open = |wait: &Waited| wait.lane == lane && !wait.has_ended;
        if !self.waits.iter().any(is_open) {
            let start_ns = cut.start_ns + random.u64(..500);
            self.waits.push(Waited {
                lane,
                stack: random.u32(4..STACKS),
                times: start_ns..start_ns,
                last_piece_ns: 0,
                has_ended: false,
            });
        }
        let wait = self.waits.iter_mut().rfind(|wait| is_open(wait)).unwrap();
        wait.has_ended = random.bool();
        let piece = wait.times.end..cut.end_ns - random.u64(..500);
        (wait.last_piece_ns, wait.times.end) = (piece.start, piece.end);
        Waits {
            stack: vec![wait.stack],
            start_ns_delta: vec![piece.start as i64],
            duration_ns: vec![piece.end - piece.start],
            earlier_ns: vec![piece.start - wait.times.start],
            unfinished: vec![!wait.has_ended],
            ender_thread: vec![u64::from(wait.has_ended) * 100],
            ..Waits::default()
        }
    }

    fn lane(
        &mut self,
        random: &mut Random,
        lane: usize,
        stack: &mut Vec<Zone>,
        cut: &Snapshot,
    ) -> Lane {
        let mut ended = Vec::new();
        let mut now = cut.start_ns + random.length(12);
        while now < cut.end_ns && !random.one_in(25) {
            // The last lane's outermost zone hardly ever ends.
            let keep = usize::from(lane == LANES - 1 && !random.one_in(200));
            if stack.len() > keep && (stack.len() > 3 || random.one_in(2)) {
                let mut zone = stack.pop().unwrap();
                zone.duration_ns = now - zone.start_ns;
                stack
                    .last_mut()
                    .into_iter()
                    .for_each(|parent| parent.children_ns += zone.duration_ns);
                ended.push(zone);
            } else {
                stack.push(Zone {
                    descriptor: 1 + random.below(DESCRIPTORS.into()) as u32,
                    start_ns: now,
                    duration_ns: 0,
                    depth: stack.len() as u32,
                    children_ns: 0,
                    allocations: random.below(3),
                    allocated_bytes: random.below(900),
                });
            }
            now += random.length(14);
        }
        self.zones.extend(ended.iter().map(|&zone| (lane, zone)));

        let first = self.samples.len();
        for _ in 0..random.below(4) {
            self.samples.push(Sampled {
                lane,
                time_ns: (cut.end_ns - 1).saturating_sub(random.length(18)),
                stack: 1 + random.below(u64::from(STACKS) - 1) as u32,
                processor: random.below(3) as u32,
                periods: 1 + random.length(3),
                snapshot: cut.number,
            });
        }
        let samples = &self.samples[first..];
        let stretch = (
            cut.start_ns + random.below(500),
            random.below(500),
            random.one_in(2),
        );
        self.stretches.push((lane, stretch.0, stretch.1, stretch.2));
        Lane {
            id: 100 + lane as u64,
            name: 10 + lane as u32,
            track: false,
            zones: Some(zone_columns(&ended)),
            open_zones: Some(zone_columns(&so_far(stack, cut.end_ns))),
            marks: vec![Mark {
                time_ns: cut.start_ns,
                text: format!("cut {}", cut.number),
            }],
            samples: Some(Samples {
                stack: samples.iter().map(|sample| sample.stack).collect(),
                time_ns_delta: to_deltas(samples.iter().map(|sample| sample.time_ns as i64)),
                processor: sparse(samples.iter().map(|sample| sample.processor)),
                extra_periods: sparse(samples.iter().map(|sample| sample.periods - 1)),
            }),
            waits: Some(self.wait(lane, cut)),
            off_cpu: Some(OffCpu {
                start_ns_delta: vec![stretch.0 as i64],
                duration_ns: sparse([stretch.1]),
                preempted: sparse([stretch.2]),
            }),
        }
    }
}

fn so_far(stack: &[Zone], now_ns: u64) -> Vec<Zone> {
    let open_child_ns = |depth: u32| {
        stack
            .get(depth as usize + 1)
            .map_or(0, |child| now_ns - child.start_ns)
    };
    let so_far = |zone: &Zone| Zone {
        duration_ns: now_ns - zone.start_ns,
        children_ns: zone.children_ns + open_child_ns(zone.depth),
        ..*zone
    };
    stack.iter().map(so_far).collect()
}

pub fn zone_columns(zones: &[Zone]) -> Zones {
    let column = |figure: fn(&Zone) -> u64| sparse(zones.iter().map(figure));
    Zones {
        zone: zones.iter().map(|zone| zone.descriptor).collect(),
        start_ns_delta: sparse(to_deltas(zones.iter().map(|zone| zone.start_ns as i64))),
        duration_ns: column(|zone| zone.duration_ns),
        depth: sparse(zones.iter().map(|zone| zone.depth)),
        children_ns: column(|zone| zone.children_ns),
        allocations: column(|zone| zone.allocations),
        allocated_bytes: column(|zone| zone.allocated_bytes),
    }
}
