//! An axum service with five leaks, which puts load on itself and then falls idle.
//!
//! `service BUSY IDLE` takes both times in seconds, and prints how many requests each route got.

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    middleware::{self, Next},
    response::Response,
    routing::{MethodRouter, get, post},
};
use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::{Notify, mpsc};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

const ROUNDS_PER_SECOND: u32 = 25;

#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "it is only kept")]
struct User {
    name: String,
    biography: String,
    friends: Vec<String>,
    settings: BTreeMap<String, serde_json::Value>,
}

struct Shop {
    users: Mutex<BTreeMap<u32, User>>,
    audit: mpsc::UnboundedSender<[u64; 64]>,
    shipped: Notify,
    uploads: Mutex<Vec<serde_json::Value>>,
}

type App = State<Arc<Shop>>;

/// A cache that never evicts.
async fn remember_user(State(shop): App, Path(id): Path<u32>, body: String) {
    let user = serde_json::from_slice(body.as_bytes()).unwrap();
    shop.users.lock().unwrap().insert(id, user);
}

/// A channel that nobody reads.
async fn queue_audit(State(shop): App) {
    shop.audit.send([7; 64]).unwrap();
}

async fn place_order(State(shop): App) {
    tokio::spawn(watch_order(shop).instrument(tracing::info_span!("watching")));
}

/// A task that never ends.
async fn watch_order(shop: Arc<Shop>) {
    let receipt = [0u8; 400];
    shop.shipped.notified().await;
    std::hint::black_box(&receipt);
}

/// Bodies that are kept. The extractor has allocated them before this runs.
async fn keep_upload(State(shop): App, Json(upload): Json<serde_json::Value>) {
    shop.uploads.lock().unwrap().push(upload);
}

struct Peer {
    other: Mutex<Option<Arc<Peer>>>,
    _history: Vec<u8>,
}

impl Peer {
    fn new(other: Option<Arc<Self>>) -> Self {
        Self {
            other: Mutex::new(other),
            _history: vec![0; 300],
        }
    }
}

/// A cycle of `Arc`s.
async fn pair_peers() {
    let first = Arc::new(Peer::new(None));
    let second = Arc::new(Peer::new(Some(Arc::clone(&first))));
    *first.other.lock().unwrap() = Some(second);
}

/// Keeps nothing, and waits between its polls.
async fn catalogue() -> String {
    tokio::time::sleep(Duration::from_millis(2)).await;
    "<li>item</li>".repeat(50)
}

/// The span that `tower-http` and OpenTelemetry put around a request.
async fn trace(State(route): State<&'static str>, request: Request, next: Next) -> Response {
    let span = tracing::info_span!("request", http.route = route, uri = %request.uri());
    next.run(request).instrument(span).await
}

fn request(service: SocketAddr, line: &str, body: &str) {
    let mut socket = TcpStream::connect(service).unwrap();
    let text = format!(
        "{line} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(text.as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(" 200 "), "{line}: {answer}");
}

fn put_load_on(service: SocketAddr, rounds: u32) {
    let _ignore = heapline::ignore();
    let user = serde_json::json!({
        "name": "Ada", "biography": "b".repeat(400), "friends": ["Grace", "Edsger"], "settings": {"theme": "dark"},
    });
    let (user, start) = (user.to_string(), Instant::now());
    for round in 0..rounds {
        request(service, &format!("POST /users/{round}"), &user);
        request(service, "POST /uploads", &user);
        for line in ["POST /audit", "POST /orders", "POST /peers", "GET /"] {
            request(service, line, "");
        }
        let due = Duration::from_secs(1) * (round + 1) / ROUNDS_PER_SECOND;
        std::thread::sleep(due.saturating_sub(start.elapsed()));
    }
}

fn main() {
    let seconds = |index| std::env::args().nth(index).unwrap().parse::<u32>().unwrap();
    let (rounds, idle) = (seconds(1) * ROUNDS_PER_SECOND, seconds(2));
    let _profiler = heapline::start();
    tracing_subscriber::registry()
        .with(heapline::TracingLayer::new())
        .init();
    let (audit, _unread) = mpsc::unbounded_channel();
    let routes: [(_, MethodRouter<_>); 6] = [
        ("/users/{id}", post(remember_user)),
        ("/audit", post(queue_audit)),
        ("/orders", post(place_order)),
        ("/uploads", post(keep_upload)),
        ("/peers", post(pair_peers)),
        ("/", get(catalogue)),
    ];
    let add = |router: Router<_>, (path, handler): (_, MethodRouter<_>)| {
        router.route(
            path,
            handler.layer(middleware::from_fn_with_state(path, trace)),
        )
    };
    let router = routes.into_iter().fold(Router::new(), add);
    let router = router.with_state(Arc::new(Shop {
        users: Mutex::default(),
        audit,
        shipped: Notify::new(),
        uploads: Mutex::default(),
    }));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let listener = listener.unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, router).into_future());
    put_load_on(address, rounds);
    std::thread::sleep(Duration::from_secs(idle.into()));
    println!("{rounds}");
    // A service is stopped with its tasks still there.
    std::process::exit(0);
}
