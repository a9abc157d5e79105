//! Reads the frames of any thread of a running interpreter, through the kernel.
//!
//! The thread may go on meanwhile, so any word may be wrong. A stack is then given up, and every walk has a limit.

use super::{
    Host, frames,
    layout::Layout,
    names::{Names, Subject},
};
use crate::{
    interpreter::{Placed, PythonPlaces},
    platform::inspect::Memory,
    stack::Code,
    tables::MAX_FUNCTIONS,
};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 4096;
const MAX_INTERPRETERS: usize = 256;
/// Where glibc's record of a thread has the kernel's id of it.
const THREAD_ID: u64 = 0x2d0;
/// After listing the threads, we wait this many times as long before we do so again.
const REST_FACTOR: u32 = 100;

pub(crate) struct RemotePython {
    places: PythonPlaces,
    layout: &'static Layout,
    host: OtherProcess,
    names: Names,
    /// Each thread's states, one in each interpreter that it has entered, and glibc's record of it.
    threads: FxHashMap<u32, Vec<(u64, u64)>>,
    next_survey: Instant,
}

struct OtherProcess {
    memory: Memory,
    generations: u64,
    ids: FxHashMap<(String, String), u32>,
    new_functions: Vec<(u32, String, String)>,
}

impl RemotePython {
    /// The caller must be running our code.
    pub fn new(places: PythonPlaces, memory: Memory) -> Option<Self> {
        Some(Self {
            layout: Layout::of((3, places.minor))?,
            host: OtherProcess {
                memory,
                generations: places.generations,
                ids: FxHashMap::default(),
                new_functions: Vec::new(),
            },
            places,
            names: Names::new(),
            threads: FxHashMap::default(),
            next_survey: Instant::now(),
        })
    }

    /// The thread's frames as they are now, innermost first; `None` if it has none, or they changed under our hands.
    pub fn frames_of(&mut self, thread: u32) -> Option<Vec<Placed<Code>>> {
        self.host.memory.forget();
        self.read(thread).or_else(|| {
            let began = Some(Instant::now()).filter(|&now| now >= self.next_survey)?;
            self.survey();
            self.next_survey = began + (began.elapsed() * REST_FACTOR).min(Duration::from_secs(1));
            self.read(thread)
        })
    }

    /// The process's memory, as far as possible as it was when the last frames were read.
    pub fn memory(&mut self) -> &mut Memory {
        &mut self.host.memory
    }

    /// The id, name and file of each function that frames have had for the first time.
    pub fn take_new_functions(&mut self) -> Vec<(u32, String, String)> {
        std::mem::take(&mut self.host.new_functions)
    }

    fn read(&mut self, thread: u32) -> Option<Vec<Placed<Code>>> {
        let (layout, host) = (self.layout, &mut self.host);
        let subject = Subject {
            layout,
            code_type: self.places.code_type,
        };
        self.threads
            .get(&thread)?
            .iter()
            .find_map(|&(state, owner)| {
                // The state may have been freed, and be another thread's by now.
                host.word(state.wrapping_add(layout.thread.owner))
                    .filter(|&now| now == owner)?;
                let (top, mut list) = (frames::top(host, layout, state)?, Vec::new());
                self.names.list(host, subject, top, &mut list)?;
                Some(list).filter(|list| !list.is_empty())
            })
    }

    fn survey(&mut self) -> Option<()> {
        const NEXT_THREAD: u64 = 8;
        let (places, host) = (&self.places, &mut self.host);
        self.threads.clear();
        let (mut interpreter, mut room) = (host.word(places.interpreters)?, MAX_THREADS);
        for _ in 0..MAX_INTERPRETERS {
            if interpreter == 0 {
                break;
            }
            let mut state = host.word(interpreter.wrapping_add(places.first_thread))?;
            while state != 0 {
                room = room.checked_sub(1)?;
                let owner = host.word(state.wrapping_add(self.layout.thread.owner))?;
                if let Some(id) = host.small(owner.wrapping_add(THREAD_ID)) {
                    self.threads.entry(id).or_default().push((state, owner));
                }
                state = host.word(state.wrapping_add(NEXT_THREAD))?;
            }
            interpreter = host.word(interpreter.wrapping_add(places.next_interpreter))?;
        }
        Some(())
    }
}

impl Host for OtherProcess {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.memory.word(address)
    }

    fn bytes(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        self.memory.bytes(address, length)
    }

    fn generation(&mut self, index: usize) -> Option<u32> {
        self.small(self.generations.wrapping_add(4 * index as u64))
    }

    fn function(&mut self, name: &str, file: &str) -> u32 {
        let mut key = (name.to_owned(), file.to_owned());
        if self.ids.len() >= MAX_FUNCTIONS && !self.ids.contains_key(&key) {
            key = (crate::tables::OTHER_FUNCTIONS.into(), String::new());
        }
        let next = self.ids.len() as u32 + 1;
        *self.ids.entry(key).or_insert_with_key(|(name, file)| {
            self.new_functions.push((next, name.clone(), file.clone()));
            next
        })
    }
}
