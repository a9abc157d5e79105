//! A program's websocket.

use super::Shared;
use super::error::ApiError;
use super::limits::Refused;
use super::service::Stopping;
use crate::registry::{Feed, Refusal, Registry};
use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::FutureExt;
use heapline_proto::v1::Command;
use heapline_proto::wire::{self, BadMessage};
use prost::Message as _;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite;

/// LZ4 can make a batch slightly larger.
const MAX_MESSAGE_BYTES: usize = wire::MAX_BATCH_BYTES + wire::MAX_BATCH_BYTES / 128;

/// How long an ended program gets to send the names that it was asked for.
const NAMES_TIMEOUT: Duration = Duration::from_secs(5);

const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// The websocket library clears this much memory for each read.
const READ_BUFFER_BYTES: usize = 16 << 10;

const GATHERED_BYTES: usize = 64 << 10;

const REST_FOR_EACH_PROGRAM: Duration = Duration::from_millis(2);
/// Programs send no more often than this anyway.
const MIN_REST: Duration = Duration::from_millis(16);
/// With the writer's own delay, this leaves data on disk within a second.
const MAX_REST: Duration = Duration::from_millis(150);

/// The most that a websocket's close frame holds.
const MAX_REASON_BYTES: usize = 123;

/// A close code and its reason.
type Close = (u16, String);

/// How long a stopping server goes on reading what a program had already sent.
const LAST_MESSAGES: Duration = Duration::from_secs(2);

pub(super) async fn upgrade(
    State(registry): State<Arc<Registry>>,
    Extension(shared): Extension<Arc<Shared>>,
    socket: WebSocketUpgrade,
) -> Result<Response, ApiError> {
    let seat = shared.programs.take().ok_or_else(|| {
        let reason = format!(
            "the server is at its limit of {} programs (--max-programs)",
            shared.programs.count
        );
        shared.refuse(Refused::Full, StatusCode::TOO_MANY_REQUESTS, &reason)
    })?;
    let socket = socket
        .max_message_size(MAX_MESSAGE_BYTES)
        .max_frame_size(MAX_MESSAGE_BYTES);
    let socket = socket.read_buffer_size(READ_BUFFER_BYTES);
    let mut stopping = shared.stopping();
    Ok(socket.on_upgrade(async move |socket| {
        serve(socket, registry, &shared, &mut stopping).await;
        drop((seat, stopping));
    }))
}

async fn serve(
    mut socket: WebSocket,
    registry: Arc<Registry>,
    shared: &Shared,
    stopping: &mut Stopping,
) {
    let (mut feed, mut commands) = Feed::new(registry, Some(shared.paths()));
    let mut is_stopping = false;
    let asked = stopping.asked().map(|()| is_stopping = true);
    let close = receive(&mut socket, &mut feed, &mut commands, shared, asked).await;
    if is_stopping {
        let last_messages = async {
            let frame = CloseFrame {
                code: close_code::AWAY,
                reason: "the server is shutting down".into(),
            };
            socket.send(Message::Close(Some(frame))).await.ok()?;
            receive(&mut socket, &mut feed, &mut commands, shared, pending()).await
        };
        drop(timeout(LAST_MESSAGES, last_messages).await);
    }
    block_in_place(|| {
        if let Some((close_code::POLICY | close_code::SIZE, reason)) = &close {
            tracing::warn!("closed a program's connection: {reason}");
            shared.metrics.count_refusal(Refused::BadMessage);
            feed.warn(reason);
        }
        drop(feed);
    });
    let Some((code, reason)) = close else { return };
    let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
    let goodbye = async {
        socket
            .send(Message::Close(Some(CloseFrame { code, reason })))
            .await
            .ok()?;
        // Closing with data unread would reset the connection, and the reason could be lost.
        while socket.recv().await?.is_ok() {}
        Some(())
    };
    drop(timeout(SEND_TIMEOUT, goodbye).await);
}

/// Returns `None` if the program is gone, or when `until` comes. No message is dropped for that.
async fn receive(
    socket: &mut WebSocket,
    feed: &mut Feed,
    commands: &mut mpsc::Receiver<Command>,
    shared: &Shared,
    until: impl Future<Output = ()>,
) -> Option<Close> {
    let (idle, mut until) = (shared.settings.limits.idle, pin!(until));
    while !feed.has_ended() || feed.awaits_names() {
        tokio::select! {
            () = &mut until => return None,
            message = socket.recv() => {
                if let Err(close) = take(message, socket, feed, shared).await {
                    return close;
                }
            }
            Some(command) = commands.recv() => {
                let send = socket.send(Message::Binary(command.encode_to_vec().into()));
                // What does not go out now stays queued, and the program may be busy sending.
                drop(timeout(SEND_TIMEOUT, send).await);
            }
            () = sleep(NAMES_TIMEOUT), if feed.has_ended() => break,
            // Not as a refusal: a program that was stopped in a debugger should come back at once.
            () = sleep(idle) => {
                shared.metrics.count_refusal(Refused::Idle);
                return Some((close_code::AWAY, format!("no message came for {idle:?} (--idle-timeout)")));
            }
        }
    }
    Some((close_code::NORMAL, String::new()))
}

/// Applies a message and those behind it. A run that someone is watching waits neither before nor after.
async fn take(
    first: Option<Result<Message, axum::Error>>,
    socket: &mut WebSocket,
    feed: &mut Feed,
    shared: &Shared,
) -> Result<(), Option<Close>> {
    let is_watched = feed.run().is_some_and(|run| run.is_watched());
    let turn = if is_watched {
        None
    } else {
        shared.turns.acquire().await.ok()
    };
    let mut messages = Vec::new();
    let gathered = gather(first, socket, &mut messages);
    let pushed = block_in_place(|| {
        let pushed = messages
            .iter()
            .try_for_each(|bytes| push(feed, bytes, shared));
        feed.name_new_locations();
        pushed
    });
    drop(turn);
    pushed.map_err(Some).and(gathered)?;

    // Waking up costs more than a small snapshot does, so a server with many programs lets messages collect.
    let rest = MAX_REST.min(REST_FOR_EACH_PROGRAM * shared.programs.taken() as u32);
    let is_behind = messages.iter().map(Bytes::len).sum::<usize>() >= GATHERED_BYTES;
    if rest >= MIN_REST && !is_watched && !is_behind && !feed.has_ended() {
        sleep(rest).await;
    }
    Ok(())
}

/// Takes the messages that are already there, which saves a change of threads for each. Fails, having taken
/// those before, if the connection has to end.
fn gather(
    first: Option<Result<Message, axum::Error>>,
    socket: &mut WebSocket,
    messages: &mut Vec<Bytes>,
) -> Result<(), Option<Close>> {
    let (mut next, mut bytes) = (Some(first), 0);
    while let Some(message) = next {
        match message.ok_or(None)?.map_err(too_large)? {
            Message::Binary(message) => {
                bytes += message.len().max(1);
                messages.push(message);
            }
            Message::Text(_) => {
                return Err(Some((close_code::POLICY, "messages must be binary".into())));
            }
            _ => break,
        }
        next = (bytes < GATHERED_BYTES)
            .then(|| socket.recv().now_or_never())
            .flatten();
    }
    Ok(())
}

fn push(feed: &mut Feed, message: &[u8], shared: &Shared) -> Result<(), Close> {
    shared.metrics.count_message(message.len());
    let was_joined = feed.run().is_some();
    let pushed = feed.push_message(message);
    if !was_joined && let (Some(run), Some(fleet)) = (feed.run(), &shared.settings.fleet) {
        fleet.follow(run);
    }
    pushed.map_err(|refusal| match refusal {
        Refusal::Replaced => (close_code::AWAY, refusal.to_string()),
        Refusal::Unreadable(BadMessage::TooLarge(_)) => (close_code::SIZE, refusal.to_string()),
        _ => (close_code::POLICY, refusal.to_string()),
    })
}

fn too_large(error: axum::Error) -> Option<Close> {
    let error = error.into_inner().downcast::<tungstenite::Error>().ok()?;
    let reason = format!("message is over the limit of {MAX_MESSAGE_BYTES} bytes");
    matches!(*error, tungstenite::Error::Capacity(_)).then_some((close_code::SIZE, reason))
}
