//! What released versions sent and stored still gives the same figures.

mod capture;
mod commands;

use heapline_proto::{v1::record::Kind, wire};
use heapline_tests::{Recording, Server, eventually, stream::messages_of};
use serde_json::Value;
use std::{fs, path::PathBuf};
use tokio_tungstenite::tungstenite;

const VERSIONS: [&str; 2] = ["v1", "v1.1"];

fn fixture(version: &str, name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "fixtures", version, name]
        .iter()
        .collect()
}

/// Sends a server what a program sent, connection by connection, and saves the run.
fn replay(stream: &[u8]) -> Recording {
    let server = Server::start();
    let first = |message: &[u8]| {
        wire::unpack(message)
            .unwrap()
            .records
            .remove(0)
            .kind
            .unwrap()
    };
    for connection in messages_of(stream).chunk_by(|_, next| !matches!(first(next), Kind::Run(_))) {
        let (mut socket, _) = tungstenite::connect(server.url() + wire::INGEST_PATH).unwrap();
        for message in connection {
            if matches!(first(message), Kind::Symbols(_)) {
                assert!(
                    socket.read().unwrap().is_binary(),
                    "the server asks for the names"
                );
            }
            socket.send(message.to_vec().into()).unwrap();
        }
        socket.close(None).unwrap();
        while socket.read().is_ok() {}
        eventually("the connection's end", || {
            server.runs().pop().filter(|run| run["live"] == false)
        });
    }
    server.save()
}

/// Later versions may add fields.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (_, Value::Object(fields)) => fields.iter().for_each(|(name, value)| {
            assert_includes(&actual[name], value, &format!("{path}.{name}"))
        }),
        (Value::Array(items), Value::Array(expected)) if items.len() == expected.len() => items
            .iter()
            .zip(expected)
            .for_each(|(item, expected)| assert_includes(item, expected, path)),
        _ => assert_eq!(actual, expected, "at {path}"),
    }
}

fn check(version: &str, recording: &Recording) {
    let expected = fs::read(fixture(version, "report.json")).unwrap();
    let mut expected: Value = serde_json::from_slice(&expected).unwrap();
    let report = recording.report();
    if version == "v1" {
        // That version listed a hook below its caller, whose own samples those now are.
        let nodes = expected["cpu"]["nodes"].as_array_mut().unwrap();
        nodes.dedup_by(|node, caller| {
            let name = node["name"].as_str().unwrap();
            let is_hook = name.starts_with("__rustc::") || name.starts_with("<heapline::");
            if is_hook {
                caller["self_samples"] = node["self_samples"].take();
            }
            is_hook
        });
    }
    assert_includes(&report, &expected, "report");
    // These follow from the program's source, whatever the stored report says.
    assert_eq!(
        (&report["frames"], &report["complete"]),
        (&20.into(), &true.into())
    );
    assert_eq!(
        recording.folded("live-bytes").under(&["everything::play"]),
        20 * 1000
    );
    assert_eq!(
        recording.folded("allocations").under(&["everything::play"]),
        20 * 4
    );
    assert!(recording.folded("cpu-samples").under(&["everything::play"]) > 10);
    assert_eq!(recording.open().ask("/blocks?tag=level")["count"], 20);
    if version != "v1" {
        let slept_ns = recording.folded("wait-ns").under(&["everything::play"]);
        assert!(slept_ns >= 20 * 1_500_000, "{slept_ns}");
        // An old pointer may hide a few.
        let lost = recording
            .folded("unreachable-bytes")
            .under(&["everything::play"]);
        assert!((17_000..=20_000).contains(&lost), "{lost}");
        assert!(report["resident"]["total_bytes"].as_u64() > Some(1 << 20));
    }
}

#[test]
fn each_versions_recording_opens_whole() {
    for version in VERSIONS {
        check(
            version,
            &Recording::from_bytes(&fs::read(fixture(version, "recording.heapline")).unwrap()),
        );
    }
}

#[test]
fn each_versions_sdk_is_understood_live_and_from_a_dump() {
    for version in VERSIONS {
        let stream = fs::read(fixture(version, "stream.heapline")).unwrap();
        check(version, &replay(&stream));
        check(version, &Recording::from_bytes(&stream));
    }
}

#[test]
fn each_versions_sampled_heap_keeps_its_weights() {
    for version in VERSIONS {
        let recording = replay(&fs::read(fixture(version, "sampled.heapline")).unwrap());
        let (report, expected) = (
            recording.report(),
            fs::read(fixture(version, "sampled.json")).unwrap(),
        );
        assert_includes(
            &report,
            &serde_json::from_slice(&expected).unwrap(),
            "report",
        );
        // At one sample in 1,500 bytes, the schema has each of the program's blocks of 1,000 stand for three.
        let blocks = recording.open().ask("/blocks?tag=level");
        let sampled = blocks["blocks"].as_array().unwrap().len() as u64;
        assert!(sampled > 0);
        assert_eq!(
            recording.folded("live-bytes").under(&["everything::play"]),
            sampled * 3 * 1000
        );
    }
}

#[test]
fn a_recording_of_python_keeps_its_lines_and_its_ending() {
    let stored = fs::read(fixture("v1.1", "python.heapline")).unwrap();
    let recording = Recording::from_bytes(&stored);
    // An array of 99,999 bytes has a terminator, and an object of 56.
    assert_eq!(
        recording.folded("live-bytes").under(&["keep (<string>:2)"]),
        7 * (100_000 + 56)
    );
    assert_eq!(recording.report()["ending"]["exit_status"], 3);
}

/// Advice, and the way that stacks are shown, may improve.
fn keep_figures(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| {
                !["findings", "warnings", "notes", "stack", "blamed", "key"].contains(&&name[..])
            });
            fields.values_mut().for_each(keep_figures);
        }
        Value::Array(items) => items.iter_mut().for_each(keep_figures),
        _ => {}
    }
}

#[test]
#[ignore = "run it once for each new format version"]
fn write_the_newest_versions_fixtures() {
    let path = |name| fixture(VERSIONS[VERSIONS.len() - 1], name);
    for (heap, stream, report) in [
        ("exact", "stream.heapline", "report.json"),
        ("sampled:1500", "sampled.heapline", "sampled.json"),
    ] {
        // A version's fixtures never change.
        if path(report).exists() {
            continue;
        }
        let messages = capture::everything(heap);
        let recording = replay(&messages);
        let mut figures = recording.report();
        keep_figures(&mut figures);
        fs::write(path(stream), messages).unwrap();
        fs::write(path(report), format!("{figures:#}\n")).unwrap();
        if heap == "exact" {
            fs::copy(recording.path(), path("recording.heapline")).unwrap();
        }
    }
}
