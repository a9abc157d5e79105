//! `heapline attach` records a running process, and leaves it as it was. `ATTACH_CYCLES` sets how often it is tried.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use crate::allocators::{figures, numbers};
use heapline_tests::{
    Recording, eventually,
    native::Built,
    process::{Running, heapline, host, launching, output_of},
    stranger::Stranger,
};
use std::{
    fs,
    os::unix::fs::{FileExt, PermissionsExt},
    process::Command,
    sync::LazyLock,
    thread,
    time::Duration,
};

fn cycles() -> u64 {
    std::env::var("ATTACH_CYCLES").map_or(3, |count| count.parse().unwrap())
}

pub(crate) fn started(command: &mut Command) -> Running {
    let mut program = Running::spawn(command);
    assert_eq!(program.read_line().unwrap(), "ready");
    program
}

fn running(mode: &str, argument: &str) -> Running {
    static BYTES: LazyLock<Vec<u8>> =
        LazyLock::new(|| fs::read(Built::new("running.c", &[]).path()).unwrap());
    // The file is deleted while it runs, as a service's is by an upgrade.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("running");
    fs::write(folder.path().join("copy"), &*BYTES).unwrap();
    output_of(
        Command::new("install")
            .arg(folder.path().join("copy"))
            .arg(&path),
    );
    started(Command::new(path).args([mode, argument]))
}

fn attach_command(process: u32, recording: &Recording) -> Command {
    let mut command = heapline();
    command
        .args(["attach", &process.to_string(), "-o"])
        .arg(recording.path());
    command
}

/// Returns once the process is being recorded.
pub(crate) fn attach(process: u32) -> (Running, Recording) {
    let (recording, mut shell) = (Recording::from_bytes(&[]), Command::new("sh"));
    launching(
        shell.args(["-c", "exec \"$@\" 2>&1", "sh"]),
        &attach_command(process, &recording),
    );
    let mut command = Running::spawn(&mut shell);
    let line = command.read_line().unwrap();
    assert!(line.contains("attached to process"), "{line}");
    (command, recording)
}

pub(crate) fn leave((command, recording): (Running, Recording)) -> Recording {
    command.signal(libc::SIGTERM);
    assert!(command.finish().0.success());
    recording
}

fn visit(process: u32) -> Recording {
    let recording = Recording::from_bytes(&[]);
    output_of(attach_command(process, &recording).args(["--for", "0s"]));
    recording
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2) && words.iter().all(|word| text.contains(word)),
        "{text}"
    );
}

/// What we must not leave changed: the threads, the descriptors, the handlers, and `malloc` with its neighbours.
fn traits(process: u32) -> (Vec<String>, usize, Vec<u8>) {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let is_wanted = |line: &&str| {
        ["Threads", "SigCgt", "SigIgn", "SigBlk", "TracerPid"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
    let code = maps
        .lines()
        .find(|line| line.contains("r-xp") && line.contains("/libc.so"))
        .unwrap();
    let (start, end) = code.split(' ').next().unwrap().split_once('-').unwrap();
    let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
    // The rest of the last page is where a borrowed thread gets its instructions.
    let mut bytes = vec![0; (end - start - 4096) as usize];
    fs::File::open(format!("/proc/{process}/mem"))
        .unwrap()
        .read_exact_at(&mut bytes, start)
        .unwrap();
    (
        status
            .lines()
            .filter(is_wanted)
            .map(str::to_owned)
            .collect(),
        fs::read_dir(format!("/proc/{process}/fd")).unwrap().count(),
        bytes,
    )
}

/// After "keep" and "drop", the blocks of 1,050 to 1,099 bytes are live.
const KEPT: [u64; 2] = [100, 53_725];

fn keep_and_drop(program: &mut Running) {
    assert_eq!([program.ask("keep"), program.ask("drop")], ["ready"; 2]);
}

#[test]
fn a_run_has_what_happened_meanwhile_and_says_that_older_blocks_are_unknown() {
    let mut program = running("read", "");
    let before = traits(program.id());
    let attached = attach(program.id());
    let meanwhile = traits(program.id());
    assert_eq!((&meanwhile.0, meanwhile.1), (&before.0, before.1));
    assert!(meanwhile.2 != before.2);
    assert_refused(
        &mut attach_command(program.id(), &Recording::from_bytes(&[])),
        &["another heapline"],
    );
    keep_and_drop(&mut program);
    let recording = leave(attached);
    assert!(traits(program.id()) == before);
    assert_eq!(figures(&recording, "keep_blocks"), KEPT);

    let report = recording.report();
    assert_eq!(
        (&report["app"], &report["complete"]),
        (&"running".into(), &true.into())
    );
    assert_eq!(report["blind_spots"].as_array().unwrap().len(), 1);
    assert_eq!(report["blind_spots"][0]["kind"], "late-start");
    assert_eq!(report["warnings"], serde_json::json!([]));
    assert_eq!(
        report["pools"][0]["live_bytes"], 8192,
        "{}",
        report["pools"]
    );
    let check = |options: &[&str]| {
        let mut command = heapline();
        command
            .args(["check", "--max-peak", "1GiB"])
            .args(options)
            .arg(recording.path());
        command.output().unwrap().status.code()
    };
    assert_eq!(
        [check(&[]), check(&["--allow-partial-heap=late-start"])],
        [Some(2), Some(0)]
    );
}

#[test]
fn a_busy_program_is_recorded_exactly_again_and_again() {
    let mut program = running("busy", "");
    for _ in 0..cycles() {
        let attached = attach(program.id());
        keep_and_drop(&mut program);
        let recording = leave(attached);
        let live = recording.folded("live-bytes");
        assert_eq!(live.under(&["keep_blocks"]), KEPT[1]);
        assert!((1..=2 * 64 * 3000).contains(&live.under(&["churn"])));
    }
    assert_eq!(program.ask("go on"), "ready");
    assert!(program.finish().0.success());
}

#[test]
fn a_wait_in_a_system_call_goes_on() {
    for call in ["read", "epoll", "poll"] {
        let mut program = running(call, "");
        (0..cycles()).for_each(|_| drop(visit(program.id())));
        assert_eq!(program.ask("keep"), "ready", "{call}");
        assert!(program.finish().0.success(), "{call}");
    }
}

#[test]
fn an_only_thread_is_borrowed_with_its_registers_kept_and_no_lock_held() {
    for mode in ["registers", "churn", "load", "sleep"] {
        let program = running(mode, "");
        (0..cycles()).for_each(|_| drop(visit(program.id())));
        assert!(!program.ends_within(Duration::from_millis(20)), "{mode}");
    }
}

#[test]
fn no_signal_is_lost_and_each_ends_its_wait() {
    let mut program = running("pause", "");
    let process = program.id();
    eventually("its first wait", || {
        let call = fs::read_to_string(format!("/proc/{process}/syscall")).unwrap();
        call.starts_with(&libc::SYS_rt_sigsuspend.to_string())
            .then_some(())
    });
    let visits = thread::spawn(move || (0..cycles()).for_each(|_| drop(visit(process))));
    for count in (1..).take_while(|_| !visits.is_finished()) {
        program.signal(libc::SIGUSR1);
        assert_eq!(program.read_line().unwrap(), count.to_string());
        thread::sleep(Duration::from_millis(1));
    }
    visits.join().unwrap();
}

#[test]
fn a_program_outlives_a_command_that_is_killed_while_it_traces() {
    let mut random = fastrand::Rng::with_seed(17);
    for mode in ["registers", "read"] {
        let mut program = running(mode, "");
        let status = format!("/proc/{}/status", program.id());
        for _ in 0..cycles() {
            let recording = Recording::from_bytes(&[]);
            let command =
                Running::spawn(attach_command(program.id(), &recording).args(["--for", "0s"]));
            let is_alone = || {
                fs::read_to_string(&status)
                    .unwrap()
                    .contains("TracerPid:\t0")
            };
            while is_alone() && !command.ends_within(Duration::ZERO) {
                thread::sleep(Duration::from_micros(100));
            }
            thread::sleep(Duration::from_micros(1 << random.u32(5..16)));
            drop(command);
        }
        let attached = attach(program.id());
        if mode == "read" {
            keep_and_drop(&mut program);
        }
        let kept = figures(&leave(attached), "keep_blocks");
        assert_eq!(kept, if mode == "read" { KEPT } else { [0, 0] });
        assert!(!program.ends_within(Duration::from_millis(20)));
    }
}

#[test]
fn a_child_that_was_forked_meanwhile_is_left_out_and_can_be_attached_to() {
    let mut program = running("read", "");
    let parent = attach(program.id());
    let child = program
        .ask("fork")
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    keep_and_drop(&mut program);
    assert_eq!(figures(&leave(parent), "keep_blocks"), [0, 0]);
    let attached = attach(child);
    keep_and_drop(&mut program);
    assert_eq!(figures(&leave(attached), "keep_blocks"), KEPT);
    assert!(program.finish().0.success());
}

#[test]
fn other_allocators_are_recorded_until_the_process_ends() {
    for library in ["-ljemalloc", "-l:libjemalloc_pic.a"] {
        let built = Built::new("entries.cpp", &["-DJEMALLOC", library, "-lm", "-Wl,-S"]);
        let mut program = started(&mut built.command("wait"));
        let (command, recording) = attach(program.id());
        let counted = numbers(&program.ask(""));
        assert!(command.finish().0.success());
        assert_eq!(figures(&recording, "exercise"), counted, "{library}");
        assert_eq!(recording.report()["ending"]["exit_status"], 0);
    }
}

#[test]
fn what_cannot_be_attached_to_is_told_why_and_left_running() {
    let recording = Recording::from_bytes(b"an earlier recording");
    let refuses = |process: u32, words: &[&str]| {
        assert_refused(&mut attach_command(process, &recording), words)
    };
    refuses(u32::MAX >> 1, &["no such process"]);
    let built = Built::new("running.c", &["-static"]);
    let linked_statically = started(&mut built.command("read"));
    refuses(linked_statically.id(), &["dynamically linked"]);
    let dump = Recording::from_bytes(&[]);
    let linked = started(host("c-waits").env("HEAPLINE_FILE", dump.path()));
    refuses(linked.id(), &["profiles itself"]);

    let mut program = running("read", "");
    program.signal(libc::SIGSTOP);
    eventually("the stop", || {
        fs::read_to_string(format!("/proc/{}/status", program.id()))
            .unwrap()
            .contains("T (stopped)")
            .then_some(())
    });
    refuses(program.id(), &["is stopped", "kill -CONT"]);
    program.signal(libc::SIGCONT);
    let seize = "import ctypes, sys; assert ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), None, None) == 0; \
        print('ready', flush=True); input()";
    let tracer = started(Command::new("python3").args(["-c", seize, &program.id().to_string()]));
    refuses(program.id(), &["is tracing it", "Detach"]);
    drop(tracer);
    assert_eq!(program.ask("keep"), "ready");

    let mut filtered = running("filtered", &libc::SYS_memfd_create.to_string());
    refuses(filtered.id(), &["seccomp filter"]);
    assert_eq!(filtered.ask("keep"), "ready");
    assert_eq!(fs::read(recording.path()).unwrap(), b"an earlier recording");
}

#[test]
fn another_user_is_refused_with_the_remedy() {
    let Some(stranger) = Stranger::find() else {
        return;
    };
    let (program, folder) = (running("read", ""), tempfile::tempdir().unwrap());
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let mut command = heapline();
    command
        .args(["attach", &program.id().to_string(), "-o"])
        .arg(folder.path().join("run"));
    assert_refused(&mut stranger.runs(&command), &["another user"]);
}
