//! Tells this process's user from the machine's others, at the far end of a loopback connection.

use socket2::SockRef;
use std::net::SocketAddr;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Stranger {
    #[cfg(target_os = "linux")]
    #[error("this server belongs to uid {owner}, and the connection is from uid {user}")]
    User { owner: u32, user: u32 },
    #[cfg(all(windows, target_arch = "x86_64"))]
    #[error(
        "this server is for its owner alone, and the connection is from another user's process {0}"
    )]
    Process(u32),
    #[error("this server is for its owner alone, and cannot tell whose the connection is")]
    Unknown,
}

pub fn check_owner(connection: SockRef) -> Result<(), Stranger> {
    let peer = || connection.peer_addr().ok()?.as_socket();
    let own = connection.local_addr().ok().and_then(|own| own.as_socket());
    let verdict = peer()
        .zip(own)
        .and_then(|(peer, own)| judge(peer, Some(own)));
    // Once a connection has been reset, another can take its addresses.
    verdict
        .filter(|_| peer().is_some())
        .unwrap_or(Err(Stranger::Unknown))
}

/// Whether [`check_owner`] can know anyone on this system, judged by a port that we listen on.
pub fn can_check_owner(listener: SocketAddr) -> bool {
    match judge(listener, None) {
        // A sandbox may call every socket root's.
        #[cfg(target_os = "linux")]
        Some(Ok(())) => {
            super::peers::user_of_socket(listener, None) == Some(super::peers::own_user())
        }
        verdict => verdict == Some(Ok(())),
    }
}

/// Root passes too: it can read all that the owner can, and a program under `sudo` connects as root.
#[cfg(target_os = "linux")]
fn judge(socket: SocketAddr, other_end: Option<SocketAddr>) -> Option<Result<(), Stranger>> {
    const ROOT: u32 = 0;
    let (user, owner) = (
        super::peers::user_of_socket(socket, other_end)?,
        super::peers::own_user(),
    );
    Some(match user == owner || user == ROOT {
        true => Ok(()),
        false => Err(Stranger::User { owner, user }),
    })
}

#[cfg(all(windows, target_arch = "x86_64"))]
fn judge(socket: SocketAddr, other_end: Option<SocketAddr>) -> Option<Result<(), Stranger>> {
    use heapline::__owner::{Holder, holder_of_socket};
    Some(match holder_of_socket(socket, other_end)? {
        Holder::Trusted => Ok(()),
        Holder::Other(process) => Err(Stranger::Process(process)),
    })
}

#[cfg(not(any(target_os = "linux", all(windows, target_arch = "x86_64"))))]
fn judge(_socket: SocketAddr, _other_end: Option<SocketAddr>) -> Option<Result<(), Stranger>> {
    None
}
