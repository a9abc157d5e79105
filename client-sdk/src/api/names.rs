//! Names, which events carry as ids.

use super::text::{MAX_NAME_BYTES, with_text};
#[cfg(feature = "enabled")]
use crate::tables::{self, Source};
use std::{
    fmt::Display,
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Release},
    },
};

/// An id that is looked up when it is first needed.
#[derive(Debug)]
pub(super) struct LazyId(#[cfg(feature = "enabled")] AtomicU32);

impl LazyId {
    pub const fn new() -> Self {
        if_enabled!({ Self(AtomicU32::new(0)) } else { Self() })
    }

    #[cfg(feature = "enabled")]
    #[inline(always)]
    pub fn get(&self, look_up: impl FnOnce() -> u32) -> u32 {
        #[cold]
        fn remember(cell: &AtomicU32, look_up: impl FnOnce() -> u32) -> u32 {
            let id = look_up();
            cell.store(id, Release);
            id
        }
        match self.0.load(Acquire) {
            0 => remember(&self.0, look_up),
            id => id,
        }
    }
}

/// A name that is written in the program's code.
#[derive(Debug)]
pub struct Name {
    text: &'static str,
    id: LazyId,
}

impl Name {
    /// A name that gets its id when it is first used.
    pub const fn new(text: &'static str) -> Self {
        Self {
            text,
            id: LazyId::new(),
        }
    }

    /// The name's id in the run's tables.
    #[inline(always)]
    pub fn id(&self) -> u32 {
        if_enabled!({ self.id.get(|| tables::name(self.text, Source::Code)) } else { 0 })
    }

    /// The id of a name that is made at run time.
    #[inline]
    pub fn id_of(name: &dyn Display) -> u32 {
        if_enabled!({ with_text::<MAX_NAME_BYTES, _>(name, |text| tables::name(text, Source::RunTime)) } else { 0 })
    }
}
