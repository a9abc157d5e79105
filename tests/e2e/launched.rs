//! Programs whose ledgers the `heapline` command reads.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording, Server, eventually,
    native::Built,
    process::{heapline, host, output_of, program, resident_bytes},
};
use serde_json::json;
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};
use tempfile::TempDir;

#[test]
fn a_dump_is_the_whole_run_so_far_with_names_in_a_file_or_a_pipe() {
    let folder = TempDir::new().unwrap();
    let [file, pipe] = ["file", "pipe"].map(|name| folder.path().join(name));
    output_of(Command::new("mkfifo").arg(&pipe));
    let of_pipe = thread::spawn({
        let pipe = pipe.clone();
        || fs::read(pipe).unwrap()
    });
    // The program is gone when its dumps are read, so their names cannot come from its file.
    let copy = folder.path().join("hosts");
    output_of(Command::new("cp").arg(host("").get_program()).arg(&copy));
    let wholes =
        [&file, &pipe].map(|path| Recording::of(Command::new(&copy).arg("dumps").arg(path)));
    fs::remove_file(copy).unwrap();
    for (whole, bytes) in wholes
        .iter()
        .zip([fs::read(file).unwrap(), of_pipe.join().unwrap()])
    {
        let dump = Recording::from_bytes(&bytes);
        let report = dump.report();
        assert_eq!(
            json!([
                report["complete"],
                report["frames"],
                report["zones"][0]["count"],
                report["ending"]
            ]),
            json!([true, 2000, 2000, null])
        );
        assert_ne!(report["id"], whole.report()["id"]);
        let leaked = |run: &Recording| run.folded("live-bytes").under(&["hosts::leak"]);
        assert_eq!([&dump, whole].map(leaked), [20_000, 20_005]);
    }
}

#[test]
fn a_stopped_command_costs_the_program_some_frames_figures_and_no_byte() {
    let (mut record, recording) = Recording::begin(&[], &host("ticking"));
    record.ask("100");
    record.signal(libc::SIGSTOP);
    // Too many for each to get a cut, and too few to fill the logs.
    record.ask("1800");
    record.signal(libc::SIGCONT);
    thread::sleep(Duration::from_millis(200));
    record.ask("100");
    assert!(record.finish().0.success());

    let report = recording.report();
    let heap = &report["heap"];
    assert_eq!(
        json!([report["complete"], report["frames"], report["gaps"]]),
        json!([true, 2000, []])
    );
    assert_eq!(
        json!([heap["allocations"], heap["live_bytes"], heap["peak_bytes"]]),
        json!([2000, 6400, 6464])
    );
    assert!(
        report["warnings"].to_string().contains("stood still"),
        "{}",
        report["warnings"]
    );
    let ticks = &report["counters"][0];
    assert_eq!(
        json!([ticks["sum"], ticks["mean"], ticks["max"]]),
        json!([6000.0, 3.0, 3.0])
    );
    let server = recording.open();
    let points = server.ask("/timeline?points=20000");
    let of_frames = points["points"].as_array().unwrap().iter();
    assert_eq!(
        of_frames
            .filter_map(|point| point["frame_allocations"].as_u64())
            .max(),
        Some(1)
    );
    let check = |budget| {
        let output = heapline()
            .args(["check", budget])
            .arg(recording.path())
            .output();
        output.unwrap().status.code()
    };
    assert_eq!(
        ["--max-peak=6464", "--max-allocations-per-frame=1"].map(check),
        [Some(0), Some(2)]
    );
}

#[test]
fn a_program_outlives_a_killed_command_in_bounded_memory() {
    let (mut record, _recording) = Recording::begin(&[], &host("ticking"));
    let process: u32 = record.ask("100").parse().unwrap();
    record.signal(libc::SIGKILL);
    record.ask("10000");
    let before = resident_bytes(process);
    record.ask("30000");
    let after = resident_bytes(process);
    assert!(after < before + (256 << 10), "{before} and then {after}");
}

#[test]
fn a_linked_program_gets_the_library_only_if_it_may_call_exec() {
    for (command, is_preloaded) in [(program("puppet"), false), (host("ticking"), true)] {
        let server = Server::running(&command);
        let maps = format!("/proc/{}/maps", server.ask("")["run"]["process_id"]);
        assert_eq!(
            fs::read_to_string(maps).unwrap().contains("libheapline.so"),
            is_preloaded
        );
        server.stop();
    }
}

/// The file that a program launched with these temporary and runtime folders has loaded.
fn preloaded_from(temporary: &Path, runtime: &Path) -> PathBuf {
    let mut record = heapline();
    record
        .envs([("TMPDIR", temporary), ("XDG_RUNTIME_DIR", runtime)])
        .args(["record", "-o"])
        .arg(temporary.join("run.heapline"))
        .args(["--", "grep", "-om1", "/.*libheapline.so", "/proc/self/maps"]);
    output_of(&mut record).trim().into()
}

#[test]
fn the_library_is_written_once_and_replaces_those_that_are_not_in_use() {
    let folder = TempDir::new().unwrap();
    let launch = || preloaded_from(folder.path(), folder.path());
    let library = launch();
    let stamp = || {
        fs::metadata(&library)
            .map(|it| (it.ino(), it.mtime_nsec()))
            .unwrap()
    };
    let first = stamp();
    assert_eq!((launch(), stamp()), (library.clone(), first));

    let own = library.parent().unwrap();
    let [idle, running] = ["idle", "running"].map(|name| own.with_file_name(name));
    fs::rename(own, &idle).unwrap();
    output_of(Command::new("cp").arg("-a").args([&idle, &running]));
    let in_use = File::open(&running).unwrap();
    in_use.lock_shared().unwrap();
    assert_eq!(launch(), library);
    assert_eq!([idle.exists(), running.exists()], [false, true]);
}

#[test]
fn a_library_that_has_been_cut_short_is_written_again() {
    let folder = TempDir::new().unwrap();
    let launch = || preloaded_from(folder.path(), folder.path());
    let library = launch();
    let file = File::options().write(true).open(&library).unwrap();
    file.set_len(8192).unwrap();
    assert_eq!(launch(), library);
}

#[test]
fn the_library_is_found_from_any_folder_though_the_temporary_one_is_relative() {
    let folder = TempDir::new().unwrap();
    let script = "cd / && exec grep -om1 '/.*libheapline.so' /proc/self/maps";
    let mut record = heapline();
    record.current_dir(&folder).env("TMPDIR", ".").args([
        "record",
        "-o",
        "run.heapline",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let library = PathBuf::from(output_of(&mut record).trim());
    assert!(library.starts_with(&folder), "{library:?}");
}

#[test]
fn a_library_that_others_could_have_changed_is_not_preloaded() {
    let [temporary, runtime] = [(); 2].map(|()| TempDir::new().unwrap());
    let launch = || preloaded_from(temporary.path(), runtime.path());
    let library = launch();
    assert!(library.starts_with(&temporary), "{library:?}");
    let copies = library.ancestors().nth(2).unwrap();
    fs::set_permissions(copies, Permissions::from_mode(0o777)).unwrap();
    assert!(launch().starts_with(&runtime));

    let elsewhere = temporary.path().join("elsewhere");
    fs::rename(copies, &elsewhere).unwrap();
    fs::set_permissions(&elsewhere, Permissions::from_mode(0o711)).unwrap();
    std::os::unix::fs::symlink(elsewhere, copies).unwrap();
    assert!(launch().starts_with(&runtime));
}

#[test]
fn a_binary_that_is_deleted_while_it_runs_keeps_its_names() {
    let program = Built::new("endings.c", &[]);
    let mut server = Server::running(&program.command("unlink"));
    server.process.read_line().unwrap();
    eventually("names", || {
        let sites = server.ask("/sites?group=function");
        (sites["rows"][0]["label"] == "replace").then_some(())
    });
    assert_eq!(server.ask("")["warnings"], json!([]));
    server.stop();
}
