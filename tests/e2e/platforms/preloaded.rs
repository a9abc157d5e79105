//! C programs under the `heapline` of a Linux.

use super::*;

const C_FIGURES: [u64; 5] = [
    2 + 100 + 5000 + 13 + 4 + 1,
    777 + 333 + 100_000 + 5000 * 48 + GROWN_BYTES + 9600 + (4 << 20),
    777 + 333 + 100_000 + 9600 + (4 << 20),
    777 + 100_000 + 9600,
    1 + 100 + 4,
];

pub(super) fn record(scenario: &str, variables: &[(&str, &str)]) -> Recording {
    let platform = Platform::tested();
    let folder = platform.build_c(&[]).unwrap();
    let plugin = folder.path().join("plugin.so");
    for index in 0..40 {
        fs::copy(&plugin, plugin.with_added_extension(index.to_string())).unwrap();
    }
    let mut program = Command::new(folder.path().join("known-c"));
    program
        .arg(scenario)
        .arg(plugin)
        .envs(variables.iter().copied());
    Recording::made_by(platform.program("heapline"), &program)
}

#[track_caller]
fn assert_whole(stacks: &Folded) {
    let is_cut = |stack: &&String| stack.contains("unwind");
    assert_eq!(stacks.0.keys().find(is_cut), None);
}

#[test]
fn a_c_program_has_its_figures_from_the_first_constructor_to_the_last_destructor() {
    let recording = record("heap", &[]);
    let (report, bytes) = (recording.report(), recording.folded("allocated-bytes"));
    assert_eq!(
        (figures(&report), &report["complete"]),
        (C_FIGURES, &true.into()),
        "{bytes:?}"
    );
    assert_eq!(
        ["load_level", "churn", "grow", "align", "burst"]
            .map(|function| bytes.under(&["main", function])),
        [100_000, 5000 * 48, GROWN_BYTES, 9600, 4 << 20]
    );
    assert_eq!(bytes.under(&["construct"]), 777 + 333);
    assert_eq!(report["command"][1], "heap");
}

#[test]
fn so_has_one_with_an_allocator_of_its_own() {
    let platform = Platform::tested();
    let folder = platform.build_c(&["allocator.c"]).unwrap();
    let mut program = Command::new(folder.path().join("known-c"));
    let recording = Recording::made_by(platform.program("heapline"), program.arg("heap"));
    assert_eq!(
        figures(&recording.report()),
        C_FIGURES,
        "{}",
        recording.stderr
    );
}

#[test]
fn stacks_go_on_through_the_c_library_a_signal_and_libraries_that_come_and_go() {
    let recording = record("callbacks", &[]);
    let mut live = recording.folded("live-bytes");
    for (functions, bytes) in [
        (&["main", "duplicate"][..], 12),
        (&["main", "format"], 8),
        (&["main", "sort", "compare"], 31),
        (&["main", "interrupt", "handle"], 41),
        (&["in_thread", "once"], 51),
        (&["at_the_end"], 61),
        (&["main", "call_library", "large", "from_library"], 85 * 81),
        (&["main", "call_library", "from_library"], 340 * 81),
    ] {
        assert_eq!(live.under(functions), bytes, "{functions:?} in {live:#?}");
    }
    // musl's `exit` has no table, and its code shows no way back.
    assert_eq!(
        live.under(&["_start", "at_the_end"]) + live.under(&["unwind", "at_the_end"]),
        61
    );
    live.0
        .retain(|stack, _| stack.contains("main") || stack.contains("in_thread"));
    assert_whole(&live);
    let mapped = recording.folded_with("live-bytes", ["--pool", "mmap"]);
    let page = mapped.under(&["main", "map"]);
    assert_eq!(page.to_string(), recording.stdout.trim());
}

#[test]
fn a_forked_child_and_the_program_after_an_exec_have_runs_of_their_own() {
    let platform = Platform::tested();
    let (folder, mut record) = (platform.build_c(&[]).unwrap(), platform.program("heapline"));
    let runs = folder.path().join("runs");
    fs::create_dir(&runs).unwrap();
    record
        .args(["record", "--follow", "-o"])
        .arg(runs.join("run.heapline"))
        .arg("--");
    output_of(launching(
        &mut record,
        Command::new(folder.path().join("known-c")).arg("family"),
    ));
    let all = fs::read_dir(runs)
        .unwrap()
        .map(|file| figures(&report(heapline(), &file.unwrap().path())));
    let all = Vec::from_iter(all);
    assert!(
        all.contains(&C_FIGURES) && all.contains(&[1, 71, 71, 71, 1]),
        "{all:?}"
    );
}

/// An emulator has no perf events, and there a timer takes the samples.
#[test]
fn samples_and_waits_have_whole_stacks() {
    let recording = record("spin", &[("HEAPLINE_CPU_HZ", "200")]);
    let waits = output_of(
        heapline()
            .args(["report", "--json", "--waits"])
            .arg(recording.path()),
    );
    let waits: Value = serde_json::from_str(&waits).unwrap();
    let mut rows = waits["waits"]["rows"].as_array().unwrap().iter();
    let lock = rows
        .find(|row| row["kind"] == "lock")
        .expect("a wait for the lock");
    let has = |part: &str, function| lock[part].to_string().contains(function);
    assert!(
        has("place", "look_up_asset") && has("enders", "save_game"),
        "{lock:#}"
    );
    let samples = recording.folded("cpu-samples");
    let spinning = samples.under(&["main", "spin"]);
    assert!(
        spinning > 50 && spinning * 10 >= samples.under(&["spin"]) * 9,
        "{samples:#?}"
    );
}

#[test]
fn no_library_that_another_thread_unloads_harms_the_program_or_its_stacks() {
    let platform = Platform::tested();
    let folder = platform.build_c(&[]).unwrap();
    let path = |name| folder.path().join(name);
    let broken = "-shared -Dmalloc=lacking -o broken.so";
    platform.compile(&folder, &["library.c"], broken);
    let flags = "-o reloading -fno-builtin -fno-omit-frame-pointer -pthread -ldl";
    platform.compile(&folder, &["reloading.c"], flags);
    let mut program = Command::new(path("reloading"));
    program.args(["plugin.so", "broken.so"].map(path));
    for copy in ["one.so", "other.so"].map(path) {
        fs::copy(path("plugin.so"), &copy).unwrap();
        program.arg(copy);
    }
    let recording = Recording::made_by(platform.program("heapline"), &program);
    let calls: u64 = recording.stdout.trim().parse().unwrap();
    let bytes = recording.folded("allocated-bytes");
    assert_eq!(
        [&["main", "large", "from_library"][..], &["from_no_file"]].map(|it| bytes.under(it)),
        [8 * calls, 9 * calls],
        "{bytes:#?}"
    );
}
