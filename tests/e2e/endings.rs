//! A launched program's heap is known to its last allocation, and its run says how it ended.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    process::{heapline, launching, output_of},
};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command};

/// The allocations, live bytes and peak that the program printed last.
fn own_figures(output: &str) -> [u64; 3] {
    let figures = output.lines().last().unwrap().split(' ');
    Vec::from_iter(figures.map(|figure| figure.parse().unwrap()))
        .try_into()
        .unwrap()
}

fn recorded_figures(report: &Value) -> [u64; 3] {
    assert_eq!(report["complete"], true);
    ["allocations", "live_bytes", "peak_bytes"].map(|name| report["heap"][name].as_u64().unwrap())
}

fn killed_by(signal: &str) -> Value {
    json!({"kind": "killed", "signal": signal})
}

#[test]
fn a_death_after_a_burst_loses_nothing_and_is_named() {
    let program = Built::new("endings.c", &[]);
    for (how, status, ending, words) in [
        ("kill", 137, killed_by("SIGKILL"), "was killed by SIGKILL"),
        ("abort", 134, killed_by("SIGABRT"), "was killed by SIGABRT"),
        ("fault", 139, killed_by("SIGSEGV"), "was killed by SIGSEGV"),
        (
            "return",
            3,
            json!({"kind": "exited", "exit_status": 3}),
            "exited with status 3",
        ),
    ] {
        let recording = Recording::of_any_outcome(&program.command(how));
        let report = recording.report();
        assert_eq!(
            (recording.exit_code, &report["ending"]),
            (Some(status), &ending)
        );
        assert_eq!(
            recorded_figures(&report),
            own_figures(&recording.stdout),
            "{how}"
        );
        assert!(recording.stderr.contains(words), "{}", recording.stderr);
        let text = output_of(heapline().arg("report").arg(recording.path()));
        assert!(text.lines().next().unwrap().ends_with(words), "{text}");
    }
}

#[test]
fn a_service_that_is_stopped_passes_its_budget() {
    let program = Built::new("endings.c", &[]);
    let (mut record, recording) = Recording::begin(&[], &program.command("serve"));
    let own = own_figures(&record.read_line().unwrap());
    record.signal(libc::SIGTERM);
    assert_eq!(record.read_line(), None);
    assert_eq!(record.finish().0.code(), Some(143));
    assert_eq!(recorded_figures(&recording.report()), own);
    assert_eq!(
        recording.open().ask("")["run"]["ending"],
        killed_by("SIGTERM")
    );
    let check = |peak: u64| {
        let mut check = heapline();
        check
            .arg("check")
            .arg(recording.path())
            .arg(format!("--max-peak={peak}"));
        check.output().unwrap().status.code()
    };
    assert_eq!([own[2], own[2] - 1].map(check), [Some(0), Some(1)]);
}

#[test]
fn an_interrupt_under_a_terminal_reaches_the_program_once_whoever_sends_it() {
    const HARNESS: &str = r"
import os, pty, signal, sys
for send in (lambda: os.write(terminal, b'\3')), (lambda: os.kill(record, signal.SIGINT)):
    record, terminal = pty.fork()
    if record == 0:
        os.execv(sys.argv[1], sys.argv[1:])
    assert os.read(terminal, 1) == b'!'
    send()
    print(os.waitstatus_to_exitcode(os.waitpid(record, 0)[1]))";
    const COUNTER: &str = "
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [2])
os.write(1, b'!')
count = 0
while signal.sigtimedwait([2], 0.3 if count else 20):
    count += 1
os._exit(count)";
    let Some(python) = prerequisites::program("python3") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let mut record = heapline();
    record.args(["record", "-o"]).arg(folder.path().join("run"));
    record.arg("--").arg(&python).args(["-c", COUNTER]);
    let counts = output_of(launching(
        Command::new(&python).args(["-c", HARNESS]),
        &record,
    ));
    assert_eq!(counts, "1\n1\n");
}

#[test]
fn a_closed_standard_error_costs_neither_the_status_nor_a_childs_end() {
    let (folder, (reader, closed)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    let (file, mut record) = (folder.path().join("run"), heapline());
    record.args(["record", "--follow", "-o"]).arg(&file);
    record.args(["--", "sh", "-c", "sleep 0.6 & exit 7"]);
    assert_eq!(record.stderr(closed).status().unwrap().code(), Some(7));
    let report = output_of(heapline().args(["report", "--json"]).arg(file));
    assert_eq!(
        serde_json::from_str::<Value>(&report).unwrap()["complete"],
        true
    );
}

#[test]
fn a_handler_that_interrupts_malloc_and_leaves_loses_at_most_that_call() {
    let program = Built::new("endings.c", &[]);
    for (how, ending, blind_spot) in [
        (
            "handler-exit",
            json!({"kind": "exited", "exit_status": 7}),
            Value::Null,
        ),
        (
            "handler-exec",
            json!({"kind": "exec"}),
            json!("other-process"),
        ),
    ] {
        let recording = Recording::of_any_outcome(&program.command(how));
        let report = recording.report();
        let (own, recorded) = (own_figures(&recording.stdout), recorded_figures(&report));
        let is_close = |at: usize, slack| own[at].abs_diff(recorded[at]) <= slack;
        assert!(
            is_close(0, 1) && is_close(1, 1000) && is_close(2, 0),
            "{how}: {recorded:?} for {own:?}"
        );
        assert_eq!(
            (&report["ending"], &report["blind_spots"][0]["kind"]),
            (&ending, &blind_spot)
        );
    }
}

#[test]
fn a_followed_child_has_an_ending_of_its_own() {
    let program = Built::new("endings.c", &[]);
    let (mut record, parent) = Recording::begin(&["--follow"], &program.command("child"));
    let own = own_figures(&record.read_line().unwrap());
    assert!(record.finish().0.success());
    assert_eq!(parent.report()["ending"]["exit_status"], 0);
    let child = fs::read(parent.path().with_extension("2.heapline")).unwrap();
    let report = Recording::from_bytes(&child).report();
    assert_eq!(recorded_figures(&report), own);
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = release
        .split('.')
        .map_while(|part| part.parse::<u32>().ok());
    let may_forget = version.lt([6, 16]) && report["ending"]["kind"] == "unknown";
    assert!(
        may_forget || report["ending"] == killed_by("SIGABRT"),
        "{}",
        report["ending"]
    );
}

/// A control group with little memory, inside the test's own.
struct SmallGroup(PathBuf);

impl SmallGroup {
    fn new() -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (own, limit) =
            groups
                .lines()
                .find_map(|line| match line.split_once(':')?.1.split_once(':')? {
                    ("memory", path) => Some((
                        format!("/sys/fs/cgroup/memory{path}"),
                        "memory.limit_in_bytes",
                    )),
                    ("", path) => Some((format!("/sys/fs/cgroup{path}"), "memory.max")),
                    _ => None,
                })?;
        let path = PathBuf::from(own).join(format!("heapline-test-{}", std::process::id()));
        let group = fs::create_dir(&path).ok().map(|()| Self(path))?;
        let set = |name, value| {
            let file = group.0.join(name);
            file.exists() && fs::write(file, value).is_ok()
        };
        set("memory.swappiness", "0");
        set("memory.swap.max", "0");
        set(limit, "64M").then_some(group)
    }
}

impl Drop for SmallGroup {
    fn drop(&mut self) {
        drop(fs::remove_dir(&self.0));
    }
}

#[test]
#[ignore = "needs the right to make a memory control group"]
fn the_out_of_memory_killer_is_told_from_other_kills() {
    let (program, group) = (Built::new("endings.c", &[]), SmallGroup::new().unwrap());
    let mut inside = Command::new("sh");
    inside
        .args(["-c", "echo $$ > \"$0\" && exec \"$@\""])
        .arg(group.0.join("cgroup.procs"));
    let (mut record, recording) =
        Recording::begin(&[], launching(&mut inside, &program.command("hog")));
    record.read_line().unwrap();
    let first = record.ask("");
    let own = own_figures(
        &std::iter::from_fn(|| record.read_line())
            .last()
            .unwrap_or(first),
    );
    assert_eq!(record.finish().0.code(), Some(137));
    let report = recording.report();
    assert_eq!(
        report["ending"],
        json!({"kind": "out-of-memory", "signal": "SIGKILL"})
    );
    assert_eq!(recorded_figures(&report), own);
}
