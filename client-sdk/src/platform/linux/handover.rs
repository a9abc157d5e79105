//! Hands a descriptor to the `heapline` command, over a socket that has no file and never makes the program wait.
#![allow(unsafe_code)]

use super::shared::check;
use std::{
    ffi::c_int,
    io::{self, Read},
    mem,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd},
        unix::net::UnixStream,
    },
};

pub(crate) use std::os::fd::{AsFd, OwnedFd};

/// The ancillary data of a message with one descriptor.
#[repr(C)]
struct Rights {
    /// The length, level and type, as the kernel has them. C libraries differ in theirs.
    header: Header,
    descriptor: c_int,
}

const RIGHTS_BYTES: usize = mem::offset_of!(Rights, descriptor) + size_of::<c_int>();
const HEADER: Header = Header(RIGHTS_BYTES, libc::SOL_SOCKET, libc::SCM_RIGHTS);

#[derive(PartialEq)]
#[repr(C)]
struct Header(usize, i32, i32);

pub(crate) struct Line(UnixStream);

impl Line {
    /// Connects to an abstract socket. That takes nothing of its listener, which may well be stopped.
    pub fn open(name: &str) -> io::Result<Self> {
        // SAFETY: zeros are a valid address, the length covers no more than it, and the descriptor is new.
        unsafe {
            let mut address: libc::sockaddr_un = mem::zeroed();
            address.sun_family = libc::AF_UNIX as _;
            let path = address
                .sun_path
                .get_mut(1..=name.len())
                .ok_or(io::ErrorKind::InvalidInput)?;
            path.iter_mut()
                .zip(name.bytes())
                .for_each(|(place, byte)| *place = byte as _);
            let length = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + name.len();
            let socket = UnixStream::from_raw_fd(check(libc::socket(
                libc::AF_UNIX,
                libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
                0,
            ))?);
            check(libc::connect(
                socket.as_raw_fd(),
                (&raw const address).cast(),
                length as u32,
            ))?;
            Ok(Self(socket))
        }
    }

    pub fn send(&self, bytes: &[u8], file: BorrowedFd<'_>) -> io::Result<()> {
        let mut rights = Rights {
            header: HEADER,
            descriptor: file.as_raw_fd(),
        };
        let mut data = libc::iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: the message points to live buffers of the lengths that it gives, which are only read.
        check(unsafe {
            libc::sendmsg(
                self.0.as_raw_fd(),
                &message(&mut data, &mut rights),
                libc::MSG_NOSIGNAL,
            )
        })
        .map(drop)
    }

    /// The whole answer, unless the other side is silent for this long.
    #[cfg(feature = "__c-library")]
    pub fn await_answer(mut self, patience: std::time::Duration) -> io::Result<Vec<u8>> {
        let mut answer = Vec::new();
        self.0.set_nonblocking(false)?;
        self.0.set_read_timeout(Some(patience))?;
        self.0.read_to_end(&mut answer).map(|_| answer)
    }

    /// The whole answer, once it has come and the other side has hung up.
    pub fn answer(&self, so_far: &mut Vec<u8>) -> bool {
        !(&self.0)
            .read_to_end(so_far)
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

fn message(data: &mut libc::iovec, rights: &mut Rights) -> libc::msghdr {
    // SAFETY: zeros are an empty message.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (data, 1);
    message.msg_control = std::ptr::from_mut(rights).cast();
    // With room for no second descriptor, the kernel closes any.
    message.msg_controllen = RIGHTS_BYTES as _;
    message
}

/// What [`Line::send`] has sent.
#[cfg(feature = "__launcher")]
pub(crate) fn receive(socket: BorrowedFd<'_>) -> io::Result<(Vec<u8>, OwnedFd)> {
    let mut bytes = [0; 512];
    let mut data = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: zeros are valid ancillary data, the message points to live buffers of the lengths that it gives, and a
    // descriptor that the kernel has put there is new.
    unsafe {
        let mut rights: Rights = mem::zeroed();
        let length = check(libc::recvmsg(
            socket.as_raw_fd(),
            &mut message(&mut data, &mut rights),
            libc::MSG_CMSG_CLOEXEC,
        ))?;
        if rights.header != HEADER {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok((
            bytes[..length as usize].to_vec(),
            OwnedFd::from_raw_fd(rights.descriptor),
        ))
    }
}
