//! Real threads hand blocks to each other while the reader cuts and reads as fast as it can.

use super::{
    addresses::{Addresses, any_size},
    model::{Block, Figures},
    rig::{self, Rig},
};
use crate::engine::{Desk, Engine, NewBlock};
use fastrand::Rng;
use heapline_proto::HEAP_POOL;
use std::{
    sync::{Barrier, Mutex},
    thread,
};

const THREADS: usize = 6;

/// Live bytes by one way of counting, and their highest.
#[derive(Default)]
struct Bound {
    live: u64,
    peak: u64,
}

impl Bound {
    fn raise(&mut self, bytes: u64) {
        self.live += bytes;
        self.peak = self.peak.max(self.live);
    }
}

/// All that the threads share. Its lock is never held during an event, so it is the program's only synchronisation.
struct Program {
    addresses: Addresses,
    blocks: Vec<Block>,
    model: Figures,
    /// With each block only from the end of its allocation to the start of its free, and from the start to the end.
    least: Bound,
    most: Bound,
}

fn play(program: &Mutex<Program>, desk: &mut Desk, dice: &mut Rng, grows: bool) {
    let lock = || program.lock().unwrap();
    let (old, spacing) = {
        let mut program = lock();
        let count = program.blocks.len();
        let frees = count > dice.usize(..if grows { 120 } else { 30 });
        let old = frees.then(|| program.blocks.swap_remove(dice.usize(..count)));
        program.least.live -= old.map_or(0, |old| old.size);
        (old, program.addresses.spacing)
    };
    let release = |old: Block| lock().addresses.release(old.address);
    let new = if let Some(old) = old.filter(|_| dice.bool()) {
        desk.freeing(old.address, None, spacing);
        release(old);
        None
    } else {
        let (size, tag) = (any_size(dice) % 5000, dice.u32(1..9));
        let site = rig::site(desk, HEAP_POOL, tag);
        let parked = old.map(|old| (desk.park(old.address, None, spacing), release(old)).0);
        if dice.u8(..8) == 0 {
            thread::yield_now();
        }
        let address = lock().addresses.take(size);
        lock().most.raise(size);
        let new = NewBlock {
            address,
            size,
            site,
            is_sample: false,
            spacing,
        };
        match parked {
            Some(parked) => desk.commit(parked, Some(new)),
            None => rig::allocate(desk, new),
        }
        Some(Block {
            address,
            size,
            site: (tag, 0),
            count: 1,
        })
    };
    let mut program = lock();
    if let Some(old) = old {
        program.most.live -= old.size;
        program.model.free(old, false);
    }
    if let Some(new) = new {
        program.least.raise(new.size);
        program.model.allocate(new, old.is_some());
        program.blocks.push(new);
    }
}

/// The heap grows and shrinks by turns, and for one round the first thread is alone.
fn live(engine: &'static Engine, program: &Mutex<Program>, rounds: &Barrier, id: usize, seed: u64) {
    let mut dice = Rng::with_seed(seed << 8 | id as u64);
    for round in 0..6 {
        let mut desk = rig::desk_of(engine, id);
        for _ in 0..if round == 2 && id > 0 { 0 } else { 700 } {
            play(program, &mut desk, &mut dice, round % 2 == 0);
            if dice.u8(..) < 8 {
                desk.end_frame();
            }
        }
        desk.move_out();
        rounds.wait();
    }
}

#[test]
fn with_real_threads_totals_are_exact_and_the_peak_is_one_that_the_program_can_have_had() {
    for seed in 0..4 {
        let (mut rig, rounds) = (Rig::new(1 << 24), Barrier::new(THREADS));
        let program = Mutex::new(Program {
            addresses: Addresses::new(seed % 2 == 0),
            blocks: Vec::new(),
            model: Figures::default(),
            least: Bound::default(),
            most: Bound::default(),
        });
        thread::scope(|scope| {
            let (engine, program, rounds) = (rig.engine, &program, &rounds);
            let threads: Vec<_> = (0..THREADS)
                .map(|id| scope.spawn(move || live(engine, program, rounds, id, seed)))
                .collect();
            while !threads.iter().any(|thread| thread.is_finished()) {
                rig.cut();
                rig.read();
            }
        });
        rig.finish();
        let (program, heard) = (
            program.into_inner().unwrap(),
            rig.listener.pools.get_mut(&HEAP_POOL).unwrap(),
        );
        heard
            .figures
            .sites
            .values_mut()
            .for_each(|site| site.temporaries = 0);
        heard.assert_has(program.blocks.into_iter(), &program.model);
        let (bounds, peak) = (
            program.least.peak..=program.most.peak,
            heard.totals.peak_bytes,
        );
        assert!(bounds.contains(&peak), "{peak} is not in {bounds:?}");
    }
}
