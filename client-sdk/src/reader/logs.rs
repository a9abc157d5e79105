//! Follows each thread's log: its new sites, and its time data.

use super::{
    catalog::Catalog,
    dictionary::Dictionary,
    heap::ThreadLevel,
    timebase::Timebase,
    timeline::Timeline,
    waits::LoggedCall,
    zones::{ThreadZones, Zone},
};
use crate::{
    ledger::{Damage, Event, Listed},
    stack::{Code, MAX_DEPTH},
};
use heapline_proto::{
    FIRST_STACK,
    v1::{Mark, Snapshot},
};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

/// The threads, by the numbers of their seats.
#[derive(Default)]
pub(super) struct Logs(FxHashMap<u32, Thread>);

#[derive(Default)]
struct Thread {
    id: u32,
    name: u32,
    /// The stack of the last new site, and each of its callers', from the root on.
    stack: Vec<u32>,
    zones: ThreadZones,
    /// The blocks and bytes that the seat's threads allocated on the heap before this epoch.
    allocated: [u64; 2],
}

impl Logs {
    /// `chunks` are those of one epoch, in order. Returns the calls that were timed.
    pub fn read<'a>(
        &mut self,
        chunks: impl Iterator<Item = &'a Listed>,
        snapshot: &Snapshot,
        dictionary: &mut Dictionary,
        catalog: &mut Catalog,
        timeline: &mut Timeline,
        timebase: &Timebase,
    ) -> Result<Vec<LoggedCall>, Damage> {
        let time_ns = |stamp: u64| timebase.time_ns(stamp).min(snapshot.end_ns);
        let latest_ns = timebase.present_ns();
        // Their plain sites may be in a later thread's log.
        let mut typed_sites = Vec::new();
        let mut calls = Vec::new();
        for chunk in chunks {
            let (thread, mut words) = (
                self.0.entry((chunk.rank >> 32) as u32).or_default(),
                &chunk.words[..],
            );
            while let Some((event, tail)) = Event::read(&mut words)? {
                let so_far = |allocated: [u64; 2]| {
                    [0, 1].map(|at| thread.allocated[at].wrapping_add(allocated[at]))
                };
                match event {
                    Event::ZoneBegin {
                        zone,
                        depth,
                        stamp,
                        allocated,
                    } if catalog.has_zone(zone) => {
                        thread
                            .zones
                            .begin(zone, depth, time_ns(stamp), so_far(allocated))
                    }
                    Event::ZoneEnd {
                        depth,
                        stamp,
                        allocated,
                    } => thread.zones.end(depth, time_ns(stamp), so_far(allocated)),
                    Event::Thread { id, name } => {
                        if thread.id != id {
                            thread.hand_over_zones(timeline);
                            (thread.id, thread.zones) = (id, ThreadZones::default());
                        }
                        thread.name = dictionary.name(name, catalog);
                    }
                    Event::Gap => thread.zones.forget_open(),
                    Event::Frames { root, kept } => {
                        let (stack, kept) = (&mut thread.stack, kept as usize);
                        if root >= FIRST_STACK
                            || kept > 0 && kept >= stack.len()
                            || kept + tail.len() > MAX_DEPTH
                        {
                            return Err(Damage("a stack does not follow from the one before"));
                        }
                        stack.resize(kept + 1, 0);
                        stack[0] = root;
                        for word in tail {
                            stack.push(dictionary.stack(
                                stack[stack.len() - 1],
                                Code(word.load(Relaxed)),
                                catalog,
                            ));
                        }
                    }
                    Event::Site { id, labels } => dictionary.add_site(
                        id,
                        thread.stack.last().copied().unwrap_or(0),
                        labels,
                        catalog,
                    )?,
                    Event::TypedSite {
                        id,
                        plain,
                        type_name,
                    } => typed_sites.push((id, plain, type_name)),
                    Event::Counter { name, value } => {
                        timeline.count(dictionary.name(name, catalog), value)
                    }
                    Event::Gauge { name, stamp, value } => {
                        timeline.gauge(dictionary.name(name, catalog), stamp, value)
                    }
                    Event::Mark { bytes, stamp } => {
                        let text: Vec<u8> = tail
                            .iter()
                            .flat_map(|word| word.load(Relaxed).to_le_bytes())
                            .take(bytes as usize)
                            .collect();
                        let mark = Mark {
                            time_ns: time_ns(stamp),
                            text: String::from_utf8_lossy(&text).into_owned(),
                        };
                        let lane = timeline.thread(thread.id);
                        lane.marks.push(mark);
                        lane.name = thread.name;
                    }
                    Event::Span {
                        track,
                        zone,
                        start_ns,
                        end_ns,
                    } if catalog.has_zone(zone) => {
                        let [start_ns, end_ns] = [start_ns, end_ns]
                            .map(|clock_ns| timebase.since_start(clock_ns).min(snapshot.end_ns));
                        timeline.add_span(
                            dictionary.name(track, catalog),
                            Zone::span(zone, start_ns, end_ns),
                        );
                    }
                    Event::Wait {
                        errand,
                        start_ns,
                        end_ns,
                    } => {
                        let end_ns = timebase.since_start(end_ns).min(latest_ns);
                        // The seat may be another thread's by the end of the epoch.
                        timeline.thread(thread.id).name = thread.name;
                        calls.push(LoggedCall {
                            thread: thread.id,
                            errand,
                            times: timebase.since_start(start_ns).min(end_ns)..end_ns,
                            ender: tail.first().map_or(0, |word| word.load(Relaxed)),
                        });
                    }
                    // The program had no memory to describe the zone.
                    Event::ZoneBegin { .. } | Event::Span { .. } => {}
                }
            }
        }
        typed_sites
            .into_iter()
            .try_for_each(|(id, plain, type_name)| {
                dictionary.add_typed_site(id, plain, type_name, catalog)
            })?;
        Ok(calls)
    }

    /// Ends the epoch. The timeline must have its samples, so that their lanes get their names.
    pub fn cut(&mut self, levels: &[ThreadLevel], end_ns: u64, timeline: &mut Timeline) {
        for level in levels {
            if let Some(Thread { allocated, .. }) = self.0.get_mut(&level.seat) {
                *allocated = [0, 1].map(|at| allocated[at].wrapping_add(level.allocated[at]));
            }
        }
        for thread in self.0.values_mut() {
            thread.hand_over_zones(timeline);
            if !thread.zones.is_idle() {
                timeline.thread(thread.id).open_zones =
                    thread.zones.open_at(end_ns, thread.allocated);
            }
        }
    }
}

impl Thread {
    /// Moves the zones that have ended to the thread's lane, and names the lane.
    fn hand_over_zones(&mut self, timeline: &mut Timeline) {
        let lane = if self.zones.is_idle() {
            timeline.known_thread(self.id)
        } else {
            Some(timeline.thread(self.id))
        };
        let Some(lane) = lane else { return };
        if self.name != 0 {
            lane.name = self.name;
        }
        if lane.zones.is_empty() {
            lane.zones = std::mem::take(&mut self.zones.ended);
        } else {
            lane.zones.append(&mut self.zones.ended);
            Zone::sort_by_end(&mut lane.zones);
        }
    }
}
