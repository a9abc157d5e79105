//! Allocators that are libraries of their own.

use super::stubs;
use sdk::__c_library::{
    allocators::{Call, FAMILIES, REPLACEABLE, STANDARD, call_of},
    linking::{self, Linked, Symbol},
};
use std::ffi::CString;

/// A library that has one of the families exports one of these. Asking for no more keeps a short program's start short.
const OWN_CALLS: [&str; 5] = [
    "mallocx",
    "je_mallocx",
    "_rjem_mallocx",
    "tc_malloc",
    "mi_malloc",
];

/// Redirects allocators one by one, and then rebinds the calls to all of them.
#[derive(Default)]
pub(in crate::linux) struct Takeover {
    changes: Vec<(usize, usize)>,
    has_failed: bool,
}

pub(in crate::linux) fn is_ours(object: &Linked<'_>) -> bool {
    object.holds((is_ours as *const ()).addr())
}

/// A symbol that still leads into its own object.
fn untouched(object: &Linked<'_>, name: &str) -> Option<Symbol> {
    object
        .symbol(name)
        .filter(|symbol| object.holds(symbol.address))
}

/// Whether all calls of the library's allocator, if it has one, pass through our `malloc` family just once.
pub(in crate::linux) fn is_covered_by_ours(object: &Linked<'_>) -> bool {
    let has = |name: &&str| object.symbol(name).is_some();
    let has_more = || {
        let mut names = REPLACEABLE.entries().map(|(name, _)| name);
        names.any(|name| match STANDARD.contains(&name) {
            true => object.imports(name),
            false => has(&name),
        })
    };
    !(OWN_CALLS.iter().any(has) || has(&"malloc") && has_more())
}

impl Takeover {
    #[cfg(target_env = "gnu")]
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Redirects whatever entries the library has that are not redirected yet.
    pub fn add(&mut self, object: &Linked<'_>) {
        let (mut entries, is_glibc) = (Vec::new(), object.is_glibc());
        let mut hints = OWN_CALLS.iter().chain(&["malloc"]);
        if hints.all(|name| untouched(object, name).is_none()) || object.is_the_loader() {
            return;
        }
        for family in [&REPLACEABLE].into_iter().chain(&FAMILIES) {
            let prefixes = family.prefixes.iter();
            for prefix in prefixes
                .filter(|prefix| family.is_behind(prefix, |name| object.symbol(name).is_some()))
            {
                let wanted =
                    (family.entries()).filter(|(name, _)| !is_glibc || STANDARD.contains(name));
                entries.extend(wanted.filter_map(|(name, call)| {
                    let symbol = untouched(object, &[prefix, name].concat())?;
                    Some((symbol, call, symbol.address))
                }));
            }
        }
        self.redirect(object, &entries, is_glibc);
    }

    /// Puts stubs in the place of our own `malloc` family too, which cannot tell when one entry has called another.
    /// `next` gives the function that each passes its calls on to. Returns each of ours with its stub.
    pub fn add_ours(&mut self, next: &[(&str, usize)]) -> Vec<(usize, usize)> {
        let others = self.changes.len();
        linking::each_object(|object| {
            if is_ours(object) {
                let entry = |&(name, target): &(&str, usize)| {
                    let call = call_of(name)?;
                    Some((untouched(object, name)?, call, target))
                };
                self.redirect(
                    object,
                    &Vec::from_iter(next.iter().filter_map(entry)),
                    false,
                );
            }
        });
        self.changes[others..].into()
    }

    /// Takes each symbol, what it does, and the function that is to do it.
    fn redirect(&mut self, object: &Linked<'_>, entries: &[(Symbol, Call, usize)], is_glibc: bool) {
        if entries.is_empty() {
            return;
        }
        let functions = entries.iter().map(|&(_, call, target)| (call, target));
        let Some(stubs) = stubs::before(&Vec::from_iter(functions), is_glibc) else {
            self.has_failed = true;
            return;
        };
        // Names for one function keep one address.
        let stub_of = |symbol: Symbol| {
            let first = entries
                .iter()
                .position(|other| other.0.address == symbol.address);
            (symbol, stubs[first.unwrap_or_default()])
        };
        let changes = Vec::from_iter(entries.iter().map(|&(symbol, ..)| stub_of(symbol)));
        // SAFETY: each stub passes its call on, and is never unmapped.
        self.has_failed |= !unsafe { object.redefine(changes.iter().copied()) };
        (self.changes).extend(changes.iter().map(|&(symbol, stub)| (symbol.address, stub)));
    }

    /// Rebinds the calls that were bound already. Returns whether all now come to us.
    pub fn finish(self) -> bool {
        // SAFETY: as for the symbols.
        (self.changes.is_empty() || unsafe { linking::rebind(&self.changes, |_, _| true) })
            && !self.has_failed
    }
}

/// The functions that our `malloc` family passes its calls on to. Ask before any is redirected.
pub(in crate::linux) fn next_functions() -> Vec<(&'static str, usize)> {
    let find = |name: &'static str| {
        let text = CString::new(name).ok()?;
        // SAFETY: this handle is always valid.
        let address = unsafe { linking::look_up(libc::RTLD_NEXT, &text) };
        (!address.is_null()).then(|| (name, address.expose_provenance()))
    };
    STANDARD.into_iter().filter_map(find).collect()
}
