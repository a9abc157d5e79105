//! Reads from a demangled Rust or C++ name whose code a function is.

use super::spelling::{bare_type, split, without_arguments, without_signature};

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Application,
    /// The standard library, the allocator, and what starts processes and threads.
    Runtime,
    /// The SDK, and the shims through which the compiler calls it.
    Profiler,
}

/// What a function does, as far as that bears on blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Plain,
    /// Its name says that it gets memory for its caller.
    Allocates,
    /// A derive macro wrote it into the user's file.
    Derived,
    /// It only passes a call on.
    Glue,
    /// It spawns a task or calls a handler, for which this function stands.
    WorksFor(u32),
    /// It polls a task or calls a handler for whoever asks.
    RunsTasks,
    /// The standard library fills its cache for backtraces here, and calls back with each name.
    ReadsDebugInfo,
    /// Such a callback, whose blocks belong to the program's `Backtrace`.
    KeepsBacktrace,
    /// These three are on no stack. They stand for an `async fn` as a task or a handler, and for a whole library.
    Task,
    Handler,
    Library,
}

impl Duty {
    pub fn is_stand_in(self) -> bool {
        matches!(self, Self::Task | Self::Handler)
    }
}

/// The trait through which axum runs a request's extractors and then its handler.
const CALLS_HANDLER: &str = "handler::Handler<";
const CPP_RUNTIME: [&str; 3] = ["std", "__gnu_cxx", "__cxxabiv1"];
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
/// In lower case.
const WINDOWS_RUNTIME_MODULES: [&str; 9] = [
    "ntdll.",
    "kernel32.",
    "kernelbase.",
    "msvcr",
    "msvcp",
    "ucrtbase",
    "vcruntime",
    "libwinpthread",
    "std-",
];
const RUNTIME_PREFIXES: [&str; 11] = [
    "operator new",
    "__scrt_",
    "__libc_",
    "__rust_",
    "__rdl_",
    "runtime.",
    // The top of each stack in the dump of a jemalloc that is linked in.
    "_rjem_",
    "je_prof_",
    "prof_alloc_prep",
    "prof_backtrace",
    "prof_tctx_create",
];
const RUNTIME_FUNCTIONS: [&str; 25] = [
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
    "mprotect",
    "pkey_mprotect",
    "_start",
    "start_thread",
    "clone3",
    "mainCRTStartup",
    "WinMainCRTStartup",
    "__tmainCRTStartup",
    "invoke_main",
    "__DllMainCRTStartup",
    "__do_global_ctors",
    "__emutls_get_address",
    "_register_onexit_function",
];
const SHIMS: [&str; 4] = ["__rust_alloc", "__rust_realloc", "__rg_", "heapline_pool_"];

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Whether a C or C++ compiler would be given this file, as opposed to including it.
pub(crate) fn is_translation_unit(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["c", "cc", "cpp", "cxx", "c++", "C", "m", "mm", "cu"].contains(&extension)
}

pub(super) fn is_windows_runtime(module: &str) -> bool {
    let is = |part: Option<&str>, text: &str| part.is_some_and(|it| it.eq_ignore_ascii_case(text));
    is(module.get(module.len().wrapping_sub(4)..), ".dll")
        && (WINDOWS_RUNTIME_MODULES.iter()).any(|start| is(module.get(..start.len()), start))
}

pub(crate) fn module_role(module: &str) -> Role {
    if module.starts_with("libheapline") || module == "heapline.dll" {
        Role::Profiler
    } else if RUNTIME_MODULES
        .iter()
        .any(|prefix| module.starts_with(prefix))
        || is_windows_runtime(module)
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
    let is_rust = is_rust(function, file);
    let runtime: &[&str] = if is_rust {
        &RUNTIME_CRATES
    } else {
        &CPP_RUNTIME
    };
    let role = if is_sdk || starts_with(&SHIMS) {
        Role::Profiler
    } else if module_role(module) != Role::Application {
        module_role(module)
    } else if owner.is_some_and(|owner| runtime.contains(&owner))
        // Only the standard library has methods of `str` and of slices.
        || (file.starts_with("/rustc/") || is_rust && function.starts_with('<')) && owner.is_none()
        || starts_with(&RUNTIME_PREFIXES)
        || RUNTIME_FUNCTIONS.contains(&function)
    {
        Role::Runtime
    } else {
        Role::Application
    };
    (
        owner
            .filter(|_| is_rust || module.is_empty())
            .unwrap_or(module),
        role,
    )
}

/// C++ names carry their parameters, and their namespaces are not crates.
pub(super) fn is_rust(function: &str, file: &str) -> bool {
    file.ends_with(".rs")
        || file.is_empty() && function.contains("::") && without_signature(function) == function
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

pub(super) fn duty(function: &str, is_rust: bool) -> Duty {
    const EXECUTORS: [&str; 3] = [
        "tokio::runtime::task::raw::poll",
        "tokio::runtime::task::harness::",
        "async_task::raw::RawTask",
    ];
    const GLUE: [&str; 4] = ["poll", "call_once", "call_mut", "into_future"];
    let path = function.trim_start_matches('<');
    let name = split(without_signature(function), "::");
    let name = (name.iter().rev())
        .map(|segment| without_arguments(segment))
        .find(|name| !name.is_empty())
        .unwrap_or_default();
    match name {
        _ if !is_rust && is_allocator_name(name) => Duty::Allocates,
        _ if !is_rust => Duty::Plain,
        _ if path.starts_with("std::backtrace_rs::symbolize::gimli") => Duty::ReadsDebugInfo,
        _ if path.starts_with("std::backtrace::") => Duty::KeepsBacktrace,
        _ if EXECUTORS.iter().any(|start| path.starts_with(start)) => Duty::RunsTasks,
        _ if function.contains(CALLS_HANDLER) => Duty::RunsTasks,
        _ if function.contains("::_::") => Duty::Derived,
        "alloc" | "alloc_zeroed" | "realloc" | "allocate" => Duty::Allocates,
        "clone" if function.contains("Clone") => Duty::Allocates,
        _ if GLUE.contains(&name) => Duty::Glue,
        _ => Duty::Plain,
    }
}

/// `xmalloc`, `sqlite3DbMallocRaw`, `ngx_palloc`, `g_strdup` and `Arena::allocate`, but not `allocate_buffers`.
fn is_allocator_name(name: &str) -> bool {
    const PARTS: [&str; 7] = [
        "malloc", "calloc", "realloc", "memalign", "strdup", "strndup", "memdup",
    ];
    let name = name.to_ascii_lowercase();
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
    PARTS.iter().any(|part| name.contains(part)) || stem.ends_with("alloc") || stem == "allocate"
}

/// The `async fn` that this library function spawns or calls, as its type argument tells, and in which way.
pub(super) fn async_client(function: &str) -> Option<(&str, Duty)> {
    let (callee, arguments) = function.rsplit_once("::<")?;
    let duty = match callee.rsplit("::").next()? {
        name if name.starts_with("spawn") => Duty::Task,
        _ if callee.contains(CALLS_HANDLER) => Duty::Handler,
        _ => return None,
    };
    let end = ["::{async_", "::{closure"]
        .iter()
        .filter_map(|mark| arguments.find(mark))
        .min()?;
    let start = arguments[..end].rfind(['<', ' ', '(', '&']);
    Some((&arguments[start.map_or(0, |at| at + 1)..end], duty))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("<str>::to_lowercase", "", "app", "app", Runtime),
            ("core::load_level()", "", "app", "app", Application),
            ("alloc::Pool::grow", "pool.cpp", "app", "app", Application),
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
