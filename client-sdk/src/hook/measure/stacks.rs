//! The stacks that measurements have seen. They are kept for good, since the threads' unwinders remember their ids.

use crate::{
    guest::lock,
    own_code,
    platform::{Origin, Unwinder},
    stack::Stack,
};
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    sync::{LazyLock, Mutex},
};

/// Locked only under [`own_code::scope`].
static STACKS: LazyLock<Mutex<Stacks>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Stacks {
    by_hash: FxHashMap<u64, u32>,
    /// From id 1.
    addresses: Vec<Box<[u64]>>,
}

struct OwnUnwinder(Option<Box<Unwinder>>);

impl Drop for OwnUnwinder {
    fn drop(&mut self) {
        let _own = own_code::scope();
        self.0 = None;
    }
}

thread_local! {
    static UNWINDER: RefCell<OwnUnwinder> = const { RefCell::new(OwnUnwinder(None)) };
}

/// 0 if the stack cannot be had, as while the thread ends. The caller must be running our code.
pub(super) fn identify(origin: &Origin) -> u32 {
    let id = UNWINDER.try_with(|own| {
        let mut own = own.try_borrow_mut().ok()?;
        let unwinder = own.0.get_or_insert_with(|| {
            own_code::aside(|| {
                let mut unwinder = Box::<Unwinder>::default();
                unwinder.move_to_this_thread();
                unwinder
            })
        });
        (unwinder.recall_known(origin, 0))
            .or_else(|| unwinder.recall_sequel(origin, 0))
            .or_else(|| unwinder.identify(origin, 0, id_of))
    });
    id.ok().flatten().unwrap_or(0)
}

fn id_of(stack: Stack<'_>) -> u32 {
    let Stacks { by_hash, addresses } = &mut *lock(&STACKS);
    *by_hash.entry(stack.hash()).or_insert_with(|| {
        let frames = stack.frames.iter().rev();
        addresses.push(frames.map(|frame| frame.code.address()).collect());
        addresses.len() as u32
    })
}

/// A stack's return addresses, innermost first.
pub(crate) fn addresses(stack: u32) -> Box<[u64]> {
    let _own = own_code::scope();
    let index = (stack as usize).wrapping_sub(1);
    let addresses = lock(&STACKS).addresses.get(index).cloned();
    addresses.unwrap_or_default()
}
