//! The server's one port: the dashboard, its websocket, the programs' websocket and the JSON API.

mod access;
mod api;
mod assets;
mod capture;
mod connections;
mod download;
mod error;
mod fleet;
mod guard;
mod ingest;
mod limits;
mod metrics;
mod params;
mod public_url;
mod scrapers;
mod service;
mod session;
mod sign_ins;
mod tls;
mod transfer;
mod view;
mod workers;

pub use access::{LaunchToken, Tokens};
pub use limits::Limits;
pub use public_url::PublicUrl;
pub use service::{Service, Settings};
pub use tls::load_tls;

use crate::registry::Registry;
use axum::Router;
use axum::routing::get;
use heapline_proto::wire::INGEST_PATH;
use service::Shared;
use std::sync::Arc;
use tokio::net::TcpListener;

/// Serves in the background.
pub fn serve(listener: TcpListener, registry: Arc<Registry>, mut settings: Settings) -> Service {
    if let Some(tokens) = &mut settings.tokens {
        let port = listener.local_addr().map_or(0, |address| address.port());
        tokens.sign_ins.keep_in(registry.notes_folder(), port);
    }
    let routes = ingest_route()
        .route("/view", get(view::upgrade))
        .route(
            "/session",
            get(session::describe)
                .post(session::sign_in)
                .delete(session::sign_out),
        )
        .route("/health", get(metrics::health))
        .route("/metrics", get(metrics::prometheus))
        .merge(fleet::routes())
        .nest("/api", api::routes())
        .fallback(get(assets::file));
    Service::start(listener, routes.with_state(registry), settings)
}

/// Takes programs, and shows nothing.
pub fn serve_ingest(listener: TcpListener, registry: Arc<Registry>, settings: Settings) -> Service {
    Service::start(listener, ingest_route().with_state(registry), settings)
}

fn ingest_route() -> Router<Arc<Registry>> {
    Router::new().route(INGEST_PATH, get(ingest::upgrade))
}

/// Runs work that may read the disk.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
