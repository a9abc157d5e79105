//! A real `heapline` server on a free port.

use crate::{
    Recording, eventually,
    process::{Running, Usage, heapline, launching},
};
use serde_json::Value;
use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};
use tempfile::TempDir;

pub struct Server {
    pub process: Running,
    /// As in `127.0.0.1:41234`.
    pub address: String,
    _data: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(heapline())
    }

    pub fn start_with(mut command: Command) -> Self {
        let data = TempDir::new().unwrap();
        command.arg("serve").arg("--data").arg(data.path());
        Self::launch(&mut command, data)
    }

    /// Shows a file.
    pub fn open(file: &Path) -> Self {
        Self::launch(
            heapline().args(["open", "--no-open"]).arg(file),
            TempDir::new().unwrap(),
        )
    }

    /// Runs a program under `heapline run`. The lines of `process` are then the program's.
    pub fn running(program: &Command) -> Self {
        let (data, mut run) = (TempDir::new().unwrap(), heapline());
        let log = data.path().join("stderr");
        run.args(["run", "--no-open", "--listen", "127.0.0.1:0", "--data"]);
        run.arg(data.path().join("runs"))
            .arg("--")
            .stderr(File::create(&log).unwrap());
        let process = Running::spawn(launching(&mut run, program));
        let address = eventually("an address", || {
            address_in(fs::read_to_string(&log).ok()?.split_once('\n')?.0)
        });
        Self {
            process,
            address,
            _data: data,
        }
    }

    /// Shows a running process.
    pub fn attached(process: u32) -> Self {
        let (data, mut attach) = (TempDir::new().unwrap(), heapline());
        attach.args(["attach", &process.to_string(), "--no-open", "--data"]);
        Self::launch(attach.arg(data.path()), data)
    }

    fn launch(command: &mut Command, data: TempDir) -> Self {
        let mut process = Running::spawn(command.args(["--listen", "127.0.0.1:0"]));
        let address = std::iter::from_fn(|| process.read_line())
            .find_map(|line| address_in(&line))
            .expect("the server printed no address");
        Self {
            process,
            address,
            _data: data,
        }
    }

    /// For `HEAPLINE_URL`.
    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    #[track_caller]
    fn download(&self, path: &str) -> Vec<u8> {
        let mut response = ureq::get(format!("http://{}{path}", self.address))
            .call()
            .unwrap_or_else(|error| panic!("{path}: {error}"));
        response
            .body_mut()
            .with_config()
            .limit(u64::MAX)
            .read_to_vec()
            .unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_slice(&self.download(path)).unwrap()
    }

    pub fn runs(&self) -> Vec<Value> {
        self.get("/api/runs").as_array().unwrap().clone()
    }

    /// The API's path for the only run, once there is one.
    pub fn run_path(&self) -> String {
        format!(
            "/api/runs/{}",
            eventually("a run", || self.runs().pop())["id"]
                .as_str()
                .unwrap()
        )
    }

    /// Asks about the only run, as in `ask("/sites?group=tag")`.
    #[track_caller]
    pub fn ask(&self, question: &str) -> Value {
        self.get(&(self.run_path() + question))
    }

    /// Has the only run's heap scanned, and returns the scan's summary.
    pub fn scan(&self) -> Value {
        let scans = || self.ask("/scans")["scans"].as_array().unwrap().clone();
        let last = scans().pop();
        eventually("a program that can be scanned", || {
            (self.ask("")["capture"]["can_scan"] == true).then_some(())
        });
        ureq::post(format!(
            "http://{}{}/capture",
            self.address,
            self.run_path()
        ))
        .content_type("application/json")
        .send(r#"{"scan": true}"#)
        .unwrap();
        eventually("the scan", || {
            scans().pop().filter(|scan| Some(scan) != last.as_ref())
        })
    }

    /// Downloads the only run.
    pub fn save(&self) -> Recording {
        Recording::from_bytes(&self.download(&(self.run_path() + "/recording")))
    }

    pub fn stop(self) -> Usage {
        self.process.signal(libc::SIGTERM);
        self.process.finish().1
    }
}

fn address_in(line: &str) -> Option<String> {
    Some(
        line.split_once("http://")?
            .1
            .split(['/', ' '])
            .next()?
            .to_owned(),
    )
}
