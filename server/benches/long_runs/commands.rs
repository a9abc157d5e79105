//! How the time and memory of commands grow with a recording that is ten times as long and has ten times the sites, or
//! with a tree of ten times the processes.

use crate::generate::Shape;
use crate::{HOUR, peak_memory, write};
use anyhow::{Result, ensure};
use heapline_proto::v1::RunInfo;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

/// With this set, the benchmark's own program is `heapline`, so that it can tell its peak memory.
const AS_HEAPLINE: &str = "LONG_RUNS_AS_HEAPLINE";

const COMMANDS: [&str; 12] = [
    "report run.heapline --metric live-bytes",
    "report run.heapline --waits",
    "report run.heapline --holders",
    "report run.heapline --metric unreachable-bytes",
    "report run.heapline --resident",
    "report run.heapline --metric live-bytes --suppressions suppressions",
    "export run.heapline --format html -o out",
    "export run.heapline --format svg -o out",
    "export run.heapline --format pprof -o out",
    "export run.heapline --format pprof --metric cpu-samples -o out",
    "report tree.heapline --processes",
    "export tree.heapline --format html -o out",
];

const PROCESS: Shape = Shape {
    frames: 120,
    sites: 1000,
    survivors_per_frame: 100,
    live_blocks: 5000,
};

/// Returns whether this process was started to run one command.
pub fn run_as_heapline() -> Result<bool> {
    if env::var_os(AS_HEAPLINE).is_none() {
        return Ok(false);
    }
    ensure!(heapline_server::main() == std::process::ExitCode::SUCCESS);
    eprint!("{}", peak_memory());
    Ok(true)
}

pub fn run(only: &str) -> Result<()> {
    let folder = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    let (usual, tenfold) = (folder()?, folder()?);
    prepare(usual.path(), 1)?;
    prepare(tenfold.path(), 10)?;
    for command in COMMANDS.iter().filter(|command| command.contains(only)) {
        let [usual, tenfold] = [&usual, &tenfold].map(|folder| measure(command, folder.path()));
        println!("{command:<70}{:>20}{:>20}", usual?, tenfold?);
    }
    Ok(())
}

fn prepare(folder: &Path, scale: usize) -> Result<()> {
    let shape = Shape {
        frames: HOUR.frames / 10 * scale as u64,
        sites: HOUR.sites / 10 * scale,
        live_blocks: HOUR.live_blocks / 10 * scale,
        ..HOUR
    };
    write(RunInfo::default(), shape, &folder.join("run.heapline"))?;
    let pattern = |number| format!("leak:::function{}\n", 1000 + 7 * number);
    let patterns = String::from_iter((0..100 * scale).map(pattern));
    fs::write(folder.join("suppressions"), patterns)?;
    for process in 1..=20 * scale as u32 {
        let info = RunInfo {
            id: process.to_le_bytes().repeat(4),
            tree_id: "tree".into(),
            process_id: process,
            parent_process_id: process / 2,
            start_unix_ns: u64::from(process) * 100_000_000,
            ..RunInfo::default()
        };
        let name = match process {
            1 => "tree.heapline".to_owned(),
            _ => format!("tree.{process}.heapline"),
        };
        write(info, PROCESS, &folder.join(name))?;
    }
    Ok(())
}

fn measure(command: &str, folder: &Path) -> Result<String> {
    let start = Instant::now();
    let output = Command::new(env::current_exe()?)
        .args(command.split(' '))
        .env(AS_HEAPLINE, "")
        .current_dir(folder)
        .stdout(Stdio::null())
        .output()?;
    let (spent, said) = (start.elapsed(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{command}: {said}");
    let memory = said.lines().last().unwrap_or_default();
    Ok(format!("{:.2} s, {memory}", spent.as_secs_f64()))
}
