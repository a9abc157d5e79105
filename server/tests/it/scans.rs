//! Scans of the heap, from their records to each answer, through every form of a run.

use crate::process::{Server, eventually, heapline, run_path};
use crate::queries::{TIGHT, info, run_of, saved_and_opened};
use crate::script::{STEP_NS, Script, records};
use heapline_proto::v1::{record::Kind, *};
use heapline_server::query::{self, budget::TreeSum, holders};
use heapline_server::run::{RunState, RunWriter, Target, open_folder};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::collections::BTreeMap;

/// The blamed functions of sites 1 to 5, which the first cut defines.
const FUNCTIONS: [&str; 5] = [
    "Cache::grow",
    "png::decode",
    "png::decode",
    "ui::link",
    "ui::drop",
];
const START: &str = "alloc a 1 game::main>game::Cache::grow>alloc::grow; alloc b 1 game::main>png::decode;
    alloc c 1 game::main>game::load>png::decode; alloc d 1 game::main>ui::link; alloc e 1 game::main>ui::drop; cut;";
const FIRST_CUT_NS: u64 = 6 * STEP_NS;

const ROOTS: [(RootKind, &str, &str); 5] = [
    (
        RootKind::Global,
        "_ZL13texture_cache",
        "static texture_cache",
    ),
    (
        RootKind::ThreadLocal,
        "scratch",
        "thread-local scratch of thread io",
    ),
    (RootKind::Stack, "", "a local in game::main of thread io"),
    (RootKind::Lost, "", "lost"),
    (RootKind::LostCycle, "", "lost in cycles"),
];

/// The holder, as a root or as so many rows back; and the site, the blocks and the bytes.
type Row = (Result<usize, usize>, u32, u64, u64);

fn scan(number: u32, time_ns: u64, rows: &[Row]) -> Scan {
    let roots = ROOTS.map(|(kind, symbol, _)| ScanRoot {
        kind: kind.into(),
        symbol: symbol.into(),
        thread: "io".into(),
        stack: heapline_proto::FIRST_STACK,
        ..ScanRoot::default()
    });
    let mut holdings = Holdings::default();
    for (at, &(holder, site, blocks, bytes)) in rows.iter().enumerate() {
        let root = holder.map_or_else(|back| holdings.root[at - back], |root| root as u32);
        holdings.root.push(root);
        (holdings.parent_distance).push(holder.err().unwrap_or(0) as u32);
        holdings.site.push(site);
        holdings.blocks.push(blocks);
        holdings.bytes.push(bytes);
    }
    Scan {
        number,
        time_ns,
        roots: roots.into(),
        holdings: Some(holdings),
        ..Scan::default()
    }
}

fn with_scans(text: &str, scans: impl IntoIterator<Item = Scan>) -> Vec<Record> {
    let mut records = records(&format!("{START}{text}"));
    records.extend(scans.into_iter().map(|scan| Kind::Scan(scan).into()));
    records
}

fn forest() -> impl Strategy<Value = Vec<Row>> {
    let row = (0..12usize, 1..=5u32, 1..9u64, 1..5000u64);
    vec(row, 0..40).prop_map(|rows| {
        let place = |(at, (roll, site, blocks, bytes)): (usize, (usize, _, _, _))| {
            let back = roll.checked_sub(4).filter(|back| (1..=at).contains(back));
            (back.map_or(Ok(roll % 5), Err), site, blocks, bytes)
        };
        rows.into_iter().enumerate().map(place).collect()
    })
}

/// The retained bytes of every chain of names, counting only one function's blocks if it is given.
fn naive(rows: &[Row], function: Option<&str>) -> BTreeMap<Vec<String>, i64> {
    let (mut chains, mut retained) = (Vec::<Vec<String>>::new(), BTreeMap::new());
    for &(holder, site, _, bytes) in rows {
        let mut chain = match holder {
            Ok(root) => vec![ROOTS[root].2.to_owned()],
            Err(back) => chains[chains.len() - back].clone(),
        };
        let name = FUNCTIONS[site as usize - 1];
        chain.push(name.into());
        chain.dedup();
        for length in (1..=chain.len()).filter(|_| function.is_none_or(|only| only == name)) {
            *retained.entry(chain[..length].to_vec()).or_default() += bytes as i64;
        }
        chains.push(chain);
    }
    retained
}

/// Opens rows until none is closed, as a user would.
fn chains(run: &RunState, scope: &Scope, scan: u32, base: u32) -> BTreeMap<Vec<String>, i64> {
    let mut query = HoldersQuery {
        scan,
        base,
        min_share: 0.5,
        limit: 1,
        ..HoldersQuery::default()
    };
    let rows = loop {
        let rows = holders::holders(run, scope, &query).unwrap().rows;
        let keys = rows.iter().map(|row| row.key.clone());
        let closed = Vec::from_iter(keys.filter(|key| !query.open.contains(key)));
        if closed.is_empty() {
            break rows;
        }
        query.open.extend(closed);
    };
    let mut chain = Vec::new();
    let entry = |row: Holder| {
        chain.truncate(row.depth as usize);
        chain.push(row.label);
        (
            chain.clone(),
            row.gained_bytes.unwrap_or(row.retained_bytes as i64),
        )
    };
    let entries = rows.into_iter().map(entry);
    entries.filter(|entry| entry.1 != 0).collect()
}

fn unreachable(run: &RunState, to_ns: Option<u64>) -> Result<SiteTable, String> {
    let query = SitesQuery {
        metric: Metric::UnreachableBytes.into(),
        group: Grouping::Function.into(),
        nonzero: true,
        ..SitesQuery::default()
    };
    let scope = Scope {
        to_ns,
        ..Scope::default()
    };
    query::heap::sites(run, &scope, &query).map_err(|error| error.to_string())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, cases: 40, ..Default::default() })]

    #[test]
    fn holders_gains_and_sums_agree_with_a_naive_model(forests in [forest(), forest()]) {
        let scans = [1, 2].map(|number| scan(number, FIRST_CUT_NS, &forests[number as usize - 1]));
        let run = saved_and_opened(&run_of(&with_scans("end", scans.clone()))).read();
        let combined = |function, sign: i64| {
            let mut sums = naive(&forests[1], function);
            for (chain, bytes) in naive(&forests[0], function) {
                *sums.entry(chain).or_default() += sign * bytes;
            }
            sums.retain(|_, bytes| *bytes != 0);
            sums
        };
        for function in [None, Some("png::decode")] {
            let scope = Scope { function: function.map(String::from), ..Scope::default() };
            prop_assert_eq!(chains(&run, &scope, 1, 0), naive(&forests[0], function));
            prop_assert_eq!(chains(&run, &scope, 0, 0), naive(&forests[1], function));
            prop_assert_eq!(chains(&run, &scope, 2, 1), combined(function, -1));
        }

        let table = unreachable(&run, None).unwrap();
        for function in FUNCTIONS {
            let chains = naive(&forests[1], Some(function));
            let lost = ["lost", "lost in cycles"].map(|root| chains.get(&vec![root.to_owned()]).unwrap_or(&0));
            let row = table.rows.iter().find(|row| row.label == function);
            prop_assert_eq!(row.map_or(0, |row| row.figures.unwrap().unreachable_bytes()), lost[0] + lost[1]);
        }

        let first = run_of(&with_scans("end", [scans[0].clone()])).read();
        let sum = TreeSum::new(&[&first, &run], None).unwrap().run;
        prop_assert_eq!(chains(&sum, &Scope::default(), 0, 0), combined(None, 1));
    }
}

#[test]
fn scans_are_bounded_and_survive_reopening_clipping_and_thinning() {
    let script = Script::new(1, &format!("{START}{}", "cut;".repeat(199)));
    let folder = tempfile::tempdir().unwrap();
    let target = Target::Folder {
        path: folder.path().into(),
        segment_bytes: 20_000,
    };
    let mut writer = RunWriter::create(info(&script.records), target);
    writer.spacing.chunk_bytes = TIGHT.chunk_bytes;
    for record in &script.records {
        writer.push(record.clone()).unwrap();
        if let Some(Kind::Snapshot(Snapshot { number, end_ns, .. })) = record.kind {
            let repeat = scan(1, FIRST_CUT_NS, &[(Ok(3), 5, 1, 9999)]);
            let new = scan(number as u32 + 1, end_ns, &[(Ok(3), 5, 1, number + 1)]);
            for scan in [new, repeat] {
                writer.push(Kind::Scan(scan).into()).unwrap();
            }
        }
    }
    let kept = |run: &RunState| {
        let scans = holders::scans(run).scans.into_iter();
        Vec::from_iter(scans.map(|scan| (scan.number, scan.unreachable_bytes())))
    };
    let all = kept(&writer.run().read());
    assert_eq!((all.len(), all[0], all[63]), (64, (1, 1), (200, 200)));
    assert!(all.windows(2).all(|pair| pair[1].0 - pair[0].0 <= 20));
    let saved = saved_and_opened(writer.run()).read();
    assert_eq!(kept(&saved), all);

    let time_of = |number: u64| FIRST_CUT_NS + (number - 1) * STEP_NS;
    let lost_at = |number| unreachable(&saved, Some(time_of(number))).unwrap().total;
    assert_eq!(lost_at(198).unwrap().unreachable_bytes, Some(198));
    let [from, to] = [197, 199].map(|number| saved.ledger_at(time_of(number)).unwrap());
    let clip = saved.clip(&from, &to).unwrap().read();
    assert_eq!(kept(&clip), [(197, 197), (198, 198), (199, 199)]);

    while writer.thin().unwrap() {}
    writer.finish().unwrap();
    let thinned = open_folder(folder.path()).unwrap().read();
    assert!(thinned.model.thinned_until_ns > time_of(100));
    assert_eq!(kept(&thinned), all);
}

#[test]
fn a_scan_that_breaks_the_rules_is_refused_and_changes_nothing() {
    let faults: [fn(&mut Scan, &mut Holdings); 12] = [
        |scan, _| scan.number = 0,
        |scan, _| scan.time_ns = 0,
        |scan, _| scan.roots[2].stack = 777,
        |scan, _| scan.roots[0].site = 777,
        |scan, _| scan.roots.resize((1 << 17) + 1, ScanRoot::default()),
        |_, rows| rows.site[1] = 777,
        |_, rows| rows.root = vec![5, 5],
        |_, rows| rows.root[1] = 1,
        |_, rows| rows.parent_distance[1] = 2,
        |_, rows| rows.shared.push(true),
        |_, rows| rows.bytes.fill(u64::MAX),
        |_, rows| {
            *rows = Holdings {
                site: vec![1; (1 << 19) + 1],
                ..Holdings::default()
            }
        },
    ];
    let good = |number| scan(number, FIRST_CUT_NS, &[(Ok(0), 1, 1, 8), (Err(1), 2, 1, 8)]);
    let records = with_scans("", [good(1)]);
    let mut writer = RunWriter::create(info(&records), Target::Temporary);
    (records.into_iter()).for_each(|record| writer.push(record).unwrap());
    for (at, fault) in faults.into_iter().enumerate() {
        let mut scan = good(2);
        let mut holdings = scan.holdings.take().unwrap();
        fault(&mut scan, &mut holdings);
        scan.holdings = Some(holdings);
        assert!(writer.push(Kind::Scan(scan).into()).is_err(), "{at}");
    }
    assert_eq!(holders::scans(&writer.run().read()).scans.len(), 1);
    writer.push(Kind::Scan(good(2)).into()).unwrap();
}

#[test]
fn figures_that_no_scan_supplies_are_absent_with_the_reason() {
    let run = |scans: Vec<Scan>| run_of(&with_scans("cut; end", scans)).read();
    let (plain, later_ns) = (run(vec![]), FIRST_CUT_NS + STEP_NS);
    assert!(unreachable(&plain, None).unwrap_err().contains("no scan"));
    let table = query::heap::sites(&plain, &Scope::default(), &SitesQuery::default());
    assert_eq!(table.unwrap().total.unwrap().unreachable_bytes, None);

    let refused = run(vec![Scan {
        refusal: "The heap is sampled.".into(),
        ..scan(1, later_ns, &[(Ok(3), 5, 1, 64)])
    }]);
    assert!(
        unreachable(&refused, None)
            .unwrap_err()
            .contains("is sampled")
    );
    assert_eq!(
        query::overview(&refused).scan.unwrap().unreachable_bytes,
        None
    );

    let doubtful = run(vec![Scan {
        caveat: "It was attached to.".into(),
        ..scan(1, later_ns, &[(Ok(3), 5, 1, 64)])
    }]);
    let notes = |run: &RunState| unreachable(run, None).unwrap().coverage.unwrap().notes;
    assert_eq!(
        notes(&doubtful),
        ["The heap was scanned at 7.0 ms.", "It was attached to."]
    );
    let too_early = unreachable(&doubtful, Some(FIRST_CUT_NS)).unwrap_err();
    assert!(too_early.contains("first scanned at 7.0 ms"), "{too_early}");

    let sum = TreeSum::new(&[&plain, &refused, &doubtful], None)
        .unwrap()
        .run;
    let caveat = notes(&sum).join(" ");
    for part in ["was not scanned.", "is sampled", "attached to"] {
        assert!(caveat.contains(part), "{caveat}");
    }
}

const GAME: [Row; 6] = [
    (Ok(0), 1, 1, 4096),
    (Err(1), 2, 40_000, 300 << 20),
    (Err(2), 3, 1000, 12 << 20),
    (Ok(4), 4, 2, 128),
    (Err(1), 5, 1, 1024),
    (Ok(3), 5, 3, 192),
];

#[test]
fn the_report_says_who_holds_what() {
    let mut last = scan(1, FIRST_CUT_NS + STEP_NS, &GAME);
    last.at_exit = true;
    let run = run_of(&with_scans("end", [last])).read();
    let main = holders::main_holders(
        &run.model,
        run.model.scans.at(u64::MAX).unwrap(),
        1,
        |site| (site.0 != 1).then_some(0),
    );
    assert_eq!(
        main[0].as_ref().unwrap().sentence,
        "static texture_cache holds a block from Cache::grow, which holds 41,000 blocks from png::decode, 312.0 MiB"
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    run.save().write(file.as_file()).unwrap();
    let ask = |command: &str, arguments: &[&str]| {
        let output = heapline()
            .arg(command)
            .arg(file.path())
            .args(arguments)
            .output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        Vec::from_iter(text.split_whitespace()).join(" ")
    };
    let suppressions = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&suppressions, "leak:ui::link\n").unwrap();
    let suppressions = suppressions.path().to_str().unwrap();
    for (arguments, expected) in [
        (
            &["--holders", "--suppressions", suppressions][..],
            "192 B in 3 blocks unreachable",
        ),
        (
            &[],
            "Unreachable at the exit: 1.3 KiB in 6 blocks, 1.1 KiB of it in cycles.",
        ),
        (
            &["--metric", "unreachable-blocks", "--group", "function"],
            "1.2 KiB 4 ui::drop",
        ),
        (
            &["--holders"],
            "1.1 KiB 3 LOST in cycles of 1.1 KiB 3 2 blocks from ui::link",
        ),
        (
            &["--holders", "--function", "png::decode"],
            "312.0 MiB 41,000 static texture_cache holds 312.0 MiB 41,000 a block from Cache::grow",
        ),
        (
            &["--holders", "--search", "texture_c"],
            "nothing unreachable, 312.0 MiB in 41,001 blocks held",
        ),
        (&["--holders", "--json"], r#""root": "lost-cycle""#),
    ] {
        let text = ask("report", arguments);
        assert!(text.contains(expected), "{arguments:?}: {text}");
    }
    let folded = tempfile::NamedTempFile::new().unwrap();
    let output = folded.path().to_str().unwrap();
    ask(
        "export",
        &[
            "--format",
            "folded",
            "--metric",
            "unreachable-bytes",
            "-o",
            output,
        ],
    );
    let lines = std::fs::read_to_string(output).unwrap();
    assert_eq!(lines, "game::main;ui::drop 1216\ngame::main;ui::link 128\n");
}

#[test]
fn the_api_asks_for_a_scan_and_answers_about_it() {
    let folder = tempfile::tempdir().unwrap();
    let (server, path) = (Server::serve(folder.path()), run_path(1));
    let mut program = server.program(&with_scans("", []));
    let ask = || {
        let json = [("Content-Type", "application/json")];
        server
            .exchange(
                "POST",
                &format!("{path}/capture"),
                &json,
                br#"{"scan":true}"#,
            )
            .status()
            .as_u16()
    };
    eventually("the run", || {
        (server.request("GET", &path, &[]).0 == 200).then_some(())
    });
    assert_eq!(ask(), 400);
    let status = Status {
        can_scan: true,
        ..Status::default()
    };
    program.send_records(&[Kind::Status(status).into()]);
    eventually("the status", || {
        (server.get(&path)["capture"]["can_scan"] == true).then_some(())
    });
    assert_eq!(ask(), 202);
    while !matches!(
        program.receive::<Command>().kind,
        Some(command::Kind::Scan(_))
    ) {}

    let mut scans = [
        scan(1, FIRST_CUT_NS, &GAME[..2]),
        scan(2, FIRST_CUT_NS, &GAME[..3]),
    ];
    // To have become shared is no gain.
    scans[1].holdings.as_mut().unwrap().shared = vec![true, false, false];
    program.send_records(&scans.map(|scan| Kind::Scan(scan).into()));
    eventually("the scans", || {
        (server.get(&format!("{path}/scans"))["scans"][1]["number"] == 2).then_some(())
    });
    let gains = server.get(&format!("{path}/holders?base=1"));
    assert_eq!(gains["held_gained_bytes"], 12 << 20);
    assert_eq!(gains["rows"][2]["gained_blocks"], 1000);
    let sentence = gains["rows"][0]["sentence"].as_str().unwrap();
    assert!(sentence.starts_with("static texture_cache, like other roots, reaches a block"));
}
