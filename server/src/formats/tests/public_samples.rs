//! Other projects' files, against figures from independent parsers. `HEAPLINE_SAMPLES` names their folder.

use super::{Replay, read};

fn sample(name: &str) -> Option<Replay> {
    Some(read(std::fs::read(prerequisites::sample(name)?).unwrap()))
}

#[test]
fn chrome_traces() {
    // Zones on threads; their total in nanoseconds, if all of them end; ends without a beginning; CPU samples.
    let files = [
        (
            "chrome/chrome65-timeline.json",
            2253 + 437,
            Some((568_662 + 240_374) * 1000),
            4,
            None,
        ),
        (
            "chrome/chrome70-worker.json",
            1988 + 190,
            Some((826_793 + 168_922) * 1000),
            0,
            Some(3380),
        ),
        ("chrome/chrome141.json", 0, Some(0), 0, Some(421)),
        ("chrome/clang19.json", 531, Some(5_151_374_000), 0, Some(0)),
        ("chrome/viztracer-small.json", 9, Some(575_100), 0, Some(0)),
        (
            "chrome/bazel-remote.json.gz",
            12778,
            Some(6_466_756_200_000),
            0,
            Some(0),
        ),
        (
            "chrome/pytorch-alexnet.json.gz",
            868,
            Some(307_784_449_000),
            0,
            Some(0),
        ),
        (
            "chrome/pytorch-ns.json.gz",
            45420,
            Some(3_437_226_132),
            0,
            Some(0),
        ),
        (
            "chrome/hazel-runtime.json",
            424,
            Some(97_082_000),
            0,
            Some(0),
        ),
        (
            "chrome/hazel-startup.json",
            31,
            Some(1_142_875_000),
            0,
            Some(0),
        ),
        ("chrome-edge/simple.json", 4, Some(31_000), 0, Some(0)),
        (
            "chrome-edge/simple-object.json",
            3,
            Some(26_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/simple-partial.json",
            4,
            Some(31_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/simple-partial-trailing-comma.json",
            4,
            Some(31_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/simple-partial-whitespace.json",
            4,
            Some(31_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/bex-interaction.json",
            12,
            Some(20_000),
            0,
            Some(0),
        ),
        ("chrome-edge/multiprocess.json", 8, Some(8_000), 0, Some(0)),
        ("chrome-edge/out-of-order.json", 3, Some(24_000), 0, Some(0)),
        (
            "chrome-edge/must-retain-original-order.json",
            7,
            Some(15_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/not-enough-end-events.json",
            3,
            None,
            0,
            Some(0),
        ),
        (
            "chrome-edge/too-many-end-events.json",
            2,
            Some(9_000),
            2,
            Some(0),
        ),
        (
            "chrome-edge/mismatched-name.json",
            1,
            Some(10_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/invalid-x-nesting.json",
            2,
            Some(20_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/zero-duration-events.json",
            4,
            Some(10_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/simple-hermes.json",
            2,
            Some(26_000),
            0,
            Some(0),
        ),
        (
            "chrome-edge/simple-with-samples.json",
            0,
            Some(0),
            0,
            Some(7),
        ),
    ];
    for (name, zones, total, stray_ends, samples) in files {
        let Some(trace) = sample(name) else { return };
        let (count, sum) = trace.zone_total(|zone| !zone.lane.starts_with("async"));
        assert_eq!((count, sum), (zones, total.unwrap_or(sum)), "{name}");
        assert_eq!(trace.noted("End events"), stray_ends, "{name}");
        assert_eq!(
            trace.sample_total(),
            samples.unwrap_or(trace.sample_total()),
            "{name}"
        );
        assert_eq!(
            trace.complete,
            !name.contains("hazel") && !name.contains("partial"),
            "{name}"
        );
        match name {
            "chrome/bazel-remote.json.gz" => {
                assert_eq!(
                    (trace.noted("Zones that partly"), trace.marks.len()),
                    (950, 7)
                )
            }
            "chrome/pytorch-ns.json.gz" => {
                assert_eq!(
                    (trace.noted("Zones that partly"), trace.noted("Flow")),
                    (0, 15928 + 7306)
                )
            }
            "chrome/clang19.json" => {
                assert_eq!(trace.zone_total(|zone| zone.lane == "async Source").0, 107)
            }
            _ => {}
        }
    }
}

#[test]
fn pprof_samples() {
    let files = [
        ("go-cpu-parca.pb.gz", 48, 100, "syscall.Syscall", 16),
        ("go-cpu-labels.pb.gz", 462, 0, "runtime.mallocgc", 40),
        (
            "partly-symbolized.pb.gz",
            930,
            100,
            "__softirqentry_text_start",
            2,
        ),
        ("go-cpu-simple.pb.gz", 150, 100, "main.alpha", 48),
        ("large-cpu.pb.gz", 24029, 100, "time.Now", 20517),
        (
            "go-contention-uncompressed.pb",
            4_114_869_210_214_492,
            0,
            "runtime.selectgo",
            4_066_585_656_012_510,
        ),
    ];
    for (name, total, hertz, top, count) in files {
        let Some(profile) = sample(&format!("pprof/{name}")) else {
            return;
        };
        assert_eq!(
            (
                profile.sample_total(),
                profile.sampler_hz,
                profile.samples_by_leaf()[top]
            ),
            (total, hertz, count),
            "{name}"
        );
        assert_eq!(
            profile.warnings.concat().contains("delay"),
            name.contains("contention"),
            "{name}"
        );
    }
}

#[test]
fn pprof_heaps() {
    let files = [
        (
            "go-heap-delta.pb.gz",
            [153_434_653, 80_453_753_612, 535_448, 666_938_665],
        ),
        (
            "go-heap-small.pb.gz",
            [247_747, 1_374_249_148, 48_375, 330_314_096],
        ),
    ];
    for (name, expected) in files {
        let Some(Replay { totals, sites, .. }) = sample(&format!("pprof/{name}")) else {
            return;
        };
        assert_eq!(
            [
                totals.allocations,
                totals.allocated_bytes,
                totals.live_blocks,
                totals.live_bytes
            ],
            expected
        );
        assert_eq!(
            sites.iter().map(|site| site.2.live_bytes).sum::<i64>(),
            expected[3] as i64
        );
    }
}

#[test]
fn folded_stacks() {
    let files = [
        ("py-spy-simple.txt", 5, 657, 0),
        ("invalid-lines.txt", 2, 428, 3),
        ("metadata-lines.txt", 1, 7, 0),
        ("simple-crlf.txt", 3, 14, 0),
        ("simple-utf16-le.txt", 3, 14, 0),
        ("simple-utf16-be.txt", 3, 14, 0),
        ("simple-with-invalids.txt", 3, 14, 2),
    ];
    for (name, stacks, total, bad_lines) in files {
        let Some(file) = sample(&format!("folded/{name}")) else {
            return;
        };
        assert_eq!(
            (file.samples.len(), file.sample_total()),
            (stacks, total),
            "{name}"
        );
        assert_eq!(
            file.warnings.concat().contains(&format!(": {bad_lines},")),
            bad_lines > 0,
            "{name}"
        );
    }
}

#[test]
fn heaptrack() {
    let Some(file) = sample("heaptrack/lelouch.zst") else {
        return;
    };
    let totals = file.totals;
    assert_eq!(
        (
            totals.allocations,
            totals.allocated_bytes,
            totals.live_blocks
        ),
        (939, 328_285, 939 - 832)
    );
    assert_eq!(
        (totals.peak_bytes, totals.live_bytes, file.peak_rss),
        (260_872, 82_775, 14_274_560)
    );
    assert_eq!(
        file.sites.iter().map(|site| site.2.peak_bytes).sum::<i64>(),
        260_872
    );
    assert_eq!(
        file.sites
            .iter()
            .map(|site| site.2.temporaries)
            .sum::<u64>(),
        62
    );
    assert_eq!(
        (file.duration_ns, file.run.app.as_str(), file.complete),
        (4_458_000_000, "lelouch", true)
    );
    let stacks: String = file.sites.iter().map(|site| file.stack(site.0)).collect();
    assert!(
        stacks.contains(";std::rt::lang_start_internal;")
            && !stacks.contains("$LT$")
            && !stacks.contains("_ZN")
    );
}
