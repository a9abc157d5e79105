//! Makes a valid ledger, and has damaged copies of it read as a launched program's is. A fuzz target uses this too.

use heapline::__launcher::{self as launcher, Damage, OutsideReader, Request};
use heapline_server::{
    formats::{
        export::{ExportOptions, Format, export},
        load,
    },
    query,
};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use std::{
    fs::File,
    hint::black_box,
    os::{
        fd::AsFd,
        linux::net::SocketAddrExt,
        unix::{
            fs::FileExt,
            net::{SocketAddr, UnixListener},
        },
    },
    time::Instant,
};

pub const FRAMES: u64 = 4;
/// A word's index, how to change it, and by what.
pub const EDIT_BYTES: usize = 2 + 1 + 8;
/// The first segment, which is all that so short a run needs.
const LEDGER_BYTES: usize = 1 << 20;
/// No process has this id, so a ledger that asks for samples gets none.
const NO_PROCESS: u32 = i32::MAX as u32;

/// Leaves every kind of record in a run, which is still on.
pub fn play() -> impl Sized {
    let (profiler, pool, track) = (
        heapline::start(),
        heapline::Pool::new("pool"),
        heapline::Track::new("track"),
    );
    let (mut kept, start) = (Vec::new(), Instant::now());
    for frame in 0..FRAMES {
        heapline::zone!("frame");
        heapline::tag!("tag");
        kept.push(vec![0u8; 10 << (4 * frame)]);
        kept[0].reserve(100 << frame);
        std::thread::spawn(|| drop(black_box(Box::new(1))))
            .join()
            .unwrap();
        pool.alloc(frame, 100);
        pool.set_type(frame, "type");
        pool.free(frame / 2 + 1);
        heapline::counter!("counter", 1);
        heapline::gauge!("gauge", 2);
        heapline::event!("a mark");
        track.span("span", start, Instant::now());
        heapline::frame();
    }
    (profiler, kept)
}

/// A reader that takes a program's ledger and never reads it.
pub struct Offer {
    listener: UnixListener,
    /// What the program must have.
    pub variables: [(&'static str, String); 3],
}

impl Offer {
    pub fn new() -> Self {
        let (socket, url) = (
            format!("heapline-damage-{}", std::process::id()),
            "ws://127.0.0.1:1",
        );
        Self {
            listener: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket).unwrap())
                .unwrap(),
            variables: [
                launcher::offer(&socket, url).unwrap(),
                ("HEAPLINE_URL", url.into()),
                ("HEAPLINE_TOKEN", "token".into()),
            ],
        }
    }

    /// The ledger as it is now. The program must have started.
    pub fn take_ledger(&self) -> Words {
        self.listener.set_nonblocking(true).unwrap();
        let (line, _) = self.listener.accept().unwrap();
        let Ok((Request::Read(memory), _)) = Request::receive(line.as_fd()) else {
            panic!("the program has sent no ledger");
        };
        let mut bytes = vec![0; LEDGER_BYTES];
        File::from(memory).read_exact_at(&mut bytes, 0).unwrap();
        let mut words: Vec<_> = bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect();
        words.truncate(words.iter().rposition(|&word| word != 0).unwrap() + 16);
        let is_near_use = |&at: &usize| {
            words[at.saturating_sub(3)..=at]
                .iter()
                .any(|&word| word != 0)
        };
        Words {
            targets: (0..words.len()).filter(is_near_use).collect(),
            words,
        }
    }
}

pub struct Words {
    words: Vec<u64>,
    /// Those that are in use, and their neighbours.
    targets: Vec<usize>,
}

impl Words {
    fn damaged(&self, edits: &[u8]) -> Vec<u8> {
        let mut words = self.words.clone();
        for &[low, high, how, ref value @ ..] in edits.as_chunks::<EDIT_BYTES>().0 {
            let (value, target) = (u64::from_le_bytes(*value), |index: usize| {
                self.targets[index % self.targets.len()]
            });
            let word = &mut words[target(u16::from_le_bytes([low, high]).into())];
            *word = match how % 8 {
                0 => value,
                1 => value >> (how / 4),
                2 => *word ^ 1 << (value % 64),
                3 => word.wrapping_add_signed((value as i8 / 16).into()),
                4 => *word | u64::from(u32::MAX) << (value % 2 * 32),
                5 => [0, u64::MAX, 1 << 63, u64::MAX >> 1][value as usize % 4],
                6 => *word ^ (value & 0xff) << (how / 32 * 8),
                _ => self.words[target(value as usize)],
            };
        }
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    /// Returns the frames that the server has got, unless the reader has found damage.
    pub fn read_with(&self, edits: &[u8]) -> Result<u64, Damage> {
        let memory = File::from(memfd_create("ledger", MemfdFlags::ALLOW_SEALING).unwrap());
        memory.set_len(2 << 30).unwrap();
        memory.write_all_at(&self.damaged(edits), 0).unwrap();
        fcntl_add_seals(&memory, SealFlags::SHRINK).unwrap();
        let (mut reader, mut records) = (
            OutsideReader::open(memory.into(), NO_PROCESS).unwrap(),
            Vec::new(),
        );
        let outcome = [false, false, true].into_iter().find_map(|is_dead| {
            // Long enough for closed epochs to be read.
            std::thread::sleep(std::time::Duration::from_micros(300));
            Some(reader.read(is_dead, &mut |record| records.push(record)))
                .filter(|outcome| *outcome != Ok(false))
        });
        let outcome = outcome.expect("the run of a dead program goes on");
        // A refusal ends the reading, and the run keeps what came before.
        let run = load::collect(|sink| {
            let _ = records
                .into_iter()
                .try_for_each(|record| sink(record.into()));
            Ok(())
        });
        let frames = run.map_or(0, |run| {
            let run = run.read();
            for format in [Format::Pprof, Format::EasyProfiler, Format::Heapline] {
                let _ = export(
                    &run,
                    format,
                    &ExportOptions::default(),
                    &mut std::io::sink(),
                );
            }
            query::overview(&run)
                .run
                .map_or(0, |summary| summary.frames)
        });
        outcome.map(|_| frames)
    }
}
