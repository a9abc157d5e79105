//! Keeps ThreadSanitizer, in a program that has it, from reporting our work. It sees our calls of the C library, such as
//! `memcpy`, but not the locks and atomics that order them.
//!
//! The hook must not call these: it also runs on a new thread that the sanitizer has yet to set up.
#![allow(unsafe_code)]

use std::{
    ffi::{c_char, c_int},
    marker::PhantomData,
    ops::Range,
};

/// Calls one of the sanitizer's annotations, if the program has it. Each takes a file and a line first.
macro_rules! annotate {
    ($name:literal $(, $value:expr => $type:ty)*) => {{
        type Annotation = unsafe extern "C" fn(*const c_char, c_int $(, $type)*);
        // SAFETY: a weak symbol's address is null, or that of the annotation, which takes these arguments.
        unsafe {
            let function = super::cpu::weak_symbol!($name);
            if let Some(function) = std::mem::transmute::<*const (), Option<Annotation>>(function) {
                function(c"heapline".as_ptr(), 0 $(, $value)*);
            }
        }
    }};
}

/// This memory is ours alone.
pub(crate) fn exempt(addresses: Range<usize>) {
    annotate!("AnnotateBenignRaceSized", addresses.start => usize, addresses.len() => usize, c"heapline".as_ptr() => *const c_char);
}

/// Until it is dropped, nothing that the thread reads or writes is the program's.
pub(super) struct Unwatched(PhantomData<*const ()>);

impl Unwatched {
    pub fn new() -> Self {
        annotate!("AnnotateIgnoreWritesBegin");
        Self(PhantomData)
    }
}

impl Drop for Unwatched {
    fn drop(&mut self) {
        annotate!("AnnotateIgnoreWritesEnd");
    }
}
