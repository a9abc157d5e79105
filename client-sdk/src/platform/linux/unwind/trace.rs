//! Walks of the calling thread's stack that are rare, and need more than return addresses.

use super::{StackMemory, Unwinder, walk};
use crate::{
    platform::linux::{Origin, loader::Object, modules::Identifier},
    stack::Code,
};
use heapline_proto::v1::StackRoot;
use std::ffi::CString;

impl Unwinder {
    /// Gives `visit` each frame, innermost first, with its stack pointer, or with 0 where that is not known.
    pub fn trace(&mut self, origin: &Origin, mut visit: impl FnMut(Code, u64)) -> StackRoot {
        if let Some(backtracer) = &mut self.portable {
            let stack = backtracer.capture(origin.sp as usize);
            stack
                .frames
                .iter()
                .rev()
                .for_each(|frame| visit(frame.code, 0));
            return stack.root;
        }
        if self.update_cache(origin) {
            self.cache
                .with_stack_pointers()
                .for_each(|(code, sp)| visit(code, sp));
            return StackRoot::Whole;
        }
        walk::walk_with_stack_pointers(*origin, &mut self.memory, Identifier::default(), visit)
    }
}

/// The innermost return address outside the object that has the SDK, and the path of the object that has it. This
/// takes none of the loader's locks. The caller must be running our code.
#[inline(never)]
pub(crate) fn caller_of_sdk() -> Option<(u64, CString)> {
    let (own, mut caller) = (Object::at(caller_of_sdk as *const () as u64)?.range(), None);
    walk::walk(
        Origin::here(),
        &mut StackMemory::default(),
        Identifier::default(),
        |code| {
            caller = caller.or(Some(code.address()).filter(|address| !own.contains(address)));
        },
    );
    Some((caller?, Object::at(caller?)?.path().to_owned()))
}

/// False only if the loader is known to have no object at this address. This takes none of its locks.
pub(crate) fn is_loaded(address: u64) -> bool {
    Object::at(address).is_some() || Object::at(is_loaded as *const () as u64).is_none()
}
