//! Programs in sandboxes, at their limits, under sanitizers and in signal handlers behave as they do without us.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    platform::shared_library,
    process::{heapline, launching, output_of},
};
use serde_json::Value;
use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::{Command, Stdio},
};

/// Runs the command with the library preloaded and no launcher, behind the words of `before`.
fn by_hand(mut before: Command, command: &Command) -> Recording {
    let preload = format!("LD_PRELOAD={}", shared_library().display());
    Recording::dumped_by(launching(before.arg(preload), command))
}

/// With the reader in `heapline record`, and in the program.
fn in_both_homes(command: &Command) -> [Recording; 2] {
    [
        Recording::of(command),
        by_hand(Command::new("env"), command),
    ]
}

/// Their kinds.
fn blind_spots(report: &Value) -> Vec<&str> {
    let spots = report["blind_spots"].as_array().into_iter().flatten();
    let mut kinds: Vec<_> = spots.map(|spot| spot["kind"].as_str().unwrap()).collect();
    kinds.dedup();
    kinds
}

#[track_caller]
fn assert_is_whole(recording: &Recording) {
    let report = recording.report();
    assert_eq!(
        (&report["complete"], blind_spots(&report)),
        (&true.into(), vec![])
    );
    assert_eq!(recording.folded("live-bytes").under(&["kept"]), 4096);
}

/// A figure of the row with this name in one of a report's tables.
fn figure(report: &Value, table: &str, name: &str, figure: &str) -> Option<u64> {
    report[table]
        .as_array()?
        .iter()
        .find(|row| row["name"] == name)?[figure]
        .as_u64()
}

#[test]
fn a_seccomp_filter_that_kills_on_a_profilers_calls_finds_none() {
    let program = Built::new("confined.c", &[]);
    in_both_homes(&program.command("filter"))
        .iter()
        .for_each(assert_is_whole);

    let (mut filtered, spin) = (program.command("exec_filtered"), program.command("spin"));
    filtered.arg("env");
    assert_is_whole(&by_hand(filtered, &spin));

    let (mut record, path) = (heapline(), program.folder().join("run"));
    launching(record.args(["record", "-o"]).arg(&path).arg("--"), &spin);
    output_of(launching(&mut program.command("exec_filtered"), &record));
    assert_is_whole(&Recording::from_bytes(&fs::read(path).unwrap()));
}

#[test]
fn the_program_gets_no_signal() {
    in_both_homes(&Built::new("confined.c", &[]).command("signals"))
        .iter()
        .for_each(assert_is_whole);
}

#[test]
fn a_warning_that_cannot_be_written_does_not_kill() {
    let program = Built::new("confined.c", &[]);
    let (reader, closed_pipe) = std::io::pipe().unwrap();
    drop(reader);
    let full_file = fs::File::create(program.folder().join("log")).unwrap();
    for stderr in [Stdio::from(closed_pipe), full_file.into()] {
        let mut limited = Command::new("prlimit");
        limited.args(["--fsize=0", "env", "HEAPLINE_WAITS=maybe"]);
        limited.env("HEAPLINE_FILE", program.folder().join("run"));
        limited.arg(format!("LD_PRELOAD={}", shared_library().display()));
        let status = launching(&mut limited, &program.command("plain"))
            .stderr(stderr)
            .status();
        assert_eq!(status.unwrap().code(), Some(0));
    }
}

#[test]
fn a_launched_program_has_one_thread_and_may_enter_a_user_namespace() {
    let program = Built::new("confined.c", &[]);
    let (bare, recording) = (
        output_of(&mut program.command("unshare")),
        Recording::of(&program.command("unshare")),
    );
    assert_eq!(recording.stdout, bare);
    assert_is_whole(&recording);
}

#[test]
fn a_program_that_may_start_no_thread_is_recorded_or_says_why_not() {
    let program = Built::new("confined.c", &[]);
    assert_is_whole(&Recording::of(&program.command("no_threads")));

    let (folder, library) = (program.folder(), program.folder().join("libheapline.so"));
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(shared_library(), &library).unwrap();
    let mut limited = program.command("exec_no_threads");
    limited
        .arg("env")
        .arg(format!("LD_PRELOAD={}", library.display()))
        .env("HEAPLINE_FILE", folder.join("run"));
    output_of(launching(&mut limited, &program.command("none")));
    let report = Recording::from_bytes(&fs::read(folder.join("run")).unwrap()).report();
    assert_eq!(
        (&report["complete"], blind_spots(&report)),
        (&false.into(), vec!["profiler-failed"])
    );
}

#[test]
fn without_address_space_blocks_are_counted_as_missed_and_recording_resumes() {
    for recording in in_both_homes(&Built::new("confined.c", &[]).command("starve")) {
        let (report, live) = (recording.report(), recording.folded("live-bytes"));
        assert_eq!(
            (&report["complete"], blind_spots(&report)),
            (&true.into(), vec!["lost-events"])
        );
        assert_eq!(
            (live.under(&["kept"]), live.under(&["starve;starved"])),
            (4096, 0)
        );
        let reason = report["blind_spots"].as_array().unwrap().last().unwrap()["reason"]
            .as_str()
            .unwrap();
        let missed: u64 = reason
            .split(' ')
            .find_map(|word| word.parse().ok())
            .unwrap();
        let recorded = recording.folded("allocations").under(&["starved"]);
        let made: u64 = recording.stdout.trim().parse().unwrap();
        assert!(
            recorded < made && recorded + missed >= made,
            "{recorded} and {missed} of {made}"
        );
    }
}

#[test]
fn without_any_memory_many_threads_with_new_stacks_run_on() {
    for recording in in_both_homes(&Built::new("confined.c", &[]).command("starve_threads")) {
        assert_eq!(blind_spots(&recording.report()), ["lost-events"]);
        assert_eq!(recording.folded("live-bytes").under(&["kept"]), 4096);
    }
}

#[test]
fn a_child_made_by_a_raw_system_call_leaves_its_parents_ledger_alone() {
    for recording in in_both_homes(&Built::new("confined.c", &[]).command("children")) {
        assert_is_whole(&recording);
        let report = recording.report();
        assert_eq!(recording.folded("allocations").under(&["in_child"]), 0);
        assert_eq!(figure(&report, "pools", "parent", "live_bytes"), Some(7));
    }
}

#[test]
fn the_library_can_be_opened_late() {
    let program = Built::new("confined.c", &[]);
    let library = shared_library();
    let report = Recording::dumped_by(program.command("dlopen").arg(&library)).report();
    assert_eq!(figure(&report, "pools", "opened", "live_bytes"), Some(1000));
    // The loader keeps 512 bytes for the thread-locals of such libraries, and somewhat more for its own.
    let headers = output_of(Command::new("readelf").arg("-lW").arg(library));
    let header = headers
        .lines()
        .find(|line| line.trim().starts_with("TLS"))
        .unwrap();
    let bytes = header.split_whitespace().nth(5).unwrap();
    assert!(
        u64::from_str_radix(&bytes[2..], 16).unwrap() <= 512,
        "{header}"
    );
}

#[test]
fn sanitizers_find_nothing_of_ours_and_still_find_the_programs_faults() {
    for (sanitizer, fault, finding) in [
        ("address", "overflow", "heap-buffer-overflow"),
        ("thread", "race", "data race"),
    ] {
        let program = Built::new("confined.c", &[&format!("-fsanitize={sanitizer}")]);
        let mut busy = program.command("busy");
        if !busy.status().unwrap().success() {
            return prerequisites::skip(format!(
                "the {sanitizer} sanitizer does not work on this machine"
            ));
        }
        let launched = Recording::of(&busy);
        let preloaded = by_hand(
            Command::new("env"),
            busy.env("ASAN_OPTIONS", "verify_asan_link_order=0"),
        );
        for recording in [launched, preloaded] {
            assert!(
                !recording.stderr.contains("Sanitizer"),
                "{}",
                recording.stderr
            );
            assert_eq!(recording.folded("live-bytes").under(&["kept"]), 4096);
        }
        let faulty = Recording::of_any_outcome(&program.command(fault));
        assert!(faulty.stderr.contains(finding), "{}", faulty.stderr);
    }
}

#[test]
fn a_handler_may_use_the_hook_that_it_interrupts_or_jump_out_of_it() {
    let allocator = Built::new("reentrant.c", &["-shared", "-fPIC"]);
    let program = Built::new(
        "interrupted.c",
        &["-Wl,--no-as-needed", allocator.path().to_str().unwrap()],
    );
    for (hook, way) in ["malloc", "zone", "pool"]
        .into_iter()
        .flat_map(|hook| [(hook, "uses"), (hook, "jumps")])
    {
        let recording = Recording::of(program.command(hook).arg(way));
        let (report, live, case) = (
            recording.report(),
            recording.folded("live-bytes"),
            format!("{hook} {way}"),
        );
        let in_handler = if way == "uses" { 300 } else { 0 };
        assert_eq!(
            [live.under(&["in_handler"]), live.under(&["afterwards"])],
            [in_handler * 100, 30_000],
            "{case}"
        );
        let zones = ["in handler", "afterwards"]
            .map(|name| figure(&report, "zones", name, "count").unwrap_or(0));
        assert_eq!(zones, [in_handler, 300], "{case}");
        // The blocks that were jumped away from have one byte each.
        let in_pool = figure(&report, "pools", "pool", "live_bytes").unwrap();
        assert_eq!(in_pool / 1000, in_handler + 300, "{case}");
        let has_lost_blocks = way == "jumps" && hook != "zone";
        assert_eq!(
            blind_spots(&report),
            Vec::from_iter(has_lost_blocks.then_some("lost-events")),
            "{case}"
        );
    }
}

#[test]
fn an_allocator_may_map_memory_inside_a_realloc() {
    let allocator = Built::new("remapping.c", &["-shared", "-fPIC"]);
    let program = Built::new(
        "confined.c",
        &["-Wl,--no-as-needed", allocator.path().to_str().unwrap()],
    );
    let live = Recording::of(&program.command("realloc")).folded("live-bytes");
    assert_eq!(
        [
            live.under(&["takes_old_address"]),
            live.under(&["resize"]) - live.under(&["pthread_create"])
        ],
        [1111, 12345]
    );
}

#[test]
fn a_thread_is_not_cancelled_inside_malloc_or_exit() {
    let library = Built::new("odd_threads.c", &["-shared", "-fPIC", "-ldl"]);
    let program = Built::new("odd_threads.c", &["-ldl"]);
    assert_is_whole(&Recording::of(
        program.command("cancelled").arg(library.folder()),
    ));
}

#[test]
fn a_thread_may_be_cancelled_at_any_instruction_of_a_call_that_waits() {
    let program = Built::new("odd_threads.c", &["-ldl"]);
    let recording = Recording::of(&program.command("cancelled_anywhere"));
    assert_is_whole(&recording);
    assert!(recording.folded("wait-ns").under(&["nap"]) > 15_000_000);
}

#[test]
fn a_coroutines_stack_right_below_its_threads_may_be_unmapped() {
    let program = Built::new("odd_threads.c", &["-ldl"]);
    assert_is_whole(&Recording::of(&program.command("unguarded")));
}

#[test]
fn threads_that_first_free_after_their_destructors_leave_nothing_of_ours_behind() {
    let recording = Recording::of(&Built::new("odd_threads.c", &["-ldl"]).command("detached"));
    assert_is_whole(&recording);
    let grown_kib: i64 = recording.stdout.trim().parse().unwrap();
    assert!(grown_kib < 10 << 10, "{grown_kib} KiB");
}

#[test]
fn each_round_of_a_threads_destructors_is_recorded() {
    let recording = Recording::of(&Built::new("odd_threads.c", &["-ldl"]).command("destructors"));
    assert_is_whole(&recording);
    // The C library stops after four rounds, and so leaves the last value.
    let live = recording.folded("live-bytes");
    assert_eq!(
        [
            live.under(&["in_each_round"]),
            live.under(&["leaves_a_value"])
        ],
        [4096 + 1, 0]
    );
}

#[test]
fn a_dump_goes_through_a_link_to_a_descriptor_and_leaves_the_link() {
    let program = Built::new("odd_threads.c", &["-ldl"]);
    let [link, output] = ["stdout", "output"].map(|name| program.folder().join(name));
    symlink("/proc/self/fd/1", &link).unwrap();
    let mut command = program.command("destructors");
    command
        .env("LD_PRELOAD", shared_library())
        .env("HEAPLINE_FILE", &link)
        .stdout(fs::File::create(&output).unwrap());
    assert!(command.status().unwrap().success() && link.is_symlink());
    assert_is_whole(&Recording::from_bytes(&fs::read(output).unwrap()));
}
