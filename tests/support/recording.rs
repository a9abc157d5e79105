//! A recorded run, read through the `heapline` command as a user would.

use crate::{
    Server,
    process::{Running, heapline, launching, output_of},
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::PathBuf,
    process::{Command, ExitStatus, Output},
};
use tempfile::TempDir;

pub struct Recording {
    folder: TempDir,
    /// What the recorded program printed.
    pub stdout: String,
    pub stderr: String,
    pub exit_code: Option<i32>,
    /// Names a signal too.
    status: ExitStatus,
}

impl Recording {
    fn empty() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            stdout: String::new(),
            stderr: String::new(),
            exit_code: None,
            status: ExitStatus::default(),
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let recording = Self::empty();
        fs::write(recording.path(), bytes).unwrap();
        recording
    }

    /// Runs `command` under `heapline record`. It must succeed.
    #[track_caller]
    pub fn of(command: &Command) -> Self {
        Self::of_any_outcome(command).succeeded()
    }

    pub fn of_any_outcome(command: &Command) -> Self {
        let recording = Self::empty();
        let output = launching(
            heapline()
                .arg("record")
                .arg("-o")
                .arg(recording.path())
                .arg("--"),
            command,
        )
        .output();
        recording.with_output(output.unwrap())
    }

    /// Runs `command` under the `record` of any build. It must succeed.
    #[track_caller]
    pub fn made_by(mut heapline: Command, command: &Command) -> Self {
        let recording = Self::empty();
        heapline
            .args(["record", "-o"])
            .arg(recording.path())
            .arg("--");
        let output = launching(&mut heapline, command).output();
        recording.with_output(output.unwrap()).succeeded()
    }

    /// Starts `heapline record` with these options. The recording is whole once that has finished.
    pub fn begin(options: &[&str], command: &Command) -> (Running, Self) {
        let (recording, mut record) = (Self::empty(), heapline());
        record
            .arg("record")
            .args(options)
            .arg("-o")
            .arg(recording.path())
            .arg("--");
        (Running::spawn(launching(&mut record, command)), recording)
    }

    /// Runs `command` with no server, and keeps what it dumps at exit.
    #[track_caller]
    pub fn dumped_by(command: &mut Command) -> Self {
        let recording = Self::empty();
        let output = command
            .env("HEAPLINE_FILE", recording.path())
            .output()
            .unwrap();
        recording.with_output(output).succeeded()
    }

    fn with_output(
        self,
        Output {
            status,
            stdout,
            stderr,
        }: Output,
    ) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self {
            stdout: text(stdout),
            stderr: text(stderr),
            exit_code: status.code(),
            status,
            ..self
        }
    }

    #[track_caller]
    fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}", self.status, self.stderr);
        self
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("run.heapline")
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&output_of(
            heapline().args(["report", "--json"]).arg(self.path()),
        ))
        .unwrap()
    }

    /// One of the report's heap totals.
    pub fn heap(&self, figure: &str) -> u64 {
        self.report()["heap"][figure].as_u64().unwrap()
    }

    pub fn folded(&self, metric: &str) -> Folded {
        self.folded_with(metric, [""; 0])
    }

    pub fn folded_with(
        &self,
        metric: &str,
        options: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Folded {
        let mut export = heapline();
        export.args(["export", "--format", "folded", "--metric", metric]);
        Folded::parse(&output_of(export.args(options).arg(self.path())))
    }

    pub fn open(&self) -> Server {
        Server::open(&self.path())
    }
}

/// A metric by stack, whose frames are joined by `;`, root first.
#[derive(Debug, PartialEq)]
pub struct Folded(pub BTreeMap<String, u64>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let mut stacks = BTreeMap::new();
        for (stack, value) in text.lines().map(|line| line.rsplit_once(' ').unwrap()) {
            *stacks.entry(stack.to_owned()).or_default() += value.parse::<u64>().unwrap();
        }
        Self(stacks)
    }

    /// The sum over the stacks that have frames with these names, in this order.
    pub fn under(&self, names: &[&str]) -> u64 {
        let is_under = |stack: &str| {
            let mut frames = stack.split(';');
            names
                .iter()
                .all(|name| frames.any(|frame| frame.contains(name)))
        };
        self.0
            .iter()
            .filter(|(stack, _)| is_under(stack))
            .map(|(_, value)| value)
            .sum()
    }
}
