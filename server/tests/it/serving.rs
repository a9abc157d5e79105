//! A real server, with scripted programs and viewers.

use crate::process::{Server, Socket, eventually, heapline, run_path};
use crate::script::{Script, records};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use prost::Message;
use serde_json::{Value, json};
use std::io::Write;
use std::path::Path;

fn await_live_bytes(server: &Server, id: u8, bytes: u64) {
    eventually("the live bytes", || {
        (server.get(&run_path(id))["run"]["live_bytes"] == bytes).then_some(())
    });
}

fn report_of(recording: &[u8]) -> Value {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(recording).unwrap();
    let output = heapline()
        .args(["report", "--json", "--blocks"])
        .arg(file.path())
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let runs = std::fs::read_dir(folder)
        .unwrap()
        .flatten()
        .filter(|run| run.file_name() != ".heapline")
        .filter_map(|run| std::fs::read_dir(run.path()).ok());
    runs.flatten().flatten().map(|file| file.path()).collect()
}

#[test]
fn the_api_answers_questions_and_explains_bad_ones() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let script = "alloc a 64 main>load tag=mesh; cut; alloc b 8 main>tick; alloc c 2 main>tick; frame; free c; end";
    assert_eq!(server.program(&records(script)).closed().0, 1000);
    assert_eq!(
        server
            .program(&Script::new(2, "alloc a 100 main>load; end").records)
            .closed()
            .0,
        1000
    );
    let ask = |question: &str| server.get(&(run_path(1) + question));

    let runs = server.get("/api/runs");
    assert_eq!(
        [&runs[0]["id"], &runs[1]["app"], &runs[1]["complete"]],
        [&json!("02".repeat(16)), &json!("script"), &json!(true)]
    );
    assert_eq!(ask("")["pools"][0]["peak_bytes"], 74);
    assert_eq!(ask("/sites?tag=")["total"]["live_bytes"], 8);
    assert_eq!(
        ask("/sites?group=tag&metric=allocated-bytes")["rows"][0]["key"],
        "mesh"
    );
    let retained = "/sites?metric=retained-bytes&from_ns=2000000&to_ns=5000000&live_at_ns=9000000";
    assert_eq!(ask(retained)["total"]["retained_bytes"], 8);
    assert_eq!(
        ask("/flame?focus=main&focus=tick")["value"],
        json!([8, 8, 8])
    );
    assert_eq!(ask("/stack?site=1")["frames"][1]["function"], "main");
    assert_eq!(ask("/peak")["moments"][0]["time_ns"], 4_000_000);
    assert_eq!(ask("/blocks?address=0x3f")["blocks"][0]["size"], 64);
    assert_eq!(ask("/timeline")["points"][1]["frame_allocated_bytes"], 74);
    let both = ask(&format!("/statistics?limit=5&with={}", "02".repeat(16)));
    assert_eq!(
        [
            &both["stacks"][0]["figures"]["live_bytes"],
            &both["peak"]["bytes"],
            &both["peak"]["process_id"]
        ],
        [164, 100, 2]
    );
    let mut sampled = Script::new(3, "alloc a 100 main>load; end").records;
    let Some(Kind::Run(info)) = &mut sampled[0].kind else {
        panic!("a stream begins with its run")
    };
    info.heap_sample_bytes = 64;
    assert_eq!(server.program(&sampled).closed().0, 1000);
    let mixed = ask(&format!("/statistics?with={}", "03".repeat(16)));
    assert_eq!(
        [
            &both["coverage"]["estimated"],
            &mixed["coverage"]["estimated"]
        ],
        [false, true]
    );

    for (question, status, words) in [
        (run_path(9), 404, "no run"),
        (run_path(1) + "/sites?metrc=x", 400, "metrc"),
        (run_path(1) + "/sites?metric=size", 400, "live-bytes"),
        (
            run_path(1) + "/sites?from_ns=9&to_ns=1",
            400,
            "ends before it starts",
        ),
        (run_path(1) + "/sites?pool=gpu", 400, "no pool named"),
        (run_path(1) + "/blocks?address=main", 400, "hexadecimal"),
    ] {
        assert_eq!(
            server.request("GET", &question, &[]).0,
            status,
            "{question}"
        );
        assert!(
            server.get(&question)["error"]
                .as_str()
                .unwrap()
                .contains(words),
            "{question}"
        );
    }
}

#[test]
fn other_hosts_and_origins_are_refused() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let own = format!("http://{}", server.address);
    for path in ["/", "/api/runs", "/view", "/ingest"] {
        for header in [
            ("Host", "example.test"),
            ("Host", "localhost.example.test"),
            ("Origin", "http://example.test"),
            ("Origin", "null"),
        ] {
            assert_eq!(
                server.request("GET", path, &[header]).0,
                403,
                "{path} {header:?}"
            );
        }
    }
    assert_eq!(
        server.request("GET", "/api/runs", &[("Origin", &own)]).0,
        200
    );
    let (status, page) = server.request("GET", "/", &[("Host", "localhost:1")]);
    assert!(status == 200 && String::from_utf8(page).unwrap().contains("app.js"));
}

#[test]
fn a_bad_stream_is_closed_with_a_reason_and_harms_no_other() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let good = records("alloc a 64 main; cut; alloc b 8 main; end");
    let mut program = server.program(&good[..4]);

    let bad = Script::new(2, "alloc a 1 main; alloc b 1 main; cut").records;
    let spoiled = |spoil: fn(&mut Snapshot)| {
        let mut records = bad.clone();
        let Some(Kind::Snapshot(snapshot)) = &mut records[3].kind else {
            panic!()
        };
        spoil(snapshot);
        server.program(&records).closed()
    };
    let raw = |bytes: &[u8]| {
        let mut socket = server.connect("/ingest");
        socket.send(bytes.into());
        socket.closed()
    };
    let mut huge = server.connect("/ingest");
    // The head of a masked binary frame of 1 GiB.
    huge.0
        .get_mut()
        .write_all(&[0x82, 0xff, 0, 0, 0, 0, 0x40, 0, 0, 0, 1, 2, 3, 4])
        .unwrap();
    let hole = Kind::Tables(Tables {
        first_name: 9,
        names: vec!["x".into()],
        ..Tables::default()
    });
    for ((code, reason), expected_code, words) in [
        (huge.closed(), 1009, "over the limit"),
        (raw(&[0xff; 8]), 1009, "over the limit"),
        (raw(b"\x05\0\0\0hello"), 1008, "LZ4"),
        (server.program(&bad[1..]).closed(), 1008, "RunInfo"),
        (
            server.program(&[bad[0].clone(), hole.into()]).closed(),
            1008,
            "hole",
        ),
        (
            spoiled(|snapshot| snapshot.sites.as_mut().unwrap().site_delta[0] = 77),
            1008,
            "site 77",
        ),
        (
            spoiled(|snapshot| snapshot.sites.as_mut().unwrap().allocations.push(1)),
            1008,
            "differ in length",
        ),
        (
            spoiled(|snapshot| snapshot.pools[0].survivors.as_mut().unwrap().address_delta[1] = 0),
            1008,
            "ascending",
        ),
        (
            spoiled(|snapshot| snapshot.start_ns = u64::MAX),
            1008,
            "backwards",
        ),
    ] {
        assert!(
            code == expected_code && reason.contains(words),
            "{code} {reason:?} lacks {words:?}"
        );
    }
    assert_eq!(server.get(&run_path(2))["pools"][0]["allocations"], 0);
    program.send_records(&good[4..]);
    assert_eq!(program.closed().0, 1000);
    assert_eq!(server.get(&run_path(1))["run"]["live_bytes"], 72);
}

#[test]
fn a_killed_server_keeps_the_run_and_the_program_carries_on() {
    let data = tempfile::tempdir().unwrap();
    let all =
        records("alloc a 64 main>load; cut; alloc b 8 main>load; lose; baseline; free a; cut; end");
    let server = Server::serve(data.path());
    let _program = server.program(&all[..4]);
    let on_disk = |file: &std::path::PathBuf| {
        std::fs::read(file).is_ok_and(|bytes| report_of(&bytes)["heap"]["live_bytes"] == 64)
    };
    let is_segment = |file: &&std::path::PathBuf| {
        file.extension()
            .is_some_and(|extension| extension == "heapline")
    };
    eventually("the snapshot to reach the disk", || {
        files_in(data.path())
            .iter()
            .filter(is_segment)
            .any(on_disk)
            .then_some(())
    });
    drop(server);

    let server = Server::serve(data.path());
    assert_eq!(server.get("/api/runs")[0]["app"], "script");
    let run = &server.get(&run_path(1))["run"];
    assert_eq!(
        [&run["live_bytes"], &run["live"], &run["complete"]],
        [&json!(64), &json!(false), &json!(false)]
    );

    // A second connection takes over from one that the server still thinks is open.
    let mut stale = server.program(&all[..4]);
    eventually("the reconnect", || {
        server.get(&run_path(1))["run"]["live"]
            .as_bool()
            .filter(|&live| live)
    });
    assert_eq!(server.program(&all).closed().0, 1000);
    stale.send_records(&all[4..]);
    assert!(stale.closed().1.contains("taken over"));

    let report = report_of(&server.request("GET", &(run_path(1) + "/recording"), &[]).1);
    assert_eq!(
        [
            &report["heap"]["allocations"],
            &report["heap"]["live_bytes"],
            &report["blocks"]["bytes"]
        ],
        [2, 8, 8]
    );
    assert_eq!(
        report["gaps"],
        json!([{ "from_ns": 2_000_000, "to_ns": 4_000_000, "lost_snapshots": 1 }])
    );
    assert_eq!(report["complete"], true);
}

#[test]
fn only_an_ended_run_can_be_deleted() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let all = records("alloc a 64 main; cut; end");
    let mut program = server.program(&all[..4]);
    await_live_bytes(&server, 1, 64);
    let report = report_of(&server.request("GET", &(run_path(1) + "/recording"), &[]).1);
    assert_eq!(
        [&report["heap"]["live_bytes"], &report["complete"]],
        [&json!(64), &json!(false)]
    );
    assert_eq!(server.request("DELETE", &run_path(1), &[]).0, 400);
    program.send_records(&all[4..]);
    program.closed();
    assert_eq!(server.request("DELETE", &run_path(1), &[]).0, 204);
    assert_eq!(
        (server.get("/api/runs"), files_in(data.path())),
        (json!([]), vec![])
    );
}

#[test]
fn a_slow_viewer_skips_forward() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let all = records("alloc a 1 main; cut; alloc b 2 main; cut; alloc c 4 main; cut");
    let mut program = server.program(&all[..4]);
    await_live_bytes(&server, 1, 1);

    let mut viewer = server.connect("/view");
    let say = |viewer: &mut Socket, id, kind| {
        viewer.send(
            ViewerMessage {
                id,
                kind: Some(kind),
            }
            .encode_to_vec(),
        )
    };
    let sites = |to_ns| {
        let (scope, query) = (
            Some(Scope {
                to_ns,
                ..Scope::default()
            }),
            Some(view::Query::Sites(SitesQuery::default())),
        );
        viewer_message::Kind::Subscribe(View {
            run: "01".repeat(16),
            scope,
            query,
        })
    };
    let live_bytes = |viewer: &mut Socket| {
        let update: ViewUpdate = viewer.receive();
        let Some(answer::Kind::Sites(table)) = update.answer.unwrap().kind else {
            panic!("{}", update.error)
        };
        (update.id, table.total.unwrap().live_bytes())
    };
    say(&mut viewer, 7, sites(Some(2_000_000)));
    assert_eq!(live_bytes(&mut viewer), (7, 1));
    say(&mut viewer, 7, viewer_message::Kind::Next(true));
    say(&mut viewer, 8, sites(None));
    assert_eq!(live_bytes(&mut viewer), (8, 1));

    for (record, bytes) in all[4..].iter().zip([3, 7]) {
        program.send_records(std::slice::from_ref(record));
        await_live_bytes(&server, 1, bytes);
    }
    say(&mut viewer, 8, viewer_message::Kind::Next(true));
    // Neither the state that it missed, nor the answer that did not change.
    assert_eq!(live_bytes(&mut viewer), (8, 7));
}

#[test]
fn the_program_is_asked_for_names_that_no_file_has() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let mut all = records("alloc a 64 only_the_program_knows; end");
    let symbols = all.remove(2);
    let Some(Kind::Tables(tables)) = &mut all[1].kind else {
        panic!()
    };
    let path = data.path().join("gone").to_str().unwrap().to_owned();
    (tables.first_module, tables.modules) = (
        1,
        vec![Module {
            path,
            build_id: vec![1; 20],
            ..Module::default()
        }],
    );
    tables.locations.as_mut().unwrap().module = vec![1];

    let mut program = server.program(&all);
    let request = command::Kind::NameLocations(NameRequest { locations: vec![1] });
    assert_eq!(program.receive::<Command>().kind, Some(request));
    assert_eq!(
        server.get(&(run_path(1) + "/sites"))["rows"][0]["label"],
        "gone+0x1"
    );
    program.send_records(&[symbols]);
    assert_eq!(program.closed().0, 1000);
    assert_eq!(
        server.get(&(run_path(1) + "/sites"))["rows"][0]["label"],
        "only_the_program_knows"
    );
    assert_eq!(server.get(&run_path(1))["warnings"], json!([]));
}

/// Snapshots with marks that do not compress, and so take 12 kB each on disk.
fn send_noise(program: &mut Socket, numbers: std::ops::RangeInclusive<u64>) {
    let mut noise = fastrand::Rng::with_seed(*numbers.start());
    let mut word = || format!("{:x}", noise.u32(..));
    for number in numbers {
        let (start_ns, end_ns) = ((number + 1) * 1_000_000, (number + 2) * 1_000_000);
        let marks = vec![Mark {
            time_ns: start_ns,
            text: (0..3000).map(|_| word()).collect(),
        }];
        let lanes = vec![Lane {
            id: 1,
            marks,
            ..Lane::default()
        }];
        program.send_records(&[Kind::Snapshot(Snapshot {
            number,
            start_ns,
            end_ns,
            lanes,
            ..Snapshot::default()
        })
        .into()]);
    }
}

fn used(data: &Path) -> u64 {
    let files = files_in(data).into_iter();
    files
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum()
}

#[test]
#[cfg(unix)]
fn a_second_server_neither_deletes_for_a_run_of_the_first_nor_loses_its_end() {
    const CAP: u64 = 600 << 10;
    let data = tempfile::tempdir().unwrap();
    let first = Server::serve(data.path());
    for id in [2, 3] {
        first
            .program(&Script::new(id, "alloc a 8 main; end").records)
            .closed();
    }
    let mut program = first.program(&records("alloc a 64 main>early; cut"));
    send_noise(&mut program, 1..=100);
    eventually("the noise on disk", || {
        (used(data.path()) > CAP).then_some(())
    });

    // The largest cap holds in a data folder, so the second gets the same runs in one of its own.
    let links = tempfile::tempdir().unwrap();
    for id in 1..=3 {
        let name = folder_name(id);
        std::os::unix::fs::symlink(data.path().join(&name), links.path().join(name)).unwrap();
    }
    let second = Server::start(
        heapline()
            .args(["serve", "--max-disk", "600KiB", "--data"])
            .arg(links.path()),
    );
    let is_thinned = |id| second.get(&run_path(id))["thinned_until_ns"].as_u64() > Some(0);
    eventually("the ended runs to be thinned", || {
        (is_thinned(2) && is_thinned(3)).then_some(())
    });
    assert_eq!(second.get(&run_path(1))["run"]["complete"], false);

    send_noise(&mut program, 101..=110);
    program.send_records(&[Kind::End(End {}).into()]);
    program.closed();
    eventually("the cap to hold", || {
        (used(data.path()) <= CAP).then_some(())
    });
    assert_eq!(second.get("/api/runs").as_array().unwrap().len(), 3);
    drop(first);
    eventually("the run's end on disk", || {
        let run = heapline_server::run::open_folder(&data.path().join(folder_name(1)))
            .ok()?
            .read();
        (run.is_complete() && run.model.position.time_ns == 112_000_000).then_some(())
    });
}

fn folder_name(id: u8) -> String {
    run_path(id).replace("/api/runs/", "")
}

#[test]
fn a_run_whose_folder_could_not_be_made_is_recorded_once_it_can() {
    let data = tempfile::tempdir().unwrap();
    let obstacle = data.path().join(folder_name(1));
    std::fs::write(&obstacle, "").unwrap();
    let (server, all) = (
        Server::serve(data.path()),
        records("alloc a 64 main; cut; end"),
    );
    let mut program = server.program(&all[..4]);
    await_live_bytes(&server, 1, 64);
    std::fs::remove_file(&obstacle).unwrap();
    eventually("the folder", || obstacle.is_dir().then_some(()));
    program.send_records(&all[4..]);
    program.closed();
    eventually("the listing", || {
        obstacle.join("listing").exists().then_some(())
    });
    drop(server);
    await_live_bytes(&Server::serve(data.path()), 1, 64);
}

#[test]
fn the_disk_cap_drops_old_detail_and_nothing_else() {
    const CAP: u64 = 600 << 10;
    let data = tempfile::tempdir().unwrap();
    let keepsake = data.path().join("saved.heapline");
    std::fs::write(&keepsake, vec![0; 2 * CAP as usize]).unwrap();
    let server = Server::start(
        heapline()
            .args(["serve", "--max-disk", "600KiB", "--data"])
            .arg(data.path()),
    );
    let mut program = server.program(&records("alloc a 64 main>early; cut"));

    send_noise(&mut program, 1..=200);
    program.send_records(&[Kind::End(End {}).into()]);
    program.closed();
    eventually("the cap to hold", || {
        (used(data.path()) <= CAP).then_some(())
    });

    assert!(
        server.get(&run_path(1))["thinned_until_ns"]
            .as_u64()
            .unwrap()
            > 0
    );
    let points = server.get(&(run_path(1) + "/timeline"))["points"].clone();
    assert_eq!(
        points
            .as_array()
            .unwrap()
            .iter()
            .map(|point| point["snapshots"].as_u64().unwrap())
            .sum::<u64>(),
        201
    );
    let report = report_of(&server.request("GET", &(run_path(1) + "/recording"), &[]).1);
    assert_eq!(
        [
            &report["blocks"]["blocks"][0]["label"],
            &report["blocks"]["bytes"],
            &report["complete"]
        ],
        [&json!("early"), &json!(64), &json!(true)]
    );
    let export = server.exchange("GET", &(run_path(1) + "/export?format=chrome"), &[], &[]);
    assert!(
        export.headers()["heapline-note"]
            .to_str()
            .unwrap()
            .contains("was thinned")
    );
    assert_eq!(keepsake.metadata().unwrap().len(), 2 * CAP);
}
