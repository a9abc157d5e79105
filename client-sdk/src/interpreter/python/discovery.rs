//! Finds out which Python a library or program has, from what it exports.
#![allow(unsafe_code)]

use super::{
    Python,
    layout::{Layout, Threads},
    local::FREED,
};
use crate::{
    interpreter::{PythonPlaces, Runtimes},
    ledger::Entry,
    own_code,
    platform::modules,
    tables,
};
use std::{
    ffi::{CStr, c_char, c_int},
    mem::transmute,
    ops::Range,
    ptr,
    sync::atomic::Ordering::Relaxed,
};

/// What has been found out. It holds only numbers, so that a forked child can use it without asking the loader.
#[derive(Clone, Copy, PartialEq)]
pub struct FoundPython {
    version: (u64, u64),
    code: (u64, u64),
    /// Or why its frames cannot be read.
    exports: Result<Exports, &'static str>,
}

#[derive(Clone, Copy, PartialEq)]
struct Exports {
    thread_state: usize,
    is_finalizing: usize,
    code_type: usize,
    interpreters: u64,
    next_interpreter: u64,
    first_thread: u64,
}

impl FoundPython {
    /// # Safety
    /// `export` gives the addresses of the symbols of a loaded CPython, whose code lies within `code`.
    pub unsafe fn examine(
        export: &dyn Fn(&CStr) -> Option<usize>,
        code: Range<u64>,
    ) -> Option<Self> {
        // SAFETY: the function has this type in every version, may be called at any time, and gives a C string.
        let banner = unsafe {
            let banner = transmute::<usize, unsafe extern "C" fn() -> *const c_char>(export(
                c"Py_GetVersion",
            )?);
            CStr::from_ptr(banner()).to_str().ok()?
        };
        let mut numbers = banner.split(' ').next()?.split('.');
        let version = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
        let exports = match Layout::of(version) {
            _ if export(c"_Py_DecRefShared").is_some() => Err("a free-threaded build"),
            _ if export(c"_Py_NegativeRefcount").is_some() => Err("a debug build"),
            // Until 3.13, tracing references makes every object longer.
            _ if version < (3, 13) && export(c"_Py_ForgetReference").is_some() => {
                Err("a debug build")
            }
            _ if numbers.next()?.contains(['a', 'b']) => {
                Err("a preview, whose frames may still change")
            }
            None => Err("a version that it does not know"),
            Some(layout) => {
                // SAFETY: the layout is this version's.
                unsafe { Exports::find(export, layout) }.ok_or("a build that hides its symbols")
            }
        };
        Some(Self {
            version,
            code: (code.start, code.end),
            exports,
        })
    }

    /// The address of the type of code objects, if Python's frames can be read.
    pub fn code_type(&self) -> Option<usize> {
        Some(self.exports.ok()?.code_type)
    }

    /// The addresses of its machine code.
    pub fn code(&self) -> Range<u64> {
        self.code.0..self.code.1
    }

    /// From now on stacks have Python's frames, or runs say why not.
    ///
    /// # Safety
    /// The interpreter is still loaded, and each code object that it frees reaches [`super::note_code_freed`].
    pub unsafe fn announce(&self) {
        let _own = own_code::scope();
        let (major, minor) = self.version;
        let (exports, layout) = match (self.exports, Layout::of(self.version)) {
            (Ok(exports), Some(layout)) => (exports, layout),
            (exports, _) => {
                let (what, known) = (exports.err().unwrap_or_default(), Layout::known());
                return tables::announce(Entry::Warning(format!(
                    "Stacks have native frames only, because the profiler cannot read those of this Python {major}.{minor}, \
                     {what}. It reads the standard builds of CPython 3.{} to 3.{}.",
                    known.start(),
                    known.end(),
                )));
            }
        };
        // An interpreter that was unloaded has left its code objects without a word.
        FREED
            .iter()
            .for_each(|count| _ = count.fetch_add(1, Relaxed));
        let places = PythonPlaces {
            minor,
            code: self.code(),
            code_type: exports.code_type as u64,
            generations: FREED.as_ptr().expose_provenance() as u64,
            interpreters: exports.interpreters,
            next_interpreter: exports.next_interpreter,
            first_thread: exports.first_thread,
        };
        tables::announce(Runtimes::entry_of_python(&places));
        Python {
            layout,
            places,
            module: modules::code_at(exports.thread_state as u64 + 1).unloadable_module(),
            // SAFETY: the functions have these types.
            thread_state: unsafe {
                transmute::<usize, unsafe extern "C" fn() -> u64>(exports.thread_state)
            },
            // SAFETY: as above.
            is_finalizing: unsafe {
                transmute::<usize, unsafe extern "C" fn() -> c_int>(exports.is_finalizing)
            },
        }
        .make_current();
    }
}

impl Exports {
    /// # Safety
    /// The layout is that of the interpreter whose symbols these are.
    unsafe fn find(export: &dyn Fn(&CStr) -> Option<usize>, layout: &Layout) -> Option<Self> {
        let runtime = export(c"_PyRuntime")?;
        let [interpreters, next_interpreter, first_thread] = match layout.threads {
            Threads::At(offsets) => offsets,
            // SAFETY: the runtime begins with a table of offsets for debuggers.
            Threads::Published(entries) => entries.map(|at| unsafe {
                ptr::with_exposed_provenance::<u64>(runtime + at as usize).read()
            }),
        };
        Some(Self {
            thread_state: export(c"PyGILState_GetThisThreadState")?,
            is_finalizing: export(c"Py_IsFinalizing").or_else(|| export(c"_Py_IsFinalizing"))?,
            code_type: export(c"PyCode_Type")?,
            interpreters: (runtime as u64).wrapping_add(interpreters),
            next_interpreter,
            first_thread,
        })
    }
}
