//! A program's websocket.

use crate::runs::{Feed, Refusal, Registry};
use crate::symbols::Paths;
use axum::extract::State;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use heapline_proto::v1::Command;
use heapline_proto::wire::{self, BadMessage};
use prost::Message as _;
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

/// The most that a websocket's close frame holds.
const MAX_REASON_BYTES: usize = 123;

/// A close code and its reason.
type Close = (u16, String);

pub(super) async fn upgrade(State(registry): State<Arc<Registry>>, socket: WebSocketUpgrade) -> Response {
    let socket = socket.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    socket.on_upgrade(|socket| serve(socket, registry))
}

async fn serve(mut socket: WebSocket, registry: Arc<Registry>) {
    let (mut feed, commands) = Feed::new(registry, Some(Paths::Local));
    let close = receive(&mut socket, &mut feed, commands).await;
    block_in_place(|| {
        if let Some((close_code::POLICY | close_code::SIZE, reason)) = &close {
            tracing::warn!("closed a program's connection: {reason}");
            feed.warn(reason);
        }
        drop(feed);
    });
    let Some((code, reason)) = close else { return };
    let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
    let goodbye = async {
        socket.send(Message::Close(Some(CloseFrame { code, reason }))).await.ok()?;
        // Closing with data unread would reset the connection, and the reason could be lost.
        while socket.recv().await?.is_ok() {}
        Some(())
    };
    drop(timeout(SEND_TIMEOUT, goodbye).await);
}

/// Returns `None` if the program is gone.
async fn receive(
    socket: &mut WebSocket,
    feed: &mut Feed,
    mut commands: mpsc::Receiver<Command>,
) -> Option<Close> {
    while !feed.has_ended() || feed.awaits_names() {
        tokio::select! {
            message = socket.recv() => match message? {
                Ok(Message::Binary(bytes)) => {
                    if let Err(close) = block_in_place(|| push(feed, &bytes)) {
                        return Some(close);
                    }
                }
                Ok(Message::Text(_)) => return Some((close_code::POLICY, "messages must be binary".into())),
                Ok(_) => {}
                Err(error) => return too_large(error),
            },
            Some(command) = commands.recv() => {
                let send = socket.send(Message::Binary(command.encode_to_vec().into()));
                // What does not go out now stays queued, and the program may be busy sending.
                drop(timeout(SEND_TIMEOUT, send).await);
            }
            () = sleep(NAMES_TIMEOUT), if feed.has_ended() => break,
        }
    }
    Some((close_code::NORMAL, String::new()))
}

fn push(feed: &mut Feed, message: &[u8]) -> Result<(), Close> {
    let batch = wire::unpack(message).map_err(|error| match error {
        BadMessage::TooLarge(_) => (close_code::SIZE, error.to_string()),
        _ => (close_code::POLICY, error.to_string()),
    })?;
    feed.push(batch.records).map_err(|refusal| match refusal {
        Refusal::Replaced => (close_code::AWAY, refusal.to_string()),
        _ => (close_code::POLICY, refusal.to_string()),
    })
}

fn too_large(error: axum::Error) -> Option<Close> {
    let error = error.into_inner().downcast::<tungstenite::Error>().ok()?;
    let reason = format!("message is over the limit of {MAX_MESSAGE_BYTES} bytes");
    matches!(*error, tungstenite::Error::Capacity(_)).then_some((close_code::SIZE, reason))
}
