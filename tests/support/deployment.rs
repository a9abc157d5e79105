//! A `heapline serve` as it is deployed: with flags, a token, a log, and a data folder that outlasts it.

use crate::{
    Recording, eventually,
    process::{Running, Usage, heapline, program},
};
use serde_json::Value;
use std::{
    fs::{self, File},
    net::TcpStream,
    path::PathBuf,
    process::Command,
    time::Duration,
};
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::{self, WebSocket, client::IntoClientRequest};
use ureq::http::{Request, Response};

pub type Socket = WebSocket<TcpStream>;

pub struct Deployment {
    pub process: Running,
    /// On loopback, as in `127.0.0.1:41234`.
    pub address: String,
    /// Goes with every request but those of [`Self::request`].
    pub token: Option<String>,
    flags: Vec<String>,
    folder: TempDir,
}

impl Deployment {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_as(heapline(), flags)
    }

    /// `command` is `heapline`, or something that becomes it.
    pub fn start_as(command: Command, flags: &[&str]) -> Self {
        Self::launch(
            command,
            flags.iter().map(|&flag| flag.into()).collect(),
            TempDir::new().unwrap(),
        )
    }

    /// Kills it, and starts another on the same data folder and a new port.
    pub fn restart(self) -> Self {
        drop(self.process);
        Self::launch(heapline(), self.flags, self.folder)
    }

    /// Likewise, with other flags.
    pub fn restart_with(self, flags: &[&str]) -> Self {
        Self {
            flags: flags.iter().map(|&flag| flag.into()).collect(),
            ..self
        }
        .restart()
    }

    fn launch(mut command: Command, flags: Vec<String>, folder: TempDir) -> Self {
        let value_of = |flag: &str| {
            flags
                .iter()
                .skip_while(|given| *given != flag)
                .nth(1)
                .cloned()
        };
        command
            .arg("serve")
            .arg("--data")
            .arg(folder.path().join("data"))
            .args(&flags);
        if value_of("--listen").is_none() {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let log = File::options()
            .append(true)
            .create(true)
            .open(folder.path().join("log"))
            .unwrap();
        let mut process = Running::spawn(command.env_remove("HEAPLINE_TOKEN").stderr(log));
        let greeting = process
            .read_line()
            .unwrap_or_else(|| panic!("{:?}", fs::read_to_string(folder.path().join("log"))));
        let address = greeting.split('/').nth(2).unwrap().to_owned();
        Self {
            process,
            address,
            token: value_of("--token"),
            flags,
            folder,
        }
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Points a program here.
    pub fn aim<'a>(&self, program: &'a mut Command) -> &'a mut Command {
        program.env("HEAPLINE_URL", format!("ws://{}", self.address));
        program.env("HEAPLINE_TOKEN", self.token.as_deref().unwrap_or_default())
    }

    /// `tests/browser/puppet.rs`, pointed here.
    pub fn puppet(&self) -> Command {
        let mut command = program("puppet");
        self.aim(&mut command);
        command
    }

    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Response<Vec<u8>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| {
            request.header(name, value)
        });
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None);
        let response = config
            .build()
            .new_agent()
            .run(request.body("").unwrap())
            .unwrap();
        response.map(|body| {
            body.into_with_config()
                .limit(u64::MAX)
                .read_to_vec()
                .unwrap()
        })
    }

    #[track_caller]
    pub fn download(&self, path: &str) -> Vec<u8> {
        let bearer = format!("Bearer {}", self.token.as_deref().unwrap_or("none"));
        let response = self.request("GET", path, &[("authorization", &bearer)]);
        assert_eq!(
            response.status(),
            200,
            "{path}: {}",
            String::from_utf8_lossy(response.body())
        );
        response.into_body()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_slice(&self.download(path)).unwrap()
    }

    /// The API's path for the newest run, once there is one.
    pub fn run_path(&self) -> String {
        eventually("a run", || {
            Some(format!(
                "/api/runs/{}",
                self.get("/api/runs")[0]["id"].as_str()?
            ))
        })
    }

    /// Asks about the newest run, as in `ask("/sites?group=tag")`.
    #[track_caller]
    pub fn ask(&self, question: &str) -> Value {
        self.get(&(self.run_path() + question))
    }

    /// What the newest run's sites with this function in their stacks hold.
    pub fn live_bytes_in(&self, function: &str) -> i64 {
        self.ask(&format!("/sites?search={function}"))["total"]["live_bytes"]
            .as_i64()
            .unwrap_or(0)
    }

    pub fn save(&self) -> Recording {
        Recording::from_bytes(&self.download(&(self.run_path() + "/recording")))
    }

    /// One line of `/metrics`, named as in `programs`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let text = String::from_utf8(self.download("/metrics")).unwrap();
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("heapline_{name} ")));
        value
            .unwrap_or_else(|| panic!("no {name} in {text}"))
            .parse()
            .unwrap()
    }

    /// A websocket, or the status and body of its refusal.
    pub fn connect(&self, path: &str) -> Result<Socket, (u16, String)> {
        let mut request = format!("ws://{}{path}", self.address)
            .into_client_request()
            .unwrap();
        if let Some(token) = &self.token {
            request
                .headers_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream.set_nodelay(true).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(response))) => {
                let body = String::from_utf8_lossy(response.body().as_deref().unwrap_or_default());
                Err((response.status().as_u16(), body.into_owned()))
            }
            Err(error) => panic!("{path}: {error}"),
        }
    }

    /// Asks it to stop, which it must do in good order.
    #[track_caller]
    pub fn stop(self) -> Usage {
        self.process.signal(libc::SIGTERM);
        let (status, usage) = self.process.finish();
        assert!(status.success(), "{status}");
        usage
    }
}
