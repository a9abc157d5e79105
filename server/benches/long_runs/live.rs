//! Plays a long run into a real server, goes on at 60 frames a second, and times everyone else while it is exported.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/process.rs"]
mod process;

use crate::generate::{self, Shape};
use crate::percentiles;
use heapline_proto::v1::RunInfo;
use heapline_proto::v1::record::Kind;
use process::{Server, run_path};
use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The first is no export at all.
const EXPORTS: [&str; 5] = [
    "",
    "chrome",
    "easy-profiler",
    "heapline&from_ns=1000000000",
    "pprof",
];
const LEAST_FRAMES: usize = 600;
const FRAME: Duration = Duration::from_micros(16_667);

#[derive(Default)]
struct Phase {
    lags: Vec<Duration>,
    lists: Vec<Duration>,
    export: Option<JoinHandle<Duration>>,
    export_took: Option<Duration>,
}

pub fn run(name: &str, shape: Shape) -> anyhow::Result<()> {
    let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let server = Server::serve(data.path());
    let mut program = server.program(&[Kind::Run(RunInfo {
        id: vec![1; 16],
        ..RunInfo::default()
    })
    .into()]);
    let (mut formats, mut phase) = (EXPORTS.as_slice(), Phase::default());
    println!(
        "{name}, live\n  {:<30}{:>28}{:>28}",
        "ms", "ingest lag: p50, p95, max", "/api/runs: p50, p95, max"
    );

    generate::run(
        Shape {
            frames: u64::MAX,
            ..shape
        },
        |record| {
            let end_ns = match &record {
                Kind::Snapshot(snapshot) if snapshot.number >= shape.frames => {
                    Some(snapshot.end_ns)
                }
                _ => None,
            };
            let sent = Instant::now();
            program.send_records(&[record.into()]);
            let Some(end_ns) = end_ns else { return true };
            while server.get(&run_path(1))["run"]["duration_ns"] != end_ns {
                thread::sleep(Duration::from_micros(200));
            }
            phase.lags.push(sent.elapsed());
            let asked = Instant::now();
            server.get("/api/runs");
            phase.lists.push(asked.elapsed());

            if let Some(export) = phase.export.take_if(|export| export.is_finished()) {
                phase.export_took = Some(export.join().expect("the export works"));
            }
            if phase.export.is_none() && phase.lags.len() >= LEAST_FRAMES {
                let took = phase.export_took.map_or("usual".into(), |took| {
                    format!("{:.13}, {took:.1?} each", formats[0])
                });
                println!(
                    "  {took:<30}{}{}",
                    percentiles(&mut phase.lags, 1),
                    percentiles(&mut phase.lists, 1)
                );
                (formats, phase) = (&formats[1..], Phase::default());
            }
            if let [format, ..] = formats
                && !format.is_empty()
                && phase.export.is_none()
            {
                let url = format!(
                    "http://{}{}/export?format={format}",
                    server.address,
                    run_path(1)
                );
                phase.export = Some(thread::spawn(move || download(&url)));
            }
            thread::sleep(FRAME.saturating_sub(sent.elapsed()));
            !formats.is_empty()
        },
    );
    Ok(())
}

fn download(url: &str) -> Duration {
    let (start, agent) = (
        Instant::now(),
        ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent(),
    );
    let mut response = agent.get(url).call().expect("the server exports");
    io::copy(&mut response.body_mut().as_reader(), &mut io::sink()).expect("the download is whole");
    start.elapsed()
}
