//! Tells this process's user from the machine's others, at the far end of a loopback connection.

use socket2::SockRef;
use std::net::SocketAddr;

#[cfg(target_os = "linux")]
use super::peers::{own_user, user_of_socket};
#[cfg(not(target_os = "linux"))]
use elsewhere::{own_user, user_of_socket};

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use super::SocketAddr;

    pub fn own_user() -> u32 {
        0
    }

    pub fn user_of_socket(_address: SocketAddr, _other_end: Option<SocketAddr>) -> Option<u32> {
        None
    }
}

const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Stranger {
    #[error("this server belongs to uid {owner}, and the connection is from uid {user}")]
    User { owner: u32, user: u32 },
    #[error("this server is for its owner alone, and cannot tell whose the connection is")]
    Unknown,
}

/// Root passes too: it can read all that the owner can, and a program under `sudo` connects as root.
pub fn check_owner(connection: SockRef) -> Result<(), Stranger> {
    let peer = || connection.peer_addr().ok()?.as_socket();
    let own = connection.local_addr().ok().and_then(|own| own.as_socket());
    let user = peer()
        .zip(own)
        .and_then(|(peer, own)| user_of_socket(peer, Some(own)));
    // Once a connection has been reset, another can take its addresses.
    match (user.filter(|_| peer().is_some()), own_user()) {
        (Some(user), owner) if user == owner || user == ROOT => Ok(()),
        (Some(user), owner) => Err(Stranger::User { owner, user }),
        (None, _) => Err(Stranger::Unknown),
    }
}

/// Whether [`check_owner`] can know anyone on this system, judged by a port that we listen on.
pub fn can_check_owner(listener: SocketAddr) -> bool {
    user_of_socket(listener, None) == Some(own_user())
}
