//! What a scan of the heap costs, on demand and at the exit, where Valgrind and LeakSanitizer have one too.

use crate::measure::median;
use heapline_tests::{
    Recording, Server, eventually,
    native::Built,
    process::{Running, launching, resident_bytes},
};
use std::{fs, process::Command, time::Instant};

/// A shape, the blocks, and the bytes of each.
const HEAPS: [(&str, u64, u64); 4] = [
    ("tree", 10_000_000, 24),
    ("list", 10_000_000, 24),
    ("tangle", 10_000_000, 24),
    ("tree", 500_000, 8000),
];
/// Valgrind would take minutes to build more.
const AT_EXIT: u64 = 2_000_000;

pub fn run(rounds: usize) {
    let program = Built::new("heaps.c", &["-O2"]);
    let command = |shape: &str, blocks: u64, bytes: u64| {
        let mut command = program.command(shape);
        command.args([blocks, bytes].map(|number| number.to_string()));
        command
    };
    println!(
        "\n| on demand | blocks | resident MiB | scan s | paused ms | longest stall ms | ms a GiB | bytes a block |\n|---|{}",
        "--:|".repeat(7)
    );
    for (shape, blocks, bytes) in HEAPS {
        let figures =
            Vec::from_iter((0..rounds).map(|_| on_demand(&command(shape, blocks, bytes), blocks)));
        let [resident, seconds, paused, pause, memory] =
            [0, 1, 2, 3, 4].map(|at| median(figures.iter().map(|it| it[at])));
        let (mebibytes, pause_ms) = (resident / f64::from(1 << 20), pause * 1e3);
        println!(
            "| {shape} | {blocks} | {mebibytes:.0} | {seconds:.2} | {paused:.1} | {pause_ms:.1} | {:.0} | {:.0} |",
            pause_ms * 1024.0 / mebibytes,
            memory / blocks as f64
        );
    }
    println!(
        "\n| seconds added to the exit | Heapline | LeakSanitizer | Valgrind |\n|---|--:|--:|--:|"
    );
    for (shape, _, bytes) in &HEAPS[..3] {
        let cells = [under_heapline, under_leak_sanitizer, under_valgrind].map(|tool| {
            let exit = |scans| tool(command(shape, AT_EXIT, *bytes), scans);
            format!(
                "{:.2}",
                median((0..rounds).map(|_| exit(true) - exit(false)))
            )
        });
        println!("| {shape} | {} |", cells.join(" | "));
    }
}

/// The program's resident bytes, the seconds until the scan can be seen, the milliseconds for which it was stopped,
/// the longest stall by the program's own clock,
/// and what the command's resident set grew by at most.
fn on_demand(command: &Command, blocks: u64) -> [f64; 5] {
    let mut server = Server::running(command);
    server.process.ask("");
    let run = eventually("all the blocks", || {
        let overview = server.ask("");
        (overview["pools"][0]["live_blocks"].as_u64()? >= blocks).then(|| overview["run"].clone())
    });
    let (program, own) = (
        run["process_id"].as_u64().unwrap() as u32,
        server.process.id(),
    );
    // The reader has buffers to give back.
    std::thread::sleep(std::time::Duration::from_secs(3));
    fs::write(format!("/proc/{own}/clear_refs"), "5").unwrap();
    let (before, began) = (
        resident_bytes(own),
        (server.process.ask(""), Instant::now()).1,
    );
    let scan = server.scan();
    assert_eq!(scan["unreachable_bytes"], 0);
    let (seconds, stall) = (
        began.elapsed().as_secs_f64(),
        server.process.ask("").parse().unwrap(),
    );
    let status = fs::read_to_string(format!("/proc/{own}/status")).unwrap();
    let peak = status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    [
        resident_bytes(program) as f64,
        seconds,
        scan["paused_ns"].as_f64().unwrap() / 1e6,
        stall,
        peak.parse::<f64>().unwrap() * 1024.0 - before as f64,
    ]
}

fn seconds_to_exit(mut program: Running) -> f64 {
    program.ask("");
    // Heapline's reader catches up meanwhile.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let began = Instant::now();
    assert!(program.finish().0.success());
    began.elapsed().as_secs_f64()
}

fn under_heapline(mut command: Command, scans: bool) -> f64 {
    let (program, recording) = Recording::begin(
        &[],
        command.env("HEAPLINE_EXIT_SCAN", if scans { "on" } else { "off" }),
    );
    let seconds = seconds_to_exit(program);
    assert_eq!(recording.report()["scan"]["unreachable_bytes"] == 0, scans);
    seconds
}

fn under_leak_sanitizer(mut command: Command, scans: bool) -> f64 {
    command
        .env("LD_PRELOAD", "liblsan.so.0")
        .env("LSAN_OPTIONS", format!("detect_leaks={}", u8::from(scans)));
    seconds_to_exit(Running::spawn(&mut command))
}

fn under_valgrind(command: Command, scans: bool) -> f64 {
    let (mut valgrind, check) = (
        Command::new("valgrind"),
        if scans {
            "--leak-check=full"
        } else {
            "--leak-check=no"
        },
    );
    seconds_to_exit(Running::spawn(launching(
        valgrind.args([
            "-q",
            "--show-leak-kinds=none",
            "--undef-value-errors=no",
            check,
        ]),
        &command,
    )))
}
