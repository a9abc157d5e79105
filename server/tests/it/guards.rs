//! What a token and the disk cap cover, beside the routes themselves.

use crate::process::{Server, eventually, heapline, run_path};
use crate::recordings::recording_of;
use crate::script::{Script, records};
use heapline_proto::v1::record::Kind;
use serde_json::json;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

fn serve(data: &Path, options: &[&str]) -> Server {
    Server::start(
        heapline()
            .arg("serve")
            .arg("--data")
            .arg(data)
            .args(options)
            .current_dir(data),
    )
}

#[test]
fn a_run_begun_without_a_token_is_not_continued_with_one() {
    let data = tempfile::tempdir().unwrap();
    let all = records("alloc a 64 main; end");
    assert_eq!(serve(data.path(), &[]).program(&all).closed().0, 1000);
    let (code, reason) = serve(data.path(), &["--token", Server::TOKEN])
        .program(&all)
        .closed();
    assert!(
        code == 1008 && reason.contains("begun without a token"),
        "{code} {reason}"
    );
}

#[test]
fn a_remote_peer_gets_source_shown_only_from_roots_that_were_named() {
    let mut script = Script::new(1, "alloc a 64 main; end");
    let Some(Kind::Symbols(symbols)) = &mut script.records[2].kind else {
        panic!()
    };
    let frame = &mut symbols.symbols[0].frames[0];
    (frame.file, frame.line) = ("own.rs".into(), 1);
    let shown = |options: &[&str]| {
        let data = tempfile::tempdir().unwrap();
        std::fs::write(data.path().join("own.rs"), "text").unwrap();
        let server = serve(data.path(), options);
        server.program(&script.records).closed();
        let uploaded = server.upload(&recording_of(&script)).1;
        [
            run_path(1),
            format!("/api/runs/{}", uploaded["id"].as_str().unwrap()),
        ]
        .map(|run| server.get(&(run + "/source?function=main"))["text"] == json!(["text"]))
    };
    assert_eq!(shown(&[]), [true; 2]);
    assert_eq!(shown(&["--token", Server::TOKEN]), [false; 2]);
    assert_eq!(
        shown(&["--token", Server::TOKEN, "--source-root", "."]),
        [true; 2]
    );
}

#[test]
fn uploads_count_toward_the_disk_cap() {
    let mut script = Script::new(1, "alloc a 64 main; end");
    let Some(Kind::Run(info)) = &mut script.records[0].kind else {
        panic!()
    };
    info.app_version = (1..6000u64)
        .map(|number| format!("{:x}", number.wrapping_pow(19)))
        .collect();
    let recording = recording_of(&script);
    let (data, cap) = (tempfile::tempdir().unwrap(), recording.len() * 5 / 2);
    let server = serve(data.path(), &["--max-disk", &cap.to_string()]);
    let ids = [(); 4].map(|()| server.upload(&recording).1["id"].clone());
    eventually("the oldest uploads to go", || {
        let status = |id: &serde_json::Value| {
            server
                .request("GET", &format!("/api/runs/{}", id.as_str().unwrap()), &[])
                .0
        };
        (ids.each_ref().map(status) == [400, 400, 200, 200]).then_some(())
    });
    assert_eq!(server.upload(&vec![0; cap + 1]).0, 413);
}

#[test]
fn hxtelemetry_stays_on_loopback() {
    let data = tempfile::tempdir().unwrap();
    let mut serve = heapline();
    serve
        .args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--hxtelemetry",
            "0.0.0.0:0",
            "--data",
        ])
        .arg(data.path());
    let output = serve.output().unwrap();
    assert!(
        output.status.code() == Some(2)
            && String::from_utf8(output.stderr).unwrap().contains("tunnel")
    );
}

/// Says where it would send and who it is, and ends when its input does.
const SHELL: [&str; 4] = [
    "--",
    "sh",
    "-c",
    "echo ${HEAPLINE_URL#ws://} $$; read line; exit 0",
];

fn told_by(child: &mut std::process::Child) -> Vec<String> {
    let line = BufReader::new(child.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    line.split(' ').map(Into::into).collect()
}

#[test]
#[cfg(unix)]
fn record_waits_for_what_its_ended_program_has_yet_to_deliver() {
    let (data, mut record) = (tempfile::tempdir().unwrap(), heapline());
    record
        .args(["record", "-o", "run.heapline"])
        .args(SHELL)
        .current_dir(data.path())
        .env("TMPDIR", data.path());
    let mut child = record
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (told, input) = (told_by(&mut child), child.stdin.take());
    let server = Server::adopt(child, &told[0]);
    let mut all = records("alloc a 64 main; cut; alloc b 8 main; end");
    let Some(Kind::Run(info)) = &mut all[0].kind else {
        panic!()
    };
    info.process_id = told[1].parse().unwrap();
    let mut program = server.program(&all[..4]);
    eventually("the run", || {
        (server.get(&run_path(1))["run"]["live_bytes"] == 64).then_some(())
    });

    drop(input);
    // Longer than any other run is waited for.
    std::thread::sleep(Duration::from_millis(1500));
    program.send_records(&all[4..]);
    assert_eq!(program.closed().0, 1000);
}

#[test]
fn a_secret_from_any_sender_is_neither_stored_nor_shown() {
    let mut script = Script::new(1, "alloc a 64 main; end");
    let Some(Kind::Run(info)) = &mut script.records[0].kind else {
        panic!()
    };
    info.command = ["game", "--token", "hunter2"].map(Into::into).into();
    let data = tempfile::tempdir().unwrap();
    let server = serve(data.path(), &[]);
    server.program(&script.records).closed();
    let imported = server.upload(b"v 10400 3\nX game --token hunter2\nc 1\n").1;
    for run in [&server.get(&run_path(1))["run"], &imported] {
        assert_eq!([&run["command"][1], &run["command"][2]], ["--token", "***"]);
    }
    let segment =
        std::fs::read(data.path().join("01".repeat(16)).join("00000001.heapline")).unwrap();
    let messages =
        mcap::MessageStream::new_with_options(&segment, mcap::read::Options::IgnoreEndMagic.into());
    let stored: Vec<u8> = messages
        .unwrap()
        .map_while(Result::ok)
        .flat_map(|message| message.data.into_owned())
        .collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("--token") && !stored.contains("hunter2"));
}
