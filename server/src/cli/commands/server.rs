//! A running server, from its port to its last recording.

use crate::cli::options::listen::Port;
use crate::fleet::Fleet;
use crate::http::{self, Tokens};
use crate::launch::Destination;
use crate::registry::{Finished, Registry};
use anyhow::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long what an ended program had already sent may stand still before we give up on it.
const PROGRAM_STALL: Duration = Duration::from_secs(10);

/// Likewise for other runs, such as those of its children, and how long they are waited for in all.
const OTHERS_STALL: Duration = Duration::from_millis(500);
const OTHERS_LIMIT: Duration = Duration::from_secs(5);

pub struct Server {
    pub for_child: Destination,
    pub url: String,
    pub registry: Arc<Registry>,
    new_token: Option<String>,
    services: Vec<http::Service>,
    fleet: Option<Arc<Fleet>>,
}

impl Server {
    pub fn start(port: Port, registry: Arc<Registry>) -> Result<Self> {
        let Port {
            listener,
            settings,
            url,
            new_token,
            ..
        } = port;
        let for_child = Destination {
            address: listener.local_addr()?,
            token: None,
        };
        let fleet = settings.fleet.clone();
        let services = vec![http::serve(listener, Arc::clone(&registry), settings)];
        Ok(Self {
            for_child,
            url,
            registry,
            new_token,
            services,
            fleet,
        })
    }

    /// If the port takes a token or TLS, the child gets one of its own: on loopback, for sending only, and with
    /// a token that nobody else is told. So the paths that it names can be trusted.
    pub async fn start_for_child(port: Port, registry: Arc<Registry>) -> Result<Self> {
        let is_guarded = port.settings.tokens.is_some() || port.settings.tls.is_some();
        let mut server = Self::start(port, registry)?;
        if is_guarded {
            let (
                Port {
                    listener,
                    mut settings,
                    ..
                },
                token,
            ) = (Port::private().await?, Tokens::generate()?);
            settings.tokens = Some(Tokens::new(&token, None)?);
            server.for_child = Destination {
                address: listener.local_addr()?,
                token: Some(token),
            };
            server.services.push(http::serve_ingest(
                listener,
                Arc::clone(&server.registry),
                settings,
            ));
        }
        Ok(server)
    }

    /// The token is not part of the address, which people pass around.
    pub fn greeting(&self) -> String {
        let token = self.new_token.as_ref().map(|token| {
            format!("\nToken: {token}\nSign in with it, and give it to programs as HEAPLINE_TOKEN. Set that here to keep one token.")
        });
        format!("Heapline is at {}{}", self.url, token.unwrap_or_default())
    }

    /// Waits for all that a process sent before it ended. Children that it left running get only a moment.
    pub async fn drain(&self, process_id: Option<u32>) {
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
        futures_util::future::join_all(self.services.into_iter().map(http::Service::stop)).await;
        let finished = self.registry.finish();
        self.fleet.inspect(|fleet| fleet.finish());
        finished
    }
}
