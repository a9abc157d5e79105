//! What must be the same on every platform. `tests/run --platform NAME` runs these on another one.
//!
//! The tests of `linked` need only the SDK there, those of `served` its `heapline` too, and those of `preloaded` a C
//! compiler as well.

mod windows;

use heapline_tests::{
    Folded, Recording,
    platform::Platform,
    process::{build_folder, heapline, launching, output_of},
    stream::Stream,
};
use serde_json::Value;
use std::{collections::BTreeMap, fs, path::Path, process::Command};

const FIGURES: [&str; 5] = [
    "allocations",
    "allocated_bytes",
    "peak_bytes",
    "live_bytes",
    "live_blocks",
];
const GROWN_BYTES: u64 = (2 << 16) - 16;
const RUST_FIGURES: [u64; 5] = [
    100 + 5000 + 13 + 6000 + 1,
    100_000 + 5000 * 48 + GROWN_BYTES + 6000 * 256 + (4 << 20),
    100_000 + 6000 * 256 + (4 << 20),
    100_000 + 2000 * 256,
    100 + 2000,
];

fn report(mut heapline: Command, file: &Path) -> Value {
    serde_json::from_str(&output_of(heapline.args(["report", "--json"]).arg(file))).unwrap()
}

fn figures(report: &Value) -> [u64; 5] {
    FIGURES.map(|figure| report["heap"][figure].as_u64().unwrap())
}

/// Bytes by the functions of `known` on their stacks, as this platform's `heapline` names them.
fn own_stacks(recording: &Recording, platform: &Platform) -> BTreeMap<Vec<String>, u64> {
    let mut export = heapline();
    export.args([
        "export",
        "--format",
        "folded",
        "--metric",
        "allocated-bytes",
        "--symbols",
    ]);
    // A build's folder has too many other files to search.
    let symbols = match platform.is("native") {
        true => recording.path().with_file_name(""),
        false => platform.folder.clone(),
    };
    let mut stacks = BTreeMap::new();
    for line in output_of(export.arg(symbols).arg(recording.path())).lines() {
        let (stack, bytes) = line.rsplit_once(' ').unwrap();
        let own = stack
            .split(';')
            .filter(|frame| frame.starts_with("known::") && !frame.contains("closure"));
        *stacks.entry(own.map(String::from).collect()).or_default() +=
            bytes.parse::<u64>().unwrap();
    }
    stacks
}

#[track_caller]
fn assert_known_heap(recording: &Recording, platform: &Platform) {
    let report = recording.report();
    assert_eq!(figures(&report), RUST_FIGURES, "{}", recording.stderr);
    let zone = &report["zones"][0];
    assert_eq!(
        (&report["frames"], &zone["name"], &zone["count"]),
        (&10.into(), &"update".into(), &10.into())
    );
    let stack =
        |functions: &str| Vec::from_iter(functions.split(' ').map(|name| format!("known::{name}")));
    let expected = [
        (
            "main heap::run heap::play heap::load_level heap::obtain",
            100_000,
        ),
        (
            "main heap::run heap::play heap::churn heap::obtain",
            5000 * 48,
        ),
        ("main heap::run heap::play heap::grow heap::obtain", 16),
        ("main heap::run heap::play heap::grow", GROWN_BYTES - 16),
        ("main heap::run heap::burst heap::obtain", 4 << 20),
        ("heap::work heap::obtain", 6000 * 256),
    ];
    let expected = BTreeMap::from(expected.map(|(functions, bytes)| (stack(functions), bytes)));
    assert_eq!(own_stacks(recording, platform), expected);
}

mod linked {
    use super::*;

    #[test]
    fn the_known_program_has_its_figures_and_its_stacks() {
        let platform = Platform::tested();
        assert_known_heap(
            &Recording::dumped_by(platform.program("known").arg("heap")),
            &platform,
        );
    }

    #[test]
    fn the_tuned_unwinder_agrees_with_the_platforms_own() {
        let platform = Platform::tested();
        let count: usize = std::env::var("STACKS").map_or(3000, |count| count.parse().unwrap());
        // A static program can load no library.
        let built = platform.build_c(&[]).filter(|_| !platform.is("musl"));
        let [ours, theirs] = ["tuned", "portable"].map(|unwinder| {
            let mut program = platform.program("known");
            program.args(["stacks", &count.to_string()]);
            program.args(built.iter().map(|folder| folder.path().join("plugin.so")));
            let dump = Recording::dumped_by(
                program
                    .env("HEAPLINE_PLATFORM", unwinder)
                    .env("HEAPLINE_STASH_BYTES", "1000000000"),
            );
            Stream::read(&dump.path()).allocations_by_callers()
        });
        assert_eq!((ours.len(), theirs.len()), (count, count));
        for (((root, callers), blocks), ((their_root, their_callers), _)) in
            ours.iter().zip(&theirs)
        {
            // The system's stops at musl, which has no tables.
            let compared = if platform.is("musl") {
                their_callers.len()
            } else {
                usize::MAX
            };
            assert!(
                callers.iter().take(compared).eq(their_callers),
                "{callers:x?} {their_callers:x?}"
            );
            assert!(callers.len() > 12 && callers.len() <= their_callers.len() + 2);
            assert_eq!((root, *blocks), (their_root, 1));
        }
    }
}

mod served {
    use super::*;

    /// Each platform leaves its recording for those that are tested later.
    #[test]
    fn a_recording_that_is_made_there_opens_here_and_those_of_others_open_there() {
        let platform = Platform::tested();
        let kept = build_folder()
            .with_file_name("platforms")
            .join("recordings");
        fs::create_dir_all(&kept).unwrap();
        for maker in [&Platform::native(), &platform] {
            let recording = Recording::made_by(
                maker.program("heapline"),
                Command::new(maker.path("known")).arg("heap"),
            );
            assert_known_heap(&recording, maker);
            fs::copy(
                recording.path(),
                kept.join(&maker.name).with_extension("heapline"),
            )
            .unwrap();
        }
        for file in fs::read_dir(kept)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let [here, there] =
                [heapline(), platform.program("heapline")].map(|heapline| report(heapline, &file));
            assert_eq!(figures(&there), RUST_FIGURES, "{}", file.display());
            for part in ["heap", "sites", "zones"] {
                assert!(
                    !here[part].is_null() && here[part] == there[part],
                    "{part} of {}",
                    file.display()
                );
            }
        }
    }
}

mod preloaded {
    use super::*;

    const C_FIGURES: [u64; 5] = [
        2 + 100 + 5000 + 13 + 4 + 1,
        777 + 333 + 100_000 + 5000 * 48 + GROWN_BYTES + 9600 + (4 << 20),
        777 + 333 + 100_000 + 9600 + (4 << 20),
        777 + 100_000 + 9600,
        1 + 100 + 4,
    ];

    fn record(scenario: &str, variables: &[(&str, &str)]) -> Recording {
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
        let mut export = heapline();
        export.args([
            "export",
            "--format",
            "folded",
            "--metric",
            "live-bytes",
            "--pool",
            "mmap",
        ]);
        let mapped = output_of(export.arg(recording.path()));
        let page = mapped
            .lines()
            .find(|line| line.contains("main;map"))
            .unwrap();
        assert_eq!(page.rsplit(' ').next(), recording.stdout.lines().next());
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
}
