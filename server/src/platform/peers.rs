//! Whose socket is at the other end of a connection within this machine. Only Linux tells.

use rustix::process::geteuid;
use socket2::{Domain, Socket, Type};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// A socket's owner, by the kernel's tables.
#[derive(Debug, PartialEq)]
struct Holder {
    user: u32,
    inode: u64,
}

/// The user that this process acts as.
pub fn own_user() -> u32 {
    geteuid().as_raw()
}

/// The user of the TCP socket at `address` that is connected to `other_end`, or that listens if there is none.
pub fn user_of_socket(address: SocketAddr, other_end: Option<SocketAddr>) -> Option<u32> {
    let nowhere = match address {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    };
    let ends = [address, other_end.unwrap_or(nowhere)].map(canonical);
    // Sandboxes and emulators often lack the quick way.
    let Holder { user, inode } = ask_kernel(ends).ok().or_else(|| search_tables(ends))?;
    // A socket that its program has closed has no inode, and is then said to be root's.
    (inode != 0 || user != 0).then_some(user)
}

/// An IPv6 socket can talk to an IPv4 one, and each end then writes the addresses in its own way.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// One lookup in the kernel's hash table, which takes microseconds. See `sock_diag(7)`.
fn ask_kernel([near, far]: [SocketAddr; 2]) -> io::Result<Holder> {
    const AF_NETLINK: i32 = 16;
    const NETLINK_SOCK_DIAG: i32 = 4;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const REQUEST_BYTES: u32 = 72;
    let padded = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = i32::from(Domain::for_address(near)) as u8;
    let ports = [near.port().to_be_bytes(), far.port().to_be_bytes()].concat();
    let request: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8], // sequence number and sender
        &[family, IPPROTO_TCP, 0, 0],
        &[0xff; 4], // in any state
        &ports,
        &padded(near),
        &padded(far),
        &[0; 4],    // on any interface
        &[0xff; 8], // with any cookie
    ];
    let kernel = Socket::new(
        AF_NETLINK.into(),
        Type::DGRAM,
        Some(NETLINK_SOCK_DIAG.into()),
    )?;
    // The answer is there by the time that `send` returns.
    kernel.set_nonblocking(true)?;
    kernel.send(&request.concat())?;
    let mut answer = [0; 512];
    let length = (&kernel).read(&mut answer)?;
    // Failing a connection, the kernel answers with whatever listens on that port.
    if length < 88 || answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() || answer[20..24] != ports {
        return Err(io::ErrorKind::NotFound.into());
    }
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| answer[at + index]));
    Ok(Holder {
        user: word(80),
        inode: word(84).into(),
    })
}

/// Walks every socket of the machine, which takes milliseconds.
fn search_tables(ends: [SocketAddr; 2]) -> Option<Holder> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .flat_map(File::open);
    let mut lines = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    lines.find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let &[_, near, far, _, _, _, _, user, _, inode, ..] = fields.as_slice() else {
            return None;
        };
        let holder = Holder {
            user: user.parse().ok()?,
            inode: inode.parse().ok()?,
        };
        ([listed_address(near)?, listed_address(far)?] == ends).then_some(holder)
    })
}

/// As in `0100007F:1BCD`: each four bytes of the address are printed as one of the machine's words.
fn listed_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..ip.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(ip.get(at..at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(four) => IpAddr::from(four),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(canonical((ip, u16::from_str_radix(port, 16).ok()?).into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn both_ways_find_the_very_socket_in_each_family() {
        for (listens, dials) in [
            ("127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
        ] {
            let listener = match TcpListener::bind((listens, 0)) {
                Err(_) if listens.contains(':') => return prerequisites::skip("there is no IPv6"),
                bound => bound.unwrap(),
            };
            let own = listener.local_addr().unwrap();
            assert_eq!(user_of_socket(own, None), Some(own_user()));
            let client = TcpStream::connect((dials, own.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            let inode = rustix::fs::fstat(&client).unwrap().st_ino;
            let (ends, expected) = (
                [peer, own].map(canonical),
                Some(Holder {
                    user: own_user(),
                    inode,
                }),
            );
            assert_eq!(ask_kernel(ends).ok(), expected, "{listens} {dials}");
            assert_eq!(search_tables(ends), expected, "{listens} {dials}");
            assert_eq!(user_of_socket(peer, Some(own)), Some(own_user()));

            let stranger = SocketAddr::new(peer.ip(), 1);
            assert_eq!(
                user_of_socket(own, Some(stranger)),
                None,
                "a listener is no connection"
            );
            drop(client);
            assert_ne!(
                user_of_socket(peer, Some(own)),
                Some(0),
                "a closed socket is not root's"
            );
        }
    }
}
