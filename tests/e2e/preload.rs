//! Programs that do not link the SDK, under `heapline record`.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    process::{heapline, host, output_of},
    programs::{self, Heaptrack},
};
use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

const PAGE: u64 = 4096;

/// A program of `hosts/unmodified`, built.
pub struct Built(TempDir);

impl Built {
    pub fn new(source: &str, flags: &[&str]) -> Self {
        let built = Self(TempDir::new().unwrap());
        let mut build = Command::new(if source.ends_with(".cpp") { "c++" } else { "cc" });
        build.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("hosts/unmodified").join(source));
        output_of(
            build
                .args(["-g", "-O0", "-fno-builtin", "-pthread", "-w"])
                .args(flags)
                .arg("-o")
                .arg(built.path()),
        );
        built
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    pub fn command(&self, scenario: &str) -> Command {
        let mut command = Command::new(self.path());
        command.arg(scenario);
        command
    }
}

/// What `record` printed to standard output, and its recordings, the named one first.
fn record_all(options: &[&str], command: &Command) -> (String, Vec<Recording>) {
    let folder = TempDir::new().unwrap();
    let output = folder.path().join("run.heapline");
    let mut record = heapline();
    record.arg("record").args(options).arg("-o").arg(&output).arg("--");
    let stdout = output_of(record.arg(command.get_program()).args(command.get_args()));
    let mut files: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort_by_key(|file| *file != output);
    assert_eq!(files[0], output);
    (stdout, files.iter().map(|file| Recording::from_bytes(&fs::read(file).unwrap())).collect())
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
        let (live, allocations) = (recording.folded("live-bytes"), recording.folded("allocations"));
        let functions = ["kept", "refused", "freed"];
        assert_eq!(functions.map(|function| live.under(&["main", function])), [1023, 1000, 0]);
        assert_eq!(functions.map(|function| allocations.under(&["main", function])), [12, 1, 20_001]);
        let report = recording.report();
        assert_eq!(
            (&report["heap"]["allocations"], &report["warnings"]),
            (&20_014.into(), &serde_json::json!([]))
        );
    }
}

#[test]
fn new_and_delete_are_counted_and_exceptions_leave_stacks_right() {
    let live = Recording::of(&Built::new("objects.cpp", &[]).command("")).folded("live-bytes");
    assert_eq!(live.under(&["main", "shop::stock<double>"]), 12 * 8);
    assert_eq!(live.under(&["main", "shop::stock<shop::Wide>"]), 4 * 512);
    assert_eq!((live.under(&["shop::fail"]), live.under(&["_start", "main", "shop::reopen"])), (0, 777));
}

#[test]
fn longjmp_leaves_stacks_right() {
    let recording = Recording::of(&Built::new("heap.c", &[]).command("jumps"));
    let allocations = recording.folded("allocations");
    assert_eq!((allocations.0.len(), allocations.under(&["main", "jumps", "descend"])), (7, 6000));
    let leak: Vec<_> = recording.folded("live-bytes").0.into_iter().collect();
    assert!(matches!(&leak[..], [(stack, 777)] if stack.contains(";main;jumps;after_jumps")), "{leak:?}");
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
    assert_eq!(["holed", "patched", "grown", "main"].map(live), [80, 3, 40, 123].map(|pages| pages * PAGE));
    assert!(recording.heap("peak_bytes") < PAGE);
}

#[test]
fn libraries_with_thread_locals_and_constructors_are_counted() {
    let plugin = Built::new("plugin.c", &["-shared", "-fPIC"]);
    for index in 0..70 {
        fs::copy(plugin.path(), plugin.0.path().join(format!("{index}.so"))).unwrap();
    }
    let program = Built::new("heap.c", &["-Wl,--no-as-needed", plugin.path().to_str().unwrap()]);
    let recording = Recording::of(program.command("plugins").arg(plugin.0.path()));
    let (live, allocations) = (recording.folded("live-bytes"), recording.folded("allocations"));
    assert_eq!(live.under(&["plugin_opens"]), 0);
    // One is linked, 70 are loaded, and 10 of those are unloaded and loaded again.
    assert_eq!(allocations.under(&["plugin_opens"]), 81);
    assert_eq!(live.under(&["load_plugins", "use_thread_local", "plugin_leaks"]), 140 * 11);
}

#[test]
fn the_cpu_is_sampled() {
    let samples = Recording::of(&Built::new("heap.c", &[]).command("spin")).folded("cpu-samples");
    assert!(samples.under(&["main", "spin"]) > 20, "{samples:?}");
}

#[test]
fn every_way_of_ending_gives_a_whole_recording() {
    let program = Built::new("process.c", &[]);
    for scenario in ["descriptors", "_exit", "quick_exit", "signal", "pthread_exit"] {
        let recording = Recording::of(&program.command(scenario));
        assert_eq!(leaks(&recording), [1000, 2000, 0, 0], "{scenario}");
        assert_eq!(recording.stdout, if scenario == "pthread_exit" { "buffered\n" } else { "" });
    }
}

#[test]
fn exec_ends_one_run_and_begins_another() {
    let (stdout, recordings) = record_all(&[], &Built::new("process.c", &[]).command("exec"));
    assert_eq!(stdout, "a b c d e hello\n");
    assert_eq!(recordings.iter().map(leaks).collect::<Vec<_>>(), [[1000, 2000, 0, 0], [1000, 0, 0, 0]]);
}

#[test]
fn children_are_left_alone_unless_followed() {
    let program = Built::new("process.c", &[]);
    let (stdout, recordings) = record_all(&[], &program.command("family"));
    assert_eq!(stdout, "preload=\n");
    assert_eq!(recordings.iter().map(leaks).collect::<Vec<_>>(), [[1000, 2000, 0, 0]]);

    let (stdout, recordings) = record_all(&["--follow"], &program.command("family"));
    let mut found: Vec<_> = recordings.iter().map(leaks).collect();
    found[1..].sort();
    // The child before its exec, the shell, the grandchild, the child, and the child after its exec.
    let children = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 40], [0, 0, 300, 0], [1000, 0, 0, 0]];
    assert_eq!(
        (stdout.as_str(), found[0], &found[1..]),
        ("preload=set\n", [1000, 2000, 0, 0], &children[..])
    );
}

#[test]
fn a_daemon_is_followed_past_its_parents_end() {
    let (_, recordings) = record_all(&["--follow"], &Built::new("process.c", &[]).command("daemon"));
    assert_eq!(recordings.iter().map(leaks).collect::<Vec<_>>(), [[1000, 0, 0, 0], [0, 0, 300, 0]]);
}

#[test]
fn launchers_give_way_to_the_program_that_they_start() {
    let program = Built::new("process.c", &[]);
    let (_, recordings) = record_all(&[], Command::new("env").arg("-i").arg(program.path()).arg("return"));
    assert_eq!(recordings.iter().map(leaks).collect::<Vec<_>>(), [[1000, 0, 0, 0]]);
}

#[test]
fn a_program_that_links_the_sdk_is_counted_once() {
    let linked = host("known");
    let expected = Recording::dumped_by(&mut host("known")).heap("allocations");
    let mut through_shell = Command::new("sh");
    through_shell.args(["-c", "\"$@\"; true", "sh"]).arg(linked.get_program()).args(linked.get_args());
    for (options, command) in [(&[][..], &linked), (&["--follow"], &linked), (&[], &through_shell)] {
        let (_, recordings) = record_all(options, command);
        assert_eq!(
            recordings.iter().map(|recording| recording.heap("allocations")).collect::<Vec<_>>(),
            [expected]
        );
    }
}

#[test]
fn programs_that_cannot_be_preloaded_into_are_told_why() {
    let says = |program: &Built, reason: &str| {
        let recording = Recording::of_any_outcome(program.command("print").env("GREETING", "hi"));
        assert!(recording.stderr.contains(reason), "{}", recording.stderr);
        assert_eq!((recording.stdout.as_str(), recording.exit_code), ("hi\n", Some(2)));
    };
    says(&Built::new("process.c", &["-static"]), "statically linked");
    let program = Built::new("process.c", &[]);
    if chown(program.path(), Some(65534), None).is_err() {
        return eprintln!("skipped: only root can make a program that is setuid to another user");
    }
    fs::set_permissions(program.path(), fs::Permissions::from_mode(0o4755)).unwrap();
    says(&program, "setuid");
}

/// Runs it plainly, under `record` and under heaptrack.
fn agrees_with_heaptrack(mut command: Command) {
    let Ok(usual) = command.output() else { return eprintln!("skipped: {command:?} is not installed") };
    let recording = Recording::of(&command);
    assert!(!recording.stdout.is_empty() && recording.stdout.as_bytes() == usual.stdout);
    let Some(theirs) = Heaptrack::of(&command) else {
        return eprintln!("skipped: heaptrack is not installed");
    };
    let heap = &recording.report()["heap"];
    for (figure, theirs) in
        [("allocations", theirs.total("allocations")), ("peak_bytes", theirs.total("peak"))]
    {
        let ours = heap[figure].as_u64().unwrap();
        println!("{}: {figure} {ours}, heaptrack {theirs}", command.get_program().display());
        assert!(ours.abs_diff(theirs) * 100 <= theirs);
    }
}

#[test]
fn sqlite_agrees_with_heaptrack() {
    agrees_with_heaptrack(programs::sqlite(10_000));
}

#[test]
fn python_agrees_with_heaptrack() {
    agrees_with_heaptrack(programs::python(3000));
}

#[test]
fn git_agrees_with_heaptrack() {
    let folder = TempDir::new().unwrap();
    let lines =
        |step: usize| (0..20_000).step_by(step).map(|line| format!("line {line}\n")).collect::<String>();
    fs::write(folder.path().join("a"), lines(2)).unwrap();
    let git = |arguments: &[&str]| {
        let mut git = Command::new("/usr/bin/git");
        git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")])
            .arg("-C")
            .arg(folder.path());
        git.args(arguments);
        git
    };
    if git(&["init"]).output().is_ok() {
        output_of(&mut git(&["add", "a"]));
        fs::write(folder.path().join("a"), lines(3)).unwrap();
    }
    agrees_with_heaptrack(git(&["diff", "--patience"]));
}

#[test]
fn the_cpp_compiler_agrees_with_heaptrack() {
    let mut compiler = Command::new(output_of(Command::new("c++").arg("-print-prog-name=cc1plus")).trim());
    let folder = TempDir::new().unwrap();
    let source = folder.path().join("sum.cpp");
    let text = "template <int N> int sum(int x) { if constexpr (N) return sum<N - 1>(x) + x; return 0; }
        int total(int x) { return sum<20>(x); }";
    // GCC's peak varies by 32 KiB page tables with where its mappings land, so give it a file that dwarfs those.
    fs::write(&source, format!("{text}\n// {}", "x".repeat(12 << 20))).unwrap();
    compiler.args(["-quiet", "-nostdinc", "-o", "-"]).arg(source);
    agrees_with_heaptrack(compiler);
}
