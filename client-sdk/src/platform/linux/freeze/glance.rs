//! What `/proc` says of a thread, read without allocating.

use std::{
    fs::File,
    io::{Cursor, Read, Write},
};

/// What a thread is waiting in, if stopping it would have the call return with only a part done.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transfer {
    Sending,
    /// With `MSG_WAITALL`, and perhaps without a byte so far.
    Receiving,
}

fn read<'a>(thread: u32, file: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut path = Cursor::new([0; 32]);
    write!(path, "/proc/{thread}/{file}").ok()?;
    let path = str::from_utf8(&path.get_ref()[..path.position() as usize]).ok()?;
    let length = File::open(path).ok()?.read(buffer).ok()?;
    Some(&buffer[..length])
}

pub(super) fn has_ended(thread: u32) -> bool {
    let mut buffer = [0; 128];
    let after_name =
        read(thread, "stat", &mut buffer).and_then(|stat| stat.rsplit(|&byte| byte == b')').next());
    after_name.is_none_or(|rest| matches!(rest.get(1), None | Some(b'Z' | b'X')))
}

pub(super) fn transfer(thread: u32) -> Option<Transfer> {
    let mut buffer = [0; 256];
    let mut words = str::from_utf8(read(thread, "syscall", &mut buffer)?)
        .ok()?
        .split(' ');
    let number = words.next()?.parse().ok()?;
    let mut waits_for_all = |argument: usize| {
        let flags = u64::from_str_radix(words.nth(argument)?.strip_prefix("0x")?, 16).ok()?;
        (flags & libc::MSG_WAITALL as u64 != 0).then_some(Transfer::Receiving)
    };
    match number {
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendfile => Some(Transfer::Sending),
        libc::SYS_recvfrom => waits_for_all(3),
        libc::SYS_recvmsg => waits_for_all(2),
        _ => None,
    }
}
