//! An axum service that puts load on itself. A service needs no frames.
//!
//! ```sh
//! heapline run -- cargo run --release
//! ```

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

const CLIENTS: u64 = 8;

/// The bug to find: carts never expire.
type Carts = Arc<Mutex<HashMap<u64, Vec<String>>>>;

#[tracing::instrument(skip_all)]
async fn add_to_cart(State(carts): State<Carts>, Path(visitor): Path<u64>) -> String {
    let mut carts = carts.lock().unwrap();
    let cart = carts.entry(visitor).or_default();
    cart.push(format!("item {} for visitor {visitor}", cart.len()));
    cart.join("\n")
}

#[tracing::instrument(skip_all)]
async fn catalogue() -> String {
    (0..50)
        .map(|item| format!("<li>item {item}</li>"))
        .collect()
}

async fn visit(service: SocketAddr, path: &str) -> io::Result<()> {
    let mut socket = TcpStream::connect(service).await?;
    socket
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    socket.read_to_end(&mut Vec::new()).await.map(drop)
}

async fn keep_visiting(service: SocketAddr, client: u64) -> io::Result<()> {
    for visitor in (client..).step_by(CLIENTS as usize) {
        visit(service, "/catalogue").await?;
        visit(service, &format!("/cart/{visitor}")).await?;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let _profiler = heapline::start();
    tracing_subscriber::registry()
        .with(heapline::TracingLayer::new())
        .init();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    for client in 0..CLIENTS {
        tokio::spawn(keep_visiting(listener.local_addr()?, client));
    }
    let routes = Router::new()
        .route("/catalogue", get(catalogue))
        .route("/cart/{visitor}", get(add_to_cart));
    axum::serve(listener, routes.with_state(Carts::default())).await
}
