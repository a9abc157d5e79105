//! Real ClickHouse engines on loopback: Debian's server, and PyPI's chdb behind the same HTTP interface.

use crate::{eventually, process::Running};
use std::{
    fs,
    net::TcpListener,
    process::{Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};
use tempfile::TempDir;

/// The name of the cluster that the nodes make up, each of them one shard.
pub const CLUSTER: &str = "shards";

/// For the user `heapline`, as it is written in a URL.
pub const PASSWORD: &str = "p%40ss%2Fword";

pub struct Node {
    command: Command,
    process: Option<Running>,
    pub address: String,
    _folder: TempDir,
}

impl Node {
    /// `None` skips the test.
    pub fn cluster<const SHARDS: usize>() -> Option<[Self; SHARDS]> {
        let program = prerequisites::program("clickhouse-server")?;
        let native_ports = [(); SHARDS].map(|()| free_port());
        let mut nodes = native_ports
            .map(|native| Self::configure(Command::new(&program), native, &native_ports));
        nodes.iter_mut().for_each(Self::start);
        Some(nodes)
    }

    /// A current engine, as a cluster of itself.
    pub fn chdb() -> Option<Self> {
        let has_chdb = Command::new("python3")
            .args(["-c", "import chdb"])
            .stderr(Stdio::null())
            .status();
        if !has_chdb.is_ok_and(|status| status.success()) {
            prerequisites::skip("python3 cannot import chdb");
            return None;
        }
        let (mut command, native) = (Command::new("python3"), free_port());
        command.args(["-c", include_str!("chdb_server.py")]);
        let mut node = Self::configure(command, native, &[native]);
        node.start();
        Some(node)
    }

    fn configure(mut command: Command, native: u16, shards: &[u16]) -> Self {
        let (folder, http) = (TempDir::new().unwrap(), free_port());
        let shard = |port| {
            format!("<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>")
        };
        let clusters = format!(
            "<{CLUSTER}>{}</{CLUSTER}>",
            shards.iter().map(shard).collect::<String>()
        );
        let config = include_str!("clickhouse.xml")
            .replace("{http}", &http.to_string())
            .replace("{native}", &native.to_string())
            .replace("{folder}", &folder.path().to_string_lossy())
            .replace("{clusters}", &clusters);
        let file = folder.path().join("config.xml");
        fs::write(&file, config).unwrap();
        command
            .arg(format!("--config-file={}", file.display()))
            .stderr(Stdio::null());
        Self {
            command,
            process: None,
            address: format!("127.0.0.1:{http}"),
            _folder: folder,
        }
    }

    pub fn start(&mut self) {
        self.process = Some(Running::spawn(&mut self.command));
        eventually("ClickHouse to start", || self.try_query("SELECT 1").ok());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// For `--clickhouse`.
    pub fn url(&self) -> String {
        format!("http://heapline:{PASSWORD}@{}", self.address)
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.try_query(sql)
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub fn try_query(&self, sql: &str) -> Result<String, String> {
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let mut response = agent
            .post(format!("http://{}/", self.address))
            .send(sql)
            .map_err(|error| error.to_string())?;
        let text = response
            .body_mut()
            .read_to_string()
            .unwrap()
            .trim_end()
            .to_owned();
        if response.status().is_success() {
            Ok(text)
        } else {
            Err(text)
        }
    }
}

/// From below the range that the system hands out, so that no other test takes it while its node is down.
fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + (std::process::id() * 32 + NEXT.fetch_add(1, Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
