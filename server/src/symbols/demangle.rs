//! Linker names as people write them.

use addr2line::gimli::{DW_LANG_C_plus_plus, DW_LANG_Rust};

/// Without this test, the C++ demangler would read a C function named `f` as the type `float`.
pub(super) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// Demangles a Rust or C++ name, without its hash. Any other name is returned as it is.
pub fn demangle(name: &str) -> String {
    let demangled = || {
        addr2line::demangle(name, DW_LANG_Rust)
            .or_else(|| addr2line::demangle(without_suffix(name), DW_LANG_C_plus_plus))
    };
    is_mangled(name)
        .then(demangled)
        .flatten()
        .unwrap_or_else(|| name.to_owned())
}

/// Drops a symbol's version, and the marks of a compiler's copies such as `.cold` and `.isra.0`.
pub(super) fn without_suffix(name: &str) -> &str {
    name.split(['.', '@'])
        .next()
        .filter(|stem| !stem.is_empty())
        .unwrap_or(name)
}
