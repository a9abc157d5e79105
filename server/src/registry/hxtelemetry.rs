//! Takes connections from the owner's Haxe programs. Each profiled thread makes one, and becomes a run.

use super::{Feed, Registry};
use crate::formats::import::import_hxtelemetry;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// Each connection takes a thread.
const MAX_CONNECTIONS: usize = 256;

/// A program greets at once.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves on threads of its own until the process ends.
pub fn serve_hxtelemetry(
    listener: TcpListener,
    registry: Arc<Registry>,
    idle: Duration,
) -> io::Result<()> {
    let accept = move || {
        let (connections, mut last_refused) = (Arc::new(()), None);
        for connection in listener.incoming() {
            let (registry, counted) = (Arc::clone(&registry), Arc::clone(&connections));
            if let Ok(connection) = &connection
                && let Err(stranger) = crate::platform::check_owner(connection.into())
            {
                if last_refused.replace(stranger) != Some(stranger) {
                    tracing::warn!(
                        "hxtelemetry: refused a program: {stranger}; run the two as one user"
                    );
                }
                continue;
            }
            let started = connection.and_then(|connection| {
                if Arc::strong_count(&connections) > MAX_CONNECTIONS + 1 {
                    return Err(io::Error::other(format!(
                        "{MAX_CONNECTIONS} are open, which is the limit"
                    )));
                }
                thread::Builder::new()
                    .name("hxtelemetry".into())
                    .spawn(move || {
                        let _counted = counted;
                        receive(&connection, registry, idle)
                            .unwrap_or_else(|error| tracing::warn!("hxtelemetry: {error:#}"));
                    })
            });
            if let Err(error) = started {
                tracing::warn!("hxtelemetry: cannot take a connection: {error}");
                // Such as a lack of descriptors, which would come again at once.
                thread::sleep(Duration::from_millis(100));
            }
        }
    };
    thread::Builder::new()
        .name("hxtelemetry".into())
        .spawn(accept)
        .map(drop)
}

fn receive(connection: &TcpStream, registry: Arc<Registry>, idle: Duration) -> anyhow::Result<()> {
    let peer = connection.peer_addr()?.to_string();
    let mut first = [0];
    connection.set_read_timeout(Some(GREETING_TIMEOUT.min(idle)))?;
    (&mut &*connection).read_exact(&mut first)?;
    connection.set_read_timeout(Some(idle))?;

    let (mut feed, _commands) = Feed::new(registry, None);
    let received = import_hxtelemetry(first.chain(Timed { connection, idle }), &peer, |record| {
        Ok(feed.push(record)?)
    });
    received.inspect_err(|error| feed.warn(&format!("{error:#}")))
}

/// Says what a read's timeout means.
struct Timed<'a> {
    connection: &'a TcpStream,
    idle: Duration,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.connection
            .read(buffer)
            .map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                    io::Error::other(format!("nothing came for {:?} (--idle-timeout)", self.idle))
                }
                _ => error,
            })
    }
}
