//! Unchanged Python scripts under `heapline record`, beside what Python itself says of them.
//!
//! `HEAPLINE_PYTHONS` lists further interpreters, as `PATH` does folders.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use crate::attach::{attach, leave, started};
use heapline_tests::{
    Recording,
    native::Built,
    process::{heapline, output_of},
};
use serde_json::Value;
use std::{collections::BTreeMap, env, fs, path::PathBuf, process::Command};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hosts/scripts");
const DEBIANS: &str = "/usr/bin/python3";

fn pythons() -> Vec<PathBuf> {
    let others = env::var_os("HEAPLINE_PYTHONS");
    let others = others.iter().flat_map(env::split_paths);
    prerequisites::program(DEBIANS)
        .into_iter()
        .chain(others)
        .collect()
}

fn script(python: impl Into<PathBuf>, options: &[&str], name: &str) -> Command {
    let mut command = Command::new(python.into());
    command
        .args(options)
        .args(["-S", "-B", &format!("{SCRIPTS}/{name}")]);
    println!("{command:?}");
    command
}

/// The `file:line` of a script's frame.
fn place(frame: &str) -> Option<&str> {
    let (_, place) = frame.strip_suffix(')')?.rsplit_once(" (")?;
    place.rsplit_once(':')?.1.parse::<u32>().ok().map(|_| place)
}

/// A metric by the innermost line of a script.
fn by_line(recording: &Recording, metric: &str) -> BTreeMap<String, u64> {
    let mut lines = BTreeMap::new();
    for (stack, value) in recording.folded(metric).0 {
        *lines
            .entry(
                stack
                    .rsplit(';')
                    .find_map(place)
                    .unwrap_or_default()
                    .to_owned(),
            )
            .or_default() += value;
    }
    lines
}

#[track_caller]
fn assert_stacks_are_pythons_own(recording: &Recording) {
    let stacks = recording.folded("live-bytes").0;
    assert_eq!(recording.stdout.lines().count(), 32);
    for note in recording.stdout.lines() {
        let [name, size, expected] = note.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{note}");
        };
        // Python's own small blocks may share the stack.
        let holds = |bytes: u64| {
            bytes
                .checked_sub(size.parse().unwrap())
                .is_some_and(|more| more < 1000)
        };
        let (stack, _) = stacks.iter().find(|&(_, &bytes)| holds(bytes)).expect(name);
        let found =
            Vec::from_iter(stack.split(';').filter(|frame| place(frame).is_some())).join(";");
        if name == "too deep" {
            assert!(
                stack.starts_with("[too deep]")
                    && found.len() > expected.len() / 5
                    && expected.ends_with(&found),
                "{stack}"
            );
            continue;
        }
        assert_eq!(found, expected, "{name}");
        assert!(!stack.starts_with('['), "{stack}");
        let frames = Vec::from_iter(stack.split(';'));
        let at = |name: &str| {
            frames
                .iter()
                .rposition(|frame| frame.starts_with(name))
                .expect(name)
        };
        assert!(at("take (") < at("ffi_call"), "{stack}");
        if name == "callback" {
            assert!(
                at("<module> (") < at("main (") && at("main (") + 1 < at("by_key ("),
                "{stack}"
            );
        }
    }
}

#[test]
fn stacks_have_the_functions_and_lines_that_python_reports_among_the_native_frames() {
    for python in pythons() {
        assert_stacks_are_pythons_own(&Recording::of(&script(python, &["-I"], "stacks.py")));
    }
}

/// The bytes of each line that holds much, by tracemalloc.
fn traced(python: &PathBuf) -> Vec<(String, u64)> {
    let text = output_of(&mut script(python, &["-X", "tracemalloc"], "holdings.py"));
    let lines = text.lines().map(|line| line.split_once('\t').unwrap());
    let lines = lines.map(|(place, bytes)| (place.to_owned(), bytes.parse().unwrap()));
    let large =
        Vec::from_iter(lines.filter(|(place, bytes)| *bytes > 200_000 && place.contains(".py:")));
    assert!(large.len() >= 5, "{large:?}");
    large
}

#[track_caller]
fn assert_holds(recording: &Recording, expected: &[(String, u64)]) {
    let lines = by_line(recording, "live-bytes");
    for (place, bytes) in expected {
        // Python keeps a few freed objects for reuse, and tracemalloc moves those to their new owners.
        let ours = lines.get(place).copied().unwrap_or(0);
        assert!(
            ours.abs_diff(*bytes) < 15_000,
            "{place}: {ours}, not {bytes}"
        );
    }
}

#[test]
fn each_line_holds_what_tracemalloc_says_and_the_users_function_is_blamed() {
    for python in pythons() {
        let recording = Recording::of(&script(&python, &["-I"], "holdings.py"));
        assert_holds(&recording, &traced(&python));
        let report = |options: &[&str]| {
            output_of(heapline().arg("report").arg(recording.path()).args(options))
        };
        let json = |options: &[&str]| {
            serde_json::from_str::<Value>(&report(&[&["--json"], options].concat())).unwrap()
        };
        let functions = json(&["--group", "function"]);
        assert_eq!(functions["blind_spots"], Value::Array(Vec::new()));
        let rows = functions["sites"]["rows"].as_array().unwrap();
        let colours = rows.iter().find(|row| row["label"] == "colours").unwrap();
        assert!(colours["figures"]["live_bytes"].as_u64().unwrap() > 600_000);
        let text = report(&["--metric", "live-bytes", "--limit", "20"]);
        assert!(
            text.contains("holdings.py:26, through colorsys.rgb_to_yiq"),
            "{text}"
        );
        let source = report(&["--source", "growing", "--source-root", SCRIPTS]);
        assert!(source.contains("rows.append(b"), "{source}");
        // The objects fill several arenas.
        let mapped = heapline()
            .args([
                "export",
                "--format",
                "folded",
                "--metric",
                "peak-bytes",
                "--pool",
                "mmap",
            ])
            .arg(recording.path())
            .output();
        let mapped = String::from_utf8(mapped.unwrap().stdout).unwrap();
        assert!(
            mapped
                .lines()
                .all(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap() < 1 << 20),
            "{mapped}"
        );
    }
}

#[test]
fn objects_are_seen_whichever_allocator_python_chooses_and_however_it_is_started() {
    for python in pythons() {
        let expected = traced(&python);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "PYTHONMALLOC=malloc exec \"$0\" -S -B \"$1\""])
            .arg(&python)
            .arg(format!("{SCRIPTS}/holdings.py"));
        assert_holds(&Recording::of(&shell), &expected);

        // This choice replaces our wrappers, so those of the child date from after its parent's start.
        let mut forking = script(&python, &["-X", "dev"], "holdings.py");
        let (running, parent) = Recording::begin(&["--follow"], forking.arg("fork"));
        assert!(running.finish().0.success());
        let mut files = fs::read_dir(parent.path().parent().unwrap())
            .unwrap()
            .map(|file| file.unwrap().path());
        let child = files.find(|file| *file != parent.path()).unwrap();
        assert_holds(&Recording::from_bytes(&fs::read(child).unwrap()), &expected);
    }
}

#[test]
fn a_python_that_is_loaded_late_is_found() {
    let ask =
        "import sysconfig; print('{LIBDIR}/{INSTSONAME}'.format(**sysconfig.get_config_vars()))";
    let Some(python) = prerequisites::program(DEBIANS) else {
        return;
    };
    let library = output_of(Command::new(&python).args(["-c", ask]));
    let Some(library) = prerequisites::program(library.trim()) else {
        return;
    };
    let embedder = Built::new("embedder.c", &[]);
    let embedded = |arguments: &[&str]| {
        Recording::of(
            Command::new(embedder.path())
                .arg(&library)
                .args([DEBIANS, "-I", "-S", "-B"])
                .args(arguments),
        )
    };
    let held = format!(
        "exec(compile(open(path := '{SCRIPTS}/holdings.py').read(), path, 'exec')); posix._exit(0)"
    );
    assert_holds(&embedded(&["-c", &held]), &traced(&python));
    let twice = by_line(
        &embedded(&["-c", "pass\nkept = list(map(float, range(1000, 6000)))"]),
        "allocations",
    );
    assert!(
        (19_800..20_200).contains(&twice["<string>:2"]),
        "{}",
        twice["<string>:2"]
    );
}

#[test]
fn a_python_that_is_attached_to_has_its_objects_and_lines_each_time() {
    const SERVICE: &str = "def serve():\n return [bytes(67) for _ in range(2000)]\n\
        kept = [serve()]; print('ready')\n\
        while input(): kept.append(serve()); print('done')";
    for python in pythons() {
        let mut program = started(Command::new(python).args(["-I", "-S", "-u", "-c", SERVICE]));
        for _ in 0..2 {
            let attached = attach(program.id());
            assert_eq!(program.ask("more"), "done");
            let held = leave(attached)
                .folded("live-bytes")
                .under(&["(<string>:4)", "serve (<string>:2)"]);
            // The objects take 100 bytes each, and their list 8 and a little more.
            assert!((216_000..220_000).contains(&held), "{held}");
            assert_eq!(program.ask("more"), "done");
        }
    }
}

#[test]
fn a_python_that_ends_while_attached_to_keeps_its_leak_and_one_with_a_hook_is_called_partial() {
    const LEAKER: &str =
        "print('ready'); input()\nkept = [bytes(67) for _ in range(2000)]\nprint('done')";
    for (options, causes) in [
        (&["-I"][..], &["late-start"][..]),
        (&["-X", "tracemalloc"], &["other-allocator", "late-start"]),
    ] {
        let mut python = Command::new(DEBIANS);
        let mut program = started(python.args(options).args(["-S", "-u", "-c", LEAKER]));
        let (command, recording) = attach(program.id());
        assert_eq!(program.ask("end"), "done");
        assert!(program.finish().0.success() && command.finish().0.success());
        let report = recording.report();
        let spots = report["blind_spots"].as_array().unwrap();
        assert!(
            spots.len() == causes.len()
                && spots
                    .iter()
                    .all(|spot| causes.iter().any(|&cause| spot["kind"] == cause)),
            "{spots:?}"
        );
        let held = recording.folded("live-bytes").under(&["(<string>:2)"]);
        assert!(
            (216_000..225_000).contains(&held) || causes.len() > 1,
            "{held}"
        );
    }
}

#[test]
fn the_cpp_librarys_reserve_is_no_leak_of_the_script_that_loads_it() {
    let script = "import ctypes\nctypes.CDLL('libstdc++.so.6')";
    let recording = Recording::of(Command::new(DEBIANS).args(["-I", "-S", "-c", script]));
    let text = output_of(heapline().arg("report").arg(recording.path()));
    assert!(
        text.contains("71.0 KiB for throwing when memory runs out"),
        "{text}"
    );
}

#[test]
fn threads_that_allocate_without_the_lock_outlast_pythons_end() {
    const DAEMONS: &str = "import _thread, time, zlib; done = set()\n\
        def work():\n while True: done.add(zlib.compress(b'x'))\n\
        for _ in range(4): _thread.start_new_thread(work, ())\n\
        while not done: time.sleep(0.001)";
    for python in pythons() {
        let recording = Recording::of(Command::new(python).args(["-I", "-S", "-c", DAEMONS]));
        assert!(
            recording
                .folded("allocations")
                .under(&["work (<string>:3)", "deflateInit"])
                > 0
        );
    }
}

#[test]
fn a_python_that_cannot_be_read_has_native_stacks_and_the_run_says_so() {
    for (version, mark, reason) in [
        (
            "3.99.0",
            "nothing",
            "Python 3.99, a version that it does not know",
        ),
        (
            "3.13.1",
            "_Py_DecRefShared",
            "Python 3.13, a free-threaded build",
        ),
        (
            "3.12.0",
            "_Py_NegativeRefcount",
            "Python 3.12, a debug build",
        ),
    ] {
        let flags = [
            &format!("-DVERSION=\"{version} (main)\""),
            &format!("-DMARK={mark}"),
            "-rdynamic",
        ];
        let recording = Recording::of(&Built::new("future_python.c", &flags).command(""));
        assert_eq!(
            recording
                .folded("live-bytes")
                .under(&["main", "make_object"]),
            123_456
        );
        let warnings = recording.report()["warnings"].to_string();
        assert!(
            warnings.contains("native frames only") && warnings.contains(reason),
            "{warnings}"
        );
    }
}

#[test]
fn samples_have_pythons_lines_and_no_call_that_never_happened() {
    for python in pythons() {
        let recording = Recording::of(
            script(python, &["-I"], "busy.py")
                .envs([("HEAPLINE_CPU_HZ", "1000"), ("HEAPLINE_HEAP", "off")]),
        );
        let seconds = Vec::from_iter(
            recording
                .stdout
                .split_whitespace()
                .map(|word| word.parse::<f64>().unwrap()),
        );
        let samples = recording.folded("cpu-samples");
        let [count, pack] =
            ["count (", "pack ("].map(|name| samples.under(&["<lambda> (", "work (", name]) as f64);
        println!("{count} and {pack} samples for {seconds:?}");
        assert!(count + pack > 100.0, "{samples:?}");
        let share = seconds[0] / (seconds[0] + seconds[1]);
        assert!(
            (count / (count + pack) - share).abs() < 0.15,
            "{count} and {pack} for {seconds:?}"
        );
        assert!(samples.under(&["busy.py:14)"]) as f64 > 0.9 * count);
        assert!(samples.under(&["busy.py:18)", "deflate"]) > 0);
        assert_eq!(samples.under(&["count (", "deflate"]), 0);
    }
}

/// `HEAPLINE_MEMRAY` names an interpreter that has memray.
#[test]
fn each_line_holds_what_memray_says() {
    const BY_LINE: &str = "import collections, memray, sys\n\
        lines = collections.Counter()\n\
        for record in memray.FileReader(sys.argv[1]).get_leaked_allocation_records():\n \
         for _, file, line in record.stack_trace()[:1]: lines[f'{file}:{line}'] += record.size * (record.allocator != memray.AllocatorType.MMAP)\n\
        for place, size in lines.items(): print(place, size, sep='\\t')";
    let Some(python) = env::var_os("HEAPLINE_MEMRAY") else {
        return;
    };
    let folder = tempfile::TempDir::new().unwrap();
    let (file, holdings) = (
        folder.path().join("run.bin"),
        format!("{SCRIPTS}/holdings.py"),
    );
    output_of(
        Command::new(&python)
            .args([
                "-m",
                "memray",
                "run",
                "--native",
                "--trace-python-allocators",
                "-o",
            ])
            .arg(&file)
            .arg(&holdings),
    );
    let text = output_of(Command::new(&python).args(["-c", BY_LINE]).arg(file));
    let lines = text.lines().map(|line| line.split_once('\t').unwrap());
    let lines = lines.map(|(place, bytes)| (place.to_owned(), bytes.parse().unwrap()));
    let large =
        Vec::from_iter(lines.filter(|(place, bytes)| *bytes > 200_000 && place.contains(".py:")));
    let recording = Recording::of(Command::new(&python).arg(holdings));
    let ours = by_line(&recording, "live-bytes");
    large
        .iter()
        .for_each(|(place, bytes)| println!("{place}: {:?}, memray {bytes}", ours.get(place)));
    assert!(large.len() >= 5, "{text}");
    assert_holds(&recording, &large);
}
