//! Programs that do not link the SDK, under `heapline record`.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_proto::{
    v1::{Module, record::Kind},
    wire,
};
use heapline_tests::{
    Recording,
    native::Built,
    platform::shared_library,
    process::{heapline, host, launching, output_of, program},
    stream::messages_of,
};
use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    process::Command,
};
use tempfile::TempDir;

const PAGE: u64 = 4096;

/// What `record` printed to standard output, and its recordings, the named one first.
fn record_all(options: &[&str], command: &Command) -> (String, Vec<Recording>) {
    let folder = TempDir::new().unwrap();
    let output = folder.path().join("run.heapline");
    let mut record = heapline();
    record
        .arg("record")
        .args(options)
        .arg("-o")
        .arg(&output)
        .arg("--");
    let stdout = output_of(launching(&mut record, command));
    let mut files: Vec<_> = fs::read_dir(folder.path())
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    files.sort_by_key(|file| *file != output);
    assert_eq!(files[0], output);
    (
        stdout,
        files
            .iter()
            .map(|file| Recording::from_bytes(&fs::read(file).unwrap()))
            .collect(),
    )
}

/// The leaks of `process.c` by function.
fn leaks(recording: &Recording) -> [u64; 4] {
    assert_eq!(recording.report()["complete"], true);
    let live = recording.folded("live-bytes");
    ["before", "after", "in_child", "in_grandchild"].map(|function| live.under(&[function]))
}

#[test]
fn the_malloc_family_behaves_and_is_counted() {
    let program = Built::new("heap.c", &[]);
    for platform in ["tuned", "portable"] {
        let recording = Recording::of(program.command("family").env("HEAPLINE_PLATFORM", platform));
        let (live, allocations) = (
            recording.folded("live-bytes"),
            recording.folded("allocations"),
        );
        let functions = ["kept", "refused", "freed"];
        assert_eq!(
            functions.map(|function| live.under(&["main", function])),
            [1023, 1000, 0]
        );
        assert_eq!(
            functions.map(|function| allocations.under(&["main", function])),
            [12, 1, 20_001]
        );
        let report = recording.report();
        assert_eq!(
            (&report["heap"]["allocations"], &report["warnings"]),
            (&20_014.into(), &serde_json::json!([]))
        );
    }
}

#[test]
fn new_and_delete_are_counted_and_exceptions_leave_stacks_right() {
    let recording = Recording::of(&Built::new("objects.cpp", &[]).command(""));
    let (live, allocations) = (
        recording.folded("live-bytes"),
        recording.folded("allocations"),
    );
    // Each round makes an int at six depths, and then the exception and its text.
    assert_eq!(
        allocations.under(&["_start", "main", "shop::fail"]),
        1000 * 8
    );
    assert_eq!(
        allocations
            .0
            .keys()
            .filter(|stack| stack.contains("shop::fail"))
            .count(),
        8
    );
    assert_eq!(live.under(&["main", "shop::stock<double>"]), 12 * 8);
    assert_eq!(live.under(&["main", "shop::stock<shop::Wide>"]), 4 * 512);
    assert_eq!(
        (
            live.under(&["shop::fail"]),
            live.under(&["_start", "main", "shop::reopen"])
        ),
        (0, 777)
    );
}

#[test]
fn longjmp_leaves_stacks_right() {
    let recording = Recording::of(&Built::new("heap.c", &[]).command("jumps"));
    let allocations = recording.folded("allocations");
    assert_eq!(
        (
            allocations.0.len(),
            allocations.under(&["main", "jumps", "descend"])
        ),
        (7, 6000)
    );
    let leak: Vec<_> = recording.folded("live-bytes").0.into_iter().collect();
    assert!(
        matches!(&leak[..], [(stack, 777)] if stack.contains(";main;jumps;after_jumps")),
        "{leak:?}"
    );
}

#[test]
fn anonymous_mappings_have_a_pool_of_their_own() {
    let recording = Recording::of(&Built::new("heap.c", &[]).command("mappings"));
    let live = |function| {
        let options = ["report", "--json", "--pool", "mmap", "--search", function];
        let report = output_of(heapline().args(options).arg(recording.path()));
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["sites"]["total"]["live_bytes"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        ["holed", "patched", "grown", "main"].map(live),
        [80, 3, 40, 123].map(|pages| pages * PAGE)
    );
    assert!(recording.heap("peak_bytes") < PAGE);
}

#[test]
fn libraries_with_thread_locals_and_constructors_are_counted() {
    let plugin = Built::new("plugin.c", &["-shared", "-fPIC"]);
    for index in 0..70 {
        fs::copy(plugin.path(), plugin.folder().join(format!("{index}.so"))).unwrap();
    }
    let program = Built::new(
        "heap.c",
        &["-Wl,--no-as-needed", plugin.path().to_str().unwrap()],
    );
    let recording = Recording::of(program.command("plugins").arg(plugin.folder()));
    let (live, allocations) = (
        recording.folded("live-bytes"),
        recording.folded("allocations"),
    );
    assert_eq!(live.under(&["plugin_opens"]), 0);
    // One is linked, 70 are loaded, and 10 of those are unloaded and loaded again.
    assert_eq!(allocations.under(&["plugin_opens"]), 81);
    assert_eq!(
        live.under(&["load_plugins", "use_thread_local", "plugin_leaks"]),
        140 * 11
    );
}

#[test]
fn a_library_that_takes_anothers_place_gets_its_own_names() {
    let plugins = ["aaaa", "bbbb"].map(|name| {
        Built::new(
            "plugin.c",
            &["-shared", "-fPIC", &format!("-Dplugin_leaks={name}")],
        )
    });
    let recording = Recording::of(
        Built::new("heap.c", &[])
            .command("replaced")
            .args(plugins.each_ref().map(Built::path)),
    );
    let live = recording.folded("live-blocks");
    assert_eq!(
        ["aaaa", "bbbb"].map(|name| live.under(&["replace_plugins", name])),
        [3000, 2000]
    );
}

#[test]
fn looking_up_malloc_may_allocate() {
    let shim = Built::new("dlsym.c", &["-shared", "-fPIC"]);
    let program = Built::new(
        "process.c",
        &["-Wl,--no-as-needed", shim.path().to_str().unwrap()],
    );
    let recording = Recording::of(&program.command("_exit"));
    assert!(
        recording.stdout.starts_with('!'),
        "the hook was not entered again"
    );
    assert_eq!(leaks(&recording), [1000, 2000, 0, 0]);
}

#[test]
fn an_allocator_that_only_passes_calls_on_adds_no_block() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/hosts/unmodified/allocator.c");
    let allocator = Built::new("allocator.c", &["-shared", "-fPIC"]);
    for place in [
        &["-xc", source][..],
        &["-Wl,--no-as-needed", allocator.path().to_str().unwrap()],
    ] {
        let recording = Recording::of(&Built::new("objects.cpp", place).command(""));
        let stocked = |metric| recording.folded(metric).under(&["shop::stock"]);
        assert_eq!([stocked("allocations"), stocked("live-bytes")], [10, 2144]);
    }
}

#[test]
fn a_rust_program_without_the_sdk_is_counted() {
    let allocations = Recording::of(&program("without-sdk")).folded("allocations");
    // The boxes, and the vector that holds them.
    assert_eq!(allocations.under(&["without_sdk::hold"]), 1001);
}

#[test]
fn the_shared_library_can_be_preloaded_by_hand() {
    let program = Built::new("process.c", &[]);
    let variables = [
        ("LD_PRELOAD", shared_library()),
        ("HEAPLINE_FOLLOW", "1".into()),
    ];
    let recording = Recording::dumped_by(program.command("family").envs(variables));
    assert_eq!(leaks(&recording), [1000, 2000, 0, 0]);
    assert_eq!(
        recording.stderr,
        "heapline: ignoring HEAPLINE_FOLLOW=\"1\": expected on or off\n"
    );
}

#[test]
fn the_cpu_is_sampled() {
    let samples = Recording::of(&Built::new("heap.c", &[]).command("spin")).folded("cpu-samples");
    assert!(samples.under(&["main", "spin"]) > 20, "{samples:?}");
}

#[test]
fn every_way_of_ending_gives_a_whole_recording() {
    let program = Built::new("process.c", &[]);
    for scenario in [
        "descriptors",
        "_exit",
        "quick_exit",
        "signal",
        "pthread_exit",
        "child_pthread_exit",
    ] {
        let recording = Recording::of(&program.command(scenario));
        assert_eq!(leaks(&recording), [1000, 2000, 0, 0], "{scenario}");
        assert_eq!(
            recording.stdout,
            if scenario == "pthread_exit" {
                "buffered\n"
            } else {
                ""
            }
        );
    }
}

#[test]
fn exec_ends_one_run_and_begins_another() {
    let program = Built::new("process.c", &[]);
    for function in ["execle", "execvpe", "fexecve", "execveat"] {
        let (stdout, recordings) = record_all(&[], program.command("exec").arg(function));
        assert_eq!(stdout, "a b c d e hello\n", "{function}");
        assert_eq!(
            recordings.iter().map(leaks).collect::<Vec<_>>(),
            [[1000, 2000, 0, 0], [1000, 0, 0, 0]]
        );
    }
}

#[test]
fn children_are_left_alone_unless_followed() {
    let program = Built::new("process.c", &[]);
    let (stdout, recordings) = record_all(&[], &program.command("family"));
    assert_eq!(stdout, "preload=\n");
    assert_eq!(
        recordings.iter().map(leaks).collect::<Vec<_>>(),
        [[1000, 2000, 0, 0]]
    );

    let (stdout, recordings) = record_all(&["--follow"], &program.command("family"));
    let mut found: Vec<_> = recordings.iter().map(leaks).collect();
    found[1..].sort();
    // The child before its exec, the shell, the grandchild, the child, and the child after its exec.
    let children = [
        [0, 0, 0, 0],
        [0, 0, 0, 0],
        [0, 0, 0, 40],
        [0, 0, 300, 0],
        [1000, 0, 0, 0],
    ];
    assert_eq!(
        (stdout.as_str(), found[0], &found[1..]),
        ("preload=set\n", [1000, 2000, 0, 0], &children[..])
    );
}

#[test]
fn a_daemon_is_left_alone_or_followed_past_its_parents_end() {
    let daemon = Built::new("process.c", &[]);
    assert_eq!(
        leaks(&Recording::of(&daemon.command("daemon"))),
        [1000, 0, 0, 0]
    );
    let (_, recordings) = record_all(&["--follow"], &daemon.command("daemon"));
    assert_eq!(
        recordings.iter().map(leaks).collect::<Vec<_>>(),
        [[1000, 0, 0, 0], [0, 0, 300, 0]]
    );
}

#[test]
fn launchers_give_way_to_the_program_that_they_start() {
    let program = Built::new("process.c", &[]);
    let (_, recordings) = record_all(
        &[],
        Command::new("env")
            .arg("-i")
            .arg(program.path())
            .arg("return"),
    );
    assert_eq!(
        recordings.iter().map(leaks).collect::<Vec<_>>(),
        [[1000, 0, 0, 0]]
    );
}

#[test]
fn a_program_that_links_the_sdk_is_counted_once() {
    let linked = host("known");
    let expected = Recording::dumped_by(&mut host("known")).heap("allocations");
    let mut through_shell = Command::new("sh");
    launching(through_shell.args(["-c", "\"$@\"; true", "sh"]), &linked);
    for (options, command) in [
        (&[][..], &linked),
        (&["--follow"], &linked),
        (&[], &through_shell),
    ] {
        let (_, recordings) = record_all(options, command);
        assert_eq!(
            recordings
                .iter()
                .map(|recording| recording.heap("allocations"))
                .collect::<Vec<_>>(),
            [expected]
        );
    }
}

#[test]
fn programs_that_cannot_be_preloaded_into_are_told_why() {
    let says = |program: &Built, reason: &str| {
        let recording = Recording::of_any_outcome(program.command("print").env("GREETING", "hi"));
        assert!(recording.stderr.contains(reason), "{}", recording.stderr);
        assert_eq!(
            (recording.stdout.as_str(), recording.exit_code),
            ("hi\n", Some(2))
        );
    };
    says(&Built::new("process.c", &["-static"]), "statically linked");
    let program = Built::new("process.c", &[]);
    if chown(program.path(), Some(65534), None).is_err() {
        return prerequisites::skip("only root can make a program that is setuid to another user");
    }
    fs::set_permissions(program.path(), fs::Permissions::from_mode(0o4755)).unwrap();
    says(&program, "setuid");
}

#[test]
fn the_hook_needs_little_of_a_threads_or_a_coroutines_stack() {
    let program = Built::new("delicate.c", &["-Wl,-z,now"]);
    let mut command = program.command("stack");
    let (printed, recordings) = record_all(&[], command.env("HEAPLINE_CPU_HZ", "0"));
    assert_eq!(recordings[0].folded("live-bytes").under(&["kept"]), 2 * 777);
    let used: usize = printed.trim().parse().unwrap();
    // Unoptimised frames are several times as large.
    let limit = if cfg!(debug_assertions) {
        9 << 10
    } else {
        3 << 9
    };
    assert!(used <= limit, "{used} bytes");
}

#[test]
fn a_handler_may_allocate_in_a_mapping_call_and_jump_out_of_it() {
    let recording = Recording::of(&Built::new("delicate.c", &[]).command("alarms"));
    assert_eq!(recording.folded("live-bytes").under(&["kept"]), 300 * 777);
}

#[test]
fn pools_beyond_the_limit_share_one() {
    let report = Recording::of(&Built::new("many_pools.c", &[]).command("")).report();
    let pools = report["pools"].as_array().unwrap();
    let bytes = |pool: &serde_json::Value| pool["live_bytes"].as_u64().unwrap();
    let rest = pools.iter().find(|pool| pool["name"] == "(too many pools)");
    assert_eq!(
        (pools.len(), pools.iter().map(bytes).sum(), rest.map(bytes)),
        (1023, 15_000, Some(4780))
    );
}

/// Taken for a library that can be unloaded, its code would be checked on every stack, at twice the cost.
#[test]
fn a_program_with_holes_between_its_segments_is_one_permanent_module() {
    let program = Built::new(
        "heap.c",
        &["-Wl,-z,separate-code,-z,max-page-size=0x200000"],
    );
    let library = shared_library();
    let dump = Recording::dumped_by(program.command("family").env("LD_PRELOAD", library));
    assert_eq!(dump.folded("live-bytes").under(&["main", "kept"]), 1023);
    let bytes = fs::read(dump.path()).unwrap();
    let records = messages_of(&bytes)
        .into_iter()
        .flat_map(|message| wire::unpack(message).unwrap().records);
    let modules = records.flat_map(|record| match record.kind {
        Some(Kind::Tables(tables)) => tables.modules,
        _ => Vec::new(),
    });
    let is_program = |module: &Module| program.path().as_os_str() == &*module.path;
    assert_eq!(modules.filter(is_program).count(), 1);
}
