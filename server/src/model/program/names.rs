//! Reads demangled Rust and C++ names: whose code a function is, and what to call it in little space.

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Application,
    /// The standard library, the allocator, and what starts processes and threads.
    Runtime,
    /// The SDK, and the shims through which the compiler calls it.
    Profiler,
}

const RUNTIME_CRATES: [&str; 7] = [
    "alloc",
    "core",
    "std",
    "hashbrown",
    "backtrace",
    "__gnu_cxx",
    "__cxxabiv1",
];
const PROFILER_CRATES: [&str; 2] = ["heapline", "__rustc"];
const RUNTIME_MODULES: [&str; 9] = [
    "libc.so",
    "libc-",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libpthread",
    "libstd-",
    "ld-linux",
    "ld-musl",
];
const RUNTIME_PREFIXES: [&str; 5] = ["operator new", "__libc_", "__rust_", "__rdl_", "runtime."];
const RUNTIME_FUNCTIONS: [&str; 15] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "pvalloc",
    "mmap",
    "mmap64",
    "mremap",
    "_start",
    "start_thread",
    "clone3",
];
const SHIMS: [&str; 4] = ["__rust_alloc", "__rust_realloc", "__rg_", "heapline_pool_"];

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

pub(crate) fn module_role(module: &str) -> Role {
    if module.starts_with("libheapline") {
        Role::Profiler
    } else if RUNTIME_MODULES
        .iter()
        .any(|prefix| module.starts_with(prefix))
    {
        Role::Runtime
    } else {
        Role::Application
    }
}

/// The function's crate, or else its module, and its role.
pub(crate) fn classify<'a>(function: &'a str, file: &str, module: &'a str) -> (&'a str, Role) {
    let owner = owner(function);
    let starts_with =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| function.starts_with(prefix));
    // The `heapline` command shares its crate name with the SDK, which has no `main`.
    let is_sdk =
        owner.is_some_and(|owner| PROFILER_CRATES.contains(&owner)) && function != "heapline::main";
    let role = if is_sdk || starts_with(&SHIMS) {
        Role::Profiler
    } else if module_role(module) != Role::Application {
        module_role(module)
    } else if owner.is_some_and(|owner| RUNTIME_CRATES.contains(&owner))
        || file.starts_with("/rustc/") && owner.is_none()
        || starts_with(&RUNTIME_PREFIXES)
        || RUNTIME_FUNCTIONS.contains(&function)
    {
        Role::Runtime
    } else {
        Role::Application
    };
    // C++ names carry their parameters, and their namespaces are not crates.
    let is_rust = file.ends_with(".rs") || (file.is_empty() && !function.contains('('));
    (
        owner
            .filter(|_| is_rust || module.is_empty())
            .unwrap_or(module),
        role,
    )
}

/// Whether this is a Rust function's bare name, which is all that line tables give for an inlined one.
pub(crate) fn lacks_path(function: &str, file: &str) -> bool {
    let name = without_arguments(function);
    file.ends_with(".rs") && !name.is_empty() && !name.contains("::")
}

/// The first segment of the function's path. An `impl` belongs to the standard library only if both its
/// type and its trait do.
fn owner(function: &str) -> Option<&str> {
    fn first_segment(path: &str) -> Option<&str> {
        let path = bare_type(path);
        let end = path.find(|c: char| !c.is_alphanumeric() && c != '_')?;
        path[end..]
            .starts_with("::")
            .then(|| &path[..end])
            .filter(|name| !name.is_empty())
    }
    let segments = split(without_signature(function), "::");
    let Some(inside) = segments[0]
        .strip_prefix('<')
        .and_then(|rest| rest.strip_suffix('>'))
    else {
        return first_segment(without_signature(function));
    };
    let owners: Vec<&str> = split(inside, " as ")
        .into_iter()
        .filter_map(first_segment)
        .collect();
    owners
        .iter()
        .find(|owner| !RUNTIME_CRATES.contains(owner))
        .or(owners.first())
        .copied()
}

/// `Grid::clone` for `<game::world::Grid<f32> as core::clone::Clone>::clone`.
pub fn short_name(function: &str) -> String {
    if !function.contains("::") {
        return function.to_owned();
    }
    let (mut kept, mut closure) = (Vec::new(), false);
    for (index, segment) in split(without_signature(function), "::")
        .into_iter()
        .enumerate()
    {
        if segment.starts_with('{') {
            closure |= segment.contains("closure")
                || segment.contains("lambda")
                || segment.contains("async");
            continue;
        }
        let name = match segment
            .strip_prefix('<')
            .and_then(|rest| rest.strip_suffix('>'))
        {
            Some(inside) if index == 0 => type_name(split(inside, " as ")[0]),
            Some(inside) => match inside.strip_prefix("impl ") {
                Some(rest) => type_name(split(rest, " for ").pop().unwrap_or(rest)),
                None => continue,
            },
            None if segment.starts_with("operator") => segment,
            None => without_arguments(segment),
        };
        if !name.is_empty() {
            kept.push(name);
            closure = false;
        }
    }
    let name = kept[kept.len().saturating_sub(2)..].join("::");
    match (name.is_empty(), closure) {
        (true, _) => function.to_owned(),
        (false, true) => name + "::{closure}",
        (false, false) => name,
    }
}

/// Optimisers name their copies of a function differently in each build.
pub(crate) fn without_clone_suffix(name: &str) -> &str {
    if !name.contains('.') {
        return name;
    }
    let marks = [
        " [clone .",
        ".llvm.",
        ".constprop.",
        ".isra.",
        ".part.",
        ".lto_priv.",
    ];
    &name[..marks
        .iter()
        .filter_map(|mark| name.find(mark))
        .min()
        .unwrap_or(name.len())]
}

fn type_name(path: &str) -> &str {
    let path = bare_type(path);
    match path.chars().next() {
        Some('[') => "slice",
        Some('(') => "tuple",
        _ => {
            let mut names = split(path, "::").into_iter().map(without_arguments);
            names
                .rfind(|name| !name.is_empty() && !name.starts_with('{'))
                .unwrap_or(path)
        }
    }
}

fn bare_type(mut path: &str) -> &str {
    while let Some(rest) = ["&", "*", "mut ", "const ", "dyn "]
        .iter()
        .find_map(|prefix| path.strip_prefix(prefix))
    {
        path = rest;
    }
    path
}

fn without_arguments(segment: &str) -> &str {
    segment.split(['<', '(']).next().unwrap_or(segment)
}

/// Drops a C++ function's parameters, qualifiers and return type.
fn without_signature(function: &str) -> &str {
    let declarator = function
        .trim_end_matches([' ', '&'])
        .trim_end_matches(" const");
    if !declarator.ends_with(')') {
        return function;
    }
    let mut depth = 0;
    let opening = declarator.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    let name = &declarator[..opening.unwrap_or(declarator.len())];
    let before_operator = &name[..name.find("operator").unwrap_or(name.len())];
    let last_word = split(before_operator, " ").pop().unwrap_or("");
    &name[before_operator.len() - last_word.len()..]
}

/// Splits at separators that are outside all brackets. Always gives at least one piece.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let bytes = text.as_bytes();
    let (mut pieces, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            b'>' if bytes[..at].ends_with(b"-") => {}
            b'>' | b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && bytes[at..].starts_with(separator.as_bytes()) => {
                pieces.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_keep_the_type_and_the_function() {
        for (full, short) in [
            (
                "<game::world::Grid<f32> as core::clone::Clone>::clone",
                "Grid::clone",
            ),
            ("game::world::Grid<alloc::vec::Vec<u8>>::new", "Grid::new"),
            ("<alloc::vec::Vec<game::Foo>>::push", "Vec::push"),
            ("game::spawn::<fn(a::B) -> c::D>", "game::spawn"),
            (
                "game::world::step::{{closure}}::{{closure}}",
                "world::step::{closure}",
            ),
            ("game::world::step::{closure#0}", "world::step::{closure}"),
            (
                "serde_json::value::de::<impl serde::de::Deserialize for serde_json::value::Value>::deserialize",
                "Value::deserialize",
            ),
            (
                "<&mut serde_json::de::Deserializer<R> as serde::de::Deserializer>::deserialize_any",
                "Deserializer::deserialize_any",
            ),
            (
                "<[T] as alloc::slice::hack::ConvertVec>::to_vec",
                "slice::to_vec",
            ),
            (
                "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int const&>(int*, int const&)",
                "vector::_M_realloc_insert",
            ),
            (
                "(anonymous namespace)::Mesh::operator<<(int) const",
                "Mesh::operator<<",
            ),
            ("größe::wächst", "größe::wächst"),
            ("work (app.py:12)", "work (app.py:12)"),
            ("::", "::"),
        ] {
            assert_eq!(short_name(full), short, "{full}");
        }
    }

    #[test]
    fn an_impl_is_the_applications_if_its_type_or_its_trait_is() {
        use Role::*;
        for (function, file, module, owner, role) in [
            (
                "<game::Grid as core::clone::Clone>::clone",
                "a.rs",
                "app",
                "game",
                Application,
            ),
            (
                "<alloc::vec::Vec<u8> as game::Save>::save",
                "a.rs",
                "app",
                "game",
                Application,
            ),
            (
                "<alloc::vec::Vec<game::Foo> as core::clone::Clone>::clone",
                "a.rs",
                "app",
                "alloc",
                Runtime,
            ),
            (
                "<T as alloc::string::ToString>::to_string",
                "",
                "app",
                "alloc",
                Runtime,
            ),
            (
                "core::ptr::drop_in_place<game::Foo>",
                "a.rs",
                "app",
                "core",
                Runtime,
            ),
            (
                "<heapline::Allocator<A> as core::alloc::GlobalAlloc>::alloc",
                "a.rs",
                "app",
                "heapline",
                Profiler,
            ),
            (
                "heapline::main",
                "main.rs",
                "heapline",
                "heapline",
                Application,
            ),
            (
                "__rustc::__rust_alloc",
                "main.rs",
                "app",
                "__rustc",
                Profiler,
            ),
            (
                "void std::vector<int>::push_back(int const&)",
                "vector.h",
                "app",
                "app",
                Runtime,
            ),
            (
                "engine::Mesh::load(char const*)",
                "mesh.cpp",
                "libengine.so",
                "libengine.so",
                Application,
            ),
            ("strdup", "", "libc.so.6", "libc.so.6", Runtime),
            ("sqlite3Malloc", "", "sqlite3", "sqlite3", Application),
        ] {
            assert_eq!(
                classify(function, file, module),
                (owner, role),
                "{function}"
            );
        }
    }
}
