//! Records the heap.

use super::{
    after_end,
    thread::{with_desk, with_own_desk},
};
use crate::{
    engine::{self, Engine, NewBlock, Parked, Spacing},
    own_code,
    platform::Origin,
};
use heapline_proto::HEAP_POOL;

/// Where a block comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Supplier {
    Malloc,
    Other,
}

impl Supplier {
    #[inline(always)]
    fn spacing(self, engine: &Engine) -> Spacing {
        match self {
            Self::Malloc => engine.malloc_spacing,
            Self::Other => Spacing::UNKNOWN,
        }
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
    match Engine::current() {
        None => after_end::allocated(size),
        Some(_) if own_code::is_running() => {}
        Some(engine) => {
            if let Some(is_sample) = is_sample(engine, size) {
                let origin = Origin::here();
                if is_sample
                    || !record_usual_allocation(
                        engine,
                        address,
                        size,
                        supplier.spacing(engine),
                        &origin,
                    )
                {
                    record_allocation(engine, address, size, is_sample, supplier, &origin);
                }
            }
        }
    }
}

/// Records a block that is about to be released.
#[inline(always)]
pub(crate) fn freeing(address: u64, size: Option<u64>, supplier: Supplier) {
    if let Some(engine) = Engine::current().filter(|_| !own_code::is_running()) {
        record_free(engine, address, size, supplier);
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

#[inline(never)]
fn record_usual_allocation(
    engine: &'static Engine,
    address: u64,
    size: u64,
    spacing: Spacing,
    origin: &Origin,
) -> bool {
    with_own_desk(engine, |desk, labeller| {
        desk.allocated_as_usual(address, size, spacing, |desk| {
            labeller.site(desk, origin, HEAP_POOL)
        })
    }) == Some(true)
}

#[inline(never)]
fn record_allocation(
    engine: &'static Engine,
    address: u64,
    size: u64,
    is_sample: bool,
    supplier: Supplier,
    origin: &Origin,
) {
    with_desk(engine, true, |thread| {
        let began = thread.desk.begin_timing();
        let site = thread.site(origin, HEAP_POOL);
        thread.desk.allocated(
            NewBlock {
                address,
                size,
                site,
                is_sample,
                spacing: supplier.spacing(engine),
            },
            began,
        );
    });
}

#[inline(never)]
fn record_free(engine: &'static Engine, address: u64, size: Option<u64>, supplier: Supplier) {
    #[cold]
    fn at_another_desk(engine: &'static Engine, address: u64, size: Option<u64>, spacing: Spacing) {
        with_desk(engine, true, |thread| {
            thread.desk.freeing(address, size, spacing)
        });
    }
    let spacing = supplier.spacing(engine);
    if with_own_desk(engine, |desk, _| desk.freeing(address, size, spacing)).is_none() {
        at_another_desk(engine, address, size, spacing);
    }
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
