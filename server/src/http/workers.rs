//! Work for clients, which may take long: so much at a time, and only while its client waits.
//!
//! Ingest, the list of runs and the metrics draw on the same threads, so no such work may take one without a turn.

use super::error::ApiError;
use super::limits::{Refused, Seats};
use super::{Shared, blocking};
use crate::platform;
use crate::registry::Registry;
use crate::run::{Interest, Run};
use anyhow::{Context, Result};
use axum::http::StatusCode;
use heapline_proto::v1::View;
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

const MAX_QUESTIONS: usize = 64;
const MAX_EXPORTS: u32 = 8;
const MAX_LOADS: usize = 32;
const MAX_IMPORTS: usize = 4;
const MAX_SCRAPES: usize = 4;
const MAX_FLEET_QUESTIONS: usize = 8;

pub(super) struct Workers {
    questions: Turns,
    loads: Turns,
    pub imports: Turns,
    pub scrapes: Turns,
    pub fleet_questions: Turns,
    exports: Seats,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            questions: Turns::new(MAX_QUESTIONS),
            loads: Turns::new(MAX_LOADS),
            imports: Turns::new(MAX_IMPORTS),
            scrapes: Turns::new(MAX_SCRAPES),
            fleet_questions: Turns::new(MAX_FLEET_QUESTIONS),
            exports: Seats::new(MAX_EXPORTS),
        }
    }
}

/// Room for so much work of one kind.
pub(super) struct Turns(Arc<Semaphore>);

impl Turns {
    fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    /// Work whose client leaves before its turn is never done. Once begun, it keeps its turn to its end.
    pub async fn take<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.0).acquire_owned().await?;
        blocking(move || {
            let _turn = turn;
            work()
        })
        .await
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
        MAX_QUESTIONS - self.questions.0.available_permits()
    }

    pub fn exports_at_work(&self) -> usize {
        self.exports.taken()
    }

    /// Beyond the limit, questions take turns. The list of runs needs none.
    pub async fn answer(&self, registry: &Arc<Registry>, view: &View) -> Result<Kind> {
        let is_list = matches!(view.query, Some(Query::Runs(_)));
        let waiting = Waiting::default();
        let (registry, view, interest) = (Arc::clone(registry), view.clone(), waiting.0.clone());
        let work = move || registry.answer(&view, &interest);
        match is_list {
            true => blocking(work).await,
            false => self.questions.take(work).await,
        }
    }

    /// Reads the run from disk if need be.
    pub async fn load(&self, registry: &Arc<Registry>, id: &str) -> Result<Arc<Run>> {
        let entry = registry.entry(id)?;
        if let Some(run) = entry.run_in_memory() {
            return Ok(run);
        }
        let (registry, id) = (Arc::clone(registry), id.to_owned());
        self.loads.take(move || registry.run(&id)).await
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
