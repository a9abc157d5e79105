//! One websocket to the server.

use futures_util::{SinkExt, StreamExt};
use heapline_proto::{v1::Command, wire};
use prost::Message as _;
use std::{net::ToSocketAddrs, time::Duration};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Bytes, Error, Message,
        http::Uri,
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

/// Where the server takes streams.
#[derive(Clone)]
pub(crate) struct Endpoint(Uri);

impl Endpoint {
    /// `None` unless `url` is `ws://HOST[:PORT][/PREFIX]`.
    pub fn parse(url: &str) -> Option<Self> {
        let uri: Uri = format!("{}{}", url.trim_end_matches('/'), wire::INGEST_PATH).parse().ok()?;
        let has_bad_port = uri.port().is_none() && uri.authority()?.as_str() != uri.host()?;
        (uri.scheme_str() == Some("ws") && uri.query().is_none() && !has_bad_port).then_some(Self(uri))
    }
}

pub(super) enum Lost {
    /// The server has taken leave in good order.
    Closed,
    Broken,
    /// The server turned us away, for this reason.
    Refused(String),
}

impl From<Error> for Lost {
    fn from(error: Error) -> Self {
        match error {
            Error::Http(response) if response.status().is_client_error() => {
                let body = String::from_utf8_lossy(response.body().as_deref().unwrap_or_default());
                Self::Refused(format!("{} {}", response.status(), body.lines().next().unwrap_or_default()))
            }
            _ => Self::Broken,
        }
    }
}

pub(super) struct Connection(WebSocketStream<TcpStream>);

impl Connection {
    pub async fn open(Endpoint(uri): &Endpoint) -> Result<Self, Lost> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        // Blocking is fine on our own thread, whereas tokio would start one that is not marked as ours.
        let addresses: Vec<_> =
            (host, uri.port_u16().unwrap_or(80)).to_socket_addrs().map_err(Error::Io)?.collect();
        let connect = async {
            let socket = TcpStream::connect(addresses.as_slice()).await?;
            socket.set_nodelay(true)?;
            let config =
                WebSocketConfig::default().read_buffer_size(4096).max_message_size(Some(MAX_COMMAND_BYTES));
            tokio_tungstenite::client_async_with_config(uri, socket, Some(config)).await
        };
        let (socket, _) = tokio::time::timeout(CONNECT_LIMIT, connect).await.map_err(|_| Lost::Broken)??;
        Ok(Self(socket))
    }

    /// Sends an encoded batch, calling `progressed` for each piece that leaves.
    pub async fn send(&mut self, batch: &[u8], progressed: impl Fn()) -> Result<(), Lost> {
        let mut rest = Bytes::from(wire::pack(batch));
        let mut kind = Data::Binary;
        while !rest.is_empty() {
            let piece = rest.split_to(rest.len().min(FRAME_BYTES));
            self.0.send(Message::Frame(Frame::message(piece, OpCode::Data(kind), rest.is_empty()))).await?;
            kind = Data::Continue;
            progressed();
        }
        Ok(())
    }

    /// Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> Result<Command, Lost> {
        loop {
            match self.0.next().await.ok_or(Lost::Broken)?? {
                Message::Binary(bytes) => return Command::decode(bytes).map_err(|_| Lost::Broken),
                Message::Close(Some(close)) if matches!(close.code, CloseCode::Policy | CloseCode::Size) => {
                    return Err(Lost::Refused(close.reason.to_string()));
                }
                Message::Close(close) => {
                    let _ = self.0.flush().await;
                    let is_orderly = close.is_none_or(|close| close.code == CloseCode::Normal);
                    return Err(if is_orderly { Lost::Closed } else { Lost::Broken });
                }
                _ => {}
            }
        }
    }
}
