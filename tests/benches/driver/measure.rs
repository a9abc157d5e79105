//! One run of a workload: bare, under Heapline, or under heaptrack.

use heapline_tests::{
    Server, eventually,
    process::{Running, program},
    programs::Heaptrack,
};
use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    time::Instant,
};
use tempfile::TempDir;

#[derive(Clone, Copy, Default)]
pub struct Run {
    /// The number that the workload printed: for most, the seconds that its work took.
    pub figure: f64,
    /// Seconds from launch to exit.
    pub wall: f64,
    /// Seconds of the program, and of the server or helper processes.
    pub cpu: f64,
    pub server_cpu: f64,
    pub peak_rss_bytes: f64,
    pub allocations: f64,
    pub recording_bytes: f64,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Runs each contender once a round, and gives each one's medians.
pub fn interleaved<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> Run; N]) -> [Run; N] {
    let rounds: Vec<[Run; N]> = (0..rounds)
        .map(|_| contenders.map(|contender| contender()))
        .collect();
    std::array::from_fn(|contender| {
        let of =
            |field: fn(&Run) -> f64| median(rounds.iter().map(|round| field(&round[contender])));
        Run {
            figure: of(|run| run.figure),
            wall: of(|run| run.wall),
            cpu: of(|run| run.cpu),
            server_cpu: of(|run| run.server_cpu),
            peak_rss_bytes: of(|run| run.peak_rss_bytes),
            allocations: of(|run| run.allocations),
            recording_bytes: of(|run| run.recording_bytes),
        }
    })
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

pub fn plain(arguments: &[&str]) -> Command {
    let mut command = program("workload-plain");
    command.args(arguments);
    command
}

pub fn profiled(arguments: &[&str]) -> Command {
    let mut command = program("workload-profiled");
    command.args(arguments);
    command
}

pub fn bare(command: &mut Command) -> Run {
    let began = Instant::now();
    let mut process = Running::spawn(command);
    let figures: Vec<f64> = std::iter::from_fn(|| process.read_line())
        .filter_map(|line| line.parse().ok())
        .collect();
    let (status, usage) = process.finish();
    assert!(status.success(), "{command:?}: {status}");
    Run {
        figure: figures.last().copied().unwrap_or_default(),
        wall: began.elapsed().as_secs_f64(),
        cpu: usage.cpu.as_secs_f64(),
        peak_rss_bytes: usage.peak_rss_bytes as f64,
        ..Run::default()
    }
}

/// Streams to a new server, whose whole life counts: starting, naming the stacks and saving the recording.
pub fn with_heapline(command: &mut Command) -> Run {
    let server = Server::start();
    let run = bare(command.env("HEAPLINE_URL", server.url()));
    let overview = eventually("the run's end", || {
        Some(server.ask("")).filter(|overview| overview["run"]["live"] == false)
    });
    assert!(
        overview["run"]["complete"] == true
            && overview["gaps"].as_array().is_some_and(Vec::is_empty),
        "{overview}"
    );
    let recording = server.save();
    let server_cpu = server.stop().cpu.as_secs_f64();
    Run {
        cpu: run.cpu + server_cpu,
        server_cpu,
        allocations: recording.report()["heap"]["allocations"]
            .as_f64()
            .unwrap_or_default(),
        recording_bytes: fs::metadata(recording.path()).unwrap().len() as f64,
        ..run
    }
}

pub fn with_heaptrack(command: &Command) -> Run {
    let folder = TempDir::new().unwrap();
    let run = bare(&mut under_heaptrack(command, folder.path()));
    with_heaptracks_figures(run, folder.path())
}

pub fn under_heaptrack(command: &Command, folder: &Path) -> Command {
    let mut heaptrack = Heaptrack::around(command, folder);
    heaptrack.stderr(File::create(folder.join("log")).unwrap());
    heaptrack
}

pub fn with_heaptracks_figures(run: Run, folder: &Path) -> Run {
    let summary = fs::read_to_string(folder.join("log")).unwrap();
    let allocations = summary.lines().find_map(|line| {
        line.trim()
            .strip_prefix("allocations:")?
            .trim()
            .parse()
            .ok()
    });
    let recording = ["run.zst", "run.gz"]
        .iter()
        .find_map(|name| fs::metadata(folder.join(name)).ok());
    Run {
        allocations: allocations.expect("heaptrack printed no count"),
        recording_bytes: recording.unwrap().len() as f64,
        ..run
    }
}
