//! Waits have their kind, their stack and who ended them, and the length that the program itself has timed.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use crate::attach::{attach, leave, started};
use heapline_tests::{
    Recording, Server, eventually,
    native::Built,
    platform::shared_library,
    process::{Running, build_folder, heapline, host, launching, output_of},
    stranger::Stranger,
};
use serde_json::Value;
use std::{fs, os::unix::fs::PermissionsExt, process::Command};

fn report(recording: &Recording, options: &[&str]) -> String {
    output_of(heapline().arg("report").args(options).arg(recording.path()))
}

fn waits(recording: &Recording) -> Value {
    let options = ["--json", "--waits", "--limit", "100"];
    serde_json::from_str::<Value>(&report(recording, &options)).unwrap()["waits"].take()
}

fn is_in(place: &Value, function: &str) -> bool {
    let stack = place["stack"].as_array().unwrap();
    // A closure's function is its caller.
    let mut names = stack
        .iter()
        .map(|frame| frame["function"].as_str().unwrap());
    names
        .find(|name| !name.ends_with("}}"))
        .is_some_and(|name| name.contains(function))
}

fn row<'a>(waits: &'a Value, function: &str, kind: &str) -> Option<&'a Value> {
    let mut rows = waits["rows"].as_array().unwrap().iter();
    rows.find(|row| row["kind"] == kind && is_in(&row["place"], function))
}

fn wait_ns(row: &Value) -> u64 {
    row["figures"]["wait_ns"].as_u64().unwrap()
}

/// What the program has printed for this function.
fn timed_ns(output: &str, function: &str) -> u64 {
    let mut lines = output.lines().filter_map(|line| line.split_once(' '));
    lines
        .find(|line| line.0 == function)
        .unwrap()
        .1
        .parse()
        .unwrap()
}

/// Takes each waiter with its kind and its ender. The program's own clock is read outside ours, and on a busy machine it
/// may be kept off the CPU in between, which the table then has as well.
#[track_caller]
fn assert_waits(recording: &Recording, output: &str, expected: &[(&str, &str, &str)]) {
    let waits = waits(recording);
    let kinds = waits["kinds"].as_array().unwrap().iter();
    let runnable = kinds
        .filter(|it| it["kind"] == "runnable")
        .map(|it| it["wait_ns"].as_u64().unwrap());
    let slack_ns = 3_000_000 + runnable.sum::<u64>();
    for &(function, kind, ender) in expected {
        let found = row(&waits, function, kind).unwrap_or_else(|| panic!("{function}: {waits:#}"));
        let (ours, theirs) = (wait_ns(found), timed_ns(output, function));
        assert!(
            ours <= theirs + 1_000_000 && theirs <= ours + slack_ns,
            "{function}: {ours}, not {theirs}"
        );
        let enders = found["enders"].as_array().unwrap();
        match enders.first() {
            Some(first) => assert!(
                !ender.is_empty() && is_in(&first["place"], ender),
                "{found:#}"
            ),
            None => assert_eq!(ender, "", "{found:#}"),
        }
    }
}

const C_WAITS: [(&str, &str, &str); 10] = [
    ("wants_mutex", "lock", "holds_mutex"),
    ("wants_rwlock", "lock", "holds_rwlock"),
    ("wants_condition", "condition", "signals_late"),
    ("wants_semaphore", "condition", "posts_late"),
    ("wants_pipe", "file", ""),
    ("wants_line", "file", ""),
    ("wants_socket", "socket", ""),
    ("wants_poll", "socket", ""),
    ("wants_rest", "sleep", ""),
    ("wants_naps", "sleep", ""),
];

#[test]
fn a_c_programs_waits_are_as_it_times_them_for_a_user_without_rights() {
    let Some(stranger) = Stranger::find() else {
        return;
    };
    let program = Built::new("waiting.c", &[]);
    let (folder, command) = (program.folder(), program.folder().join("heapline"));
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    output_of(
        Command::new("cp")
            .arg(heapline().get_program())
            .arg(&command),
    );
    let mut record = Command::new(command);
    record
        .args(["record", "-o", "run", "--"])
        .envs([("HOME", folder), ("XDG_CACHE_HOME", folder)]);
    launching(&mut record, &program.command("kinds"));
    let output = output_of(stranger.runs(&record).current_dir(folder));
    let recording = Recording::from_bytes(&fs::read(folder.join("run")).unwrap());
    assert_waits(&recording, &output, &C_WAITS);

    let waits = waits(&recording);
    let locks = waits["locks"].as_array().unwrap();
    let lock = locks
        .iter()
        .find(|lock| is_in(&lock["waiters"][0]["place"], "wants_mutex"));
    assert_eq!(lock.unwrap()["enders"][0]["place"]["thread"], "holder");
    let text = report(&recording, &["--waits", "--search", "wants_mutex"]);
    assert!(
        text.contains("ended by holds_mutex  waiting.c:") && !text.contains("wants_rwlock"),
        "{text}"
    );
    let text = report(
        &recording,
        &["--metric", "wait-ns", "--tree", "--limit", "100"],
    );
    assert!(
        text.contains("wants_rest  waiting.c:")
            && text.contains(" [sleep]")
            && !text.contains("ended by"),
        "{text}"
    );

    if recording.report()["capture"]["off_cpu_stretches"] == 0 {
        return prerequisites::skip("perf events are refused");
    }
    assert_eq!(row(&waits, "reads_zeros", "file"), None);
    let kinds = waits["kinds"].as_array().unwrap();
    let other = kinds.iter().find(|it| it["kind"] == "other").unwrap()["wait_ns"]
        .as_u64()
        .unwrap();
    assert!(
        (45_000_000..timed_ns(&output, "wants_unseen") + 45_000_000).contains(&other),
        "{other}"
    );
}

#[test]
fn waits_need_no_perf_events_and_no_command() {
    let (program, filtered) = (Built::new("waiting.c", &[]), Built::new("confined.c", &[]));
    let library = format!("LD_PRELOAD={}", shared_library().display());
    let mut command = filtered.command("exec_filtered");
    let recording = Recording::dumped_by(launching(
        command.args(["env", &library]),
        &program.command("kinds"),
    ));
    let waits = waits(&recording);
    for (function, kind, ender) in C_WAITS {
        // Nothing tells here how long the program was kept off the CPU around its calls.
        let (found, theirs) = (
            row(&waits, function, kind).unwrap(),
            timed_ns(&recording.stdout, function),
        );
        assert!(
            (theirs / 2..theirs + 1_000_000).contains(&wait_ns(found)),
            "{found:#}"
        );
        assert!(
            ender.is_empty() || is_in(&found["enders"][0]["place"], ender),
            "{found:#}"
        );
    }
    assert!(report(&recording, &["--waits"]).contains("Note: without context switches"));
}

#[test]
fn rusts_own_locks_are_told_from_its_conditions() {
    let recording = Recording::of(&host("locks"));
    let expected = [
        ("wants_std", "lock", "holds_std"),
        ("wants_reading", "lock", "holds_writing"),
        ("wants_writing", "lock", "holds_reading"),
        ("wants_parked", "lock", "holds_parked"),
        ("wants_ready", "condition", "makes_ready"),
    ];
    assert_waits(&recording, &recording.stdout, &expected);
}

#[test]
fn the_wall_clock_can_leave_out_waits_for_work_and_has_no_hooks() {
    let recording = Recording::of(&host("waiting-frame"));
    let server = recording.open();
    let [all, busy] = ["false", "true"].map(|without| {
        server.ask(&format!(
            "/cpu?clock=wall&split=thread&without_idle={without}"
        ))
    });
    let time_ns = |tree: &Value, name: &str| -> u64 {
        let nodes = tree["nodes"].as_array().unwrap().iter();
        let found = nodes.filter(|node| node["name"].as_str().unwrap().contains(name));
        found.map(|node| node["samples"].as_u64().unwrap()).sum()
    };
    // The worker idles while the saver sleeps for 200 ms.
    assert!(
        time_ns(&all, "worker (") - time_ns(&busy, "worker (") > 150_000_000,
        "{all:#}"
    );
    for function in ["lookup_asset", "flush_save_file"] {
        assert!(time_ns(&busy, function) > 100_000_000, "{busy:#}");
    }
    let sum = |tree: &Value| tree["samples"].as_u64().unwrap() + tree["idle_ns"].as_u64().unwrap();
    assert_eq!(
        (sum(&busy), time_ns(&all, "heapline::hook::waits")),
        (sum(&all), 0)
    );
}

#[test]
fn a_slow_job_is_blamed_and_not_the_scheduler_that_waited_for_it() {
    let findings = Recording::of(&host("forked-frame")).report()["findings"]["findings"].take();
    let mut all = findings.as_array().unwrap().iter();
    let slow = all.find(|finding| finding["frame"] == 30).unwrap();
    let text = |part: &Value| part.as_str().unwrap().to_owned();
    assert!(
        text(&slow["summary"]).ends_with("because of the zone \"redraw\".")
            && text(&slow["evidence"][0]).contains("on the thread \"worker\""),
        "{slow:#}"
    );
}

#[test]
fn a_slow_frame_names_the_chain_and_not_the_idle_worker() {
    let recording = Recording::of(&host("waiting-frame"));
    let findings = recording.report()["findings"]["findings"].take();
    let findings = findings.as_array().unwrap();
    let slow = findings
        .iter()
        .find(|finding| finding["frame"] == 30)
        .unwrap();
    let chain = "because waits::lookup_asset waited for a lock that waits::save_game on the thread \"saver\" held while \
        waits::flush_save_file slept.";
    assert!(
        slow["summary"].as_str().unwrap().ends_with(chain),
        "{slow:#}"
    );
    assert!(
        findings.iter().all(|it| !it.to_string().contains("worker")),
        "{findings:#?}"
    );

    // A clip keeps the wait, a range cuts it, and the timeline links it to the holder.
    let [from_ns, to_ns] = ["from_ns", "to_ns"].map(|end| slow[end].as_u64().unwrap());
    let clip = Recording::from_bytes(&[]);
    let mut export = heapline();
    export.args([
        "export",
        "--format",
        "heapline",
        "--from",
        &format!("{from_ns}ns"),
        "--to",
        &format!("{to_ns}ns"),
    ]);
    output_of(export.arg(recording.path()).arg("-o").arg(clip.path()));
    let server = clip.open();
    let (middle_ns, ask) = (from_ns.midpoint(to_ns), |route: String| server.ask(&route));
    let part = ask(format!(
        "/waits?kinds=lock&thread=game&from_ns={middle_ns}&to_ns={}",
        middle_ns + 1000
    ));
    assert_eq!(part["wait_ns"], 1000, "{part:#}");
    let chart = ask(format!("/lanes?from_ns={from_ns}&to_ns={to_ns}"));
    let labels = chart["wait_labels"].as_array().unwrap();
    let label = labels
        .iter()
        .find(|label| label["function"] == "waits::lookup_asset")
        .unwrap();
    let lanes = chart["lanes"].as_array().unwrap();
    assert_eq!(
        label["ender_lane"],
        lanes.iter().find(|lane| lane["name"] == "saver").unwrap()["lane"]
    );
}

#[test]
fn a_program_behaves_as_it_does_without_the_hooks() {
    for flags in [&[][..], &["-O2", "-fexceptions", "-Wl,-z,now"]] {
        let program = Built::new("waiting.c", flags);
        let expected = output_of(&mut program.command("manners"));
        assert!(
            expected.contains("robust: 130") && expected.ends_with("after the jump: 0\n"),
            "{expected}"
        );
        let recording = Recording::of(program.command("manners").env(
            "HEAPLINE_FOLLOW",
            if flags.is_empty() { "off" } else { "on" },
        ));
        assert_eq!(recording.stdout, expected);
        assert_eq!(row(&waits(&recording), "jumps_out", "sleep"), None);
    }
}

#[test]
fn calls_are_not_timed_where_that_would_harm_the_program() {
    let program = Built::new("waiting.c", &["-Wl,-z,now"]);
    for sandbox in ["strict", "filtered"] {
        let recording = Recording::of(&program.command(sandbox));
        assert_eq!(recording.stdout, "confined\n");
        assert!(report(&recording, &["--waits"]).contains("has entered a sandbox"));
    }

    let text = report(&Recording::of(&program.command("cloned")), &[]);
    assert!(
        text.contains(" 20,000 ") && !text.contains("PARTIAL"),
        "{text}"
    );

    let alone: u64 = output_of(&mut program.command("signal_stack"))
        .parse()
        .unwrap();
    let recording = Recording::of(&program.command("signal_stack"));
    let used: u64 = recording.stdout.parse().unwrap();
    assert!(used < alone + 2048, "{used} bytes, and {alone} without us");
    assert!(row(&waits(&recording), "rests_after_handler", "sleep").is_some());
}

#[test]
fn folded_stacks_and_pictures_of_waits_have_their_kinds() {
    let recording = Recording::of(&Built::new("waiting.c", &[]).command("kinds"));
    let export = |options: &[&str]| {
        let mut command = heapline();
        command.args(["export", "--metric", "wait-ns", "--format"]);
        command.args(options).arg(recording.path());
        command
    };
    let (folded, picture) = (
        output_of(&mut export(&["folded"])),
        output_of(&mut export(&["svg"])),
    );
    for (function, kind, _) in C_WAITS {
        let lines = folded
            .lines()
            .filter(|line| line.contains(&format!(";{function};")));
        let weights = lines.filter_map(|line| line.split_once(&format!(";[{kind}] ")));
        let ours: u64 = weights.map(|line| line.1.parse::<u64>().unwrap()).sum();
        let theirs = timed_ns(&recording.stdout, function);
        assert!(
            (1..theirs + 1_000_000).contains(&ours),
            "{function}: {folded}"
        );
        assert!(picture.contains(&format!("<title>[{kind}] (")), "{kind}");
    }
    let refusal = export(&["svg", "--thread", "main"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("waits cannot be filtered"));
}

#[test]
fn a_wait_that_never_ends_is_there() {
    let recording = Recording::of(&Built::new("waiting.c", &[]).command("deadlock"));
    let waits = waits(&recording);
    let found = row(&waits, "never_gets_it", "lock").unwrap();
    let lasted_ns = recording.report()["duration_ns"].as_u64().unwrap();
    assert!(
        (1_000_000_000..lasted_ns).contains(&wait_ns(found)),
        "{found:#}"
    );
    assert_eq!(found["figures"]["count"], 0);
}

#[test]
fn many_short_waits_are_summed_into_few_rows() {
    let recording = Recording::of(&Built::new("waiting.c", &[]).command("storm"));
    let (waits, theirs) = (waits(&recording), timed_ns(&recording.stdout, "storms"));
    let found = row(&waits, "storms", "lock").unwrap();
    // Each thread keeps up to a millisecond, and the program also counts the turns in which it did not wait.
    assert!(
        (theirs / 2..=theirs).contains(&(wait_ns(found))),
        "{theirs}: {found:#}"
    );
    assert!(is_in(&found["enders"][0]["place"], "storms"));
    let rows = recording.report()["capture"]["waits"].as_u64().unwrap();
    assert!(rows < theirs / 1_000_000 + 5000, "{rows}");
}

#[test]
fn a_page_fault_has_its_stack() {
    let program = Built::new("waiting.c", &[]);
    let recording = Recording::of(program.command("faults").arg(build_folder()));
    let faults: u64 = recording.stdout.trim().parse().unwrap();
    if faults < 8 {
        return eprintln!("this file system reads nothing from a disk");
    } else if recording.report()["capture"]["off_cpu_stretches"] == 0 {
        return prerequisites::skip("perf events are refused");
    }
    let waits = waits(&recording);
    let found = row(&waits, "touches_pages", "page-fault").unwrap_or_else(|| panic!("{waits:#}"));
    assert!(
        found["figures"]["count"].as_u64().unwrap() >= faults / 2,
        "{faults}: {found:#}"
    );
}

#[test]
fn an_attached_program_has_waits_and_can_be_left_while_it_is_in_one() {
    let built = Built::new("waiting.c", &[]);
    let mut program = started(&mut built.command("on_demand"));
    for _ in 0..2 {
        let attachment = attach(program.id());
        let output = program.ask("");
        assert_waits(&leave(attachment), &output, &C_WAITS[..1]);
    }
    assert!(program.ask("").starts_with("wants_mutex"));
}

#[test]
fn pythons_lock_is_a_lock_with_pythons_frames() {
    const SCRIPT: &str = "
import threading, time
lock = threading.Lock()
def holds():
    with lock:
        taken.set()
        time.sleep(0.05)
def wants():
    with lock: pass
def computes():
    until = time.time() + 0.15
    while time.time() < until: pass
taken = threading.Event()
threading.Thread(target=holds).start()
taken.wait()
wants()
threading.Thread(target=computes).start()
computes()
";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("locks.py"), SCRIPT).unwrap();
    let recording =
        Recording::of(Command::new("/usr/bin/python3").arg(folder.path().join("locks.py")));
    let waits = waits(&recording);
    for (waiter, holder) in [("wants", "holds"), ("computes", "computes")] {
        let found = row(&waits, waiter, "lock").unwrap_or_else(|| panic!("{waits:#}"));
        assert!(is_in(&found["enders"][0]["place"], holder), "{found:#}");
    }
}

#[test]
fn waits_can_be_turned_off() {
    let recording = Recording::of(host("waiting-frame").env("HEAPLINE_WAITS", "off"));
    assert_eq!(recording.report()["capture"]["waits"], 0);
    assert!(report(&recording, &["--waits"]).contains("HEAPLINE_WAITS is off"));
}

#[test]
fn a_scans_pause_is_not_blamed_on_the_program() {
    let server = Server::start();
    let program = Running::spawn(host("crowded-frames").env("HEAPLINE_URL", server.url()));
    let frames_after = |earlier: u64| {
        eventually("frames", || {
            server.ask("")["run"]["frames"]
                .as_u64()
                .filter(|&now| now > earlier + 40)
        })
    };
    frames_after(0);
    let scan = server.scan();
    frames_after(frames_after(0));
    program.finish();

    // The scan's cut lies somewhere in its pause.
    let [time_ns, paused_ns] = ["time_ns", "paused_ns"].map(|name| scan[name].as_u64().unwrap());
    let from_ns = time_ns.saturating_sub(paused_ns);
    let around = format!("from_ns={from_ns}&to_ns={}", time_ns + paused_ns);
    let frame = &server.ask(&format!("/frames?{around}"))["slowest"][0];
    assert!(
        frame["duration_ns"].as_u64().unwrap() > 5_000_000,
        "{frame:#} {scan:#}"
    );
    let findings = server.ask(&format!("/findings?{around}"))["findings"].take();
    let mut findings = findings.as_array().unwrap().iter();
    // A busy machine may have slowed it for even longer.
    if let Some(finding) = findings.find(|finding| finding["frame"] == frame["index"]) {
        assert!(
            finding["evidence"][0]
                .as_str()
                .unwrap()
                .contains("for a scan"),
            "{finding:#}"
        );
        assert!(frame["duration_ns"].as_u64().unwrap() > paused_ns);
    }
}
