//! One listening port, from its settings to its graceful end.

use super::access::{LaunchToken, Tokens};
use super::error::ApiError;
use super::limits::{Limits, Refused, Seats};
use super::metrics::Metrics;
use super::public_url::PublicUrl;
use super::workers::Workers;
use super::{connections, guard};
use crate::fleet::Fleet;
use crate::symbols::PathOrigin;
use axum::http::StatusCode;
use axum::{Extension, Router, middleware};
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_rustls::TlsAcceptor;

/// How long connections get to finish once the server stops.
const GRACE: Duration = Duration::from_secs(5);

/// More than one, because a turn may have to wait  for the disk.
const TURNS_FOR_EACH_CORE: usize = 2;

/// The default is right for loopback only.
#[derive(Default)]
pub struct Settings {
    pub tokens: Option<Tokens>,
    /// Counts only without `tokens`.
    pub launch_token: Option<LaunchToken>,
    /// No path that a peer names is opened. Behind a proxy every peer looks local, so addresses tell nothing.
    pub peers_are_remote: bool,
    pub tls: Option<TlsAcceptor>,
    pub public_url: Option<PublicUrl>,
    pub limits: Limits,
    pub fleet: Option<Arc<Fleet>>,
}

/// What the routes of one port have in common.
pub(super) struct Shared {
    pub settings: Settings,
    pub programs: Seats,
    pub viewers: Seats,
    /// Turns to apply a program's messages. Without them, a server that falls behind starts a thread for each
    /// program, and all of them crowd out the viewers.
    pub turns: Semaphore,
    pub workers: Workers,
    pub metrics: Metrics,
    stop: watch::Sender<bool>,
}

impl Shared {
    pub fn refuse(&self, why: Refused, status: StatusCode, reason: &str) -> ApiError {
        self.metrics.count_refusal(why);
        ApiError::new(status, reason)
    }

    pub fn take_viewer_seat(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.viewers.take().ok_or_else(|| {
            let reason = format!(
                "the server is at its limit of {} viewers (--max-viewers)",
                self.viewers.count
            );
            self.refuse(Refused::Full, StatusCode::TOO_MANY_REQUESTS, &reason)
        })
    }

    pub fn paths(&self) -> PathOrigin {
        if self.settings.peers_are_remote {
            PathOrigin::Remote
        } else {
            PathOrigin::Local
        }
    }

    pub fn stopping(&self) -> Stopping {
        Stopping(self.stop.subscribe())
    }
}

/// A stopping server waits until each of these has been dropped.
pub(super) struct Stopping(watch::Receiver<bool>);

impl Stopping {
    pub async fn asked(&mut self) {
        drop(self.0.wait_for(|&stop| stop).await);
    }
}

pub struct Service(Arc<Shared>);

impl Service {
    pub(super) fn start(listener: TcpListener, routes: Router, settings: Settings) -> Self {
        let shared = Arc::new(Shared {
            programs: Seats::new(settings.limits.programs),
            viewers: Seats::new(settings.limits.viewers),
            turns: Semaphore::new(
                TURNS_FOR_EACH_CORE * available_parallelism().map_or(1, usize::from),
            ),
            workers: Workers::default(),
            metrics: Metrics::default(),
            stop: watch::Sender::new(false),
            settings,
        });
        // The guard may change the path, so it comes before any routing.
        let router = Router::new()
            .fallback_service(routes.layer(Extension(Arc::clone(&shared))))
            .layer(middleware::from_fn_with_state(
                Arc::clone(&shared),
                guard::check,
            ));
        tokio::spawn(connections::accept(listener, router, Arc::clone(&shared)));
        Self(shared)
    }

    /// Stops listening, tells every peer, and waits a short while for what is on its way.
    pub async fn stop(self) {
        self.0.stop.send_replace(true);
        drop(tokio::time::timeout(GRACE, self.0.stop.closed()).await);
    }
}
