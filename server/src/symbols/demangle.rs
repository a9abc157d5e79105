//! Linker names as people write them.

use addr2line::gimli::{DW_LANG_C_plus_plus, DW_LANG_Rust};
use msvc_demangler::DemangleFlags;

/// Without this test, the C++ demangler would read a C function named `f` as the type `float`.
pub(super) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R") || name.starts_with('?')
}

/// Demangles a Rust or C++ name, without its hash. Any other name is returned as it is.
pub fn demangle(name: &str) -> String {
    let demangled = || {
        addr2line::demangle(name, DW_LANG_Rust)
            .or_else(|| addr2line::demangle(without_suffix(name), DW_LANG_C_plus_plus))
            .or_else(|| leading_path(name))
            .or_else(|| microsofts(name))
    };
    is_mangled(name)
        .then(demangled)
        .flatten()
        .unwrap_or_else(|| name.to_owned())
}

/// Without parameters, like the names in a PDB. That demangler recurses as deep as a name nests.
fn microsofts(name: &str) -> Option<String> {
    (name.len() <= 1024).then(|| msvc_demangler::demangle(name, DemangleFlags::NAME_ONLY).ok())?
}

/// The demangler gives up on some signatures, such as that of GCC 12's `std::make_shared`. Blame needs only the path.
fn leading_path(name: &str) -> Option<String> {
    let name = name.strip_prefix("_Z")?;
    let nested = name.strip_prefix("NK").or(name.strip_prefix('N'));
    let (mut rest, mut path) = (nested.unwrap_or(name), Vec::new());
    if let Some(after) = rest.strip_prefix("St") {
        (rest, path) = (after, vec!["std"]);
    }
    while let digits @ 1.. = rest.bytes().take_while(u8::is_ascii_digit).count() {
        let segment;
        (segment, rest) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        path.push(segment);
        if nested.is_none() {
            break;
        }
    }
    (!path.is_empty() && rest.starts_with('I')).then(|| format!("{}<…>(…)", path.join("::")))
}

/// Drops a symbol's version, and the marks of a compiler's copies such as `.cold` and `.isra.0`. Other dots belong to
/// the name, as in Go and OCaml.
pub(super) fn without_suffix(name: &str) -> &str {
    const MARKS: [&str; 11] = [
        "__part",
        "__uniq",
        "cfi",
        "clone",
        "cold",
        "constprop",
        "isra",
        "llvm",
        "localalias",
        "lto_priv",
        "part",
    ];
    let is_mark = |word: &str| {
        is_mangled(name) || MARKS.contains(&word) || word.bytes().all(|byte| byte.is_ascii_digit())
    };
    let mut stem = name.split('@').next().unwrap_or(name);
    while let Some((before, _)) = stem.rsplit_once('.').filter(|parts| is_mark(parts.1)) {
        stem = before;
    }
    if stem.is_empty() { name } else { stem }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_compilers_marks_are_dropped() {
        for (symbol, name) in [
            ("parse.constprop.0.isra.0.cold", "parse"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Z4growv.resume", "_Z4growv"),
            ("runtime.mallocgc", "runtime.mallocgc"),
            ("camlFoo.bar_12", "camlFoo.bar_12"),
        ] {
            assert_eq!(super::without_suffix(symbol), name);
        }
    }

    #[test]
    fn microsofts_names_are_read_too() {
        assert_eq!(super::demangle("??2@YAPEAX_K@Z"), "operator new");
        assert_eq!(
            super::demangle("?load@Mesh@engine@@QEAAXPEBD@Z"),
            "engine::Mesh::load"
        );
        assert_eq!(super::demangle("?"), "?");
    }
}
