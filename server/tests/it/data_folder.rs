//! What a real server keeps on disk, through crashes, deletions and its cap.

use crate::process::{Server, Socket, eventually, heapline, run_path};
use crate::script::{Script, records};
use crate::serving::await_live_bytes;
use heapline_proto::v1::{End, Lane, Mark, Snapshot, record::Kind};
use serde_json::{Value, json};
use std::io::Write;
use std::path::Path;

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

fn folder_name(id: u8) -> String {
    run_path(id).replace("/api/runs/", "")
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
