//! The server's one port: the dashboard, its websocket, the programs' websocket and the JSON API.

mod api;
mod assets;
mod capture;
mod download;
mod error;
mod guard;
mod ingest;
mod params;
mod transfer;
mod view;

use crate::runs::Registry;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use heapline_proto::wire::INGEST_PATH;
use std::io;
use std::sync::Arc;
use tokio::net::TcpListener;

/// Serves until the task is dropped.
pub async fn serve(listener: TcpListener, registry: Arc<Registry>) -> io::Result<()> {
    let router = Router::new()
        .route(INGEST_PATH, get(ingest::upgrade))
        .route("/view", get(view::upgrade))
        .nest("/api", api::routes())
        .fallback(get(assets::file))
        .layer(middleware::from_fn(guard::check))
        .with_state(registry);
    // Updates are small and someone is watching for them.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    axum::serve(listener, router).await
}

/// Runs work that reads the disk or takes a run's lock.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
