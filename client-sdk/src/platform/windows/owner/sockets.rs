//! Whose process is at one end of a connection within this machine.

use super::{SYSTEM, own_user, user_of};
use crate::platform::windows::threads::{own, ticks};
use std::{
    net::{IpAddr, SocketAddr},
    os::windows::io::AsRawHandle,
};
use windows_sys::Win32::{
    Foundation::{ERROR_INSUFFICIENT_BUFFER, FILETIME},
    NetworkManagement::IpHelper::{
        GetExtendedTcpTable, MIB_TCP6ROW_OWNER_MODULE, MIB_TCPROW_OWNER_MODULE,
        TCP_TABLE_OWNER_MODULE_ALL,
    },
    System::Threading::{GetProcessTimes, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION},
};

const IPV4: u32 = 2;
const IPV6: u32 = 23;

/// Who has made a socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    /// This process's user, or the system.
    Trusted,
    /// The process with this id, which is another user's or cannot be shown to be ours.
    Other(u32),
}

struct Row {
    near: SocketAddr,
    far: SocketAddr,
    process: u32,
    made: u64,
}

/// For the TCP socket at `address` that is connected to `other_end`, or that listens if there is none. `None` if the
/// system names no process.
pub fn holder_of_socket(address: SocketAddr, other_end: Option<SocketAddr>) -> Option<Holder> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let is_it = |row: &Row| {
        let has_far_end = other_end.map_or(row.far.ip().is_unspecified(), |far| {
            plain(far) == plain(row.far)
        });
        row.process != 0 && plain(row.near) == plain(address) && has_far_end
    };
    let row = ipv4_rows()
        .find(is_it)
        .or_else(|| ipv6_rows().find(is_it))?;
    Some(match is_trusted(&row) {
        Some(true) => Holder::Trusted,
        _ => Holder::Other(row.process),
    })
}

fn is_trusted(row: &Row) -> Option<bool> {
    let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is new.
    let process = unsafe {
        own(OpenProcess(
            PROCESS_QUERY_LIMITED_INFORMATION,
            0,
            row.process,
        ))
    }
    .ok()?;
    let process = process.as_raw_handle();
    // SAFETY: each time is a valid place for an answer.
    super::check(unsafe {
        GetProcessTimes(
            process,
            &raw mut began,
            &raw mut ended,
            &raw mut kernel,
            &raw mut user,
        )
    })
    .ok()?;
    // A socket can outlive its maker, whose id then goes to a younger process.
    let is_maker = row.made == 0 || ticks(began) <= row.made;
    let user = user_of(process).ok()?;
    Some(is_maker && (user == SYSTEM || user == own_user().ok()?))
}

fn end(address: impl Into<IpAddr>, port: u32) -> SocketAddr {
    SocketAddr::new(address.into(), u16::from_be(port as u16))
}

fn ipv4_rows() -> impl Iterator<Item = Row> {
    // SAFETY: this is the family's type of row.
    unsafe { table::<MIB_TCPROW_OWNER_MODULE>(IPV4) }
        .into_iter()
        .map(|row| Row {
            near: end(row.dwLocalAddr.to_ne_bytes(), row.dwLocalPort),
            far: end(row.dwRemoteAddr.to_ne_bytes(), row.dwRemotePort),
            process: row.dwOwningPid,
            made: row.liCreateTimestamp as u64,
        })
}

fn ipv6_rows() -> impl Iterator<Item = Row> {
    // SAFETY: this is the family's type of row.
    unsafe { table::<MIB_TCP6ROW_OWNER_MODULE>(IPV6) }
        .into_iter()
        .map(|row| Row {
            near: end(row.ucLocalAddr, row.dwLocalPort),
            far: end(row.ucRemoteAddr, row.dwRemotePort),
            process: row.dwOwningPid,
            made: row.liCreateTimestamp as u64,
        })
}

/// # Safety
/// `T` is the type of the family's rows.
unsafe fn table<T: Copy>(family: u32) -> Vec<T> {
    let mut words = vec![0u64; 1 << 13];
    loop {
        let mut bytes = size_of_val(&*words) as u32;
        // SAFETY: `bytes` is the length of the buffer.
        let error = unsafe {
            GetExtendedTcpTable(
                words.as_mut_ptr().cast(),
                &raw mut bytes,
                0,
                family,
                TCP_TABLE_OWNER_MODULE_ALL,
                0,
            )
        };
        match error {
            0 => {
                // SAFETY: the table is its count, and from the next word on that many rows.
                return unsafe {
                    std::slice::from_raw_parts(words[1..].as_ptr().cast(), words[0] as u32 as usize)
                }
                .to_vec();
            }
            ERROR_INSUFFICIENT_BUFFER => words.resize(bytes as usize / 4, 0),
            _ => return Vec::new(),
        }
    }
}
