//! A Rust program that uses C libraries.

use super::{Scenario, argument, leak};
use std::{
    ffi::{CString, c_char, c_int, c_void},
    hint::black_box,
    mem::transmute,
    ptr,
};

pub const SCENARIOS: &[Scenario] = &[
    ("c-calls", c_calls),
    ("c-plugin", c_plugin),
    ("c-sqlite", c_sqlite),
    ("c-waits", || {
        println!("ready");
        drop(std::io::stdin().read_line(&mut String::new()));
    }),
];

fn c_calls() {
    from_c();
    from_rust();
    across();
}

/// Eight allocations, of which 1,000 + 600 + 50 + 6 bytes stay.
#[inline(never)]
fn from_c() {
    let mut aligned = ptr::null_mut();
    // SAFETY: each block is freed once at most, and not used.
    unsafe {
        black_box(libc::malloc(1000));
        libc::free(black_box(libc::calloc(10, 10)));
        black_box(libc::realloc(black_box(libc::malloc(20)), 600));
        libc::posix_memalign(&raw mut aligned, 256, 50);
        libc::free(black_box(libc::aligned_alloc(64, 128)));
        black_box(libc::strdup(c"hello".as_ptr()));
        libc::free(black_box(libc::memalign(32, 3)));
    }
    black_box(aligned);
}

/// Four allocations, of which 300 + 8,192 bytes stay.
#[inline(never)]
fn from_rust() {
    #[repr(align(4096))]
    struct Page(#[allow(dead_code)] u8);
    leak(300);
    drop(black_box(vec![0u8; 77]));
    let mut pages = black_box(vec![Page(1)]);
    pages.reserve_exact(1);
    std::mem::forget(black_box(pages));
}

/// C code often frees a string that Rust has made.
#[inline(never)]
fn across() {
    // SAFETY: the system's allocator is `malloc`.
    unsafe { libc::free(black_box(CString::from(c"gift").into_raw()).cast()) };
}

fn load(path: &str, flags: c_int) -> impl Fn(&std::ffi::CStr) -> *mut c_void + use<> {
    let path = CString::new(path).unwrap();
    // SAFETY: the tests name harmless libraries.
    let library = unsafe { libc::dlopen(path.as_ptr(), flags) };
    assert!(!library.is_null());
    // SAFETY: the library stays loaded.
    move |name| unsafe { libc::dlsym(library, name.as_ptr()) }
}

/// Loads a library after the start, as a graphics driver is.
fn c_plugin() {
    let symbol = load(&argument(), libc::RTLD_LAZY | libc::RTLD_DEEPBIND);
    // SAFETY: the function has this type.
    unsafe { transmute::<*mut c_void, extern "C" fn()>(symbol(c"use_thread_local"))() };
}

/// Prints what SQLite says that it holds, and in how many blocks.
fn c_sqlite() {
    type Open = extern "C" fn(*const c_char, &mut usize) -> c_int;
    type Exec = extern "C" fn(usize, *const c_char, usize, usize, usize) -> c_int;
    type Status = extern "C" fn(c_int, &mut i64, &mut i64, c_int) -> c_int;
    let symbol = load("libsqlite3.so.0", libc::RTLD_NOW);
    // SAFETY: the functions have these types.
    let (open, exec, status) = unsafe {
        (
            transmute::<*mut c_void, Open>(symbol(c"sqlite3_open")),
            transmute::<*mut c_void, Exec>(symbol(c"sqlite3_exec")),
            transmute::<*mut c_void, Status>(symbol(c"sqlite3_status64")),
        )
    };
    let fill = c"create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 5000) \
        select i, hex(zeroblob(i % 200)) from n";
    let (mut database, mut bytes, mut blocks) = (0, 0, 0);
    assert_eq!(open(c":memory:".as_ptr(), &mut database), 0);
    assert_eq!(exec(database, fill.as_ptr(), 0, 0, 0), 0);
    status(0, &mut bytes, &mut 0, 0);
    status(9, &mut blocks, &mut 0, 0);
    println!("{bytes} {blocks}");
}
