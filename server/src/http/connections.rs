//! Accepts connections, with or without TLS, and bounds those that have not yet become websockets.

use super::Shared;
use super::guard::Peer;
use super::limits::{Refused, Seats};
use crate::platform::{self, Stranger};
use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;

const MAX_HTTP_CONNECTIONS: u32 = 512;

/// So many connections over the limit are told why at a time. Any more are just closed.
const MAX_REFUSALS: u32 = 128;

/// The time allowed for a TLS handshake, and for each request's headers.
const MAX_OPENING: Duration = Duration::from_secs(10);

const MAX_HEADER_BYTES: usize = 256 << 10;

/// Such as running out of file descriptors, which trying again at once does not cure.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// Returns when the server stops.
pub(super) async fn accept(listener: TcpListener, router: Router, shared: Arc<Shared>) {
    let (seats, refusals) = (Seats::new(MAX_HTTP_CONNECTIONS), Seats::new(MAX_REFUSALS));
    // Other users have seats of their own, so that they cannot take the owner's.
    let (strangers, mut has_told) = (Seats::new(MAX_HTTP_CONNECTIONS), false);
    let (full, mut stopping) = (refusing_router(Arc::clone(&shared)), shared.stopping());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = stopping.asked() => return,
        };
        let Ok((socket, _)) =
            accepted.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let is_owners_only = shared.settings.tokens.is_none();
        let peer = is_owners_only.then(|| Peer(platform::check_owner((&socket).into())));
        if let Some(Peer(Err(stranger))) = peer
            && stranger != Stranger::Unknown
            && shared.settings.launch_token.is_none()
            && !std::mem::replace(&mut has_told, true)
        {
            tracing::warn!(
                "refused a peer: {stranger}; set HEAPLINE_TOKEN to let others in with a token"
            );
        }
        let is_stranger = matches!(peer, Some(Peer(Err(_))));
        let seated = if is_stranger { &strangers } else { &seats }
            .take()
            .map(|seat| (seat, &router))
            .or_else(|| Some((refusals.take()?, &full)));
        let Some((seat, router)) = seated else {
            shared.metrics.count_refusal(Refused::Full);
            continue;
        };
        let (router, shared) = (router.clone(), Arc::clone(&shared));
        tokio::spawn(async move {
            if let Err(error) = open(socket, router, peer, &shared).await {
                tracing::debug!("a connection failed: {error:#}");
            }
            drop(seat);
        });
    }
}

fn refusing_router(shared: Arc<Shared>) -> Router {
    let reason = format!("the server is at its limit of {MAX_HTTP_CONNECTIONS} HTTP connections");
    Router::new().fallback(move || async move {
        (
            [(CONNECTION, "close")],
            shared.refuse(Refused::Full, StatusCode::SERVICE_UNAVAILABLE, &reason),
        )
    })
}

async fn open(
    socket: TcpStream,
    router: Router,
    peer: Option<Peer>,
    shared: &Shared,
) -> Result<()> {
    // Updates are small and someone is watching for them.
    socket.set_nodelay(true)?;
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(shared.settings.limits.idle));
    let socket = Box::pin(socket);
    match &shared.settings.tls {
        Some(tls) => {
            converse(
                timeout(MAX_OPENING, tls.accept(socket)).await??,
                router,
                peer,
                shared,
            )
            .await
        }
        None => converse(socket, router, peer, shared).await,
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    peer: Option<Peer>,
    shared: &Shared,
) -> Result<()> {
    let (mut stopping, router) = (shared.stopping(), TowerToHyperService::new(router));
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        if let Some(peer) = peer {
            request.extensions_mut().insert(peer);
        }
        router.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(MAX_OPENING.min(shared.settings.limits.idle))
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades()
    );
    tokio::select! {
        ended = connection.as_mut() => return Ok(ended?),
        () = stopping.asked() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}
