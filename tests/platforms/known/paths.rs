//! Allocates at the end of any of countless chains of calls, through frames of several shapes.

use std::hint::black_box;

/// Takes the choices that are left, of which the lowest bits are the next, and the function that makes that one.
type Shape = extern "C" fn(u64, &Shapes, Next);
type Next = extern "C" fn(u64, &Shapes);

const CHOICE_BITS: u32 = 3;

pub struct Shapes([Shape; 1 << CHOICE_BITS]);

extern "C" fn with_frame<const BYTES: usize>(choices: u64, shapes: &Shapes, next: Next) {
    let frame = std::mem::MaybeUninit::<[u8; BYTES]>::uninit();
    black_box(&frame);
    next(choices, shapes);
    black_box(&frame);
}

extern "C" fn aligned(choices: u64, shapes: &Shapes, next: Next) {
    #[repr(align(128))]
    struct Line(#[allow(dead_code)] u64);
    let line = Line(choices);
    black_box(&line);
    next(choices, shapes);
    black_box(&line);
}

/// Keeps values in all the registers that a call preserves.
extern "C" fn crowded(choices: u64, shapes: &Shapes, next: Next) {
    let values =
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].map(|factor| black_box(choices).wrapping_mul(factor));
    let fraction = black_box(choices as f64).sqrt();
    next(choices, shapes);
    values.into_iter().for_each(|value| _ = black_box(value));
    black_box(fraction);
}

extern "C" fn next(choices: u64, shapes: &Shapes) {
    match choices {
        ..8 => drop(black_box(Box::new(choices))),
        _ => shapes.0[choices as usize % shapes.0.len()](choices >> CHOICE_BITS, shapes, next),
    }
    black_box(());
}

impl Shapes {
    pub fn new(plugin: Option<&String>) -> Self {
        let mut shapes: [Shape; _] = [
            with_frame::<8>,
            with_frame::<9000>,
            aligned,
            crowded,
            with_frame::<24>,
            with_frame::<200>,
            with_frame::<600>,
            with_frame::<3000>,
        ];
        if let Some(plugin) = plugin {
            shapes[4..].copy_from_slice(load(plugin));
        }
        Self(shapes)
    }

    /// Each seed below 2^18 has a stack of its own, which shares its outer frames with those of its neighbours.
    #[inline(never)]
    pub fn allocate(&self, seed: u64) {
        let scatter = |number: u64| number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let outer_bits = CHOICE_BITS * ((scatter(seed / 16) >> 32) as u32 % 14);
        let outer = (scatter(seed / 16) >> 20) % (1 << outer_bits);
        next((1 << 18 | seed) << outer_bits | outer, self);
        black_box(());
    }
}

#[cfg(unix)]
fn load(plugin: &str) -> &'static [Shape; 4] {
    use std::ffi::{CString, c_char, c_int, c_void};
    unsafe extern "C" {
        fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *const c_void;
    }
    const NOW: c_int = 2;
    let path = CString::new(plugin).unwrap();
    // SAFETY: the library has this table, and stays loaded.
    unsafe {
        dlsym(dlopen(path.as_ptr(), NOW), c"shapes".as_ptr())
            .cast::<[Shape; 4]>()
            .as_ref()
    }
    .expect("the plugin's table")
}

#[cfg(not(unix))]
fn load(_: &str) -> &'static [Shape; 4] {
    panic!("the plugin is for Linux")
}
