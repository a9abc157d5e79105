//! The reasons why a heap is partial stay with the run, wherever it goes.

use crate::queries::{TIGHT, info};
use crate::script::Script;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{BlindSpot, BlindSpotKind};
use heapline_server::query;
use heapline_server::run::{Run, RunWriter, Target, open_file, open_folder};
use std::io::Seek;

fn blind_spots(run: &Run) -> Vec<BlindSpot> {
    query::overview(&run.read()).blind_spots
}

fn spot(kind: i32, reason: impl ToString) -> BlindSpot {
    let reason = reason.to_string();
    BlindSpot { kind, reason }
}

#[test]
fn blind_spots_survive_thinning_a_restart_and_saving() {
    let steps = (0..40).map(|n| format!("alloc b{n} 8 main>game::f{n}; frame;"));
    let script = Script::new(1, &steps.collect::<String>());
    let folder = tempfile::tempdir().unwrap();
    let target = || Target::Folder {
        path: folder.path().into(),
        segment_bytes: 2000,
    };
    // The second is of a kind from a newer producer.
    let spots = [
        spot(BlindSpotKind::LateStart.into(), "Early."),
        spot(999, "Late."),
    ];
    let mut writer = RunWriter::create(info(&script.records), target());
    writer.spacing = TIGHT;
    for record in &script.records[1..] {
        writer
            .push(Kind::BlindSpot(spots[0].clone()).into())
            .unwrap();
        writer.push(record.clone()).unwrap();
    }
    assert!(writer.thin().unwrap());
    writer.finish().unwrap();

    let mut writer = RunWriter::resume(open_folder(folder.path()).unwrap(), target());
    assert_eq!(blind_spots(writer.run()), spots[..1]);
    writer
        .push(Kind::BlindSpot(spots[1].clone()).into())
        .unwrap();
    while writer.thin().unwrap() {}
    writer.finish().unwrap();
    let run = open_folder(folder.path()).unwrap();
    assert_eq!(blind_spots(&run), spots);

    let mut file = tempfile::tempfile().unwrap();
    run.read().save().write(&mut file).unwrap();
    file.rewind().unwrap();
    assert_eq!(blind_spots(&open_file(file, &|_, _| {}).unwrap()), spots);
}

#[test]
fn a_flood_of_one_kind_is_bounded_and_hides_no_other() {
    let mut writer = RunWriter::create(info(&Script::new(1, "frame").records), Target::Temporary);
    let flood = (0..1000).map(|n| {
        spot(
            BlindSpotKind::IsolatedLibrary.into(),
            format!("{n}{}", "é".repeat(5000)),
        )
    });
    let last = spot(BlindSpotKind::LostEvents.into(), "Lost.");
    for spot in flood.chain([last.clone()]) {
        writer.push(Kind::BlindSpot(spot).into()).unwrap();
    }
    let kept = blind_spots(writer.run());
    assert_eq!(kept.last(), Some(&last));
    assert!(kept.iter().map(|spot| spot.reason.len()).sum::<usize>() < 20_000);
}
