//! The socket at which programs hand their ledgers over.

use super::{dump, plans, process::Process, reading::Reading, shared::Shared};
use crate::launch::Destination;
use crate::registry::Registry;
use anyhow::{Context, Result};
use heapline::__launcher::{self as sdk, Request};
use rustix::net::sockopt::socket_peercred;
use rustix::process::Pid;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;
use subtle::ConstantTimeEq;

use tokio::sync::oneshot;

/// A program sends as soon as it has connected, unless it is stopped in between.
const FIRST_MESSAGE: Duration = Duration::from_secs(60);
/// Anybody on the machine can connect, so only this many others' connections may be waiting for their messages.
const MAX_STRANGERS: usize = 64;

pub struct Readers {
    shared: Arc<Shared>,
    stop: oneshot::Sender<()>,
    accepting: tokio::task::JoinHandle<Door>,
    /// The readers of ledgers that did not come by the socket.
    adopted: parking_lot::Mutex<Vec<thread::JoinHandle<()>>>,
}

struct Door {
    listener: UnixListener,
    porter: Arc<Porter>,
    visits: Vec<Visit>,
    connections: u64,
}

struct Visit {
    thread: thread::JoinHandle<()>,
    socket: std::sync::Weak<UnixStream>,
}

struct Porter {
    shared: Arc<Shared>,
    token: String,
    strangers: AtomicUsize,
}

impl Readers {
    /// Offers to read for the programs that are sent to `destination`.
    pub fn start(registry: Arc<Registry>, destination: &mut Destination) -> Result<Self> {
        let name = format!("heapline-{:016x}", getrandom::u64()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        destination.reader = sdk::offer(&name, &destination.url());
        let shared = Arc::new(Shared::new(registry));
        let porter = Porter {
            shared: Arc::clone(&shared),
            token: destination.token.clone(),
            strangers: AtomicUsize::new(0),
        };
        let (watched, (stop, mut stopped)) = (
            tokio::net::UnixListener::from_std(listener.try_clone()?)?,
            oneshot::channel(),
        );
        let mut door = Door {
            listener,
            porter: Arc::new(porter),
            connections: 0,
            visits: Vec::new(),
        };
        let accepting = tokio::spawn(async move {
            loop {
                tokio::select! {
                    accepted = watched.accept() => match accepted.and_then(|(socket, _)| socket.into_std()) {
                        Ok(socket) => door.let_in(socket),
                        // Such as for want of descriptors, which may pass.
                        Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                    },
                    _ = &mut stopped => return door,
                }
            }
        });
        Ok(Self {
            shared,
            stop,
            accepting,
            adopted: Default::default(),
        })
    }

    pub(in crate::launch) fn registry(&self) -> Arc<Registry> {
        Arc::clone(&self.shared.registry)
    }

    /// Reads the ledger of a process that we have attached to. The flag is set once there is no more to read.
    pub(in crate::launch) fn adopt(&self, id: u32, memory: OwnedFd) -> Result<Arc<AtomicBool>> {
        let id = Pid::from_raw(id.try_into()?).context("there is no such process")?;
        let (shared, is_over) = (Arc::clone(&self.shared), Arc::new(AtomicBool::new(false)));
        let (flag, (opened, outcome)) = (Arc::clone(&is_over), mpsc::channel());
        let read =
            move || match Reading::open(shared.take_post(id, 0), memory, Process::new(id, None)) {
                Ok(reading) => {
                    drop(opened);
                    reading.follow(|| flag.store(true, Relaxed));
                }
                Err(error) => drop(opened.send(error)),
            };
        (self.adopted.lock()).push(thread::Builder::new().name("ledger".into()).spawn(read)?);
        outcome.recv().map_or(Ok(is_over), |error| {
            Err(error).context("cannot read its ledger")
        })
    }

    /// Tells how the program that we started has ended.
    pub fn note_exit(&self, process_id: u32, status: ExitStatus) {
        self.shared.launched.get_or_init(|| (process_id, status));
    }

    /// Returns when all that the programs have done so far is in their runs.
    pub async fn stop(self) {
        drop(self.stop);
        let Ok(mut door) = self.accepting.await else {
            return;
        };
        tokio::task::block_in_place(|| {
            while let Ok((socket, _)) = door.listener.accept() {
                door.let_in(socket);
            }
            self.shared.is_stopping.store(true, Relaxed);
            for Visit { thread, socket } in door.visits {
                // What has been sent can still be received.
                socket
                    .upgrade()
                    .inspect(|socket| drop(socket.shutdown(std::net::Shutdown::Read)));
                drop(thread.join());
            }
            (self.adopted.into_inner().into_iter()).for_each(|thread| drop(thread.join()));
        });
    }
}

impl Door {
    fn let_in(&mut self, socket: UnixStream) {
        self.visits.retain(|visit| !visit.thread.is_finished());

        self.connections += 1;
        let (socket, porter) = (Arc::new(socket), Arc::clone(&self.porter));
        let (weak, connection) = (Arc::downgrade(&socket), self.connections);
        let serve = move || {
            if let Err(error) = porter.serve(socket, connection) {
                tracing::debug!("cannot take a program's ledger: {error}");
            }
        };
        match thread::Builder::new().name("ledger".into()).spawn(serve) {
            Ok(thread) => self.visits.push(Visit {
                thread,
                socket: weak,
            }),
            Err(error) => tracing::warn!("cannot read a program's ledger: {error}"),
        }
    }
}

impl Porter {
    fn serve(&self, socket: Arc<UnixStream>, connection: u64) -> io::Result<()> {
        let peer = socket_peercred(&*socket)?;
        let is_stranger = usize::from(peer.uid != rustix::process::geteuid());
        let has_room = self.strangers.fetch_add(is_stranger, Relaxed) * is_stranger < MAX_STRANGERS;
        let received = match socket
            .set_nonblocking(false)
            .and(socket.set_read_timeout(Some(FIRST_MESSAGE)))
        {
            Ok(()) if has_room => Request::receive(socket.as_fd()),
            _ => Err(io::ErrorKind::ResourceBusy.into()),
        };
        self.strangers.fetch_sub(is_stranger, Relaxed);
        match received? {
            (_, token) if !bool::from(token.ct_eq(self.token.as_bytes())) => {
                Err(io::ErrorKind::PermissionDenied.into())
            }
            (Request::Read(memory), _) => {
                let post = self.shared.take_post(peer.pid, connection);
                let process = Process::of_peer(peer.pid, socket.as_fd());
                drop(socket);
                Reading::open(post, memory, process)?.follow(|| {});
                Ok(())
            }
            (Request::Dump(file), _) => dump::serve(&self.shared, &socket, peer.pid, file),
            (Request::Plan(file), _) => plans::serve(
                &self.shared,
                &socket,
                peer.pid.as_raw_pid().cast_unsigned(),
                file,
            ),
        }
    }
}
