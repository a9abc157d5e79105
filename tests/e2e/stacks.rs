//! The unwinder, on ordinary stacks and on odd ones.

use heapline_tests::{
    Recording, native,
    process::{host, release_host},
    stream::Stream,
};
use std::{collections::BTreeSet, process::Command};

#[test]
fn the_tuned_unwinder_agrees_with_the_backtrace_crate_on_real_libraries() {
    for build in [host, release_host] as [fn(&str) -> Command; 2] {
        let [tuned, portable] = ["tuned", "portable"].map(|platform| {
            let dump = Recording::dumped_by(build("libraries").env("HEAPLINE_PLATFORM", platform));
            Stream::read(&dump.path()).allocations_by_callers()
        });
        assert!(tuned.len() > 1000 && tuned.keys().any(|(_, callers)| callers.len() > 40));
        assert!(
            tuned == portable,
            "{:x?}",
            tuned
                .iter()
                .zip(&portable)
                .find(|(ours, theirs)| ours != theirs)
        );
    }
}

#[test]
fn deep_recursion_is_cut_marked_and_still_counted() {
    for platform in ["tuned", "portable"] {
        let live = Recording::of(release_host("recursion").env("HEAPLINE_PLATFORM", platform))
            .folded("live-bytes");
        assert_eq!(live.under(&["too deep", "descend"]), 2100);
        assert_eq!(
            (
                live.under(&["main", "by_first_path"]),
                live.under(&["main", "by_second_path"])
            ),
            (1, 20)
        );
    }
}

#[test]
fn odd_stacks_are_right_or_marked() {
    let libraries = native::libraries();
    for mut program in [host("odd-stacks"), release_host("odd-stacks")] {
        let live = Recording::of(program.arg(libraries.path())).folded("live-bytes");
        assert_eq!(live.under(&["thread_start", "on_small_stack"]), 64);
        assert_eq!(live.under(&["in_coroutine"]), 500);
        assert_eq!(
            live.under(&["hosts::main", "raise_signal", "in_signal_handler"]),
            9
        );
        assert_eq!(
            live.under(&[
                "hosts::main",
                "alternate_callers",
                "shallow_caller",
                "stretch"
            ]),
            20_000
        );
        assert_eq!(
            live.under(&["hosts::main", "alternate_callers", "deep_caller", "stretch"]),
            10_000
        );
        assert_eq!(
            live.under(&["hosts::main", "through_realigned", "realigned", "leak_ten"]),
            1000
        );
        assert_eq!(live.under(&["unwind", "without_table", "leak_ten"]), 1000);
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_are_each_named() {
    let libraries = native::libraries();
    for platform in ["tuned", "portable"] {
        let recording = Recording::of(
            release_host("plugins")
                .arg(libraries.path())
                .env("HEAPLINE_PLATFORM", platform),
        );
        assert_eq!(
            recording.stdout.lines().collect::<BTreeSet<_>>().len(),
            1,
            "they were at different addresses"
        );
        let live = recording.folded("live-bytes");
        assert_eq!(
            ["plugin_aaaa", "plugin_bbbb"].map(|function| live.under(&[
                "hosts::main",
                "run_plugin",
                function
            ])),
            [2000, 3000]
        );
    }
}
