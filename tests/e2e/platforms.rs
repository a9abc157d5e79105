//! What must be the same on every platform. `tests/run --platform NAME` runs these on another one.
//!
//! The tests of `linked` need only the SDK there, those of `served` its `heapline` too, and those of `preloaded` a C
//! compiler as well.

mod old_glibc;
mod preloaded;
mod windows;

use heapline_tests::{
    Folded, Recording,
    platform::Platform,
    process::{build_folder, heapline, launching, output_of},
    stream::Stream,
};
use serde_json::Value;
use std::{collections::BTreeMap, fs, path::Path, process::Command};
use tempfile::TempDir;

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

fn folded(recording: &Recording, metric: &str, symbols: &Path) -> Folded {
    recording.folded_with(metric, [Path::new("--symbols"), symbols])
}

/// Bytes by the functions of `known` on their stacks, as this platform's `heapline` names them.
fn own_stacks(recording: &Recording, platform: &Platform) -> BTreeMap<Vec<String>, u64> {
    // A build's folder has too many other files to search.
    let symbols = match platform.is("native") {
        true => recording.path().with_file_name(""),
        false => platform.folder.clone(),
    };
    let mut stacks = BTreeMap::new();
    for (stack, bytes) in folded(recording, "allocated-bytes", &symbols).0 {
        let own = stack
            .split(';')
            .filter(|frame| frame.starts_with("known::") && !frame.contains("closure"));
        *stacks.entry(own.map(String::from).collect()).or_default() += bytes;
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
