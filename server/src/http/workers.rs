//! Questions and exports, which may take long: so many at a time, and only while their client waits.

use super::error::ApiError;
use super::limits::{Refused, Seats};
use super::{Shared, blocking};
use crate::platform;
use crate::registry::Registry;
use crate::run::Interest;
use anyhow::{Context, Result};
use axum::http::StatusCode;
use heapline_proto::v1::View;
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

const MAX_QUESTIONS: usize = 64;
const MAX_EXPORTS: u32 = 8;

pub(super) struct Workers {
    questions: Arc<Semaphore>,
    exports: Seats,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            questions: Arc::new(Semaphore::new(MAX_QUESTIONS)),
            exports: Seats::new(MAX_EXPORTS),
        }
    }
}

/// A client that leaves has its future dropped, and this with it.
#[derive(Default)]
struct Waiting(Interest);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.withdraw();
    }
}

impl Workers {
    pub fn questions_at_work(&self) -> usize {
        MAX_QUESTIONS - self.questions.available_permits()
    }

    pub fn exports_at_work(&self) -> usize {
        self.exports.taken()
    }

    /// Beyond the limit, questions take turns. The list of runs needs none.
    pub async fn answer(&self, registry: &Arc<Registry>, view: &View) -> Result<Kind> {
        let turn = match view.query {
            Some(Query::Runs(_)) => None,
            _ => Some(Arc::clone(&self.questions).acquire_owned().await?),
        };
        let waiting = Waiting::default();
        let (registry, view, interest) = (Arc::clone(registry), view.clone(), waiting.0.clone());
        blocking(move || {
            let _turn = turn;
            registry.answer(&view, &interest)
        })
        .await
    }
}

/// The right to make one export.
pub(super) struct ExportSeat(OwnedSemaphorePermit);

impl ExportSeat {
    /// An export may take minutes, so one beyond the limit is refused and does not wait.
    pub fn take(shared: &Shared) -> Result<Self, ApiError> {
        shared.workers.exports.take().map(Self).ok_or_else(|| {
            let reason = format!(
                "the server is at its limit of {MAX_EXPORTS} exports at a time; try again later"
            );
            shared.refuse(Refused::Full, StatusCode::TOO_MANY_REQUESTS, &reason)
        })
    }

    /// Works on a thread that leaves the processor to programs and viewers whenever they want it.
    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce(&Interest) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (waiting, (sender, result)) = (Waiting::default(), oneshot::channel());
        let interest = waiting.0.clone();
        std::thread::Builder::new()
            .name("heapline-export".into())
            .spawn(move || {
                platform::lower_thread_priority();
                let outcome = work(&interest);
                drop(self.0);
                drop(sender.send(outcome));
            })?;
        result
            .await
            .map_err(std::io::Error::other)
            .context("the export failed")?
    }
}
