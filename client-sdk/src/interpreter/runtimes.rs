//! What the program tells its reader of the language runtimes in it.

#[cfg(all(tuned, feature = "__c-library"))]
use crate::ledger::Entry;
use std::ops::Range;

const PYTHON: u64 = 1;
const V8: u64 = 2;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Runtimes {
    pub python: Option<PythonPlaces>,
    pub has_v8: bool,
}

/// Where a CPython keeps what leads to its stacks, as its process counts addresses.
#[derive(Clone, PartialEq)]
pub(crate) struct PythonPlaces {
    /// 12 for Python 3.12.
    pub minor: u64,
    /// The executable or library that has the interpreter.
    pub code: Range<u64>,
    pub code_type: u64,
    /// Our counts of freed code objects.
    pub generations: u64,
    /// The word that points to the newest interpreter, and where each has the next one and its newest thread.
    pub interpreters: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
}

impl Runtimes {
    #[cfg(all(tuned, feature = "__c-library"))]
    pub fn entry_of_python(places: &PythonPlaces) -> Entry {
        Entry::Runtime(vec![
            PYTHON,
            places.minor,
            places.code.start,
            places.code.end,
            places.code_type,
            places.generations,
            places.interpreters,
            places.next_interpreter,
            places.first_thread,
        ])
    }

    #[cfg(all(tuned, feature = "__c-library"))]
    pub fn entry_of_v8() -> Entry {
        Entry::Runtime(vec![V8])
    }

    /// Takes in the words of such an entry of the journal.
    pub fn learn(&mut self, words: &[u64]) {
        match *words {
            [
                PYTHON,
                minor,
                start,
                end,
                code_type,
                generations,
                interpreters,
                next_interpreter,
                first_thread,
            ] => {
                self.python = Some(PythonPlaces {
                    minor,
                    code: start..end,
                    code_type,
                    generations,
                    interpreters,
                    next_interpreter,
                    first_thread,
                })
            }
            [V8] => self.has_v8 = true,
            _ => {}
        }
    }
}
