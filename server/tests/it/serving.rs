//! A real server, with scripted programs and viewers.

use crate::process::{Server, Socket, eventually, run_path};
use crate::script::{Script, records};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use prost::Message;
use serde_json::json;
use std::io::Write;

pub fn await_live_bytes(server: &Server, id: u8, bytes: u64) {
    eventually("the live bytes", || {
        (server.get(&run_path(id))["run"]["live_bytes"] == bytes).then_some(())
    });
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
