//! Scans find all that a program has lost, nothing else, and who holds the rest, and the program notices nothing.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording, Server, eventually,
    native::Built,
    platform::shared_library,
    process::{Running, heapline, host, output_of, release_host},
    programs,
};
use std::process::Command;

/// The programs lose what their functions `lose_…` leave. Returns the stacks of which not all was found.
#[track_caller]
pub(crate) fn overlooked(recording: &Recording) -> Vec<String> {
    let [live, unreachable] = ["live-bytes", "unreachable-bytes"].map(|it| recording.folded(it));
    // As Valgrind finds too, tcmalloc replaces an object of its own at the start.
    let is_lost =
        |stack: &String| stack.contains("lose_") || stack.contains("MallocExtension::Register");
    assert!(
        unreachable.under(&["lose_"]) > 0 && unreachable.0.keys().all(is_lost),
        "{unreachable:#?}"
    );
    let lost = live
        .0
        .into_iter()
        .filter(|(stack, _)| stack.contains("lose_"));
    let short = lost.filter(|(stack, bytes)| unreachable.0.get(stack) != Some(bytes));
    short.map(|(stack, _)| stack).collect()
}

fn holders(recording: &Recording, function: &str) -> String {
    output_of(
        heapline()
            .args(["report", "--holders", "--search", function])
            .arg(recording.path()),
    )
}

#[track_caller]
fn assert_held(recording: &Recording, function: &str, words: &[&str]) {
    let text = holders(recording, function);
    let mut rest = &*text;
    for word in words {
        rest = rest
            .split_once(word)
            .unwrap_or_else(|| panic!("no {word} in its place in\n{text}"))
            .1;
    }
}

#[test]
fn a_scan_at_exit_tells_the_lost_from_the_kept_with_any_allocator_and_names_the_holders() {
    let program = Built::new("lost.cpp", &["-Wl,-z,now"]);
    for library in [
        "libjemalloc.so.2",
        "libmimalloc.so.2",
        "libtcmalloc_minimal.so.4",
    ] {
        if prerequisites::program(format!("/usr/lib/x86_64-linux-gnu/{library}")).is_some() {
            // jemalloc leaves addresses in its thread-locals and the C library's frames, which hide a few blocks.
            let missed = overlooked(&Recording::of(
                program.command("everything").env("LD_PRELOAD", library),
            ));
            assert!(missed.len() <= 3, "{library}: {missed:#?}");
        }
    }
    let recording = Recording::of(&program.command("everything"));
    assert_eq!(overlooked(&recording), [""; 0]);
    assert_held(
        &recording,
        "keep_in_global",
        &["session_list", "1,000 blocks"],
    );
    assert_held(&recording, "keep_in_thread_local", &["thread_cache"]);
    assert_held(&recording, "keep_in_containers", &["store"]);
    assert_held(&recording, "keep_by_two", &["near_end", "other roots"]);
    assert_held(&recording, "keep_in_kernel", &["epoll"]);
    assert_held(
        &recording,
        "lose_pairs",
        &["cycle", "10 blocks from", "hold", "10 blocks from"],
    );
    assert_held(&recording, "lose_ring", &["cycle", "3 blocks"]);
    assert_held(
        &recording,
        "lose_list",
        &["nothing points to", "1,000 blocks"],
    );
}

#[test]
fn pointers_count_in_a_childs_older_blocks_in_slack_and_below_a_handlers_stack() {
    let program = Built::new("lost.cpp", &["-DSLACK"]);
    for library in ["", "libjemalloc.so.2"] {
        let (record, tree) = Recording::begin(
            &["--follow"],
            program.command("child").env("LD_PRELOAD", library),
        );
        assert!(record.finish().0.success());
        assert_eq!(
            tree.folded("live-bytes").under(&["keep_in_child", "chain"]),
            3 * 48
        );
        assert_eq!(tree.folded("unreachable-bytes").under(&[]), 0);
    }
    for scenario in ["slack", "handler"] {
        let recording = Recording::of(&program.command(scenario));
        assert!(recording.folded("live-bytes").under(&["keep_"]) > 48);
        assert_eq!(recording.folded("unreachable-bytes").under(&[]), 0);
    }
}

#[test]
fn rusts_maps_arcs_and_suspended_tasks_hold_their_blocks() {
    for program in [host("holders"), release_host("holders")] {
        let recording = Recording::of(&program);
        assert_eq!(overlooked(&recording), [""; 0]);
        assert_held(
            &recording,
            "decode_png",
            &["TEXTURES", "fill_textures", "100 blocks", "decode_png"],
        );
        assert_held(&recording, "fill_glyphs", &["GLYPHS"]);
        assert_held(
            &recording,
            "keep_behind_older",
            &["holders::holders", "main", "3 blocks"],
        );
        assert_held(&recording, "lose_cycle", &["cycle"]);
    }
}

#[test]
fn a_program_that_streams_by_itself_scans_itself() {
    let server = Server::start();
    let mut program = Running::spawn(host("holders").env("HEAPLINE_URL", server.url()));
    assert_eq!(program.read_line().unwrap(), "ready");
    for _ in 0..2 {
        assert_eq!(server.scan()["refusal"], "");
    }
    assert_eq!(overlooked(&server.save()), [""; 0]);
    assert!(program.finish().0.success());
}

/// `SCANS` sets how many.
fn assert_unshaken(server: &mut Server, mut tell: impl FnMut(&mut Server, &str) -> String) {
    let count = std::env::var("SCANS").map_or(4, |count| count.parse().unwrap());
    for lost in 1..=count {
        assert_eq!(tell(server, "lose"), "0 disturbances, 0 children");
        let scan = server.scan();
        assert_eq!(
            (&scan["refusal"], &scan["unreachable_bytes"]),
            (&"".into(), &(lost * 12345).into()),
            "{scan}"
        );
    }
    assert_eq!(tell(server, "nothing"), "0 disturbances, 0 children");
}

#[test]
fn a_busy_program_is_scanned_again_and_again_and_notices_nothing() {
    let program = Built::new("restless.c", &["-Wl,-z,now"]);
    let mut server = Server::running(&program.command(""));
    assert_unshaken(&mut server, |server, line| server.process.ask(line));
    server.process.ask("write");
    assert!(
        server.scan()["refusal"]
            .as_str()
            .unwrap()
            .contains("stuck in a write")
    );
    assert_eq!(server.process.ask("read"), "0 disturbances, 0 children");

    let mut server = Server::start();
    let mut command = program.command("");
    command.env("LD_PRELOAD", shared_library());
    let mut running = Running::spawn(command.env("HEAPLINE_URL", server.url()));
    assert_unshaken(&mut server, |_, line| running.ask(line));
}

#[test]
fn after_an_attach_older_blocks_hold_newer_ones_and_the_scan_says_what_it_cannot_know() {
    let program = Built::new("restless.c", &["-Wl,-z,now"]);
    let mut running = Running::spawn(&mut program.command(""));
    running.ask("nothing");
    let mut server = Server::attached(running.id());
    eventually("the hooks", || {
        (server.ask("")["run"]["live_bytes"].as_u64()? > 0).then_some(())
    });
    assert_unshaken(&mut server, |_, line| running.ask(line));
    assert!(
        server.scan()["caveat"]
            .as_str()
            .unwrap()
            .contains("whether those are lost is unknown")
    );
}

#[test]
fn a_sampled_heap_and_a_switch_refuse_the_scan() {
    for (variable, value, cause) in [
        ("HEAPLINE_HEAP", "sampled", "sampled"),
        ("HEAPLINE_EXIT_SCAN", "off", "scan"),
    ] {
        let recording = Recording::of(Command::new("true").env(variable, value));
        let report = heapline()
            .args(["report", "--metric", "unreachable-bytes"])
            .arg(recording.path())
            .output()
            .unwrap();
        assert!(
            !report.status.success() && String::from_utf8_lossy(&report.stderr).contains(cause),
            "{report:?}"
        );
    }
}

#[test]
fn python_loses_only_what_an_extension_forgets() {
    let Some(python) = prerequisites::program(programs::python(0).get_program()) else {
        return;
    };
    let script = "import ctypes, json, re\n\
        kept = [json.loads('{\"a\": [1.5, \"%d\"]}' % n) for n in range(2000)]\n\
        paused = (bytearray(5000) for _ in kept); next(paused)\n\
        def lose_buffers():\n  for _ in range(100): ctypes.CDLL(None).calloc(1, 100_000)\n\
        lose_buffers()";
    let unreachable =
        Recording::of(Command::new(python).args(["-c", script])).folded("unreachable-bytes");
    // This Python's heap lies at addresses so low that some numbers look like pointers into it.
    assert!(
        (50 * 100_000..=100 * 100_000).contains(&unreachable.under(&["lose_buffers"])),
        "{unreachable:#?}"
    );
    assert_eq!(
        unreachable.under(&[]),
        unreachable.under(&["lose_buffers"]),
        "{unreachable:#?}"
    );
}
