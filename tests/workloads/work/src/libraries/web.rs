//! The parts of a web service.

use super::inputs::users;
use crate::turns::repeat;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    client, server,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use std::net::SocketAddr;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

const PAGE: &str = "<ul>{% for user in users|sort(attribute='name') %}\
    <li id='{{ user.id }}'>{{ user.name|title }}, {{ user.address.city|upper ~ ' ' ~ loop.index }}\
    {% if user.tags %} ({{ user.tags|map('capitalize')|join(', ') }}){% endif %}\
    {{ user.scores|select('odd')|list|length }}</li>{% endfor %}</ul>";

pub fn minijinja() {
    let users = users(200);
    repeat(300, || {
        let mut templates = minijinja::Environment::new();
        templates.add_template("page.html", PAGE).unwrap();
        let page = templates.get_template("page.html").unwrap();
        page.render(minijinja::context! { users }).unwrap()
    });
}

/// A JSON service and its 16 clients, on loopback and on two worker threads.
pub fn hyper() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_io()
        .build()
        .unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let http = server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service_fn(answer)));
        }
    });
    let body = Bytes::from(users(4).to_string());
    repeat(10, || {
        runtime.block_on(async {
            let clients = (0..16).map(|_| ask(address, body.clone()));
            clients.collect::<JoinSet<_>>().join_all().await
        })
    });
}

async fn answer(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let users: Vec<Value> = serde_json::from_slice(&body).unwrap();
    let addresses: Value = users.iter().map(|user| user["address"].clone()).collect();
    Ok(Response::new(addresses.to_string().into()))
}

async fn ask(address: SocketAddr, body: Bytes) {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    for page in 0..150 {
        let request = Request::post(format!("/addresses?page={page}"))
            .header("content-type", "application/json")
            .body(Full::new(body.clone()));
        sender.ready().await.unwrap();
        let response = sender.send_request(request.unwrap()).await.unwrap();
        response.into_body().collect().await.unwrap();
    }
}
