//! The `exec` family. The run ends first, and the program that takes over the process gets one of its own.
//!
//! The C library's variants call each other directly, so each needs a hook.

use super::{
    SavedErrno,
    environment::{self, environ},
    next::{Next, Strings, next},
    preload,
};
use sdk::{__c_library as inner, __private::is_recording};
use std::{
    env,
    ffi::{CStr, CString, OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
    ptr,
};

/// `exists` is asked first, because a program that searches for a command tries many paths that do not.
///
/// # Safety
/// `variables` is null or an environment.
unsafe fn replace_program(
    variables: Strings,
    exists: impl FnOnce() -> bool,
    exec: impl FnOnce(&Next, Strings) -> c_int,
) -> c_int {
    let Some(next) = next() else { return -1 };
    let mut errno = SavedErrno::new();
    // A child of `vfork` must change none of its parent's memory, and a signal handler may have interrupted us.
    if inner::is_own_code() || !inner::is_running() && preload::launch().is_none() {
        return errno.except(|| exec(next, variables));
    }
    let own = inner::own_code();
    // SAFETY: the caller vouches for the list.
    let passed_on =
        preload::launch().map(|launch| launch.pass_on(&unsafe { environment::strings(variables) }));
    let list: Option<Vec<_>> = passed_on.as_ref().map(|all| {
        all.iter()
            .map(|variable| variable.as_ptr())
            .chain([ptr::null()])
            .collect()
    });
    let will_leave = is_recording() && exists();
    drop(own);
    if will_leave {
        inner::note_blind_spot(
            inner::BlindSpotKind::OtherProcess,
            "The run ends where the process called exec. What it did from then on is in a run of its own, if the \
             next program could be profiled.",
        );
    }
    let has_stopped = will_leave && inner::break_off();
    let result = errno.except(|| exec(next, list.as_ref().map_or(variables, Vec::as_ptr)));
    if has_stopped {
        preload::start(false);
    }
    let _own = inner::own_code();
    drop((list, passed_on));
    result
}

fn is_executable(path: *const c_char) -> bool {
    // SAFETY: the kernel checks the pointer.
    unsafe { libc::access(path, libc::X_OK) == 0 }
}

fn is_in_path(command: &CStr) -> bool {
    if command.to_bytes().contains(&b'/') {
        return is_executable(command.as_ptr());
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into())).any(|folder| {
        let path = folder.join(OsStr::from_bytes(command.to_bytes()));
        CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| is_executable(path.as_ptr()))
    })
}

// The hooks call these two and not each other, since another copy of the library may come first.
unsafe fn exec_path(path: *const c_char, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe {
        replace_program(
            variables,
            || is_executable(path),
            |next, list| (next.execve)(path, arguments, list),
        )
    }
}

unsafe fn exec_command(command: *const c_char, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe {
        let exists = || is_in_path(CStr::from_ptr(command));
        replace_program(variables, exists, |next, list| {
            (next.execvpe)(command, arguments, list)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execve(
    path: *const c_char,
    arguments: Strings,
    variables: Strings,
) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe { exec_path(path, arguments, variables) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvpe(
    command: *const c_char,
    arguments: Strings,
    variables: Strings,
) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe { exec_command(command, arguments, variables) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe { exec_path(path, arguments, environ) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvp(command: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe { exec_command(command, arguments, environ) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int {
    // SAFETY: the caller's arguments pass through.
    unsafe {
        replace_program(
            variables,
            || true,
            |next, list| (next.fexecve)(file, arguments, list),
        )
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execveat(
    folder: c_int,
    path: *const c_char,
    arguments: Strings,
    variables: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's arguments pass through. Older C libraries have no function for this call.
    unsafe {
        let exec = |_: &Next, list: Strings| {
            libc::syscall(libc::SYS_execveat, folder, path, arguments, list, flags) as c_int
        };
        replace_program(variables, || true, exec)
    }
}

/// Stable Rust cannot define a variadic function.
macro_rules! variadic_hooks {
    ($($name:ident($path:ident, $arguments:ident) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            unsafe extern "C" fn with_array($path: *const c_char, $arguments: Strings) -> c_int $body
            super::cpu::call_with_array!(with_array)
        }
    )*};
}

variadic_hooks! {
    execl(path, arguments) {
        // SAFETY: the caller's arguments pass through.
        unsafe { exec_path(path, arguments, environ) }
    }
    execlp(command, arguments) {
        // SAFETY: the caller's arguments pass through.
        unsafe { exec_command(command, arguments, environ) }
    }
    execle(path, arguments) {
        // SAFETY: the arguments end in a null, and the environment follows it.
        unsafe {
            let count = (0..).take_while(|&index| !(*arguments.add(index)).is_null()).count();
            exec_path(path, arguments, (*arguments.add(count + 1)).cast())
        }
    }
}
