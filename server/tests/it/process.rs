//! The real `heapline` binary, and clients for it.

use heapline_proto::v1::{Batch, Record};
use heapline_proto::wire;
use prost::Message as _;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket, client::IntoClientRequest};
use ureq::http::{HeaderValue, Request, Response};

const PATIENCE: Duration = Duration::from_secs(60);

pub fn heapline() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heapline"));
    command.env_remove("HEAPLINE_TOKEN");
    command
}

#[track_caller]
pub fn eventually<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Dropping it is a `kill -9`.
pub struct Server {
    child: Child,
    pub address: String,
}

impl Server {
    /// Every request has it. A server without a token takes no notice.
    pub const TOKEN: &str = "token-for-the-tests";

    pub fn adopt(child: Child, address: &str) -> Self {
        Self {
            child,
            address: address.into(),
        }
    }

    pub fn serve(data: &Path) -> Self {
        Self::start(heapline().arg("serve").arg("--data").arg(data))
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .args(["--listen", "127.0.0.1:0"])
            .env("HEAPLINE_LOG", "off")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self {
            child,
            address: line.split('/').nth(2).unwrap().to_owned(),
        }
    }

    pub fn process_id(&self) -> u32 {
        self.child.id()
    }

    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> (u16, Vec<u8>) {
        let response = self.exchange(method, path, headers, &[]);
        (response.status().as_u16(), response.into_body())
    }

    pub fn upload(&self, file: &[u8]) -> (u16, Value) {
        let response = self.exchange("POST", "/api/imports", &[], file);
        (
            response.status().as_u16(),
            serde_json::from_slice(response.body()).unwrap(),
        )
    }

    pub fn exchange(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response<Vec<u8>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let mut request = request.body(body).unwrap();
        request
            .headers_mut()
            .entry("authorization")
            .or_insert(bearer());
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        agent
            .run(request)
            .unwrap()
            .map(|mut body| body.read_to_vec().unwrap())
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_slice(&self.request("GET", path, &[]).1).unwrap()
    }

    pub fn connect(&self, path: &str) -> Socket {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut request = format!("ws://{}{path}", self.address)
            .into_client_request()
            .unwrap();
        request.headers_mut().insert("authorization", bearer());
        Socket(tungstenite::client(request, stream).unwrap().0)
    }

    /// Connects as a program, and sends these.
    pub fn program(&self, records: &[Record]) -> Socket {
        let mut socket = self.connect(wire::INGEST_PATH);
        socket.send_records(records);
        socket
    }
}

fn bearer() -> HeaderValue {
    format!("Bearer {}", Server::TOKEN).parse().unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// The API's path for the script with this id.
pub fn run_path(id: u8) -> String {
    format!("/api/runs/{}", format!("{id:02x}").repeat(16))
}

pub struct Socket(pub WebSocket<TcpStream>);

impl Socket {
    pub fn send(&mut self, bytes: Vec<u8>) {
        self.0.send(Message::binary(bytes)).unwrap();
    }

    pub fn send_records(&mut self, records: &[Record]) {
        self.send(wire::pack(
            &Batch {
                records: records.to_vec(),
            }
            .encode_to_vec(),
        ));
    }

    pub fn receive<M: prost::Message + Default>(&mut self) -> M {
        loop {
            if let Message::Binary(bytes) = self.0.read().unwrap() {
                return M::decode(bytes).unwrap();
            }
        }
    }

    /// Waits for the server to close, and returns its code and reason.
    pub fn closed(mut self) -> (u16, String) {
        loop {
            if let Message::Close(Some(frame)) = self.0.read().unwrap() {
                return (frame.code.into(), frame.reason.to_string());
            }
        }
    }
}
