//! Keeps files and connections to this process's user. The `heapline` command uses this too.
#![allow(unsafe_code)]

mod files;
mod sockets;

pub use files::create_private_file;
#[cfg(feature = "__launcher")]
pub use files::restrict;
pub use sockets::{Holder, holder_of_socket};

use super::threads::own;
use std::{io, os::windows::io::AsRawHandle, ptr};
use windows_sys::Win32::{
    Foundation::{HANDLE, LocalFree},
    Security::{
        Authorization::ConvertSidToStringSidW, GetTokenInformation, TOKEN_QUERY, TOKEN_USER,
        TokenUser,
    },
    System::Threading::{GetCurrentProcess, OpenProcessToken},
};

/// The system itself, which like root can read all that a user can.
const SYSTEM: &str = "S-1-5-18";

fn own_user() -> io::Result<String> {
    // SAFETY: the call has no preconditions.
    user_of(unsafe { GetCurrentProcess() })
}

/// The user's security identifier, as text.
fn user_of(process: HANDLE) -> io::Result<String> {
    let (mut token, mut answer, mut text) = (ptr::null_mut(), [0usize; 16], ptr::null_mut());
    let (place, bytes) = (answer.as_mut_ptr(), size_of_val(&answer) as u32);
    // SAFETY: each call gets valid places for its answers, which are used only if it succeeds. The text ends in a zero.
    unsafe {
        check(OpenProcessToken(process, TOKEN_QUERY, &raw mut token))?;
        let token = own(token)?;
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            place.cast(),
            bytes,
            &mut 0,
        ))?;
        check(ConvertSidToStringSidW(
            (*place.cast::<TOKEN_USER>()).User.Sid,
            &raw mut text,
        ))?;
        let units = Vec::from_iter((0..).map(|at| *text.add(at)).take_while(|&unit| unit != 0));
        LocalFree(text.cast());
        Ok(String::from_utf16_lossy(&units))
    }
}

fn check(succeeded: i32) -> io::Result<()> {
    match succeeded {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
