//! Tells from a stack whether the C, C++ or Rust runtime allocated for itself.
//!
//! Only calls that are known to hand nothing to their caller count, so that an unknown one is a leak and not a miss.

use super::code::{BACKTRACE_CACHE, Function};
use super::roles::{Duty, file_name, is_windows_runtime, module_role};
use super::{Blame, Role, StackId};
use crate::model::heap::SiteTotals;
use Purpose::*;

/// No cache of threads' stacks and no environment is this long: the program does not join, or keeps setting.
const MOST_BLOCKS: i64 = 1000;
/// Each result of `getaddrinfo` is smaller than this, and its list of the machine's interfaces is larger.
const LARGEST_ADDRESS: i64 = 1100;

/// What a runtime keeps memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Streams,
    Locales,
    TimeZones,
    Lookups,
    Libraries,
    Threads,
    Handlers,
    Environment,
    Exceptions,
    Backtraces,
}

impl Purpose {
    pub fn words(self) -> &'static str {
        match self {
            Streams => "the buffers of streams",
            Locales => "locales and messages",
            TimeZones => "time zones",
            Lookups => "looking up users, hosts and the like",
            Libraries => "loaded libraries",
            Threads => "threads",
            Handlers => "exit and fork handlers",
            Environment => "the environment",
            Exceptions => "throwing when memory runs out",
            Backtraces => "printing backtraces",
        }
    }
}

/// What a function's name says of the blocks that are allocated under it, with none of the program's code between.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeper {
    Unknown,
    /// A function of the C library, which keeps them all.
    C(Purpose),
    /// It returns what it allocates itself, and keeps what its callees do.
    Handle(Purpose),
    /// `getaddrinfo`, whose results are its small blocks.
    Resolver,
    /// It reads or writes a number, and the unexported function that it calls first caches the punctuation.
    Facet,
    /// A function of the C++ or Rust library, which may be compiled into the program.
    Linked(Purpose),
    /// It calls the program's code, which may be inlined into it.
    Entry,
}

/// Without their leading underscores. A `*` ends a prefix.
#[rustfmt::skip]
const C_FUNCTIONS: [(Purpose, &[&str]); 8] = [
    (Streams, &[
        "IO_doallocbuf", "IO_wdoallocbuf", "IO_file_doallocate", "IO_wfile_doallocate", "IO_default_pbackfail",
        "IO_wdefault_pbackfail", "register_printf_*",
    ]),
    (Locales, &[
        "setlocale", "nl_*", "bindtextdomain", "bind_textdomain_codeset", "textdomain", "dcigettext", "strerror*",
        "xpg_strerror_r", "strsignal", "perror*", "wcsmbs_load_conv", "IO_fwide", "fwide", "btowc", "wctob", "mblen",
        "mbr*", "mbs*", "mbtowc", "wcrtomb*", "wctomb*", "wcstombs*", "wcsrtombs*", "wcsnrtombs*", "c16rtomb",
        "c32rtomb", "rpmatch", "wprintf*", "fwprintf*", "swprintf*", "vwprintf*", "vfwprintf*", "vswprintf*", "wuflow",
        "wunderflow", "woverflow", "fgetw*", "fputw*", "getwc*", "putwc*", "ungetwc",
    ]),
    (TimeZones, &[
        "tz*", "localtime*", "gmtime*", "mktime*", "timelocal", "timegm", "ctime*", "strftime*", "wcsftime*",
        "strptime*", "getdate*", "syslog*", "vsyslog*",
    ]),
    (Lookups, &[
        "nss_*", "resolv_*", "res_init", "res_ninit", "res_vinit", "res_hconf_init", "check_pf", "gaiconf_init",
        "libc_allocate_once_slow", "getpw*", "getgrnam*", "getgrgid*", "getgrent*", "getgrouplist", "initgroups",
        "getsp*", "setpwent", "setgrent", "gethostby*", "getservby*", "getservent*", "getproto*", "getnetby*",
        "getnameinfo", "getlogin*", "getmntent", "ttyname", "getut*", "getpass", "getusershell",
    ]),
    (Libraries, &["dlopen", "dlmopen", "dlsym", "dlvsym", "dlclose", "dlerror", "dlerror_run", "libc_dlopen_mode"]),
    (Threads, &["pthread_create", "pthread_setspecific", "tls_get_addr*", "cxa_thread_atexit_impl", "dl_allocate_tls"]),
    (Handlers, &["cxa_atexit", "cxa_at_quick_exit", "internal_atexit", "on_exit", "register_atfork"]),
    (Environment, &["setenv", "putenv", "add_to_environ"]),
];

/// The same for Windows' runtimes, of which only the exported functions have names.
#[rustfmt::skip]
const WINDOWS_FUNCTIONS: [(Purpose, &[&str]); 6] = [
    (Streams, &[
        "stdio_common_vf*", "printf*", "fprintf*", "vprintf*", "vfprintf*", "wprintf*", "fwprintf*", "vfwprintf*", "puts", "putc*", "putw*",
        "fput*", "fwrite*", "fread*", "getc", "getchar", "getwc*", "fgetc*", "fgets", "fgetw*", "scanf*", "fscanf*", "flsbuf", "filbuf",
        "fopen*", "wfopen*", "fsopen", "wfsopen", "fdopen", "open*", "wopen*", "sopen*", "wsopen*",
    ]),
    (Locales, &["setlocale", "wsetlocale", "setmbcp", "strerror", "wcserror"]),
    (TimeZones, &["tzset", "localtime*", "gmtime*", "mktime*", "ctime*", "asctime*", "strftime*", "wcsftime*"]),
    (Threads, &["beginthread*", "errno", "doserrno", "pthread_*", "LdrInitializeThunk"]),
    (Handlers, &["onexit", "dllonexit", "atexit", "crt_atexit", "register_onexit_function"]),
    (Environment, &["getenv*", "wgetenv*", "putenv*", "wputenv*", "p__wenviron", "getmainargs", "wgetmainargs"]),
];

/// Without angle brackets and parameters.
#[rustfmt::skip]
const LINKED_FUNCTIONS: [(Purpose, &[&str]); 5] = [
    (Streams, &[
        "std::ios_base::sync_with_stdio", "std::ios_base::Init::Init", "std::ios_base::_M_grow_words",
        "std::io::stdio::stdin", "std::io::stdio::stdout", "std::io::stdio::_print", "std::io::stdio::cleanup",
    ]),
    (Locales, &["std::locale::locale", "std::locale::_Impl::*", "std::locale::global", "std::__use_cache*",
        "std::__numpunct_cache*", "std::__moneypunct_cache*",
    ]),
    (Threads, &[
        "__cxa_thread_atexit", "std::rt::lang_start_internal", "std::thread::current::*",
        "std::sys::pal::unix::stack_overflow::*", "std::sys::thread_local::destructors::*",
        "std::sync::mpmc::context::Context::new", "__emutls_get_address",
    ]),
    (Handlers, &["_register_onexit_function"]),
    (Exceptions, &["__cxa_get_globals"]),
];

const FACETS: [&str; 4] = [
    "std::num_put<",
    "std::num_get<",
    "::money_put<",
    "::money_get<",
];

/// What the C library loads or is split into, beside the modules that have the runtime's role.
const C_MODULES: [&str; 4] = ["libnss_", "libresolv", "libdl", "libquadmath"];

fn find(table: &[(Purpose, &[&str])], name: &str) -> Option<Purpose> {
    let fits = |known: &&str| match known.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == *known,
    };
    let row = table.iter().find(|(_, names)| names.iter().any(fits));
    row.map(|row| row.0)
}

impl Keeper {
    pub(super) fn of(function: &str, role: Role) -> Self {
        if role == Role::Application {
            // A program that links libstdc++ statically sets the reserve aside itself.
            return match function.starts_with("_GLOBAL__sub_I_eh_alloc") {
                true => Self::Linked(Exceptions),
                false => Self::Unknown,
            };
        }
        let name = function.split('(').next().unwrap_or(function);
        let plain = name.trim_start_matches('_');
        let plain = plain.trim_start_matches("GI_").trim_start_matches('_');
        match plain {
            "newlocale" | "gconv_open" => Self::Handle(Locales),
            "getaddrinfo" => Self::Resolver,
            _ if FACETS.iter().any(|facet| name.contains(facet)) => Self::Facet,
            _ if name.contains("__rust_begin_short_backtrace") => Self::Entry,
            _ => (find(&C_FUNCTIONS, plain).map(Self::C))
                .or_else(|| {
                    find(&LINKED_FUNCTIONS, &name.replace(['<', '>'], "")).map(Self::Linked)
                })
                .unwrap_or(Self::Unknown),
        }
    }
}

impl Blame<'_> {
    /// Why the runtime keeps the blocks of a site with this stack and these totals for itself, if it does.
    pub fn kept_for(&self, stack: StackId, totals: &SiteTotals) -> Option<Purpose> {
        let are_large = totals.allocated_bytes / totals.allocations.max(1) > LARGEST_ADDRESS;
        self.purpose(stack, are_large).filter(|purpose| {
            !matches!(purpose, Threads | Environment) || totals.live_blocks <= MOST_BLOCKS
        })
    }

    /// Whether growth here is no finding. The runtimes' other memory grows only by the program's fault.
    pub fn may_grow(&self, stack: StackId) -> bool {
        matches!(self.purpose(stack, false), Some(Exceptions | Backtraces))
            || self.suppression(stack).is_some()
    }

    /// The outermost call that keeps decides, so that a library which a lookup loads belongs to the lookup.
    fn purpose(&self, stack: StackId, are_large: bool) -> Option<Purpose> {
        if self.ownership.has_backtrace_cache && self.frame(stack).function == BACKTRACE_CACHE {
            return Some(Backtraces);
        }
        let mut hook_frames = self.code.hook_frames(self.tables, stack);
        let (mut found, mut is_all_c_library, mut calls) = (None, true, 0);
        // The call before this one, unless that was the allocator's: its module, and its outermost function.
        let mut callee: Option<(&str, &Function)> = None;
        for location in self.tables.locations_of(stack) {
            let frames = self.code.frames_at(location);
            let hidden = hook_frames.min(frames.len());
            hook_frames -= hidden;
            let Some(outermost) = frames[hidden..].last() else {
                continue;
            };
            let outermost = self.code.function(outermost.function);
            if callee.is_none() && is_allocator(outermost) {
                continue;
            }
            let module = self.tables.locations[location as usize].module;
            let module = file_name(&self.tables.modules[module as usize].path);
            if found.is_none() && is_loader(module) {
                // Anything else under the loader is a constructor's, whose own frame a tail call may have removed.
                match callee {
                    None => found = Some(Libraries),
                    Some((module, start)) if is_cpp_start(module, start) => {
                        return Some(Exceptions);
                    }
                    Some(_) => return None,
                }
            }
            let is_c_library = module_role(module) != Role::Application
                || C_MODULES.iter().any(|start| module.starts_with(start));
            is_all_c_library &= is_c_library;
            if is_all_c_library && is_windows_runtime(module) {
                found = find(&WINDOWS_FUNCTIONS, outermost.name.trim_start_matches('_')).or(found);
            }
            for frame in &frames[hidden..] {
                match self.code.function(frame.function).keeper {
                    Keeper::Linked(purpose) => found = Some(purpose),
                    Keeper::C(Locales) if found == Some(Streams) => {}
                    Keeper::C(purpose) if is_all_c_library => found = Some(purpose),
                    Keeper::Handle(purpose) if callee.is_some() => found = Some(purpose),
                    Keeper::Resolver if are_large => found = Some(Lookups),
                    Keeper::Facet
                        if calls == 1 && callee.is_some_and(|callee| !callee.1.is_named()) =>
                    {
                        found = Some(Locales)
                    }
                    Keeper::Entry => return found,
                    _ if frame.role == Role::Application && !is_c_library => return found,
                    _ => {}
                }
            }
            (callee, calls) = (Some((module, outermost)), calls + 1);
        }
        found
    }
}

fn is_allocator(function: &Function) -> bool {
    function.role != Role::Application
        && (function.name.starts_with("operator new")
            || function.duty == Duty::Allocates && !function.name.contains("dup"))
        && function.keeper == Keeper::Unknown
}

fn is_loader(module: &str) -> bool {
    module.starts_with("ld-linux") || module.starts_with("ld-musl") || module.starts_with("ld-2.")
}

/// Whether this is one of libstdc++'s own constructors, and not a function that a program can call.
fn is_cpp_start(module: &str, function: &Function) -> bool {
    module.starts_with("libstdc++") && !function.name.contains("std::")
}
