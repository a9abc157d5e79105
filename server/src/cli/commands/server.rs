//! A running server, from its port to its last recording.

use crate::cli::options::listen::Port;
use crate::cli::options::program::ProgramArgs;
use crate::fleet::Fleet;
use crate::http::{self, LaunchToken};
use crate::launch::{Attachment, Destination, Readers, tell_of_workers};
use crate::registry::{Finished, Registry};
use anyhow::{Context, Result};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long what an ended program had already sent may stand still before we give up on it.
const PROGRAM_STALL: Duration = Duration::from_secs(10);

/// Likewise for other runs, such as those of its children, and how long they are waited for in all.
const OTHERS_STALL: Duration = Duration::from_millis(500);
const OTHERS_LIMIT: Duration = Duration::from_secs(5);

pub struct Server {
    pub url: String,
    pub registry: Arc<Registry>,
    new_token: Option<String>,
    services: Vec<http::Service>,
    readers: Option<Readers>,
    fleet: Option<Arc<Fleet>>,
}

impl Server {
    pub fn start(port: Port, registry: Arc<Registry>) -> Self {
        let Port {
            listener,
            settings,
            url,
            new_token,
            ..
        } = port;

        let fleet = settings.fleet.clone();
        let services = vec![http::serve(listener, Arc::clone(&registry), settings)];
        Self {
            url,
            registry,
            new_token,
            services,
            readers: None,
            fleet,
        }
    }

    /// Also returns where a child is to send. If the port takes a token or TLS, that is a second one, on loopback and
    /// for sending only, so that the paths that the child names can be trusted.
    pub async fn start_for_child(
        mut port: Port,
        registry: Arc<Registry>,
    ) -> Result<(Self, Destination)> {
        let is_guarded = port.settings.tokens.is_some() || port.settings.tls.is_some();
        let mut second = if is_guarded {
            Some(Port::private().await?)
        } else {
            None
        };
        let (for_child, (known, token)) = (
            second.as_mut().unwrap_or(&mut port),
            LaunchToken::generate()?,
        );
        for_child.settings.launch_token = Some(known);
        let address = for_child.listener.local_addr()?;
        let mut destination = Destination {
            address,
            token,
            reader: None,
        };
        let mut server = Self::start(port, Arc::clone(&registry));
        server.readers = Some(Readers::start(Arc::clone(&registry), &mut destination)?);
        server
            .services
            .extend(second.map(|port| http::serve_ingest(port.listener, registry, port.settings)));
        Ok((server, destination))
    }

    /// The server must have been started for a child.
    pub fn attach(&self, process: u32) -> Result<Attachment> {
        let readers = self
            .readers
            .as_ref()
            .context("the server reads no ledgers")?;
        tokio::task::block_in_place(|| Attachment::begin(process, readers))
            .with_context(|| format!("cannot attach to process {process}"))
    }

    pub fn watch_children(&self, process_id: Option<u32>, program: &ProgramArgs) {
        if let Some(process) = process_id.filter(|_| !program.follow) {
            tokio::spawn(tell_of_workers(process, Arc::clone(&self.registry)));
        }
    }

    /// The token is not part of the address, which people pass around.
    pub fn greeting(&self) -> String {
        let token = self.new_token.as_ref().map(|token| {
            format!("\nToken: {token}\nSign in with it, and give it to programs as HEAPLINE_TOKEN. Set that here to keep one token.")
        });
        format!("Heapline is at {}{}", self.url, token.unwrap_or_default())
    }

    /// Waits for all that a process sent before it ended. Children that it left running get only a moment.
    pub async fn drain(&self, process_id: Option<u32>, status: ExitStatus) {
        if let Some((readers, process_id)) = self.readers.as_ref().zip(process_id) {
            readers.note_exit(process_id, status);
        }
        let (mut changed, began) = (self.registry.watch(), Instant::now());
        let (mut before, mut moved) = (Vec::new(), began);
        loop {
            let runs = self.registry.list();
            let own = runs
                .iter()
                .filter(|run| run.live && Some(run.process_id) == process_id);
            let own: Vec<_> = own.cloned().collect();
            let is_over = !runs.is_empty() && runs.iter().all(|run| !run.live);
            let (watched, stall, limit) = match own.is_empty() {
                true => (runs, OTHERS_STALL, OTHERS_LIMIT),
                false => (own, PROGRAM_STALL, Duration::MAX),
            };
            if watched != before {
                (before, moved) = (watched, Instant::now());
            }
            if is_over || moved.elapsed() > stall || began.elapsed() > limit {
                return;
            }
            drop(tokio::time::timeout(OTHERS_STALL / 4, changed.changed()).await);
        }
    }

    /// Lets every peer go, closes every recording, and writes the last rollups.
    pub async fn stop(self) -> Vec<Finished> {
        if let Some(readers) = self.readers {
            readers.stop().await;
        }
        futures_util::future::join_all(self.services.into_iter().map(http::Service::stop)).await;
        let finished = self.registry.finish();
        self.fleet.inspect(|fleet| fleet.finish());
        finished
    }
}
