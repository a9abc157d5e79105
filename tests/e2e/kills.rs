//! A program that is killed at any moment has its heap recorded up to each thread's last event.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{Recording, native::Built};
use std::{collections::HashSet, fs};

/// As in `logged.c`.
const THREADS: usize = 6;
const EVENTS: usize = 1 << 16;

/// By the thread that allocated them.
type Bytes = [u64; THREADS];

/// What the program's own log says.
struct Log {
    peak: std::ops::RangeInclusive<u64>,
    /// By thread: the allocations that had ended, and those that had begun.
    allocations: Vec<(u64, u64)>,
    /// The live bytes, with each unfinished event made, not made, or made as far as its free.
    live: HashSet<Bytes>,
}

impl Log {
    fn read(bytes: &[u8]) -> Self {
        let words: Vec<_> = bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect();
        let ([_, least, _, most], threads) = words.split_first_chunk().unwrap();
        let mut log = Self {
            peak: *least..=*most,
            allocations: Vec::new(),
            live: HashSet::from([[0; THREADS]]),
        };
        for (thread, words) in threads.chunks(2 + 3 * EVENTS).enumerate() {
            let (begun, done) = (words[0] as usize, words[1] as usize);
            let events = &words[2..].as_chunks::<3>().0[..begun];
            let count =
                |events: &[[u64; 3]]| events.iter().filter(|event| event[2] > 0).count() as u64;
            log.allocations
                .push((count(&events[..done]), count(events)));
            let mut change = [0u64; THREADS];
            let mut changes = vec![change];
            for (index, &[owner, freed, size]) in events.iter().enumerate() {
                for (owner, bytes) in [(owner as usize, freed.wrapping_neg()), (thread, size)] {
                    change[owner] = change[owner].wrapping_add(bytes);
                    if index < done {
                        changes.clear();
                    }
                    changes.push(change);
                }
            }
            let sums = |live: Bytes| {
                changes
                    .iter()
                    .map(move |change| std::array::from_fn(|at| live[at].wrapping_add(change[at])))
            };
            log.live = log.live.into_iter().flat_map(sums).collect();
        }
        log
    }
}

#[test]
fn the_recording_agrees_with_the_programs_own_log() {
    let program = Built::new("logged.c", &[]);
    for seed in 0..8 {
        let path = program.folder().join(seed.to_string());
        let microseconds =
            fastrand::Rng::with_seed(seed).u32(1..[20_000, 250_000][seed as usize / 4]);
        let mut command = program.command(path.to_str().unwrap());
        command.args([seed.to_string(), microseconds.to_string()]);
        if seed % 2 == 0 {
            // Threads then get each other's addresses at once.
            command.env(
                "GLIBC_TUNABLES",
                "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0",
            );
        }
        let recording = Recording::of_any_outcome(&command);
        assert_eq!(recording.exit_code, Some(128 + libc::SIGKILL));
        let log = Log::read(&fs::read(path).unwrap());
        let [live, allocations, at_peak] =
            ["live-bytes", "allocations", "peak-bytes"].map(|metric| recording.folded(metric));
        let by_owner = |folded: &heapline_tests::Folded| -> Bytes {
            std::array::from_fn(|thread| folded.under(&[&format!("owner_{thread}")]))
        };
        assert!(
            log.live.contains(&by_owner(&live)),
            "seed {seed}: {:?} is none of {:?}",
            by_owner(&live),
            log.live
        );
        for (recorded, (done, begun)) in by_owner(&allocations).into_iter().zip(log.allocations) {
            assert!(
                (done..=begun).contains(&recorded),
                "seed {seed}: {recorded} of {done} to {begun}"
            );
        }
        let peak = by_owner(&at_peak).iter().sum();
        assert!(
            log.peak.contains(&peak),
            "seed {seed}: {peak} is not in {:?}",
            log.peak
        );
    }
}
