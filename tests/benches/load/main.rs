//! Replays copies of the demo's stream, in real time, to one server with many viewers:
//! `benchmark-load [SECONDS [COPIES]]`.
//! It fails if anything is lost, if viewers lag a second at p95, or if the server takes more than 2 GiB.

mod capture;
mod viewer;

use capture::Capture;
use heapline_tests::{
    clickhouse::Node,
    deployment::{Deployment, Socket},
    eventually,
    process::{heapline, output_of},
};
use serde_json::json;
use std::{
    env, fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};
use tokio_tungstenite::tungstenite::Message;

const VIEWERS: usize = 20;
const MIB: f64 = (1 << 20) as f64;

/// The copies start this far apart in all, or their frames and hitches would coincide.
const SPREAD: Duration = Duration::from_secs(2);

fn main() {
    let argument = |index, default: usize| {
        env::args()
            .nth(index)
            .map_or(default, |text: String| text.parse().unwrap())
    };
    let (seconds, copies) = (argument(1, 30), argument(2, 200));
    let capture = Capture::of_demo(Duration::from_secs(seconds as u64));
    let clickhouse = Node::cluster::<1>().map(|[node]| node);
    let flag = clickhouse
        .as_ref()
        .map(|node| format!("--clickhouse={}", node.url()));
    let server = Deployment::start(flag.as_deref().as_slice());

    let mut lags = replay(&server, &capture, copies);
    check_totals(&server, &capture, copies);
    let (sent, stored) = (
        server.metric("ingest_bytes_total"),
        size_of_folder(&server.data()),
    );
    if let Some(node) = &clickhouse {
        check_fleet(node, &capture, copies);
    }
    let usage = server.stop();

    lags.sort();
    let lag = |share: f64| lags[((lags.len() - 1) as f64 * share) as usize];
    let per_copy_and_second = |total: f64| total / (copies * seconds) as f64;
    println!(
        "{copies} copies of {seconds} s ({} snapshots each), {VIEWERS} viewers, one stalled",
        capture.snapshots.len()
    );
    println!("lost: nothing");
    println!(
        "lag: median {:.0?}, p95 {:.0?}, most {:.0?}",
        lag(0.5),
        lag(0.95),
        lag(1.0)
    );
    let peak_mib = usage.peak_rss_bytes as f64 / MIB;
    println!(
        "server memory: {peak_mib:.0} MiB at most, {:.2} MiB for each program",
        peak_mib / copies as f64
    );
    println!(
        "server CPU: {:.2} ms for each program and second",
        per_copy_and_second(usage.cpu.as_secs_f64() * 1e3)
    );
    println!(
        "stream: {:.0} B for each program and second",
        per_copy_and_second(sent as f64)
    );
    println!(
        "recordings: {:.0} B for each program and second",
        per_copy_and_second(stored as f64)
    );
    assert!(
        lag(0.95) < Duration::from_secs(1) && peak_mib <= 2048.0,
        "over budget"
    );
}

/// Returns the lags that the viewers saw.
fn replay(server: &Deployment, capture: &Capture, copies: usize) -> Vec<Duration> {
    let first = Instant::now() + Duration::from_secs(1);
    let start_of = |copy: usize| first + SPREAD.mul_f64(copy as f64 / copies as f64);
    let end = start_of(copies) + capture.messages.last().unwrap().0;
    thread::scope(|scope| {
        let sockets = (0..copies)
            .map(|_| server.connect("/ingest").unwrap())
            .collect();
        scope.spawn(move || send(sockets, capture, start_of));
        let stalled = server.connect("/view").unwrap();
        scope.spawn(move || viewer::stall(stalled, 0, end));
        let viewers: Vec<_> = (1..VIEWERS)
            .map(|viewer| {
                let (socket, copy) = (server.connect("/view").unwrap(), viewer * copies / VIEWERS);
                let start = start_of(copy);
                scope.spawn(move || viewer::watch(socket, capture, copy, start))
            })
            .collect();
        viewers
            .into_iter()
            .flat_map(|viewer| viewer.join().unwrap())
            .collect()
    })
}

/// One thread plays all the programs, since waking 200 would take from the server's cores. If it is late, that counts as lag.
fn send(mut sockets: Vec<Socket>, capture: &Capture, start_of: impl Fn(usize) -> Instant) {
    const TICK: Duration = Duration::from_millis(4);
    let mut schedule = Vec::new();
    for copy in 0..sockets.len() {
        let opening = (Duration::ZERO, capture.opening(copy).into());
        let messages = [opening]
            .into_iter()
            .chain(capture.messages.iter().cloned());
        schedule.extend(messages.map(|(time, message)| (start_of(copy) + time, copy, message)));
    }
    schedule.sort_by_key(|&(time, ..)| time);
    for (time, copy, message) in schedule {
        if let Some(early) = time.checked_duration_since(Instant::now()) {
            thread::sleep(early.max(TICK));
        }
        sockets[copy].send(Message::Binary(message)).unwrap();
    }
    sockets
        .iter_mut()
        .for_each(|socket| while socket.read().is_ok() {});
}

fn check_totals(server: &Deployment, Capture { totals, .. }: &Capture, copies: usize) {
    for copy in 0..copies {
        let path = format!("/api/runs/{copy:032x}");
        let (overview, sites) = (
            server.get(&path),
            &server.get(&format!("{path}/sites"))["total"],
        );
        let got = json!([
            overview["run"]["complete"],
            overview["gaps"],
            sites["allocations"],
            sites["live_bytes"]
        ]);
        assert_eq!(
            got,
            json!([true, [], totals.allocations, totals.live_bytes]),
            "copy {copy}"
        );
    }
}

fn check_fleet(node: &Node, Capture { totals, .. }: &Capture, copies: usize) {
    let expected = json!([copies, 0, copies as u64 * totals.live_bytes]);
    eventually("the last rollups", || {
        let fleet = output_of(heapline().args([
            "fleet",
            "--json",
            "--app",
            "asteroids",
            "--clickhouse",
            &node.url(),
        ]));
        let fleet: serde_json::Value = serde_json::from_str(&fleet).unwrap();
        (json!([fleet["processes"], fleet["running"], fleet["live_bytes"]]) == expected)
            .then_some(())
    });
    let number = |sql: &str| node.query(sql).parse::<f64>().unwrap();
    assert_eq!(
        number("SELECT sum(allocations) FROM heapline.sites FINAL"),
        (copies as u64 * totals.allocations) as f64
    );
    let rollups = number("SELECT count() FROM heapline.processes");
    let rows = number("SELECT count() FROM heapline.sites");
    let bytes = number(
        "SELECT sum(bytes_on_disk) FROM system.parts WHERE database = 'heapline' AND active",
    );
    println!(
        "ClickHouse: {:.0} sites and {:.0} B on disk for each of {rollups} rollups",
        rows / rollups,
        bytes / rollups
    );
}

fn size_of_folder(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of_folder(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    fs::read_dir(folder).unwrap().flatten().map(size).sum()
}
