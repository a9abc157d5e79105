//! How many peers may be connected, and for how long in silence.

use axum::body::Body;
use axum::extract::Request;
use axum::http::Method;
use futures_util::{StreamExt, stream};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy)]
pub struct Limits {
    pub programs: u32,
    pub viewers: u32,
    /// How long a peer may send or take nothing.
    pub idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            programs: 1000,
            viewers: 200,
            idle: Duration::from_secs(60),
        }
    }
}

/// Why a peer was turned away, as counted in the metrics.
#[derive(Clone, Copy)]
pub(super) enum Refused {
    Token,
    User,
    Origin,
    Full,
    Idle,
    BadMessage,
}

impl Refused {
    /// The reasons' names, in the order of the variants.
    pub const NAMES: [&str; 6] = ["token", "user", "origin", "full", "idle", "bad_message"];
}

/// Room for so many peers of one kind.
pub(super) struct Seats {
    free: Arc<Semaphore>,
    pub count: usize,
}

impl Seats {
    pub fn new(count: u32) -> Self {
        Self {
            free: Arc::new(Semaphore::new(count as usize)),
            count: count as usize,
        }
    }

    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free).try_acquire_owned().ok()
    }

    pub fn taken(&self) -> usize {
        self.count - self.free.available_permits()
    }
}

/// Makes an upload fail once it has been silent for `idle`.
pub(super) fn time_body(request: Request, idle: Duration) -> Request {
    if request.method() != Method::POST {
        return request;
    }
    request.map(|body| {
        Body::from_stream(stream::try_unfold(
            body.into_data_stream(),
            move |mut pieces| async move {
                let silent = |_| io::Error::other(format!("the upload sent nothing for {idle:?}"));
                let piece = tokio::time::timeout(idle, pieces.next())
                    .await
                    .map_err(silent)?;
                io::Result::Ok(
                    piece
                        .transpose()
                        .map_err(io::Error::other)?
                        .map(|piece| (piece, pieces)),
                )
            },
        ))
    })
}
