//! Whose server is at the far end of a connection to 127.0.0.1. Linux tells.
//!
//! The tables in `/proc` are slower than `sock_diag(7)`, but a seccomp filter does not punish reading a file.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

const ROOT: u32 = 0;

/// How long connecting to this machine may take.
pub(crate) const LOOPBACK_LIMIT: Duration = Duration::MAX;

/// The server's user, unless it is ours, root, or the one who ran `sudo` for this process.
pub(crate) fn stranger(
    server: SocketAddr,
    client: SocketAddr,
    sudoer: Option<u32>,
) -> Option<String> {
    let mut trusted = super::process::users();
    trusted.extend(sudoer.into_iter().chain([ROOT]));
    // A connection has its user for certain only once it is accepted, and then its listener may be gone.
    let (server_port, client_port) = (listed_port(server), listed_port(client));
    let addresses = [
        listed(&Ipv4Addr::LOCALHOST.octets()),
        listed(&Ipv4Addr::UNSPECIFIED.octets()),
        listed(&Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets()),
        listed(&Ipv6Addr::UNSPECIFIED.octets()),
    ];
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .flat_map(File::open);
    let mut rows = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    rows.find_map(|row| {
        let mut fields = row.split_whitespace();
        let (near, far, user) = (fields.nth(1)?, fields.next()?, fields.nth(4)?);
        let address = near.strip_suffix(&server_port)?;
        let takes_us = addresses.iter().any(|ours| ours == address)
            && (far.ends_with(":0000") || far.ends_with(&client_port));
        let user = user.parse().ok()?;
        (takes_us && !trusted.contains(&user)).then(|| format!("uid {user}"))
    })
}

/// Each four bytes of an address are printed as one of the machine's words.
fn listed(address: &[u8]) -> String {
    let words = address.chunks(4).flat_map(<[u8; 4]>::try_from);
    words
        .map(|word| format!("{:08X}", u32::from_ne_bytes(word)))
        .collect()
}

fn listed_port(address: SocketAddr) -> String {
    format!(":{:04X}", address.port())
}
