//! Finds the pointers that lie outside the heap, and names the variables, frames and mappings that have them.

use super::{
    NameStack, Refusal,
    blocks::{Directory, Target},
    dominators::Origin,
    glibc,
    graph::Graph,
    pages::Pages,
    territory::{Territory, Use},
    threads::ThreadView,
};
use crate::platform::inspect::{Variables, stopped::LoadedCode};
use heapline_proto::v1::{RootKind, ScanRoot};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::OnceCell, ops::Range};

/// Beyond so many words without a symbol, a file's are one root.
const MAX_NAMELESS: usize = 1000;

/// Equal ones are described alike.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Root<'a> {
    /// The index of a file's code, and the address in it of the variable, or else of the word.
    Global(usize, u64),
    /// With the offset of the executable's variable, if it is one.
    ThreadLocal(&'a str, Option<u64>),
    /// A thread's name, and the frames from the one that has the pointer outwards.
    Stack(&'a str, Callers<'a>),
    Mapping(u32, &'a str),
    Kernel,
}

/// Frames, which are told apart by their return addresses alone, and whether they are whole.
#[derive(Clone, Copy, Eq)]
struct Callers<'a>(&'a [(u64, u64)], bool);

impl PartialEq for Callers<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0
            .iter()
            .map(|frame| frame.0)
            .eq(other.0.iter().map(|frame| frame.0))
    }
}

impl std::hash::Hash for Callers<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.0.len(), self.0.first().map(|frame| frame.0)).hash(state);
    }
}

pub(super) struct Roots<'a> {
    code: &'a [LoadedCode],
    threads: &'a [ThreadView],
    /// Of each file, once a pointer has been found in it.
    variables: Vec<OnceCell<Variables<'a>>>,
    thread_locals: OnceCell<Variables<'a>>,
    /// In the order of the graph's nodes, each with the first that is equal.
    roots: Vec<(Root<'a>, u32)>,
    firsts: FxHashMap<Root<'a>, u32>,
}

impl<'a> Roots<'a> {
    pub fn new(code: &'a [LoadedCode], threads: &'a [ThreadView]) -> Self {
        Self {
            code,
            threads,
            variables: code.iter().map(|_| OnceCell::new()).collect(),
            thread_locals: OnceCell::new(),
            roots: Vec::new(),
            firsts: FxHashMap::default(),
        }
    }

    pub fn find(
        &mut self,
        territory: &Territory<'a>,
        kept_by_kernel: &[u64],
        directory: &Directory,
        pages: &mut Pages,
        graph: &mut Graph,
    ) -> Result<(), Refusal> {
        let mut stretches = Vec::from_iter(
            territory
                .stretches()
                .filter(|&(_, kind)| kind < Use::Chunks(0)),
        );
        stretches.sort_by_key(|&(_, kind)| kind);
        let mut stacks = vec![Vec::new(); self.threads.len()];
        let (early, late) =
            stretches.split_at(stretches.partition_point(|&(_, kind)| kind < Use::Stack(0)));
        for (addresses, kind) in early {
            self.add_variables(addresses.clone(), *kind, directory, pages, graph);
        }
        for (addresses, kind) in late {
            if let Use::Stack(thread) = *kind {
                each_pointer(addresses.clone(), directory, pages, |at, target| {
                    stacks[thread].push((at, target.block))
                });
            }
        }
        for (view, pointers) in self.threads.iter().zip(stacks) {
            self.add_thread(view, pointers, directory, graph);
        }
        for (addresses, kind) in late {
            let root = match *kind {
                Use::Mapping { site, name } => Root::Mapping(site, name),
                Use::ControlBlock(thread) => {
                    Root::ThreadLocal(thread.map_or("[ended]", |it| &self.threads[it].name), None)
                }
                _ => continue,
            };
            each_pointer(addresses.clone(), directory, pages, |_, target| {
                self.add(root, target.block, graph)
            });
        }
        for target in kept_by_kernel
            .iter()
            .filter_map(|&word| directory.find(word))
        {
            self.add(Root::Kernel, target.block, graph);
        }
        graph.check_size()
    }

    fn add_variables(
        &mut self,
        addresses: Range<u64>,
        kind: Use,
        directory: &Directory,
        pages: &mut Pages,
        graph: &mut Graph,
    ) {
        let (code, threads, mut nameless, mut last) = (self.code, self.threads, 0, (0, u32::MAX));
        each_pointer(addresses, directory, pages, |at, target| {
            let root = match kind {
                Use::Globals(file) => {
                    let size = directory.blocks.records[target.block as usize].size();
                    if glibc::is_to_next_chunk(target.offset, size) && is_libc(&code[file])
                        // An allocator's own objects are pointed to at their starts, and the rest is its bookkeeping.
                        || target.offset > 0 && super::is_allocator(code[file].module())
                    {
                        return;
                    }
                    let address = at.wrapping_sub(code[file].module().load_bias);
                    let start = self.variables_of(file).start(address);
                    // Neighbours that point to one block are likely a vector's fields.
                    if start.is_none() && at - last.0 <= 16 && target.block == last.1 {
                        return last.0 = at;
                    }
                    (nameless, last) =
                        (nameless + usize::from(start.is_none()), (at, target.block));
                    Root::Global(
                        file,
                        start.unwrap_or(if nameless > MAX_NAMELESS { 0 } else { address }),
                    )
                }
                Use::ThreadLocals(thread) => {
                    // The executable's lie right below the thread pointer.
                    let own_bytes = code.first().map_or(0, LoadedCode::thread_local_bytes);
                    let offset = at
                        .wrapping_sub(threads[thread].thread.pointer)
                        .wrapping_add(own_bytes);
                    let start = || self.thread_locals().start(offset).unwrap_or(offset);
                    Root::ThreadLocal(&threads[thread].name, (offset < own_bytes).then(start))
                }
                _ => return,
            };
            self.add(root, target.block, graph);
        });
    }

    /// Callers pass their pointers on, so each block is credited to the outermost frame that has it.
    fn add_thread(
        &mut self,
        view: &'a ThreadView,
        pointers: Vec<(u64, u32)>,
        directory: &Directory,
        graph: &mut Graph,
    ) {
        let registers = view.thread.registers.iter().chain([&view.thread.pointer]);
        let in_registers = registers.filter_map(|&word| Some((0, directory.find(word)?.block)));
        let frame_at = |address: u64| match address < view.floor {
            true => view.frames.len(),
            false => view
                .frames
                .partition_point(|&(_, sp)| sp <= address)
                .saturating_sub(1),
        };
        let on_stack = pointers
            .into_iter()
            .rev()
            .map(|(address, block)| (frame_at(address), block));
        let mut seen = FxHashSet::default();
        for (frame, block) in on_stack
            .chain(in_registers)
            .filter(|&(_, block)| seen.insert(block))
        {
            self.add(
                Root::Stack(&view.name, Callers(&view.frames[frame..], view.is_whole)),
                block,
                graph,
            );
        }
    }

    fn add(&mut self, root: Root<'a>, block: u32, graph: &mut Graph) {
        let is_new = self.roots.last().is_none_or(|&(last, _)| last != root);
        if is_new {
            let first = *self.firsts.entry(root).or_insert(self.roots.len() as u32);
            self.roots.push((root, first));
        }
        graph.add_from_root(is_new, block);
    }

    /// Those that are not on a stack, whose pointers come and go.
    pub fn lasting(&self) -> impl Iterator<Item = u32> {
        (0..self.roots.len() as u32)
            .filter(|&root| !matches!(self.roots[root as usize].0, Root::Stack(..)))
    }

    /// The first root that is described like this one.
    pub fn twin_of(&self, root: u32) -> u32 {
        self.roots[root as usize].1
    }

    fn variables_of(&self, file: usize) -> &Variables<'a> {
        let read = || Some(self.code[file].symbols()?.into_variables(false));
        self.variables[file].get_or_init(|| read().unwrap_or_default())
    }

    fn thread_locals(&self) -> &Variables<'a> {
        let read = || Some(self.code.first()?.symbols()?.into_variables(true));
        self.thread_locals
            .get_or_init(|| read().unwrap_or_default())
    }

    pub fn describe(&self, origin: Option<Origin>, name_stack: NameStack<'_>) -> ScanRoot {
        let of_kind = |kind: RootKind| ScanRoot {
            kind: kind.into(),
            ..ScanRoot::default()
        };
        let variable = |kind, file: usize, variables: &Variables, offset| {
            let symbol = variables
                .name(offset)
                .map(|name| String::from_utf8_lossy(&name).into_owned());
            ScanRoot {
                file: file_name(&self.code[file].module().path).into(),
                offset: if symbol.is_some() { 0 } else { offset },
                symbol: symbol.unwrap_or_default(),
                ..of_kind(kind)
            }
        };
        let root = match origin {
            None => return of_kind(RootKind::Other),
            Some(Origin::Lost) => return of_kind(RootKind::Lost),
            Some(Origin::Cycle) => return of_kind(RootKind::LostCycle),
            Some(Origin::Root(root)) => self.roots[root as usize].0,
        };
        match root {
            Root::Global(file, address) => {
                variable(RootKind::Global, file, self.variables_of(file), address)
            }
            Root::ThreadLocal(thread, offset) => ScanRoot {
                thread: thread.into(),
                ..offset.map_or(of_kind(RootKind::ThreadLocal), |offset| {
                    variable(RootKind::ThreadLocal, 0, self.thread_locals(), offset)
                })
            },
            Root::Stack(thread, Callers(frames, is_whole)) => {
                let place = |&(address, _): &(u64, u64)| {
                    let file = self
                        .code
                        .iter()
                        .find(|file| file.range.contains(&address.wrapping_sub(1)));
                    (file.map(LoadedCode::module), address)
                };
                let places = Vec::from_iter(frames.iter().map(place));
                ScanRoot {
                    thread: thread.into(),
                    stack: if places.is_empty() {
                        0
                    } else {
                        name_stack(&places, is_whole)
                    },
                    ..of_kind(RootKind::Stack)
                }
            }
            Root::Mapping(site, name) => ScanRoot {
                site,
                file: file_name(name).into(),
                ..of_kind(RootKind::Mapping)
            },

            Root::Kernel => of_kind(RootKind::Kernel),
        }
    }
}

/// Visits the address and the target of each pointer among these addresses that is not itself in a block.
fn each_pointer(
    addresses: Range<u64>,
    directory: &Directory,
    pages: &mut Pages,
    mut visit: impl FnMut(u64, Target),
) {
    for (gap, _) in directory.blocks.gaps(addresses) {
        pages.visit(gap, |start, words| {
            for (index, word) in words.iter().enumerate() {
                if let Some(target) = directory.find(u64::from_le_bytes(*word)) {
                    visit(start + 8 * index as u64, target);
                }
            }
        });
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn is_libc(file: &LoadedCode) -> bool {
    let name = file_name(&file.module().path);
    name.starts_with("libc.so") || name.starts_with("libc-2.")
}
