//! Findings in made-up games, whose faults the tests know. The leak detector's own trial is a unit test.

mod game;

use crate::queries::TIGHT;
use game::*;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_server::formats::load::Loader;
use heapline_server::query;
use heapline_server::run::Spacing;

#[test]
fn growth_becomes_steady_and_then_a_leak_and_a_cache_level() {
    let mut game = Game::new(&["game::leak", "game::cache"]);
    let frame = |index| holding([(1, 1024), (2, if index < 150 { 4096 } else { 0 })]);
    assert_eq!(
        game.play(100, frame).summaries(),
        [
            "game::cache is growing by 40.0 KiB a second; it may only be warming up.",
            "game::leak is growing by 10.0 KiB a second; it may only be warming up."
        ]
    );
    let early = game.findings().remove(1);
    assert_eq!(
        game.play(200, frame).summaries(),
        [
            "game::leak grows steadily by 10.0 KiB a second.",
            "game::cache filled up, and has been level at 600.0 KiB for 15.0 s."
        ]
    );
    let leak = game.findings().remove(0);
    assert_eq!(
        (leak.kind(), leak.bytes_per_second, leak.site, &leak.key),
        (FindingKind::Growth, Some(10240.0), Some(1), &early.key)
    );
    assert_eq!(
        leak.link,
        format!(
            "#v=1&run={}&range=1000-30000&metric=growth-bytes&row=1",
            "01".repeat(16)
        )
    );
    assert!(
        leak.evidence
            .last()
            .unwrap()
            .starts_with("A scan of the heap would tell")
    );

    let later = game.play(1000, frame).findings().remove(0);
    assert_eq!(
        (later.kind(), later.severity(), &later.key, &*later.summary),
        (
            FindingKind::Leak,
            Severity::High,
            &early.key,
            "game::leak grows steadily by 10.0 KiB a second, and looks like a leak."
        )
    );
}

#[test]
fn steady_growth_comes_before_faster_warm_ups_and_churn() {
    let mut game = Game::new(&["game::labels", "game::slowing", "game::late", "game::leak"]);
    let frame = |index: u64| Frame {
        sites: vec![
            (1, 200, 0, 0),
            (2, 0, 500 * (500 - index as i64), 0),
            (3, 0, i64::from(index > 200) << 20, 0),
            (4, 0, 50, 0),
        ],
        ..Frame::default()
    };
    let found = game.play(300, frame).findings();
    let names = Vec::from_iter(found.iter().map(|finding| &*finding.short_name));
    assert_eq!(
        names,
        ["game::leak", "game::labels", "game::late", "game::slowing"]
    );
}

#[test]
fn a_scan_tells_what_is_lost_from_what_is_held() {
    use RootKind::{Global, Lost, LostCycle};
    let functions = ["table", "entry", "node", "payload", "once", "cache"];
    let functions = functions.map(|name| format!("game::{name}"));
    let mut game = Game::new(&functions.each_ref().map(String::as_str));
    let frame = |index| {
        let (first, filling) = (i64::from(index == 0), i64::from(index < 100));
        holding([
            (1, 800 * first),
            (2, 2048),
            (3, 128),
            (4, 896),
            (5, 40 * first),
            (6, 4096 * filling),
        ])
    };
    game.play(1, frame).scan(&[(Lost, 0, 5, 1, 40)]);
    assert_eq!(game.summaries(), ["game::once has lost 40 B in 1 block."]);

    game.play(299, frame).scan(&[
        (Global, 0, 1, 1, 800),
        (Global, 1, 2, 300, 300 * 2048),
        (Global, 0, 6, 100, 100 * 4096),
        (LostCycle, 0, 3, 600, 300 * 128),
        (LostCycle, 1, 4, 300, 300 * 896),
        (Lost, 0, 5, 1, 40),
    ]);
    assert_eq!(
        game.summaries(),
        [
            "game::node has lost 300.0 KiB in 900 blocks to reference cycles, at 10.0 KiB a second.",
            "game::entry grows steadily by 20.0 KiB a second, held by static WORLD.",
            "game::once has lost 40 B in 1 block.",
            "game::cache filled up, and has been level at 400.0 KiB for 20.0 s, held by several roots."
        ]
    );
    let found = game.findings();
    let facts = found
        .iter()
        .map(|it| (it.kind(), it.lost_bytes, it.is_cycle, &*it.holder));
    assert_eq!(
        Vec::from_iter(facts),
        [
            (FindingKind::Lost, Some(300 * 1024), true, ""),
            (FindingKind::Growth, None, false, "static WORLD"),
            (FindingKind::Lost, Some(40), false, ""),
            (FindingKind::Level, None, false, "several roots")
        ]
    );
    assert_eq!(
        found[0].evidence[1],
        "They are allocated by game::payload (88%) and game::node (12%)."
    );
    assert_eq!(
        found[1].evidence[2],
        "By the scan, static WORLD holds a block from game::table, which holds 300 blocks from game::entry, 600.0 KiB."
    );

    // A range between the scans has neither.
    let scope = Scope {
        from_ns: Some(1000 * MS),
        to_ns: Some(29_000 * MS),
        ..Scope::default()
    };
    let between = game.findings_in(&scope);
    assert!(
        between.len() >= 3
            && between
                .iter()
                .all(|it| it.lost_bytes.is_none() && it.holder.is_empty())
    );
}

#[test]
fn blocks_that_seem_shared_do_not_hide_the_holder_of_the_others() {
    let functions = ["a", "b", "c", "d", "audit", "body"].map(|name| format!("game::{name}"));
    let mut game = Game::new(&functions.each_ref().map(String::as_str));
    game.play(300, |_| holding([(SHARED_SITE, 4096)])).scan(&[
        (RootKind::Global, 0, SHARED_SITE, 201, 201 * 4096),
        (RootKind::Global, 1, 5, 1, 64),
        (RootKind::Global, 1, SHARED_SITE, 99, 99 * 4096),
    ]);
    assert_eq!(game.findings()[0].holder, "a block from game::audit");
}

#[test]
fn a_leak_that_is_freed_at_exit_is_found_again_in_the_recording() {
    let mut game = Game::new(&["game::leak"]);
    game.writer.spacing = Spacing {
        chunk_bytes: 2000,
        ..TIGHT
    };
    game.play(300, |_| Frame {
        rss_bytes: 1 << 30,
        ..holding([(1, 1024)])
    });
    game.play(10, |_| holding([(1, -30 * 1024)]))
        .writer
        .push(Kind::End(End {}).into())
        .unwrap();
    let live = game.findings();
    assert_eq!(live[0].kind(), FindingKind::Growth);
    assert_eq!(
        live[0].evidence[1],
        "It was freed only as the program ended."
    );

    game.writer.finish().unwrap();
    let opened = Loader::default().load(game.file.path()).unwrap();
    assert_eq!(
        query::findings::findings(&opened.read(), &Scope::default(), &FindingsQuery::default())
            .unwrap()
            .findings,
        live
    );
}

#[test]
fn findings_follow_the_range_even_far_back() {
    let mut game = Game::new(&["game::early", "game::late"]);
    game.play(300, |_| holding([(1, 1024)]));
    game.play(9000, |_| holding([(2, 1024)]));
    let names = |from_s: u64, to_s: u64| {
        let scope = Scope {
            from_ns: Some(from_s * 1000 * MS),
            to_ns: Some(to_s * 1000 * MS),
            ..Scope::default()
        };
        let found = game.findings_in(&scope).into_iter();
        Vec::from_iter(found.map(|finding| (finding.kind(), finding.function)))
    };
    assert_eq!(names(0, 30), [(FindingKind::Growth, "game::early".into())]);
    assert_eq!(names(40, 50), [(FindingKind::Growth, "game::late".into())]);
    assert_eq!(names(100, 930), [(FindingKind::Leak, "game::late".into())]);
}

#[test]
fn a_functions_sites_are_judged_together_and_alone() {
    let mut game = Game::new(&[["game::spread"; 50].as_slice(), &["game::moved"; 2]].concat());
    // No one site rises often enough, and the last two only hand memory over.
    let frame = |index: u64| {
        let spread = (index.is_multiple_of(5)).then_some((1 + (index / 5 % 50) as u32, 5120));
        holding(
            spread
                .into_iter()
                .chain([(51, if index == 0 { 1 << 20 } else { -2000 }), (52, 2000)]),
        )
    };
    assert_eq!(
        game.play(300, frame).summaries(),
        ["game::spread grows steadily by 10.0 KiB a second."]
    );
}

#[test]
fn what_a_function_gained_during_a_gap_counts() {
    let mut game = Game::new(&["game::leak"; 2]);
    game.play(150, |_| holding([(1, 1024)]));
    // In 20 frames that are lost, another caller does the leaking.
    (game.frames, game.now_ns) = (170, 170 * FRAME_NS);
    let live_bytes_change = vec![150 * 1024, 20 * 1024];
    let sites = Some(SiteChanges {
        site_delta: vec![1, 1],
        live_bytes_change,
        ..SiteChanges::default()
    });
    let baseline = Baseline {
        snapshot: 169,
        time_ns: game.now_ns,
        frames: 170,
        sites,
        ..Baseline::default()
    };
    game.writer.push(Kind::Baseline(baseline).into()).unwrap();
    let leak = game
        .play(150, |_| holding([(1, 1024)]))
        .findings()
        .remove(0);
    assert_eq!(
        (leak.kind(), leak.bytes_per_second),
        (FindingKind::Growth, Some(10240.0))
    );
    assert!(
        leak.evidence[1].starts_with("It holds 320.0 KiB"),
        "{:?}",
        leak.evidence
    );
}

#[test]
fn a_leak_is_found_among_more_sites_than_are_followed() {
    let mut game = Game::new(&[vec!["game::load"; 9999], vec!["game::leak"]].concat());
    game.play(1, |_| {
        holding((1..10_000).map(|site| (site, 2000 + i64::from(site))))
    });
    let found = game.play(280, |_| holding([(10_000, 1024)])).findings();
    assert_eq!(
        found
            .iter()
            .map(|finding| (finding.kind(), finding.site))
            .collect::<Vec<_>>(),
        [(FindingKind::Growth, Some(10_000))]
    );
    assert_eq!(game.writer.run().read().model.trends.sites.len(), 4096);
}

#[test]
fn churn_must_be_in_every_frame_and_reallocs_frequent() {
    let mut game = Game::new(&[
        "game::labels",
        "game::sometimes",
        "game::draw_list",
        "game::log",
    ]);
    let frame = |index: u64| {
        let every = |period: u64| u64::from(index.is_multiple_of(period));
        let sites = vec![
            (1, 200, 0, 0),
            (2, 5000 * every(2), 0, 0),
            (3, 80 * every(2), 0, 80 * every(2)),
            (4, every(9), 0, every(9)),
        ];
        Frame {
            sites,
            ..Frame::default()
        }
    };
    game.play(200, frame);
    let found: Vec<_> = game
        .findings()
        .into_iter()
        .map(|finding| (finding.kind(), finding.function))
        .collect();
    assert_eq!(
        found,
        [
            (FindingKind::EveryFrame, "game::labels".into()),
            (FindingKind::Reallocs, "game::draw_list".into())
        ]
    );
    assert_eq!(
        game.summaries()[0],
        "game::labels allocates 200 times in every frame."
    );
    assert!((game.findings()[1].reallocs_per_second() - 400.0).abs() <= 4.0);
}

#[test]
fn slow_frames_are_explained_and_grouped_by_cause() {
    let mut game = Game::new(&["game::serialize"]);
    game.play(200, |index| match index {
        0 => Frame {
            delay: Some((UPDATE, 5000 * MS)),
            ..Frame::default()
        },
        50 | 150 => Frame {
            delay: Some((AUTOSAVE, (550 - index) * MS)),
            sites: vec![(1, 1024, 0, 0)],
            ..Frame::default()
        },
        70 => Frame {
            delay: Some((UPDATE, 150 * MS)),
            ..Frame::default()
        },
        100..110 => Frame {
            delay: Some((UPDATE, 900 * MS)),
            preempted: true,
            ..Frame::default()
        },
        _ => Frame::default(),
    });
    let found = game.findings();
    assert_eq!(
        found[0].summary,
        "Frame 50 took 600.0 ms instead of the usual 100.0 ms, because of the zone \"autosave\"."
    );
    assert_eq!(
        found[0].evidence,
        [
            "The zone \"autosave\" itself took 510.0 ms; usually none.",
            "game::serialize made 1,024 allocations of 64.0 KiB in all; usually 0.",
            "Frame 150 was slow in the same way.",
            "12 of 200 frames took over three times as long as usual."
        ]
    );
    assert_eq!(
        (found[0].from_ns, found[0].to_ns),
        (10_000 * MS, 10_600 * MS)
    );
    assert!(
        found[1].summary.ends_with("because the machine was busy.") && found.len() == 2,
        "{found:#?}"
    );

    // As on a pause: later frames are neither named nor counted.
    let paused = game.findings_in(&Scope {
        to_ns: Some(26_100 * MS),
        ..Scope::default()
    });
    assert_eq!(
        paused[0].evidence[2..],
        ["11 of 115 frames took over three times as long as usual."]
    );
}

#[test]
fn a_resident_set_is_accused_only_of_what_neither_heap_nor_sdk_explains() {
    const STEP: u64 = 1 << 20;
    let summaries = |heap_step: u64, sdk_step: u64| {
        let frame = |index| Frame {
            rss_bytes: (10 + index) * STEP,
            sdk_bytes: index * sdk_step,
            ..holding([(1, heap_step as i64)])
        };
        Game::new(&["game::leak"]).play(300, frame).summaries()
    };
    assert_eq!(
        summaries(0, 0),
        ["The resident set grows by 10.0 MiB a second while the heap stays flat."]
    );
    assert_eq!(
        summaries(STEP, 0),
        ["game::leak grows steadily by 10.0 MiB a second."]
    );
    assert_eq!(summaries(0, STEP), [""; 0]);
}

#[test]
fn what_grows_together_under_one_function_is_one_finding() {
    let stacks = [
        "game::main;game::tick;game::load",
        "game::main;game::tick;game::load;game::parse",
        "game::main;game::tick;game::save;game::head",
        "game::main;game::tick;game::save;game::body",
        "game::main;game::chat",
        "game::main;game::log",
    ];
    let mut game = Game::new(&stacks);
    game.play(300, |_| holding((1..=6).map(|site| (site, 1024 << site))));
    let found = game.findings();
    let names = Vec::from_iter(found.iter().map(|finding| finding.short_name.as_str()));
    assert_eq!(
        names,
        ["game::log", "game::chat", "game::save", "game::load"]
    );
    assert_eq!(found[3].bytes_per_second, Some(10.0 * (2048.0 + 4096.0)));
    assert_eq!(
        found[3].evidence[2],
        "It is allocated by game::parse (67%) and game::load (33%)."
    );
}

#[test]
fn tasks_that_came_at_once_are_counted_by_their_async_fn() {
    let spawn = "game::main;tokio::spawn::<game::watch::{async_fn_env#0}>";
    let mut game = Game::new(&[spawn]);
    game.survivors = 5000;
    game.play(1, |_| holding([(1, 5000 * 64)]));
    assert_eq!(game.play(50, |_| Frame::default()).summaries(), [""; 0]);
    let found = game.play(100, |_| Frame::default()).findings().remove(0);
    assert_eq!(
        found.summary,
        "5,000 tasks of game::watch have not ended, and hold 312.5 KiB."
    );
    assert_eq!(found.oldest_task_ns, Some(150 * FRAME_NS));
}
