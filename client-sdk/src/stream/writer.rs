//! The task that sends the stash to the server, and reconnects for as long as the run lasts.

use super::{
    connection::{Connection, Lost},
    endpoint::Endpoint,
    names,
    stash::{Stash, Taken},
};
use crate::{
    output::warn,
    reader::{Story, Told},
};
use futures_util::FutureExt;
use heapline_proto::{
    v1::{BlindSpot, Command, End, RunInfo, command, record::Kind},
    wire,
};
use std::{convert::Infallible, io, sync::Arc, time::Duration};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
const REFUSED_BACKOFF: Duration = Duration::from_secs(10);
const KEPT_MESSAGE_BYTES: usize = 2 << 20;
/// The writer polls the stash. Waking a task would have the reader set up tokio's thread-local, which takes the
/// loader's lock.
const POLL_INTERVAL: Duration = Duration::from_millis(6);

pub(crate) struct Writer<Progress, Wake> {
    pub endpoint: Endpoint,
    pub run: RunInfo,
    pub stash: Arc<Stash>,
    pub story: Arc<Story>,
    /// Tells whoever waits for the flush that it is getting somewhere.
    pub progressed: Progress,
    pub wake_reader: Wake,
}

impl<Progress: Fn(), Wake: Fn()> Writer<Progress, Wake> {
    /// Returns when the run is over, with whether it has been sent or had nowhere to go.
    pub async fn run(&self) -> bool {
        let (mut backoff, mut has_warned, mut last_chances) = (FIRST_BACKOFF, false, 2);
        let (mut has_connected, mut has_missed_server) = (false, false);
        loop {
            let is_over = self.stash.is_closed();
            let (lost, was_connected) = match Connection::open(&self.endpoint).await {
                Ok(mut connection) => match self.stream(&mut connection).await {
                    Ok(()) => return true,
                    Err(lost) => (lost, true),
                },
                Err(lost) => (lost, false),
            };
            backoff = if was_connected {
                FIRST_BACKOFF
            } else {
                MAX_BACKOFF.min(backoff * 2)
            };
            has_connected |= was_connected;
            if matches!(lost, Lost::Broken)
                && !has_connected
                && !std::mem::replace(&mut has_missed_server, true)
            {
                warn(format_args!(
                    "no server answers at {}; the profile waits for `heapline serve`",
                    self.endpoint.address()
                ));
            }
            if let Lost::Refused(reason) = lost {
                if !std::mem::replace(&mut has_warned, true) {
                    warn(format_args!("cannot send the profile: {reason}"));
                }
                (backoff, last_chances) = (REFUSED_BACKOFF, 0);
            }
            if is_over && (!was_connected || last_chances == 0) {
                return false;
            }
            last_chances -= u8::from(is_over);
            let until_over = async {
                while !self.stash.is_closed() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            };
            let _ = tokio::time::timeout(backoff, until_over).await;
        }
    }

    async fn stream(&self, connection: &mut Connection) -> Result<(), Lost> {
        self.stash.restart_listener();
        let mut link = Link {
            connection,
            told: Told::default(),
            message: Vec::new(),
        };
        self.send(&mut link, Kind::Run(self.run.clone())).await?;
        let mut scan = None;
        loop {
            while let Some(command) = link.connection.receive().now_or_never() {
                self.obey(&mut link, command?).await?;
            }
            scan = link.told.scan(&self.story).or(scan);
            let taken = self.stash.take();
            // A scan follows the snapshot that it is about.
            if let Some(scan) = scan.take_if(|_| !matches!(taken, Taken::Batch(_))) {
                self.send_batch(&mut link, &[wire::encode(scan).into()])
                    .await?;
            }
            // Those of a run that is over were all noted before the stash was closed.
            for notice in link.told.notices(&self.story) {
                self.send(&mut link, notice).await?;
            }
            match taken {
                Taken::Batch(batch) => self.send_batch(&mut link, &batch).await?,
                Taken::Finished => break,
                Taken::BrokenOff => return Ok(()),
                Taken::NothingYet => {
                    tokio::select! {
                        () = tokio::time::sleep(POLL_INTERVAL) => {}
                        command = link.connection.receive() => self.obey(&mut link, command?).await?,
                    }
                }
            }
        }
        self.send(&mut link, Kind::End(End::default())).await?;
        // The server may want names before it lets us go.
        let Err(lost): Result<Infallible, Lost> = async {
            loop {
                let command = link.connection.receive().await?;
                self.obey(&mut link, command).await?;
            }
        }
        .await;
        if matches!(lost, Lost::Closed) {
            Ok(())
        } else {
            Err(lost)
        }
    }

    /// Sends the batch behind the table rows that it needs.
    async fn send_batch(&self, link: &mut Link<'_>, records: &[Arc<[u8]>]) -> Result<(), Lost> {
        let mut message = std::mem::take(&mut link.message);
        message.clear();
        for tables in link.told.tables(&self.story) {
            if !message.is_empty() {
                link.connection.send(&message, &self.progressed).await?;
            }
            message.clear();
            message.extend(wire::encode(tables));
        }

        records
            .iter()
            .for_each(|record| message.extend_from_slice(record));
        link.connection.send(&message, &self.progressed).await?;
        if message.capacity() <= KEPT_MESSAGE_BYTES {
            link.message = message;
        }
        Ok(())
    }

    async fn send(&self, link: &mut Link<'_>, record: Kind) -> Result<(), Lost> {
        link.connection
            .send(&wire::encode(record), &self.progressed)
            .await
    }

    async fn obey(&self, link: &mut Link<'_>, command: Command) -> Result<(), Lost> {
        match command.kind {
            Some(command::Kind::NameLocations(request)) => {
                let symbols = names::resolve(&request.locations, &self.story, &self.progressed);
                self.send(link, Kind::Symbols(symbols)).await?;
            }
            Some(command) => {
                self.story.command(command);
                (self.wake_reader)();
            }
            // From a newer server.
            None => {}
        }
        Ok(())
    }
}

/// Runs `task` on the calling thread, which must be one of ours.
pub(crate) fn on_runtime<T>(task: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    Ok(runtime.block_on(task))
}

/// Tells the server of a blind spot of a run that it has had to the end. Returns when the server lets go.
pub(crate) async fn amend_run(endpoint: &Endpoint, run: RunInfo, spot: BlindSpot) {
    let records = [
        Kind::Run(run),
        Kind::BlindSpot(spot),
        Kind::End(End::default()),
    ];
    if let Ok(mut connection) = Connection::open(endpoint).await
        && let Ok(()) = connection
            .send(&records.map(wire::encode).concat(), || {})
            .await
    {
        while connection.receive().await.is_ok() {}
    }
}

/// A connection, and what has been said on it.
struct Link<'a> {
    connection: &'a mut Connection,
    told: Told,
    /// The last message, whose buffer serves for the next.
    message: Vec<u8>,
}
