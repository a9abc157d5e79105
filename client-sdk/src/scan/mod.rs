//! Finds which blocks can be reached, and who holds them, in a process that stands still.
//!
//! Any aligned word that points into a block counts as a pointer. Memory is read once, in order of address, and only
//! the graph is kept, so the cost follows the blocks and pointers. Where in doubt, a block is taken to be reachable.

mod blocks;
mod dominators;
mod glibc;
mod graph;
mod holdings;
mod pages;
mod roots;
mod slack;
mod territory;
mod threads;

pub(crate) use blocks::Blocks;

use crate::platform::{
    Process,
    freeze::{Frozen, Thread},
    inspect::{epoll, stopped::LoadedCode},
    resident::written::{MAX_MAPPED_BYTES, Unreadable, Written},
};
use graph::Graph;
use heapline_proto::v1::{Module, Scan};
use pages::Pages;
use roots::Roots;
use slack::Slack;
use std::ops::Range;
use territory::Territory;
use threads::ThreadView;

const PAGE: u64 = 4096;

pub(crate) const MAX_BLOCKS: usize = 50_000_000;
const MAX_POINTERS: usize = 250_000_000;

/// What the run knows as of the frozen moment.
pub(crate) struct Inventory {
    pub blocks: Blocks,
    /// Ascending.
    pub mappings: Vec<MadeMapping>,
    /// The allocators have handed out no other blocks.
    pub is_whole: bool,
    pub malloc_is_glibcs: bool,
    pub own_heap: Range<u64>,
    pub spare_stacks: Range<u64>,
}

/// An anonymous mapping that the run has seen made.
pub(crate) struct MadeMapping {
    pub addresses: Range<u64>,
    pub site: u32,
    /// An allocator's library has made it.
    pub is_allocators: bool,
}

#[derive(Debug)]
pub(crate) enum Refusal {
    TooManyBlocks,
    TooManyPointers,
    Unreadable(Unreadable),
}

/// Gives the id of a stack of modules and return addresses, innermost first, that is whole or not.
pub(crate) type NameStack<'a> = &'a mut dyn FnMut(&[(Option<&Module>, u64)], bool) -> u32;

pub(crate) struct Outcome {
    /// With its roots, its holdings and the pause.
    pub scan: Scan,
    /// An allocator's tables or freed memory had to be taken for the program's.
    pub has_read_gaps: bool,
}

/// The `waiting` thread is not among the frozen ones. The process is let go as soon as its memory has been read.
pub(crate) fn scan(
    process: Process,
    mut frozen: Frozen,
    waiting: Option<Thread>,
    mut inventory: Inventory,
    name_stack: NameStack<'_>,
) -> Result<Outcome, Refusal> {
    let kept_by_kernel = epoll::user_data(process);
    let is_ours =
        |addresses: &Range<u64>, name: &str| territory::is_ours(addresses, name, &inventory);
    let written = Written::of(frozen.still, process, is_ours).map_err(Refusal::Unreadable)?;
    let mut pages = Pages::new(&written);
    let mut code = LoadedCode::of(frozen.still.id()).unwrap_or_default();
    let stopped = std::mem::take(&mut frozen.threads)
        .into_iter()
        .map(|thread| (thread, true));
    let threads = (waiting
        .map(|thread| (thread, false))
        .into_iter()
        .chain(stopped))
    .map(|(thread, was_stopped)| {
        ThreadView::new(process, thread, was_stopped, &mut code, &mut pages)
    });
    let threads = Vec::from_iter(threads);
    let territory = Territory::survey(&written, &code, &threads, &inventory, &mut pages);
    let unknown = territory.unknown_blocks(&written, &inventory, &mut pages)?;
    // An allocator in the executable maps its own tables as the program might map anything.
    let has_library = || code.iter().any(|file| is_allocator(file.module()));
    let has_read_gaps = unknown.has_gaps || !inventory.malloc_is_glibcs && !has_library();
    inventory.blocks.merge(unknown.blocks);

    let slack = Slack::of(&code, inventory.malloc_is_glibcs);
    let directory = inventory.blocks.directory(slack.is_used());
    let mut graph = Graph::of_blocks(&inventory.blocks, &directory, slack, &mut pages)?;
    let mut roots = Roots::new(&code, &threads);
    roots.find(
        &territory,
        &kept_by_kernel,
        &directory,
        &mut pages,
        &mut graph,
    )?;
    if !pages.is_still_there() {
        return Err(Refusal::Unreadable(Unreadable::Denied));
    }
    let paused_ns = frozen.paused().as_nanos() as u64;
    drop((frozen, directory));

    let blocks = inventory.blocks.without_addresses();
    let nearest = graph.nearest_roots(roots.lasting());
    let tree = dominators::of(graph, |block| blocks[block as usize].site());
    let (holdings, origins) = holdings::sum(&tree, &blocks, &nearest, |root| roots.twin_of(root));
    let scan = Scan {
        paused_ns,
        roots: origins
            .into_iter()
            .map(|origin| roots.describe(origin, name_stack))
            .collect(),
        holdings: Some(holdings),
        ..Scan::default()
    };
    Ok(Outcome {
        scan,
        has_read_gaps,
    })
}

pub(crate) fn is_allocator(library: &Module) -> bool {
    ["/libjemalloc", "/libtcmalloc", "/libmimalloc"]
        .iter()
        .any(|name| library.path.contains(name))
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::TooManyBlocks => write!(
                out,
                "it has more than {} million blocks",
                MAX_BLOCKS / 1_000_000
            ),
            Self::TooManyPointers => write!(
                out,
                "it has more than {} million pointers",
                MAX_POINTERS / 1_000_000
            ),
            Self::Unreadable(Unreadable::TooVast) => write!(
                out,
                "the program uses mappings of more than {} TiB, as a sanitizer does",
                MAX_MAPPED_BYTES >> 40
            ),
            Self::Unreadable(Unreadable::Denied) => {
                write!(
                    out,
                    "the program has ended, or does not let its memory be read, as after changing its user"
                )
            }
        }
    }
}
