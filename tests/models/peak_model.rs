//! Whatever state the peak's word is in, the threads' events fit one order, in which each was told the truth.

use crate::{
    fault::{Fault, check},
    peak::{Holder, Moment, Peak},
    rc::Rc,
};
use loom::thread::spawn;

/// The plain way to follow a peak.
#[derive(Clone, Copy, Default)]
struct Heap {
    live: i64,
    highest: i64,
    passed: u32,
}

impl Heap {
    /// A free has negative bytes. `None` unless the moment is true of the heap after the event.
    fn after(mut self, (bytes, moment): (i64, Moment)) -> Option<Self> {
        if bytes < 0 && self.live > self.highest {
            (self.highest, self.passed) = (self.live, self.passed + 1);
        }
        self.live += bytes;
        let headroom = self.highest - self.live;
        let is_true = moment.headroom == headroom || (1..headroom).contains(&moment.headroom);
        (is_true && moment.peak == self.passed).then_some(self)
    }

    /// Whether some merging of the threads' events, and then the last, is true throughout.
    fn allows(self, threads: [&[(i64, Moment)]; 2], last: (i64, Moment)) -> bool {
        let takes_turn = |thread: usize| {
            let mut rest = threads;
            let next = rest[thread]
                .split_off_first()
                .and_then(|&event| self.after(event));
            next.is_some_and(|heap| heap.allows(rest, last))
        };
        match threads {
            [[], []] => self.after(last).is_some(),
            _ => takes_turn(0) || takes_turn(1),
        }
    }
}

fn play(peak: &Peak, holder: &mut Holder, bytes: i64) -> (i64, Moment) {
    let moment = match bytes {
        ..0 => peak.change::<true>(holder, bytes.unsigned_abs()),
        _ => peak.change::<false>(holder, bytes.unsigned_abs()),
    };
    (bytes, moment)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Solo,
    Tight,
    Loose,
}

/// Two threads race from a heap that is 100 bytes below its peak.
fn race(fault: Fault, state: State, events: [&'static [i64]; 2]) {
    check(fault, 2, move || {
        let (peak, mut heap) = (Rc::new(Peak::new()), Heap::default());
        let mut holders = [state == State::Solo, false].map(|is_first| peak.new_holder(is_first));
        // Tells whether the thread went by its credit, which is less than the whole headroom.
        let mut prepare = |thread: usize, bytes| {
            let event = play(&peak, &mut holders[thread], bytes);
            heap = heap.after(event).unwrap();
            event.1.headroom < heap.highest - heap.live
        };
        prepare(0, 1000);
        prepare(0, -100);
        if state == State::Loose {
            let mut rounds = (0..20).map(|_| {
                [(0, 1), (1, 2), (0, -1), (1, -2)].map(|(thread, bytes)| prepare(thread, bytes))
            });
            assert!(rounds.any(|on_credit| on_credit == [true; 4]));
        }
        let [mut first, mut second] = holders;
        let shared = peak.clone();
        let other = spawn(move || {
            events[1]
                .iter()
                .map(|&bytes| play(&shared, &mut second, bytes))
                .collect::<Vec<_>>()
        });
        let ours: Vec<_> = events[0]
            .iter()
            .map(|&bytes| play(&peak, &mut first, bytes))
            .collect();
        let theirs = other.join().unwrap();
        // Above the peak, the headroom is told exactly.
        let last = play(&peak, &mut first, 10_000);
        assert!(heap.allows([&ours, &theirs], last), "no order fits");
    });
}

const OVERTAKING: [&[i64]; 2] = [&[70, -70], &[60, -60]];
/// One thread lives on its credit while the other has all credit recalled.
const RECALLING: [&[i64]; 2] = [&[3, -5], &[99, -99]];

#[test]
fn a_soloist_loses_no_event_to_a_newcomer() {
    race(Fault::None, State::Solo, OVERTAKING);
}

#[test]
#[should_panic = "no order fits"]
fn without_the_grace_period_it_does() {
    race(Fault::NoGrace, State::Solo, OVERTAKING);
}

#[test]
fn threads_near_the_peak_take_turns_and_may_go_loose() {
    race(Fault::None, State::Tight, [&[1, 1, 70], &[60, -60]]);
}

#[test]
fn credit_never_hides_a_peak() {
    race(Fault::None, State::Loose, OVERTAKING);
    race(Fault::None, State::Loose, RECALLING);
}

#[test]
#[should_panic = "no order fits"]
fn unless_it_is_recalled_in_two_steps() {
    race(Fault::TornSwap, State::Loose, RECALLING);
}
