//! Nobody waits for someone else's question or export.

use crate::naive;
use crate::process::{Server, eventually, run_path};
use crate::queries::{TIGHT, info, run_of};
use crate::script::{Script, records};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_server::formats::export::{ExportOptions, Format, export};
use heapline_server::query;
use heapline_server::run::{Interest, RunWriter, Target};
use std::io::Write;
use std::net::TcpStream;

fn turning_over() -> Script {
    let step = |n: u32| {
        let free = if n >= 5 {
            format!("free b{};", n - 5)
        } else {
            String::new()
        };
        format!(
            "alloc b{n} {} main>game::f{} tag=t{}; {free} frame;",
            8 + n,
            n / 4,
            n / 9
        )
    };
    Script::new(1, &(0..40).map(step).collect::<String>())
}

#[test]
fn a_view_stays_as_it_was_while_the_run_goes_on_and_is_thinned() {
    let (script, folder) = (turning_over(), tempfile::tempdir().unwrap());
    let target = Target::Folder {
        path: folder.path().into(),
        segment_bytes: 2000,
    };
    let mut writer = RunWriter::create(info(&script.records), target);
    writer.spacing = TIGHT;
    let mut views = Vec::new();
    for record in &script.records[1..] {
        writer.push(record.clone()).unwrap();
        if let Some(Kind::Snapshot(snapshot)) = &record.kind {
            views.push((snapshot.end_ns, writer.run().read()));
        }
    }
    assert!(writer.thin().unwrap());

    // Newest first, so that whatever the views share was filled by one that knows more.
    for (end_ns, view) in views.iter().rev().step_by(3) {
        assert_eq!(
            (view.model.position.time_ns, view.model.thinned_until_ns),
            (*end_ns, 0)
        );
        let past = Scope {
            from_ns: Some(end_ns / 4),
            to_ns: Some(end_ns / 2),
            ..Scope::default()
        };
        [Scope::default(), past]
            .iter()
            .for_each(|scope| naive::check(&script, view, scope));
    }
}

#[test]
fn work_on_a_run_stops_when_its_interest_is_withdrawn() {
    let (run, interest) = (run_of(&turning_over().records), Interest::default());
    let view = run.read_for(&interest);
    let ask = |to_ns| {
        let scope = Scope {
            to_ns: Some(to_ns),
            ..Scope::default()
        };
        let options = ExportOptions {
            scope: scope.clone(),
            ..ExportOptions::default()
        };
        [
            query::heap::sites(&view, &scope, &SitesQuery::default()).is_ok(),
            export(&view, Format::Heapline, &options, &mut Vec::new()).is_ok(),
        ]
    };
    assert_eq!(ask(30_000_000), [true; 2]);
    interest.withdraw();
    assert_eq!(ask(60_000_000), [false; 2]);
    assert!(
        run.read().ledger_at(60_000_000).is_ok(),
        "other views are not affected"
    );
}

const NAME_BYTES: u64 = 1 << 16;
const ZONES: u64 = 200_000;

/// A small stream whose Chrome trace repeats a long name for 13 GB.
fn slow_to_export() -> Vec<Record> {
    let tables = Tables {
        first_name: 1,
        names: vec!["z".repeat(NAME_BYTES as usize)],
        first_zone: 1,
        zones: vec![ZoneDescriptor {
            name: 1,
            ..ZoneDescriptor::default()
        }],
        ..Tables::default()
    };
    let zones = Zones {
        zone: vec![1; ZONES as usize],
        start_ns_delta: vec![2; ZONES as usize],
        duration_ns: vec![1; ZONES as usize],
        ..Zones::default()
    };
    let lanes = vec![Lane {
        id: 1,
        zones: Some(zones),
        ..Lane::default()
    }];
    let snapshot = Snapshot {
        end_ns: 1_000_000,
        lanes,
        ..Snapshot::default()
    };
    vec![
        records("").remove(0),
        Kind::Tables(tables).into(),
        Kind::Snapshot(snapshot).into(),
    ]
}

#[test]
#[cfg(target_os = "linux")]
fn slow_exports_hold_nobody_up_are_limited_and_stop_with_their_clients() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let mut program = server.program(&slow_to_export());
    let await_duration = |ns: u64| {
        eventually("the snapshot", || {
            (server.get("/api/runs")[0]["duration_ns"] == ns).then_some(())
        });
    };
    let exports = || {
        let metrics = String::from_utf8(server.request("GET", "/metrics", &[]).1).unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("heapline_exports ")?.parse::<u32>().ok())
            .unwrap()
    };
    await_duration(1_000_000);

    let path = format!("{}/export?format=chrome", run_path(1));
    let ask = |_| {
        let mut client = TcpStream::connect(&server.address).unwrap();
        write!(
            client,
            "GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n",
            server.address
        )
        .unwrap();
        client
    };
    let clients: Vec<TcpStream> = (0..8).map(ask).collect();
    eventually("the exports to begin", || (exports() == 8).then_some(()));

    let next = Snapshot {
        number: 1,
        start_ns: 1_000_000,
        end_ns: 2_000_000,
        ..Snapshot::default()
    };
    program.send_records(&[Kind::Snapshot(next).into()]);
    await_duration(2_000_000);
    assert_eq!(
        server.get(&format!("{}/zones", run_path(1)))["zones"][0]["count"],
        ZONES
    );
    let (status, reason) = server.request("GET", &path, &[]);
    assert!(status == 429 && String::from_utf8_lossy(&reason).contains("limit of 8 exports"));
    assert_eq!(exports(), 8);

    drop(clients);
    eventually("the exports to stop", || (exports() == 0).then_some(()));
    let io = std::fs::read_to_string(format!("/proc/{}/io", server.process_id())).unwrap();
    let written: u64 = io
        .lines()
        .find_map(|line| line.strip_prefix("wchar: ")?.parse().ok())
        .unwrap();
    assert!(written < 4 * ZONES * NAME_BYTES, "they ran to their end");
}
