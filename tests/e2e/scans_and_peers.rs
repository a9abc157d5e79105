//! The bytes that a scan at exit calls lost are those that Valgrind and LeakSanitizer do.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    process::{launching, output_of},
};
use std::process::Command;

const LEAK_SANITIZER: &str = "/usr/lib/x86_64-linux-gnu/liblsan.so.0";

/// Programs that nobody has prepared. The first three lose memory.
const COMMANDS: &[&[&str]] = &[
    &["sort", "/etc/passwd"],
    &["date"],
    &["tsort", "/dev/null"],
    &["as", "/dev/null", "-o", "/dev/null"],
    &["objdump", "-h", "/bin/true"],
    &[
        "sqlite3",
        ":memory:",
        "create table t as select value from generate_series(1, 1000)",
    ],
    &["perl", "-e", "my %h = map { $_ => [$_] } 1..1000"],
    &["git", "--version"],
    &["tar", "-cf", "/dev/null", "-C", "/etc", "passwd"],
    &["readelf", "-a", "/bin/true"],
    &["nm", "-D", "/bin/true"],
    &["c++filt", "_ZN4game4makeEi"],
    &["make", "--version"],
    &["bash", "-c", "for i in 1 2 3; do a[i]=$i; done"],
    &["sed", "s/root/x/", "/etc/passwd"],
    &["grep", "-E", "ro+t", "/etc/passwd"],
    &["find", "/etc", "-maxdepth", "1", "-name", "pass*"],
    &["ls", "-l", "/etc"],
    &["du", "-s", "/usr/include/linux"],
    &["diff", "/etc/passwd", "/etc/passwd"],
    &["xz", "-t", "--version"],
    &["zstd", "-c", "/etc/passwd"],
    &["openssl", "sha256", "/etc/passwd"],
    &["curl", "--version"],
];

fn command_of(words: &[&str]) -> Option<Command> {
    let mut command = Command::new(prerequisites::program(words[0])?);
    command
        .args(&words[1..])
        .env("LC_ALL", "C")
        .env("PERL_HASH_SEED", "1");
    Some(command)
}

fn by_heapline(command: &Command) -> Option<u64> {
    Some(
        Recording::of(command)
            .folded("unreachable-bytes")
            .under(&[]),
    )
}

fn number_after(text: &str, words: &str) -> u64 {
    let number = text
        .split_once(words)
        .and_then(|(_, rest)| rest.split_whitespace().next());
    number.map_or(0, |number| number.replace(',', "").parse().unwrap())
}

/// `None` if the program fails under the peer. The report goes to a file, since some programs close their standard error.
fn report_of(peer: impl FnOnce(&str) -> Command) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let mut peer = peer(folder.path().join("report").to_str().unwrap());
    peer.output().unwrap().status.success().then_some(())?;
    let files = std::fs::read_dir(folder.path()).unwrap();
    files
        .map(|file| std::fs::read_to_string(file.unwrap().path()).ok())
        .collect()
}

fn by_valgrind(command: &Command) -> Option<u64> {
    let report = report_of(|path| {
        let mut valgrind = Command::new("valgrind");
        let options = [
            "--undef-value-errors=no",
            "--run-libc-freeres=no",
            "--run-cxx-freeres=no",
            // Its heap is otherwise so low that a number, such as the loader's count of cycles, can point into a block.
            "--aspace-minaddr=0x200000000",
        ];
        launching(
            valgrind.args(options).arg(format!("--log-file={path}")),
            command,
        );
        valgrind
    })?;
    assert!(report.contains("HEAP SUMMARY"), "{report}");
    Some(number_after(&report, "definitely lost:") + number_after(&report, "indirectly lost:"))
}

fn by_leak_sanitizer(command: &Command) -> Option<u64> {
    let report = report_of(|path| {
        let mut env = Command::new("env");
        env.arg(format!("LD_PRELOAD={LEAK_SANITIZER}"));
        launching(
            env.arg(format!(
                "LSAN_OPTIONS=exitcode=0:symbolize=0:log_path={path}"
            )),
            command,
        );
        env
    })?;
    Some(number_after(&report, "SUMMARY: LeakSanitizer:"))
}

fn has_peers() -> bool {
    ["valgrind", LEAK_SANITIZER]
        .into_iter()
        .all(|peer| prerequisites::program(peer).is_some())
}

#[test]
fn the_peers_agree_on_planted_leaks_and_on_real_ones() {
    if !has_peers() {
        return;
    }
    let program = Built::new("lost.cpp", &["-Wl,-z,now"]);
    let planted = program.command("all");
    assert_eq!(by_heapline(&planted), by_leak_sanitizer(&planted));
    assert_eq!(by_heapline(&planted), by_valgrind(&planted));
    for command in COMMANDS[..3].iter().copied().filter_map(command_of) {
        let lost = by_leak_sanitizer(&command);
        assert!(lost > Some(0), "{command:?}");
        assert_eq!(by_heapline(&command), lost, "{command:?}");
    }
}

/// Any of the three may be misled by a stale pointer, but none may call more lost than is.
#[test]
#[ignore = "Valgrind takes a minute over all of these"]
fn the_peers_agree_on_each_of_many_programs() {
    assert!(has_peers());
    let program = Built::new("lost.cpp", &["-Wl,-z,now"]);
    let scenarios = output_of(&mut program.command("list them"));
    let planted = scenarios.lines().map(|scenario| program.command(scenario));
    let mut disagreements = Vec::new();
    for command in planted.chain(COMMANDS.iter().copied().filter_map(command_of)) {
        let [own, peers @ ..] =
            [by_heapline, by_valgrind, by_leak_sanitizer].map(|tool| tool(&command));
        println!(
            "{own:>8?} {:>8?} {:>8?}  {:?} {:?}",
            peers[0],
            peers[1],
            command.get_program(),
            command.get_args().next()
        );
        if !peers.contains(&own) {
            disagreements.push(command);
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}
