//! One run of a program: bare, under Heapline, or under heaptrack.

use heapline_tests::{
    Recording, Server, eventually,
    process::{Running, heapline, launching},
    programs::Heaptrack,
};
use std::{
    fs::{self, File},
    process::Command,
    time::Instant,
};
use tempfile::{NamedTempFile, TempDir};

/// A program to run from launch to exit.
pub struct Job {
    pub command: Command,
    /// For a server: gives it its work, and then stops it.
    pub client: Option<Box<dyn FnOnce()>>,
}

impl From<Command> for Job {
    fn from(command: Command) -> Self {
        Self {
            command,
            client: None,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Run {
    /// The last number that the program printed.
    pub figure: f64,
    /// Seconds from launch to exit.
    pub wall: f64,
    /// Seconds of the program and of all the profiler's processes.
    pub cpu: f64,
    pub allocations: f64,
    pub recording_bytes: f64,
}

impl Run {
    /// Each field is `summary` of the runs' values.
    fn summing_up(runs: &[Self], summary: fn(Vec<f64>) -> f64) -> Self {
        let of = |field: fn(&Self) -> f64| summary(runs.iter().map(field).collect());
        Self {
            figure: of(|run| run.figure),
            wall: of(|run| run.wall),
            cpu: of(|run| run.cpu),
            allocations: of(|run| run.allocations),
            recording_bytes: of(|run| run.recording_bytes),
        }
    }

    pub fn median(runs: &[Self]) -> Self {
        Self::summing_up(runs, median)
    }

    pub fn mean(runs: &[Self]) -> Self {
        Self::summing_up(runs, |values| {
            values.iter().sum::<f64>() / values.len() as f64
        })
    }

    /// What this run took beyond `base`.
    pub fn beyond(self, base: Self) -> Self {
        Self {
            figure: self.figure - base.figure,
            wall: self.wall - base.wall,
            cpu: self.cpu - base.cpu,
            ..self
        }
    }

    /// Wall and CPU nanoseconds for each allocation.
    pub fn ns_each(self) -> [f64; 2] {
        [self.wall, self.cpu].map(|seconds| seconds * 1e9 / self.allocations)
    }

    /// Stops the benchmark unless the recording has about so many allocations. Runtimes make a few outside `main`,
    /// and a server's count depends a little on how its reads fall.
    #[track_caller]
    pub fn expecting(self, allocations: f64) -> Self {
        assert!(
            (self.allocations - allocations).abs() <= 100.0 + allocations * 0.002,
            "the recording has {} allocations, and should have {allocations}",
            self.allocations
        );
        self
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Runs `base` and then `ours` in each round, and gives the median of what `ours` added.
pub fn added(rounds: usize, base: impl Fn() -> Run, ours: impl Fn() -> Run) -> Run {
    let round = |_| {
        let base = base();
        ours().beyond(base)
    };
    Run::median(&(0..rounds).map(round).collect::<Vec<_>>())
}

/// Has the workloads take short turns, and gives for each the median of the seconds that it took beyond the first
/// one's turn just before; for the first, its own median. Each round starts them anew, in a new layout of memory.
pub fn by_turns<const N: usize>(
    rounds: usize,
    turns: usize,
    commands: impl Fn() -> [Command; N],
) -> [f64; N] {
    let warm_up = turns.div_ceil(8);
    let round = |_| {
        let server = Server::start();
        // Whether glibc gives its heap back after each turn is an accident of layout, which costs more than we do.
        let variables = [
            ("TURNS", "1"),
            ("HEAPLINE_URL", &server.url()),
            ("MALLOC_TRIM_THRESHOLD_", "1000000000"),
        ];
        let mut programs = commands().map(|mut command| Running::spawn(command.envs(variables)));
        let turn = |_| {
            programs
                .each_mut()
                .map(|program| program.ask("").parse::<f64>().unwrap())
        };
        (0..warm_up + turns)
            .map(turn)
            .collect::<Vec<_>>()
            .split_off(warm_up)
    };
    let turns: Vec<[f64; N]> = (0..rounds).flat_map(round).collect();
    std::array::from_fn(|at| {
        median(
            turns
                .iter()
                .map(|turn| if at == 0 { turn[0] } else { turn[at] - turn[0] }),
        )
    })
}

pub fn with(mut command: Command, variables: &[(&str, &str)]) -> Command {
    command.envs(variables.iter().copied());
    command
}

pub fn bare(job: impl Into<Job>) -> Run {
    timed(job.into(), &NamedTempFile::new().unwrap())
}

/// What the command says on its standard error goes to `log`.
fn timed(
    Job {
        mut command,
        client,
    }: Job,
    log: &NamedTempFile,
) -> Run {
    command.stderr(File::create(log).unwrap());
    let began = Instant::now();
    let mut process = Running::spawn(&mut command);
    if let Some(client) = client {
        client();
    }
    let lines = std::iter::from_fn(|| process.read_line());
    let figure = lines.filter_map(|line| line.parse().ok()).last();
    let (status, usage) = process.finish();
    let wall = began.elapsed().as_secs_f64();
    assert!(
        status.success(),
        "{command:?}: {status}\n{}",
        fs::read_to_string(log).unwrap()
    );
    Run {
        figure: figure.unwrap_or_default(),
        wall,
        cpu: usage.cpu.as_secs_f64(),
        ..Run::default()
    }
}

/// Under `heapline record`, until that has written its file and ended.
pub fn recorded(job: impl Into<Job>) -> Run {
    let (job, folder) = (job.into(), TempDir::new().unwrap());
    let (mut command, file) = (heapline(), folder.path().join("run.heapline"));
    launching(
        command.args(["record", "-o"]).arg(&file).arg("--"),
        &job.command,
    );
    let run = bare(Job { command, ..job });
    with_totals(run, &Recording::from_bytes(&fs::read(file).unwrap()))
}

/// Streams to a new server, whose whole life counts as CPU time: starting, naming the stacks and saving the recording.
pub fn streamed(job: impl Into<Job>) -> Run {
    let (mut job, server) = (job.into(), Server::start());
    job.command.env("HEAPLINE_URL", server.url());
    let mut run = bare(job);
    eventually("the run's end", || {
        (server.ask("")["run"]["live"] == false).then_some(())
    });
    let recording = server.save();
    run.cpu += server.stop().cpu.as_secs_f64();
    with_totals(run, &recording)
}

/// Stops the benchmark unless the recording is whole.
fn with_totals(run: Run, recording: &Recording) -> Run {
    let report = recording.report();
    assert!(
        report["complete"] == true && report["gaps"].as_array().is_some_and(Vec::is_empty),
        "the recording is not whole: complete is {}, and its gaps are {}",
        report["complete"],
        report["gaps"]
    );
    Run {
        allocations: report["heap"]["allocations"].as_f64().unwrap_or_default(),
        recording_bytes: fs::metadata(recording.path()).unwrap().len() as f64,
        ..run
    }
}

pub fn under_heaptrack(job: Job) -> Run {
    let (folder, log) = (TempDir::new().unwrap(), NamedTempFile::new().unwrap());
    let command = Heaptrack::around(&job.command, folder.path());
    let run = timed(Job { command, ..job }, &log);
    let summary = fs::read_to_string(log).unwrap();
    let count = summary
        .lines()
        .find_map(|line| line.trim().strip_prefix("allocations:"));
    let recording = fs::read_dir(&folder).unwrap().next().unwrap().unwrap();
    Run {
        allocations: count
            .expect("heaptrack printed no count")
            .trim()
            .parse()
            .unwrap(),
        recording_bytes: recording.metadata().unwrap().len() as f64,
        ..run
    }
}
