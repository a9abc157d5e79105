//! Stacks that are hard to unwind. The argument, where there is one, is the folder with the builds of `native.c`.

use crate::{Scenario, argument, leak};
use std::{
    ffi::{CStr, CString, c_void},
    hint::black_box,
    mem::MaybeUninit,
    thread,
};

pub const SCENARIOS: &[Scenario] = &[
    ("recursion", recursion),
    ("odd-stacks", odd_stacks),
    ("plugins", plugins),
];

/// Enough for the thread to come to recognise its stacks rather than unwind them.
const ROUNDS: usize = 100;

#[inline(never)]
fn descend(depth: u32, bottom: fn()) {
    if depth == 0 {
        bottom()
    } else {
        descend(black_box(depth - 1), bottom)
    }
    black_box(());
}

fn recursion() {
    #[inline(never)]
    fn by_first_path() {
        descend(10_000, || leak(100));
        descend(400, || leak(1));
        // A tail call would take this frame away.
        black_box(());
    }
    #[inline(never)]
    fn by_second_path() {
        descend(10_000, || leak(2000));
        descend(400, || leak(20));
        black_box(());
    }
    by_first_path();
    by_second_path();
}

pub struct Library(*mut c_void);

impl Library {
    pub fn load(name: &str) -> Self {
        let _ignore = heapline::ignore();
        let path = CString::new(format!("{}/{name}.so", argument())).unwrap();
        // SAFETY: the library has no constructors.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "cannot load {path:?}");
        Self(handle)
    }

    /// Returns the function's address.
    pub fn call(&self, name: &CStr, callback: extern "C" fn()) -> usize {
        // SAFETY: each function of the library takes one callback.
        unsafe {
            let function = libc::dlsym(self.0, name.as_ptr());
            std::mem::transmute::<*mut c_void, extern "C" fn(extern "C" fn())>(function)(callback);
            function.addr()
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: none of its code is running.
        unsafe { libc::dlclose(self.0) };
    }
}

#[inline(never)]
extern "C" fn leak_ten() {
    leak(10);
}

fn odd_stacks() {
    #[inline(never)]
    fn on_small_stack() {
        leak(64);
    }
    extern "C" fn in_coroutine() {
        leak(500);
    }
    extern "C" fn in_signal_handler(_: i32) {
        leak(9);
    }
    #[inline(never)]
    fn raise_signal() {
        // SAFETY: the signal arrives inside `raise`, where allocating is safe.
        unsafe {
            libc::signal(libc::SIGUSR1, in_signal_handler as *const () as usize);
            libc::raise(libc::SIGUSR1);
        }
        black_box(());
    }
    thread::Builder::new()
        .stack_size(64 << 10)
        .spawn(on_small_stack)
        .unwrap()
        .join()
        .unwrap();
    let mut stack = vec![0xabu8; 256 << 10];
    let (mut main, mut coroutine) = (
        MaybeUninit::<libc::ucontext_t>::zeroed(),
        MaybeUninit::<libc::ucontext_t>::zeroed(),
    );
    // SAFETY: the coroutine runs to its end, on a stack that outlives it, and then resumes this context.
    unsafe {
        libc::getcontext(coroutine.as_mut_ptr());
        let context = coroutine.assume_init_mut();
        (context.uc_stack.ss_sp, context.uc_stack.ss_size) =
            (stack.as_mut_ptr().cast(), stack.len());
        context.uc_link = main.as_mut_ptr();
        libc::makecontext(context, in_coroutine, 0);
        libc::swapcontext(main.as_mut_ptr(), context);
    }
    raise_signal();
    let library = Library::load("first");
    for function in [c"alternate_callers", c"through_realigned", c"without_table"] {
        (0..ROUNDS).for_each(|_| _ = library.call(function, leak_ten));
    }
}

/// Prints where each library's function was, so that the test knows that they shared an address.
fn plugins() {
    for name in ["first", "second", "first", "second", "second"] {
        let library = Library::load(name);
        let address = (0..ROUNDS).fold(0, |_, _| library.call(c"run_plugin", leak_ten));
        println!("{address}");
    }
}
