//! Other tools' files and programs, through the command and the server.

use fastrand::Rng;
use heapline_tests::process::{Running, heapline, output_of};
use heapline_tests::{Server, deployment::Deployment, eventually};
use serde_json::{Value, json};
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// server/tests/fixtures/README.md describes it.
fn shooter() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/tests/fixtures/hxcpp-shooter.hxt.zst")
}

fn report(file: &Path, options: &[&str]) -> Value {
    serde_json::from_str(&output_of(
        heapline()
            .args(["report", "--json"])
            .arg(file)
            .args(options),
    ))
    .unwrap()
}

fn export(file: &Path, options: &[&str], output: &Path) {
    output_of(
        heapline()
            .arg("export")
            .arg(file)
            .args(options)
            .arg("-o")
            .arg(output),
    );
}

fn folded(file: &Path, options: &[&str]) -> String {
    output_of(
        heapline()
            .args(["export", "--format", "folded"])
            .arg(file)
            .args(options),
    )
}

/// The status and the body.
fn request(url: &str, upload: Option<&[u8]>) -> (u16, Vec<u8>) {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .build()
        .into();
    let mut response = upload
        .map_or_else(|| agent.get(url).call(), |file| agent.post(url).send(file))
        .unwrap();
    (
        response.status().as_u16(),
        response.body_mut().read_to_vec().unwrap(),
    )
}

fn parse((status, body): (u16, Vec<u8>)) -> (u16, Value) {
    (status, serde_json::from_slice(&body).unwrap())
}

#[test]
fn a_haxe_game_appears_live_however_its_bytes_arrive() {
    let data = TempDir::new().unwrap();
    let options = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--hxtelemetry",
        "127.0.0.1:0",
        "--data",
    ];
    let mut server = Running::spawn(heapline().args(options).arg(data.path()));
    let [url, address] = [(); 2].map(|()| {
        server
            .read_line()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    });
    let get = |path: &str| parse(request(&format!("{url}api/runs{path}"), None)).1;

    // A stranger on the port harms nothing.
    TcpStream::connect(&address)
        .unwrap()
        .write_all(b"GET / HTTP/1.1\r\n\r\n")
        .unwrap();

    let stream = zstd::decode_all(fs::File::open(shooter()).unwrap()).unwrap();
    let (mut game, mut dice, mut rest) = (
        TcpStream::connect(&address).unwrap(),
        Rng::with_seed(1),
        &stream[..],
    );
    game.set_nodelay(true).unwrap();
    while !rest.is_empty() {
        let longest = 1 << dice.usize(..12);
        let length = rest.len().min(1 + dice.usize(..longest));
        game.write_all(rest.split_off(..length).unwrap()).unwrap();
    }
    let run = eventually("the last frame", || {
        Some(get("")[0].clone()).filter(|run| run["frames"] == 60)
    });
    assert_eq!(
        [&run["app"], &run["live"], &run["live_bytes"]],
        [&json!("Shooter"), &json!(true), &json!(20_712)]
    );
    let id = run["id"].as_str().unwrap();
    let types = get(&format!("/{id}/sites?group=type&metric=allocations"));
    let figures = |name: &str| {
        let row = types["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["label"] == name)
            .unwrap();
        ["allocations", "allocated_bytes", "live_bytes"]
            .map(|figure| row["figures"][figure].as_u64().unwrap())
    };
    assert_eq!(
        [figures("Bullet"), figures("Enemy")],
        [[6000, 96_000, 0], [600, 14_400, 14_400]]
    );

    drop(game);
    eventually("the run's end", || {
        (get("")[0]["complete"] == true).then_some(())
    });
    let saved = data.path().join("saved.heapline");
    fs::write(
        &saved,
        request(&format!("{url}api/runs/{id}/recording"), None).1,
    )
    .unwrap();
    let saved = report(&saved, &[]);
    assert_eq!(
        [&saved["heap"]["live_blocks"], &saved["cpu"]["samples"]],
        [606, 400]
    );
    assert_eq!(get("").as_array().unwrap().len(), 1);
}

#[test]
fn a_silent_haxe_game_is_closed_with_the_reason() {
    let mut server = Deployment::start(&["--hxtelemetry", "127.0.0.1:0", "--idle-timeout", "1s"]);
    let address = server
        .process
        .read_line()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .to_owned();
    let mut game = TcpStream::connect(address).unwrap();
    game.write_all(&zstd::decode_all(fs::File::open(shooter()).unwrap()).unwrap())
        .unwrap();
    eventually("the run to close", || {
        (server.ask("")["run"]["live"] == false).then_some(())
    });
    let overview = server.ask("");
    assert!(
        overview["warnings"].to_string().contains("--idle-timeout"),
        "{overview}"
    );
}

#[test]
fn pprof_reads_our_exports_and_agrees() {
    if prerequisites::program("go").is_none() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let profile = folder.path().join("profile.pb.gz");
    let top = |options: &[&str]| {
        output_of(
            Command::new("go")
                .args(["tool", "pprof", "-top"])
                .args(options)
                .arg(&profile),
        )
    };
    let flat = |top: &str, function: &str| {
        top.lines()
            .find(|line| line.ends_with(function))
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .to_owned()
    };

    export(&shooter(), &["--format", "pprof"], &profile);
    let live = top(&["-unit=B"]);
    assert!(
        live.contains("Type: inuse_space") && live.contains("of 20712B total"),
        "{live}"
    );
    assert!(top(&["-sample_index=inuse_objects"]).contains("of 606 total"));
    assert!(top(&["-sample_index=alloc_objects"]).contains("of 6678 total"));
    assert_eq!(
        flat(
            &top(&[
                "-sample_index=alloc_space",
                "-unit=B",
                "-tagfocus=type=Bullet"
            ]),
            "Game.fireBullets"
        ),
        "96000B"
    );

    export(
        &shooter(),
        &["--format", "pprof", "--metric", "cpu-samples"],
        &profile,
    );
    let cpu = top(&[]);
    assert!(
        cpu.contains("of 400ms total") && flat(&cpu, "Sys.sleep") == "283ms",
        "{cpu}"
    );
}

#[test]
fn pprof_hides_rusts_allocator_but_not_a_threads_work() {
    if prerequisites::program("go").is_none() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let [stacks, profile] = ["a.live-bytes.txt", "a.pb.gz"].map(|name| folder.path().join(name));
    fs::write(
        &stacks,
        "start_thread;__rust_try;game::work;__rustc::__rust_alloc;malloc 64\n",
    )
    .unwrap();
    export(&stacks, &["--format", "pprof"], &profile);
    let traces = output_of(
        Command::new("go")
            .args(["tool", "pprof", "-traces"])
            .arg(profile),
    );
    assert!(traces.contains("64B   game::work"), "{traces}");
}

#[test]
fn heaptrack_agrees_on_its_own_fresh_recording() {
    if prerequisites::program("heaptrack_print").is_none() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let source = "#include <stdlib.h>\nvoid *volatile kept;\nvoid leak(void) { kept = malloc(1000); }\n\
                  int main(void) { for (int i = 0; i < 500; i++) { free(kept = malloc(i + 1)); leak(); } }";
    fs::write(folder.path().join("leak.c"), source).unwrap();
    // heaptrack opens its own viewer where there is a display.
    let script = "cc -g leak.c -o leak && env -u DISPLAY heaptrack -o data ./leak >&2 && heaptrack_print data.*";
    let theirs = output_of(Command::new("sh").args(["-c", script]).current_dir(&folder));
    let data = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let data = data
        .into_iter()
        .find(|path| path.file_stem().is_some_and(|stem| stem == "data"))
        .unwrap();

    let ours = report(&data, &[]);
    assert!(
        theirs.contains(&format!(
            "calls to allocation functions: {} ",
            ours["heap"]["allocations"]
        )),
        "{theirs}"
    );
    assert_eq!(
        (&ours["app"], &ours["complete"]),
        (&json!("leak"), &json!(true))
    );
    assert!(
        folded(&data, &[])
            .lines()
            .any(|line| line.ends_with(";main;leak 500000"))
    );
}

#[test]
fn a_recording_of_a_range_answers_as_the_whole_run_does() {
    let folder = TempDir::new().unwrap();
    let [whole, part] = ["whole", "part"].map(|name| folder.path().join(name));
    export(&shooter(), &["--format", "heapline"], &whole);
    for section in ["app", "frames", "complete", "heap", "zones", "cpu"] {
        assert_eq!(
            report(&whole, &[])[section],
            report(&shooter(), &[])[section],
            "{section}"
        );
    }

    export(
        &whole,
        &["--format", "heapline", "--from", "100ms", "--to", "300ms"],
        &part,
    );
    for metric in [
        "live-bytes",
        "peak-bytes",
        "allocations",
        "retained-bytes",
        "cpu-samples",
    ] {
        let question = ["--metric", metric, "--from", "150ms", "--to", "280ms"];
        let expected = folded(&whole, &question);
        assert!(
            !expected.is_empty() && folded(&part, &question) == expected,
            "{metric}"
        );
    }
    assert_eq!(folded(&part, &[]), folded(&whole, &["--to", "300ms"]));
    assert_eq!(report(&part, &[])["complete"], false);
}

#[test]
fn an_export_never_replaces_its_input_or_leaves_part_of_a_file() {
    let folder = TempDir::new().unwrap();
    let [input, link, earlier] =
        ["stacks.txt", "link", "earlier"].map(|name| folder.path().join(name));
    fs::write(&input, "main;work 3\n").unwrap();
    fs::write(&earlier, "earlier").unwrap();
    std::os::unix::fs::symlink(&input, &link).unwrap();
    for (format, output, cause) in [
        ("pprof", &input, "is the input"),
        ("pprof", &link, "is the input"),
        ("easy-profiler", &earlier, "no zones"),
    ] {
        let failed = heapline()
            .args(["export", "--format", format, "-o"])
            .args([output, &input])
            .output()
            .unwrap();
        assert!(
            failed.status.code() == Some(2)
                && String::from_utf8_lossy(&failed.stderr).contains(cause)
        );
    }
    assert_eq!(
        [&input, &earlier].map(|file| fs::read_to_string(file).unwrap()),
        ["main;work 3\n", "earlier"]
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);

    let heap = &report(&input, &["--folded-metric", "allocated-bytes"])["heap"];
    assert_eq!(heap, &json!({"allocated_bytes": 3, "estimated": false}));
}

#[test]
fn a_dropped_file_becomes_a_run_that_can_be_downloaded_in_another_format() {
    let server = Server::start();
    let url = |path: &str| format!("http://{}/api/{path}", server.address);
    let (status, run) = parse(request(
        &url("imports?name=game.hxt"),
        Some(&fs::read(shooter()).unwrap()),
    ));
    assert_eq!(
        (status, &run["file"], &run["frames"]),
        (200, &json!("game.hxt"), &json!(60))
    );

    let export = |query: &str| {
        request(
            &url(&format!(
                "runs/{}/export?{query}",
                run["id"].as_str().unwrap()
            )),
            None,
        )
    };
    let (_, again) = parse(request(&url("imports"), Some(&export("format=pprof").1)));
    assert_eq!(again["live_bytes"], 20_712);
    let part =
        String::from_utf8(export("format=folded&metric=allocations&to_ns=100000000").1).unwrap();
    assert_eq!(
        part,
        folded(&shooter(), &["--metric", "allocations", "--to", "100ms"])
    );

    let (status, error) = parse(request(&url("imports?name=cat.png"), Some(b"\x89PNG\0")));
    assert!(
        status == 400
            && error["error"]
                .as_str()
                .unwrap()
                .starts_with("cat.png, byte 0: this is not"),
        "{error}"
    );
    assert_eq!(
        [
            export("format=gif").0,
            export("format=pprof&metric=temporaries").0
        ],
        [400, 400]
    );
    assert_eq!(server.runs().len(), 2);
}
