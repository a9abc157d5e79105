//! Files that easy_profiler and hxtelemetry wrote. tests/fixtures/README.md describes their programs.

use super::{fixture, read};
use heapline_proto::v1::Figure;

#[test]
fn easy_profiler_captures() {
    // Values, context switches, bookmarks, the capture's length and the blocks' total.
    let files = [
        (
            "easy-v1.3.0.prof",
            false,
            3,
            0,
            10_290_421_u64,
            26_514_421_u64,
        ),
        ("easy-v2.0.1.prof", true, 3, 0, 11_084_461, 26_615_778),
        ("easy-v2.1.0.prof", true, 3, 0, 10_759_721, 26_765_053),
        (
            "easy-v2.1.0-resaved-bookmarks.prof",
            true,
            0,
            2,
            10_759_721,
            26_765_052,
        ),
    ];
    for (name, values, switches, bookmarks, capture_ns, blocks_ns) in files {
        let file = read(fixture(name));
        let (blocks, total) = file.zone_total(|_| true);
        assert!(
            total.abs_diff(blocks_ns) <= 16 && file.duration_ns.abs_diff(capture_ns) <= 1,
            "{name}"
        );
        assert_eq!(
            (blocks, file.frames, file.off_cpu.len(), file.complete),
            (16, 3, switches, true),
            "{name}"
        );
        assert_eq!(
            file.marks.len(),
            4 + bookmarks + if values { 3 } else { 0 },
            "{name}"
        );
        assert_eq!(
            file.zone_total(|zone| zone.name == "Physics"
                && zone.depth == 2
                && zone.lane == "Main")
                .0,
            3
        );
        assert_eq!(
            file.zone_total(|zone| zone.name == "job 1" && zone.lane == "Worker")
                .0,
            2
        );
        assert_eq!(
            file.marks.contains(&(2_000_000, "spike here".into())),
            bookmarks > 0
        );
        if values {
            let series = |name: &str| {
                file.gauges[name]
                    .iter()
                    .map(|(_, value)| *value)
                    .collect::<Vec<_>>()
            };
            assert_eq!(
                [series("entities"), series("load"), series("pos[2]")],
                [[10., 20., 30.], [0., 0.5, 1.], [0., 1., 2.]]
            );
            assert!(file.marks.iter().any(|(_, text)| text == "state: running"));
        }
    }
}

#[test]
fn hxtelemetry_activities_and_log_lines() {
    let file = read(fixture("hxtelemetry-neko.hxt"));
    assert_eq!(
        (file.run.app.as_str(), file.frames, file.duration_ns),
        ("Demo", 4, 33_402_000)
    );
    assert_eq!(file.zone_total(|_| true), (6, 20_888_000));
    assert_eq!(file.zone_total(|zone| zone.depth == 1), (2, 6_215_000));
    assert_eq!(
        (file.marks.len(), file.marks[0].1.as_str()),
        (3, "P.hx:6: a b+c é")
    );
    assert!(
        file.blind_spots
            .iter()
            .any(|spot| spot.reason.contains("gave up"))
    );
    assert!(file.run.missing().any(|figure| figure == Figure::Heap));
}

#[test]
fn hxcpp_heap_samples_and_collector() {
    let file = read(fixture("hxcpp-shooter.hxt.zst"));
    assert_eq!(
        (file.frames, file.totals.allocations, file.complete),
        (60, 6665 + 13, true)
    );
    assert_eq!(
        (file.totals.live_blocks, file.totals.live_bytes),
        (606, 20_712)
    );
    assert_eq!(
        (file.blocks.len(), file.blocks.values().sum::<u64>()),
        (606, 20_712)
    );
    assert_eq!(
        file.sites.iter().map(|site| site.2.reallocs).sum::<u64>(),
        13
    );
    let site = |type_name: &str, leaf: &str| {
        let (_, _, figures) = file
            .sites
            .iter()
            .find(|site| site.1 == type_name && file.stack(site.0).ends_with(leaf))
            .unwrap();
        (
            figures.allocations,
            figures.allocated_bytes,
            figures.live_bytes,
        )
    };
    assert_eq!(site("Bullet", "Game.fireBullets"), (6000, 96_000, 0));
    assert_eq!(site("Enemy", "Game.spawnEnemies"), (600, 14_400, 14_400));
    let leaves = file.samples_by_leaf();
    assert_eq!(
        [
            file.sample_total(),
            leaves["Sys.sleep"],
            leaves["Game.physics"],
            leaves["Game.step"]
        ],
        [400, 283, 78, 33]
    );
    assert_eq!(file.zone_total(|zone| zone.name == ".gc").1, 2_481_000);
}
