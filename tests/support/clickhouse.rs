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
        let mut nodes = native_ports.map(|native| {
            Self::configure(Command::new(&program), native, &shards(&native_ports), "")
        });
        start_all(&mut nodes);
        Some(nodes)
    }

    /// One shard whose two replicas must copy each other, and their ZooKeeper.
    pub fn replicas() -> Option<([Self; 2], Coordinator)> {
        let program = prerequisites::program("clickhouse-server")?;
        let coordinator = Coordinator::start()?;
        let native_ports = [(); 2].map(|()| free_port());
        let shard = format!(
            "<shard><internal_replication>true</internal_replication>{}</shard>",
            native_ports.map(replica).concat()
        );
        let mut nodes = native_ports.map(|native| {
            let more = format!(
                "<zookeeper><node><host>127.0.0.1</host><port>{}</port></node></zookeeper>\
                 <interserver_http_host>127.0.0.1</interserver_http_host><interserver_http_port>{}</interserver_http_port>",
                coordinator.port,
                free_port()
            );
            Self::configure(Command::new(&program), native, &shard, &more)
        });
        start_all(&mut nodes);
        Some((nodes, coordinator))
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
        let mut node = Self::configure(command, native, &shards(&[native]), "");
        node.start();
        Some(node)
    }

    fn configure(mut command: Command, native: u16, shards: &str, more: &str) -> Self {
        let (folder, http) = (TempDir::new().unwrap(), free_port());
        let clusters = format!("<{CLUSTER}>{shards}</{CLUSTER}>");
        let config = include_str!("clickhouse.xml")
            .replace("</yandex>", &format!("{more}</yandex>"))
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
        start_all(std::slice::from_mut(self));
    }

    /// Unlike a kill, this ends its session with the coordinator at once.
    pub fn stop(&mut self) {
        let process = self.process.take().unwrap();
        process.signal(libc::SIGTERM);
        process.finish();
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

pub struct Coordinator {
    port: u16,
    _process: Running,
    _folder: TempDir,
}

impl Coordinator {
    fn start() -> Option<Self> {
        let archive = prerequisites::program("/usr/share/java/zookeeper.jar")?;
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let config = format!(
            "dataDir=./data\nclientPortAddress=127.0.0.1\nclientPort={port}\nadmin.enableServer=false\nforceSync=no\npreAllocSize=1024\n"
        );
        fs::write(folder.path().join("zoo.cfg"), config).unwrap();
        let mut java = Command::new(prerequisites::program("java")?);
        java.args(["-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(archive)
            .args([
                "org.apache.zookeeper.server.ZooKeeperServerMain",
                "./zoo.cfg",
            ]);
        Some(Self {
            port,
            _process: Running::spawn(java.current_dir(&folder).stderr(Stdio::null())),
            _folder: folder,
        })
    }
}

fn replica(port: u16) -> String {
    format!("<replica><host>127.0.0.1</host><port>{port}</port></replica>")
}

fn shards(ports: &[u16]) -> String {
    let shard = |&port| format!("<shard>{}</shard>", replica(port));
    ports.iter().map(shard).collect()
}

fn start_all(nodes: &mut [Node]) {
    for node in &mut *nodes {
        node.process = Some(Running::spawn(&mut node.command));
    }
    for node in nodes {
        eventually("ClickHouse to start", || node.try_query("SELECT 1").ok());
    }
}

/// From below the range that the system hands out, so that no other test takes it while its node is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + (std::process::id() * 32 + NEXT.fetch_add(1, Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
