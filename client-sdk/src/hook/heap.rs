//! Records the heap.

use super::{
    after_end,
    thread::{Labeller, with_desk, with_desk_for_first_frees, with_own_desk},
};
use crate::{
    engine::{self, Desk, Engine, NewBlock, Parked, Spacing},
    own_code,
    platform::Origin,
};
use heapline_proto::HEAP_POOL;

/// Several times what a `std::thread::Thread` takes.
#[cfg(tuned)]
const MAX_HANDLE_BYTES: u64 = 256;

/// Where a block comes from.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Supplier {
    Malloc,
    Other,
    /// `malloc` as a Rust program's C code calls it, and as Rust's runtime does for a thread's handle.
    #[cfg(tuned)]
    SharedMalloc,
}

impl Supplier {
    #[inline(always)]
    fn spacing(self, engine: &Engine) -> Spacing {
        engine.spacings[self as usize]
    }
}

/// Whether the program's next block is of no interest. If so, [`allocated`] is not to be told of it.
#[inline(always)]
pub(crate) fn passes_over(size: u64) -> bool {
    Engine::current().is_some_and(|engine| engine.controls.heap().is_sampled())
        && !own_code::is_running()
        && engine::skips(size)
}

/// Whether both blocks of a realloc are of no interest. If so, [`reallocate`] is not to be told of it.
#[inline(always)]
pub(crate) fn passes_over_realloc(address: u64, size: u64) -> bool {
    !may_be_recorded(address) && passes_over(size)
}

/// Whether the block at `address` may be a recorded one. The free of any other need not reach [`freeing`].
#[inline(always)]
pub(crate) fn may_be_recorded(address: u64) -> bool {
    Engine::current().is_some_and(|engine| engine.may_have(address))
}

/// `None` unless a new block is to be recorded; else whether as a sample.
#[inline(always)]
fn is_sample(engine: &Engine, size: u64) -> Option<bool> {
    let switch = engine.controls.heap();
    if switch.is_exact() {
        Some(false)
    } else {
        (switch.is_sampled() && engine.chooses(size)).then_some(true)
    }
}

/// Records a block that has just been obtained. The stack begins in the function that this is inlined into.
#[inline(always)]
pub(crate) fn allocated(address: u64, size: u64, supplier: Supplier) {
    record_allocation(address, size, supplier, &Origin::here());
}

/// Records a block that is about to be released.
#[inline(always)]
pub(crate) fn freeing(address: u64, size: Option<u64>, supplier: Supplier) {
    match size {
        Some(size) => record_sized_free(address, size, supplier),
        None => record_unsized_free(address, supplier),
    }
}

/// Runs and records a realloc. `resize` returns null if it fails.
#[inline(always)]
pub(crate) fn reallocate(
    address: u64,
    old_size: Option<u64>,
    size: u64,
    supplier: Supplier,
    resize: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let Some(engine) = Engine::current().filter(|_| !own_code::is_running()) else {
        after_end::allocated(size);
        return resize();
    };
    let is_sample = is_sample(engine, size);
    if is_sample.is_none() && !engine.may_have(address) {
        return resize();
    }
    let new = is_sample.map(|is_sample| NewBlock {
        address: 0,
        size,
        site: 0,
        is_sample,
        spacing: supplier.spacing(engine),
    });
    let begun = begin_realloc(engine, address, old_size, new, supplier, &Origin::here());
    let resized = resize();
    if let Some((old, new)) = begun {
        finish_realloc(engine, old, new, resized.addr() as u64, supplier);
    }
    resized
}

// The time that this and the next three take is the product's overhead, and follows their number of instructions.
// Whatever is rare is behind a cold call, so that the rest keeps its values in registers.
#[inline(never)]
fn record_allocation(address: u64, size: u64, supplier: Supplier, origin: &Origin) {
    let Some(engine) = Engine::current() else {
        return after_end::allocated(size);
    };
    let place = engine.usual_place(address, size, supplier.spacing(engine));
    let record = |desk: &mut Desk, labeller: Labeller| match place
        .filter(|_| desk.is_as_usual() && labeller.is_as_usual(engine))
    {
        Some(place) => {
            let site = labeller.usual_site(desk, origin);
            desk.allocated_as_usual(place, site);
        }
        None => record_any_allocation(desk, labeller, address, size, (supplier, false), origin),
    };
    if !(own_code::is_running()
        || engine.controls.heap().is_exact() && with_own_desk(engine, record))
    {
        record_at_any_desk(engine, address, size, supplier, origin);
    }
}

#[inline(always)]
fn record_free(address: u64, size: Option<u64>, supplier: Supplier) {
    #[cold]
    fn at_any_desk(engine: &'static Engine, address: u64, size: Option<u64>, spacing: Spacing) {
        let record = |desk: &mut Desk| desk.freeing(address, size, spacing);
        if !with_desk_for_first_frees(engine, record) {
            with_desk(engine, true, |thread| record(thread.desk));
        }
    }
    if let Some(engine) = Engine::current().filter(|_| !own_code::is_running()) {
        let spacing = supplier.spacing(engine);
        if !with_own_desk(
            engine,
            #[inline(always)]
            |desk, _| desk.freeing(address, size, spacing),
        ) {
            at_any_desk(engine, address, size, spacing);
        }
    }
}

#[inline(never)]
fn record_sized_free(address: u64, size: u64, supplier: Supplier) {
    record_free(address, Some(size), supplier);
}

#[inline(never)]
fn record_unsized_free(address: u64, supplier: Supplier) {
    record_free(address, None, supplier);
}

#[cold]
fn record_at_any_desk(
    engine: &'static Engine,
    address: u64,
    size: u64,
    supplier: Supplier,
    origin: &Origin,
) {
    if let Some(is_sample) = is_sample(engine, size) {
        with_desk(engine, true, |thread| {
            let labeller = thread.labeller();
            record_any_allocation(
                thread.desk,
                labeller,
                address,
                size,
                (supplier, is_sample),
                origin,
            );
        });
    }
}

#[cold]
#[inline(never)]
fn record_any_allocation(
    desk: &mut Desk,
    labeller: Labeller,
    address: u64,
    size: u64,
    (supplier, is_sample): (Supplier, bool),
    origin: &Origin,
) {
    let began = desk.begin_timing();
    // Asking Rust for the thread's name while it makes that handle would abort the program.
    let site = match supplier {
        #[cfg(tuned)]
        Supplier::SharedMalloc if size <= MAX_HANDLE_BYTES => {
            labeller.site_without_rust(desk, origin)
        }
        _ => labeller.site(desk, origin, HEAP_POOL),
    };
    let block = NewBlock {
        address,
        size,
        site,
        is_sample,
        spacing: supplier.spacing(desk.engine),
    };
    desk.allocated(block, began);
}

#[inline(never)]
fn begin_realloc(
    engine: &'static Engine,
    address: u64,
    old_size: Option<u64>,
    new: Option<NewBlock>,
    supplier: Supplier,
    origin: &Origin,
) -> Option<(Parked, Option<NewBlock>)> {
    engine.ledger.header.scanning.give_way();
    with_desk(engine, true, |thread| {
        let new = new.map(|new| NewBlock {
            site: thread.site(origin, HEAP_POOL),
            ..new
        });
        (
            thread
                .desk
                .park(address, old_size, supplier.spacing(engine)),
            new,
        )
    })
}

/// `address` is 0 if the realloc failed.
#[inline(never)]
fn finish_realloc(
    engine: &'static Engine,
    old: Parked,
    new: Option<NewBlock>,
    address: u64,
    supplier: Supplier,
) {
    with_desk(engine, true, |thread| match address {
        0 => thread.desk.restore(old, supplier.spacing(engine)),
        _ => thread
            .desk
            .commit(old, new.map(|new| NewBlock { address, ..new })),
    });
}
