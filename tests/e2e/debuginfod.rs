//! Names from a real debuginfod, and from servers that are slow or wrong.

use heapline_tests::{
    Recording, Server, eventually,
    native::Built,
    platform::shared_library,
    process::{Running, heapline, output_of},
};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};
use tempfile::TempDir;

/// A program with no names, and a folder with its debug file.
struct Stripped(Built, TempDir);

impl Stripped {
    fn new(flags: &[&str]) -> Self {
        let this = Self(Built::new("stripped.c", flags), TempDir::new().unwrap());
        output_of(
            Command::new("objcopy")
                .arg("--only-keep-debug")
                .args([this.0.path(), this.debug_file()]),
        );
        output_of(Command::new("strip").arg(this.0.path()));
        this
    }

    fn debug_file(&self) -> PathBuf {
        self.1.path().join("program.debug")
    }
}

fn asking(url: &str, cache: &Path) -> Command {
    let mut command = heapline();
    command
        .env("DEBUGINFOD_URLS", url)
        .env("XDG_CACHE_HOME", cache)
        .env("NO_PROXY", "*");
    command
}

fn has_names(mut heapline: Command, recording: &Recording) -> bool {
    heapline.args(["export", "--format", "folded", "--metric", "live-bytes"]);
    let stacks = output_of(heapline.arg(recording.path()));
    assert!(stacks.contains(" 4321"), "{stacks}");
    stacks.contains("main;load_level 4321")
}

/// Answers every request with this file, once the sender has been dropped.
fn serving(file: Vec<u8>) -> (String, mpsc::Sender<()>) {
    let (listener, (gate, opened)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let _ = opened.recv();
        for mut client in listener.incoming().flatten() {
            let request = BufReader::new(&client).lines().map_while(Result::ok);
            request.take_while(|line| !line.is_empty()).for_each(drop);
            let head = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                file.len()
            );
            drop(client.write_all(&[head.as_bytes(), &file].concat()));
        }
    });
    (url, gate)
}

/// Returns once it has found this many debug files in the folder, with its address.
fn real_server(folder: &Path, files: usize) -> (Running, String) {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let mut debuginfod = Command::new("debuginfod");
    debuginfod
        .args(["-F", "-d", ":memory:", "-p", &port.to_string()])
        .arg(folder);
    let server = Running::spawn(debuginfod.stderr(Stdio::null()));
    let url = format!("http://127.0.0.1:{port}");
    eventually("the server's scan", || {
        let metrics = ureq::get(format!("{url}/metrics"))
            .call()
            .ok()?
            .body_mut()
            .read_to_string()
            .ok()?;
        metrics
            .contains(&format!(
                "found_debuginfo_total{{source=\"files\"}} {files}"
            ))
            .then_some(())
    });
    (server, url)
}

#[test]
fn names_that_dwz_has_moved_to_a_shared_file_are_fetched_too() {
    if prerequisites::program("debuginfod")
        .and(prerequisites::program("dwz"))
        .is_none()
    {
        return;
    }
    // Only the debug info knows of a function that is inlined.
    let [program, sibling] =
        ["sha1", "md5"].map(|kind| Stripped::new(&["-O1", &format!("-Wl,--build-id={kind}")]));
    let mut dwz = Command::new("dwz");
    dwz.args(["-M", "/nowhere/shared.debug", "-m"]);
    dwz.arg(program.1.path().join("shared.debug"));
    output_of(dwz.args([program.debug_file(), sibling.debug_file()]));
    let rest = fs::read(program.debug_file()).unwrap();
    assert!(!rest.windows(10).any(|text| text == b"load_level"));

    let (_server, url) = real_server(program.1.path(), 2);
    let (recording, cache) = (
        Recording::of(&program.0.command("")),
        TempDir::new().unwrap(),
    );
    assert!(has_names(asking(&url, cache.path()), &recording));
}

#[test]
fn a_real_debuginfod_names_a_stripped_program_and_the_file_is_kept() {
    if prerequisites::program("debuginfod").is_none() {
        return;
    }
    let (program, cache) = (Stripped::new(&[]), TempDir::new().unwrap());
    let (server, url) = real_server(program.1.path(), 1);
    let recording = Recording::of(&program.0.command(""));
    assert!(!has_names(heapline(), &recording));
    assert!(has_names(
        asking(&format!("{url}/nothing {url}/"), cache.path()),
        &recording
    ));
    drop(server);
    let recording = Recording::made_by(asking(&url, cache.path()), &program.0.command(""));
    assert!(has_names(heapline(), &recording));
}

#[test]
fn the_file_of_another_build_is_not_used() {
    let (program, other, cache) = (
        Stripped::new(&[]),
        Stripped::new(&["-Wl,--build-id=md5"]),
        TempDir::new().unwrap(),
    );
    let (url, _) = serving(fs::read(other.debug_file()).unwrap());
    let recording = Recording::of(&program.0.command(""));
    assert!(!has_names(asking(&url, cache.path()), &recording));
    assert_eq!(
        fs::read_dir(cache.path().join("heapline/debuginfod"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_silent_server_holds_up_no_run_and_its_late_answer_is_used() {
    let (program, cache) = (Stripped::new(&[]), TempDir::new().unwrap());
    let (url, gate) = serving(fs::read(program.debug_file()).unwrap());
    let recording = Recording::made_by(asking(&url, cache.path()), &program.0.command(""));
    assert!(
        recording.report()["warnings"]
            .to_string()
            .contains("in time")
    );
    let server = Server::start_with(asking(&url, cache.path()));
    let library = shared_library();
    output_of(
        program
            .0
            .command("")
            .env("LD_PRELOAD", library)
            .env("HEAPLINE_URL", server.url()),
    );
    eventually("the server to stop waiting", || {
        server.ask("").to_string().contains("in time").then_some(())
    });
    assert!(!server.ask("/sites").to_string().contains("load_level"));
    drop(gate);
    eventually("the names", || {
        server
            .ask("/sites")
            .to_string()
            .contains("load_level")
            .then_some(())
    });
}
