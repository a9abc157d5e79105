//! The functions of `heapline.h`, which documents them.

use sdk::{
    __c_library::{self as inner, PoolBlock, PoolChange, Start},
    __private::{self as shared, Name},
};
use std::{
    ffi::{CStr, c_char, c_int},
    fmt::{self, Display},
    marker::PhantomData,
    sync::atomic::{
        AtomicBool, AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

static BEGAN_THE_RUN: AtomicBool = AtomicBool::new(false);
/// Tells apart the processes of a family. Ids that the program keeps from before a fork mean nothing in the child.
pub(crate) static GENERATION: AtomicU32 = AtomicU32::new(0);

fn stamp_id(id: u32) -> u64 {
    u64::from(GENERATION.load(Relaxed)) << 32 | u64::from(id)
}

fn id_if_current(stamped: u64) -> u32 {
    if stamp_id(stamped as u32) == stamped {
        stamped as u32
    } else {
        0
    }
}

/// A `const char *` from the program: null, or a C string that lasts for the call. Only C makes these.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    fn get(self) -> Option<&'a CStr> {
        // SAFETY: the header asks for a C string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }
}

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get()
            .unwrap_or(c"(null)")
            .to_bytes()
            .utf8_chunks()
            .try_for_each(|chunk| {
                out.write_str(chunk.valid())?;
                if chunk.invalid().is_empty() {
                    Ok(())
                } else {
                    out.write_str("\u{fffd}")
                }
            })
    }
}

#[repr(C)]
pub struct ZoneSite {
    name: Text<'static>,
    file: Text<'static>,
    line: u32,
    colour: u32,
    cache: AtomicU64,
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_start(app: Text<'_>) {
    #[cfg(hooks)]
    if crate::linux::preload::is_in_charge() {
        return;
    }
    let _own = inner::own_code();
    let app = app.get().map(|app| app.to_string_lossy().into_owned());
    #[cfg(hooks)]
    crate::linux::python::look_for_runtimes();
    #[cfg(hooks)]
    let sight = crate::linux::sight::examine();
    #[cfg(all(windows, target_arch = "x86_64"))]
    let sight = inner::Sight::default();
    #[cfg(not(any(hooks, all(windows, target_arch = "x86_64"))))]
    let sight = inner::Sight {
        is_blind: true,
        blind_spots: vec![(
            inner::BlindSpotKind::OtherAllocator,
            "The heap is not recorded, because the C library has hooks only on Linux and Windows."
                .into(),
        )],
        ..inner::Sight::default()
    };
    if inner::start(Start {
        app,
        preloaded: false,
        is_from_birth: false,
        sight,
        holds_stderr: true,
    }) {
        BEGAN_THE_RUN.store(true, Relaxed);
        #[cfg(hooks)]
        crate::linux::exit::watch_main_thread();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_stop() {
    if BEGAN_THE_RUN.swap(false, Relaxed) {
        inner::stop();
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_frame() {
    sdk::frame();
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_dump(path: Text<'_>) -> c_int {
    let _own = inner::own_code();
    let Some(path) = path.get() else { return -1 };
    #[cfg(unix)]
    let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
    #[cfg(not(unix))]
    let path = &*path.to_string_lossy();
    sdk::dump(path).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_set_zones(on: c_int) {
    sdk::set_zones(on != 0);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_set_thread_name(name: Text<'_>) {
    sdk::set_thread_name(name);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_zone_begin(site: Option<&ZoneSite>) -> u64 {
    let Some(site) = site.filter(|_| shared::zones_are_recorded()) else {
        return 0;
    };
    let mut descriptor = id_if_current(site.cache.load(Acquire));
    if descriptor == 0 {
        let file = site
            .file
            .get()
            .and_then(|file| file.to_str().ok())
            .unwrap_or_default();
        let colour = Some(site.colour & 0xff_ffff).filter(|_| site.colour != 0);
        descriptor = inner::describe_zone(&site.name, Some((file, site.line)), colour);
        site.cache.store(stamp_id(descriptor), Release);
    }
    inner::begin_zone(descriptor)
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_zone_begin_named(name: Text<'_>) -> u64 {
    if shared::zones_are_recorded() {
        inner::begin_zone(inner::describe_zone(&name, None, None))
    } else {
        0
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_gc_pause_begin() -> u64 {
    if shared::is_recording() {
        inner::begin_zone(inner::describe_gc_pause())
    } else {
        0
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_zone_end(zone: u64) {
    if zone != 0 {
        inner::end_zone(zone);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_tag_begin(name: Text<'_>) -> u64 {
    stamp_id(inner::replace_tag(if shared::is_recording() {
        Name::id_of(&name)
    } else {
        0
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_tag_end(outer: u64) {
    inner::replace_tag(id_if_current(outer));
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_ignore_begin() {
    inner::change_ignoring(1);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_ignore_end() {
    inner::change_ignoring(-1);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_counter(name: Text<'_>, value: f64) {
    sdk::counter!(name, value);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_gauge(name: Text<'_>, value: f64) {
    sdk::gauge!(name, value);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_event(text: Text<'_>) {
    sdk::event!("{text}");
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_alloc(
    pool: Text<'_>,
    address: u64,
    size: u64,
    type_name: Text<'_>,
) {
    let block = if type_name.0.is_null() {
        PoolBlock::Plain
    } else {
        PoolBlock::Typed(&type_name)
    };
    inner::pool_allocated(&pool, address, size, block);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_realloc(
    pool: Text<'_>,
    old_address: u64,
    new_address: u64,
    new_size: u64,
) {
    inner::pool_allocated(
        &pool,
        new_address,
        new_size,
        PoolBlock::Replaces(old_address),
    );
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_set_type(pool: Text<'_>, address: u64, type_name: Text<'_>) {
    inner::change_pool(&pool, PoolChange::SetType(address, &type_name));
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_free(pool: Text<'_>, address: u64) {
    inner::change_pool(&pool, PoolChange::Free(address));
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_reset(pool: Text<'_>) {
    inner::change_pool(&pool, PoolChange::Reset);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_begin_marking(pool: Text<'_>) {
    inner::change_pool(&pool, PoolChange::BeginMarking);
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_mark(pool: Text<'_>, address: u64) {
    inner::change_pool(&pool, PoolChange::Mark(address));
}

#[unsafe(no_mangle)]
pub extern "C" fn heapline_pool_sweep(pool: Text<'_>) {
    inner::change_pool(&pool, PoolChange::Sweep);
}
