//! Gives sites to allocations in a program that has an interpreter.
//!
//! A few native stacks serve all lines of a script. So the unwinder remembers only those, and a site is found by its
//! native stack together with a hash of the script's frames. That goes by their functions and lines, so that
//! code which is compiled again and again makes no new entries. The two stacks are merged only for a site that is new.

use super::{Desk, sites::hash_of};
use crate::{
    index::Index,
    interpreter::{
        Placed, Recent, interleave,
        python::{Names, Python, Running},
    },
    ledger::Labels,
    own_code, own_heap,
    platform::Origin,
    stack::{Code, Frame, MAX_DEPTH, Stack, mix},
};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Beyond this, a new stack is merged each time.
const MAX_ENTRIES: u32 = 4_000_000;
/// Set in the number of a native stack that passes through the interpreter.
const IN_INTERPRETER: u32 = 1;

/// The numbers of native stacks, and the sites, each by a hash.
pub(super) struct ScriptSites {
    index: Index,
    entries: AtomicU32,
}

/// What a desk needs once its thread has entered the interpreter.
pub(super) struct ScriptDesk {
    /// Sites by the fingerprints of their stacks.
    sites: Recent<u32>,
    names: Names,
    native: Vec<Placed<Code>>,
    script: Vec<Placed<Code>>,
    merged: Vec<Code>,
    frames: Vec<Frame>,
}

impl ScriptSites {
    pub fn new() -> Self {
        Self {
            index: Index::new(),
            entries: AtomicU32::new(0),
        }
    }

    pub fn release(&self) {
        self.index.release();
    }

    /// The number of a new entry, if there is room for one.
    fn make_room(&self) -> Option<u32> {
        let next = |count: u32| Some(count + 1).filter(|&next| next <= MAX_ENTRIES);
        let count = self.entries.try_update(Relaxed, Relaxed, next).ok()?;
        self.index.reserve().then_some(count + 1)
    }

    /// Without room for a number, only its flag is given.
    fn number_of(&self, stack: Stack<'_>, python: &'static Python) -> u32 {
        let hash = mix(stack.hash(), python.identity()) | 1;
        if let Some(number) = self.index.get(hash) {
            return number as u32;
        }
        let flag = u32::from(stack.frames.iter().any(|frame| python.has(frame.code)));
        self.make_room().map_or(flag, |count| {
            self.index.insert(hash, (count << 1 | flag).into());
            count << 1 | flag
        })
    }
}

impl Desk {
    /// Like [`Self::site`], with Python's frames in the stack.
    #[inline(never)]
    pub(super) fn script_site(
        &mut self,
        python: &'static Python,
        origin: &Origin,
        labels: Labels,
    ) -> u32 {
        let (unwinder, context) = (&mut self.unwinder, python.identity());
        let recalled = unwinder.recall_known(origin, context);
        let native = match recalled.or_else(|| unwinder.recall_sequel(origin, context)) {
            Some(native) => native,
            None if own_heap::has_run_low() => return self.miss(),
            None => match self.number_native_stack(python, origin) {
                Some(native) => native,
                None => return self.miss(),
            },
        };
        // SAFETY: the flag says that such a frame is among our callers.
        let running = (native & IN_INTERPRETER != 0).then(|| unsafe { python.assume_running() });
        let context = mix(hash_of(labels), native.into());
        let key = mix(running.map_or(0, Running::fingerprint), context);
        if let Some(site) = self.scripts.as_ref().and_then(|desk| desk.sites.get(key)) {
            return site;
        }
        if native <= IN_INTERPRETER {
            return self.new_script_site(python, running, origin, labels);
        }
        let site = self.site_by_names(python, running, (origin, labels), context);
        if let Some(desk) = self.scripts.as_mut().filter(|_| site != 0) {
            desk.sites.put(key, site);
        }
        site
    }

    /// `context` is a hash of the native stack and the labels.
    #[inline(never)]
    fn site_by_names(
        &mut self,
        python: &'static Python,
        running: Option<Running>,
        (origin, labels): (&Origin, Labels),
        context: u64,
    ) -> u32 {
        let known = &self.engine.script_sites;
        let script = match (running, &mut self.scripts) {
            (None, _) => 0,
            (Some(running), Some(desk)) => running.hash(&mut desk.names),
            (Some(_), None) => return self.new_script_site(python, running, origin, labels),
        };
        let hash = mix(script, context) | 1;
        if let Some(site) = known.index.get(hash) {
            return site as u32;
        }
        let site = self.new_script_site(python, running, origin, labels);
        if site != 0 && known.make_room().is_some() {
            known.index.insert(hash, site.into());
        }
        site
    }

    #[inline(never)]
    fn number_native_stack(&mut self, python: &'static Python, origin: &Origin) -> Option<u32> {
        let known = &self.engine.script_sites;
        (self.unwinder).identify(origin, python.identity(), |stack| {
            known.number_of(stack, python)
        })
    }

    #[cold]
    fn miss(&mut self) -> u32 {
        self.sheet.note_missed();
        0
    }

    #[inline(never)]
    fn new_script_site(
        &mut self,
        python: &'static Python,
        running: Option<Running>,
        origin: &Origin,
        labels: Labels,
    ) -> u32 {
        if own_heap::has_run_low() {
            return self.miss();
        }
        let (sites, sheet, last) = (&self.engine.sites, &mut self.sheet, &mut self.last_stack);
        let Some(running) = running else {
            let mut site = None;
            // An answer of 0 is not remembered.
            self.unwinder.identify(origin, python.identity(), |stack| {
                site = Some(sites.id_of(stack, labels, sheet, last));
                0
            });
            return site.unwrap_or_else(|| self.miss());
        };
        let desk = self.scripts.get_or_insert_with(ScriptDesk::new);
        desk.native.clear();
        let root =
            (self.unwinder).trace(origin, |frame, at| desk.native.push(Placed { frame, at }));
        running.list(&mut desk.names, &mut desk.script);
        if desk.native.first().is_some_and(|leaf| leaf.at == 0) {
            desk.place_without_stack_pointers(python);
        }
        let root = interleave((root, &desk.native), &desk.script, &mut desk.merged);
        desk.frames.clear();
        desk.frames
            .extend(desk.merged.iter().map(|&code| Frame { code, hash: 0 }));
        sites.id_of(
            Stack::from_leaf_first(root, &mut desk.frames),
            labels,
            sheet,
            last,
        )
    }
}

impl ScriptDesk {
    fn new() -> Box<Self> {
        own_code::aside(|| {
            Box::new(Self {
                sites: Recent::new(),
                names: Names::new(),
                native: Vec::with_capacity(MAX_DEPTH),
                script: Vec::with_capacity(MAX_DEPTH + 1),
                merged: Vec::with_capacity(MAX_DEPTH),
                frames: Vec::with_capacity(MAX_DEPTH),
            })
        })
    }

    /// The portable unwinder gives none, so all of the script goes where the interpreter's innermost frame is.
    #[cold]
    fn place_without_stack_pointers(&mut self, python: &Python) {
        for (at, native) in (1..).zip(&mut self.native) {
            native.at = at;
        }
        let innermost = self.native.iter().find(|native| python.has(native.frame));
        let at = innermost.map_or(0, |native| native.at);
        self.script.iter_mut().for_each(|frame| frame.at = at);
    }
}
