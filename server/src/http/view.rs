//! A viewer's websocket. Each subscription is a task with at most one answer on its way, so a slow viewer
//! costs no memory and holds nobody up.

use super::blocking;
use crate::runs::Registry;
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
use tokio::sync::{Notify, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_SUBSCRIPTIONS: usize = 64;

/// No screen shows updates faster than this.
const MIN_PAUSE: Duration = Duration::from_millis(15);

/// A subscription rests this many times as long as its answer took, which leaves the CPU to the program.
const REST_FACTOR: u32 = 3;

/// Likewise for an answer about the past that came out the same again. Only late names can change it.
const SETTLED_REST_FACTOR: u32 = 50;

/// How often the figures in the list of runs are refreshed.
const LIST_REFRESH: Duration = Duration::from_millis(500);

pub(super) async fn upgrade(State(registry): State<Arc<Registry>>, socket: WebSocketUpgrade) -> Response {
    socket.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(|socket| serve(socket, registry))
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

async fn serve(mut socket: WebSocket, registry: Arc<Registry>) {
    let (updates, mut outbox) = mpsc::channel::<Vec<u8>>(1);
    let mut subscriptions = HashMap::new();
    let reason = loop {
        let message = tokio::select! {
            Some(update) = outbox.recv() => match socket.send(Message::Binary(update.into())).await {
                Ok(()) => continue,
                Err(_) => return,
            },
            message = socket.recv() => match message {
                Some(Ok(Message::Binary(bytes))) => ViewerMessage::decode(bytes).ok(),
                Some(Ok(Message::Text(_))) => None,
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return,
            },
        };
        let Some(ViewerMessage { id, kind }) = message else {
            break "the message is not a heapline.v1.ViewerMessage";
        };
        match kind {
            Some(Kind::Subscribe(_)) if subscriptions.len() >= MAX_SUBSCRIPTIONS => {
                break "too many subscriptions";
            }
            Some(Kind::Subscribe(view)) => {
                let next = Arc::new(Notify::new());
                let task =
                    tokio::spawn(follow(Arc::clone(&registry), id, view, Arc::clone(&next), updates.clone()));
                subscriptions.insert(id, Subscription { task: task.abort_handle(), next });
            }
            Some(Kind::Next(_)) => {
                subscriptions.get(&id).iter().for_each(|subscription| subscription.next.notify_one())
            }
            Some(Kind::Unsubscribe(_)) => drop(subscriptions.remove(&id)),
            None => {}
        }
    };
    drop(
        socket
            .send(Message::Close(Some(CloseFrame { code: close_code::POLICY, reason: reason.into() })))
            .await,
    );
}

async fn follow(
    registry: Arc<Registry>,
    id: u32,
    view: View,
    next: Arc<Notify>,
    updates: mpsc::Sender<Vec<u8>>,
) {
    let view = Arc::new(view);
    let mut last = None;
    loop {
        let mut list_changed = registry.watch();
        let (runs, question) = (Arc::clone(&registry), Arc::clone(&view));
        let is_list = matches!(view.query, Some(Query::Runs(_)));
        // Holding the run keeps it in memory while it is watched.
        let run = blocking(move || runs.run(&question.run)).await.ok().filter(|_| !is_list);
        let run_changed = run.as_ref().map(|run| run.watch());

        let started = Instant::now();
        let (runs, question) = (Arc::clone(&registry), Arc::clone(&view));
        let update = match blocking(move || runs.answer(&question)).await {
            Ok(kind) => ViewUpdate { id, answer: Some(Answer { kind: Some(kind) }), error: String::new() },
            Err(error) => ViewUpdate { id, answer: None, error: format!("{error:#}") },
        };
        let update = update.encode_to_vec();
        let is_new = last.as_ref() != Some(&update);
        let is_settled = !is_new && view.scope.as_ref().is_some_and(|scope| scope.to_ns.is_some());
        let rest_factor = if is_settled { SETTLED_REST_FACTOR } else { REST_FACTOR };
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
