//! One websocket to the server.

use super::endpoint::Endpoint;
use crate::platform::listener;
use futures_util::{SinkExt, StreamExt};
use heapline_proto::{v1::Command, wire};
use prost::Message as _;
use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Bytes, Error, Message,
        protocol::{
            WebSocketConfig,
            frame::{
                Frame,
                coding::{CloseCode, Data, OpCode},
            },
        },
    },
};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// A long message goes in pieces, so that a slow link can be told from a stalled one.
const FRAME_BYTES: usize = 64 << 10;
const MAX_COMMAND_BYTES: usize = 4 << 20;

pub(super) enum Lost {
    /// The server has taken leave in good order.
    Closed,
    Broken,
    /// The connection was refused for this reason, so trying again soon is no use.
    Refused(String),
}

impl Lost {
    fn by_server(reason: &str) -> Self {
        let printable: String = reason
            .chars()
            .filter(|letter| !letter.is_control())
            .take(300)
            .collect();
        Self::Refused(format!("the server refused it: {printable}"))
    }
}

impl From<Error> for Lost {
    fn from(error: Error) -> Self {
        match error {
            Error::Http(response) if !response.status().is_server_error() => {
                let body = String::from_utf8_lossy(response.body().as_deref().unwrap_or_default());
                Self::by_server(&format!(
                    "{}: {}",
                    response.status(),
                    body.lines().next().unwrap_or_default()
                ))
            }
            _ => Self::Broken,
        }
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in addresses {
        let limit = match address.ip().is_loopback() {
            true => listener::LOOPBACK_LIMIT,
            false => CONNECT_LIMIT,
        };
        let attempt = tokio::time::timeout(limit, TcpStream::connect(address)).await;
        outcome = attempt.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn refuse_stranger(socket: &TcpStream, sudoer: Option<u32>) -> Result<(), Lost> {
    let server = socket.peer_addr().map_err(Error::Io)?;
    match listener::stranger(server, socket.local_addr().map_err(Error::Io)?, sudoer) {
        Some(user) => Err(Lost::Refused(format!(
            "the server at {server} belongs to another user, {user}; if you mean it, set HEAPLINE_TOKEN or HEAPLINE_URL"
        ))),
        None => Ok(()),
    }
}

trait Transport: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

pub(super) struct Connection(WebSocketStream<Box<dyn Transport>>);

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, Lost> {
        let request = endpoint.request().map_err(Lost::Refused)?;
        // Blocking is fine on our own thread, whereas tokio would start one that is not marked as ours.
        let addresses: Vec<_> = (endpoint.host(), endpoint.port())
            .to_socket_addrs()
            .map_err(Error::Io)?
            .collect();
        let open = async {
            let socket = connect(&addresses).await.map_err(Error::Io)?;
            if endpoint.is_default {
                refuse_stranger(&socket, endpoint.sudoer)?;
            }
            socket.set_nodelay(true).map_err(Error::Io)?;
            let transport: Box<dyn Transport> = match socket {
                #[cfg(feature = "tls")]
                socket if endpoint.is_tls() => {
                    Box::new(super::tls::connect(endpoint, socket).await?)
                }
                socket => Box::new(socket),
            };
            let config = WebSocketConfig::default()
                .read_buffer_size(4096)
                .max_message_size(Some(MAX_COMMAND_BYTES));
            Ok(Self(
                tokio_tungstenite::client_async_with_config(request, transport, Some(config))
                    .await?
                    .0,
            ))
        };
        tokio::time::timeout(CONNECT_LIMIT, open)
            .await
            .unwrap_or(Err(Lost::Broken))
    }

    /// Sends an encoded batch, calling `progressed` for each piece that leaves.
    pub async fn send(&mut self, batch: &[u8], progressed: impl Fn()) -> Result<(), Lost> {
        let mut rest = Bytes::from(wire::pack(batch));
        let mut kind = Data::Binary;
        while !rest.is_empty() {
            let piece = rest.split_to(rest.len().min(FRAME_BYTES));
            self.0
                .send(Message::Frame(Frame::message(
                    piece,
                    OpCode::Data(kind),
                    rest.is_empty(),
                )))
                .await?;
            kind = Data::Continue;
            progressed();
        }
        Ok(())
    }

    /// The server's next command. Nothing is lost if the wait is cancelled.
    pub async fn receive(&mut self) -> Result<Command, Lost> {
        loop {
            match self.0.next().await.ok_or(Lost::Broken)?? {
                Message::Binary(bytes) => return Command::decode(bytes).map_err(|_| Lost::Broken),
                Message::Close(Some(close))
                    if matches!(close.code, CloseCode::Policy | CloseCode::Size) =>
                {
                    return Err(Lost::by_server(&close.reason));
                }
                Message::Close(close) => {
                    let _ = self.0.flush().await;
                    let is_orderly = close.is_none_or(|close| close.code == CloseCode::Normal);
                    return Err(if is_orderly {
                        Lost::Closed
                    } else {
                        Lost::Broken
                    });
                }
                _ => {}
            }
        }
    }
}
