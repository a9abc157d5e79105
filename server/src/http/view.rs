//! A viewer's websocket. Each subscription is a task with at most one answer on its way, so a slow viewer
//! costs no memory and holds nobody up.

use super::Shared;
use super::error::ApiError;
use super::guard::Pass;
use super::limits::Refused;
use super::service::Stopping;
use crate::registry::Registry;
use axum::Extension;
use axum::extract::State;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::viewer_message::Kind;
use heapline_proto::v1::{Answer, View, ViewUpdate, ViewerMessage};
use prost::Message as _;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{interval_at, sleep, timeout};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_SUBSCRIPTIONS: usize = 64;
/// So many of one viewer's questions are worked on at a time, which leaves turns for the others.
const MAX_AT_WORK: usize = 8;

/// The websocket library clears this much memory for each read, and most messages are a few bytes.
const READ_BUFFER_BYTES: usize = 1 << 10;

/// No screen shows updates faster than this.
const MIN_PAUSE: Duration = Duration::from_millis(15);

/// A subscription rests this many times as long as its answer took, which leaves the CPU to the program.
const REST_FACTOR: u32 = 3;

/// Likewise for an answer about the past that came out the same again. Only late names can change it.
const SETTLED_REST_FACTOR: u32 = 50;

/// How often the figures in the list of runs are refreshed.
const LIST_REFRESH: Duration = Duration::from_millis(500);

pub(super) async fn upgrade(
    State(registry): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    Extension(pass): Extension<Pass>,
    socket: WebSocketUpgrade,
) -> Result<Response, ApiError> {
    let (seat, mut stopping) = (shared.take_viewer_seat()?, shared.stopping());
    let socket = socket
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES);
    let socket = socket.read_buffer_size(READ_BUFFER_BYTES);
    Ok(socket.on_upgrade(async move |socket| {
        tokio::select! {
            biased;
            () = pass.withdrawn(&shared) => {}
            () = serve(socket, registry, &shared, &mut stopping) => {}
        }
        drop((seat, stopping));
    }))
}

/// What one viewer's subscriptions have in common.
struct Viewer {
    registry: Arc<Registry>,
    shared: Arc<Shared>,
    updates: mpsc::Sender<Vec<u8>>,
    turns: Semaphore,
}

struct Subscription {
    task: AbortHandle,
    next: Arc<Notify>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    mut socket: WebSocket,
    registry: Arc<Registry>,
    shared: &Arc<Shared>,
    stopping: &mut Stopping,
) {
    let (updates, mut outbox) = mpsc::channel::<Vec<u8>>(1);
    let viewer = Arc::new(Viewer {
        registry,
        shared: Arc::clone(shared),
        updates,
        turns: Semaphore::new(MAX_AT_WORK),
    });
    let mut subscriptions = HashMap::new();
    let idle = shared.settings.limits.idle;
    let (mut pings, mut heard) = (
        interval_at((Instant::now() + idle / 4).into(), idle / 4),
        Instant::now(),
    );
    let (code, reason) = loop {
        let message = tokio::select! {
            () = stopping.asked() => break (close_code::AWAY, "the server is shutting down"),
            // A browser answers these by itself, however long its page is paused.
            _ = pings.tick() => {
                if heard.elapsed() > idle {
                    shared.metrics.count_refusal(Refused::Idle);
                    break (close_code::AWAY, "the viewer did not answer in time (--idle-timeout)");
                }
                drop(socket.send(Message::Ping(Default::default())).await);
                continue;
            }
            Some(update) = outbox.recv() => match socket.send(Message::Binary(update.into())).await {
                Ok(()) => continue,
                Err(_) => return,
            },
            message = socket.recv() => match message.inspect(|_| heard = Instant::now()) {
                Some(Ok(Message::Binary(bytes))) => ViewerMessage::decode(bytes).ok(),
                Some(Ok(Message::Text(_))) => None,
                Some(Ok(_)) => continue,
                Some(Err(_)) => break (close_code::SIZE, "the message is broken, or over the limit of 4 MiB"),
                None => return,
            },
        };
        let Some(ViewerMessage { id, kind }) = message else {
            break (
                close_code::POLICY,
                "the message is not a heapline.v1.ViewerMessage",
            );
        };
        match kind {
            Some(Kind::Subscribe(_)) if subscriptions.len() >= MAX_SUBSCRIPTIONS => {
                break (close_code::POLICY, "too many subscriptions");
            }
            Some(Kind::Subscribe(view)) => {
                let next = Arc::new(Notify::new());
                let task = tokio::spawn(follow(Arc::clone(&viewer), id, view, Arc::clone(&next)));
                subscriptions.insert(
                    id,
                    Subscription {
                        task: task.abort_handle(),
                        next,
                    },
                );
            }
            Some(Kind::Next(_)) => subscriptions
                .get(&id)
                .iter()
                .for_each(|subscription| subscription.next.notify_one()),
            Some(Kind::Unsubscribe(_)) => drop(subscriptions.remove(&id)),
            None => {}
        }
    };
    drop(
        socket
            .send(Message::Close(Some(CloseFrame {
                code,
                reason: reason.into(),
            })))
            .await,
    );
}

async fn follow(viewer: Arc<Viewer>, id: u32, view: View, next: Arc<Notify>) {
    let Viewer {
        registry,
        shared,
        updates,
        turns,
    } = &*viewer;
    let mut last = None;
    loop {
        let mut list_changed = registry.watch();
        let is_list = matches!(view.query, Some(Query::Runs(_) | Query::Processes(_)));
        // Holding the run keeps it in memory while it is watched.
        let run = match is_list {
            true => None,
            false => shared.workers.load(registry, &view.run).await.ok(),
        };
        let run_changed = run.as_ref().map(|run| run.watch());

        let turn = turns.acquire().await;
        let started = Instant::now();
        let update = match shared.workers.answer(registry, &view).await {
            Ok(kind) => ViewUpdate {
                id,
                answer: Some(Answer { kind: Some(kind) }),
                error: String::new(),
            },
            Err(error) => ViewUpdate {
                id,
                answer: None,
                error: format!("{error:#}"),
            },
        };
        drop(turn);
        let update = update.encode_to_vec();
        let is_new = last.as_ref() != Some(&update);
        let is_settled = !is_new
            && view
                .scope
                .as_ref()
                .is_some_and(|scope| scope.to_ns.is_some());
        let rest_factor = if is_settled {
            SETTLED_REST_FACTOR
        } else {
            REST_FACTOR
        };
        let rest = sleep(MIN_PAUSE.max(started.elapsed() * rest_factor));
        if is_new {
            if updates.send(last.insert(update).clone()).await.is_err() {
                return;
            }
            next.notified().await;
        }
        rest.await;
        match run_changed {
            Some(mut run_changed) => tokio::select! {
                _ = run_changed.changed() => {}
                _ = list_changed.changed() => {}
            },
            None if is_list => drop(timeout(LIST_REFRESH, list_changed.changed()).await),
            None => drop(list_changed.changed().await),
        }
    }
}
