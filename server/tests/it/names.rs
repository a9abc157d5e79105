//! Functions and zones are told apart, found and compared by the names that users see.

use crate::queries::run_of;
use heapline_proto::FIRST_STACK;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_server::query::heap;
use heapline_server::run::RunState;

/// A function, its file and line, and the bytes that it holds.
type Holder<'a> = (&'a str, &'a str, u32, u64);

fn run_with(holders: &[Holder]) -> impl std::ops::Deref<Target = RunState> + use<> {
    let steps = holders
        .iter()
        .enumerate()
        .map(|(at, holder)| format!("alloc b{at} {} {at};", holder.3));
    let mut records = crate::script::records(&format!("{} cut; end", String::from_iter(steps)));
    for record in &mut records {
        if let Some(Kind::Symbols(symbols)) = &mut record.kind {
            for frame in symbols
                .symbols
                .iter_mut()
                .flat_map(|symbol| &mut symbol.frames)
            {
                let (function, file, line, _) = holders[frame.function.parse::<usize>().unwrap()];
                *frame = SourceFrame {
                    function: function.into(),
                    file: file.into(),
                    line,
                };
            }
        }
    }
    run_of(&records).read()
}

/// Each row's label and live bytes.
fn rows(run: &RunState, scope: &Scope) -> Vec<(String, i64)> {
    let query = SitesQuery {
        group: Grouping::Function.into(),
        ..SitesQuery::default()
    };
    let rows = heap::sites(run, scope, &query).unwrap().rows.into_iter();
    rows.map(|row| (row.label, row.figures.unwrap().live_bytes()))
        .collect()
}

fn searching(text: &str) -> Scope {
    Scope {
        search: text.into(),
        ..Scope::default()
    }
}

const HOLDERS: [(Holder, &str); 14] = [
    (
        (
            "game::navigation::diffuse::{{closure}}",
            "/src/game/navigation.rs",
            7,
            14,
        ),
        "navigation::diffuse::{closure}",
    ),
    (
        (
            "game::Cache<game::gfx::Texture>::add",
            "/src/game/cache.rs",
            1,
            13,
        ),
        "Cache<Texture>::add",
    ),
    (
        (
            "game::Cache<game::gfx::Mesh>::add",
            "/src/game/cache.rs",
            1,
            12,
        ),
        "Cache<Mesh>::add",
    ),
    (
        ("game::audio::Mixer::update", "a.rs", 1, 11),
        "audio::Mixer::update",
    ),
    (
        ("<game::video::Mixer as game::Tick>::update", "a.rs", 1, 10),
        "video::Mixer::update",
    ),
    (
        ("<game::Map as core::fmt::Debug>::fmt", "a.rs", 1, 9),
        "<Map as Debug>::fmt",
    ),
    (
        ("<game::Map as core::fmt::Display>::fmt", "a.rs", 1, 8),
        "<Map as Display>::fmt",
    ),
    (
        (
            "std::vector<int, std::allocator<int> >* game::make<int>(int)",
            "make.cpp",
            1,
            7,
        ),
        "game::make",
    ),
    (("Level::load(int)", "level.cpp", 1, 6), "Level::load(int)"),
    (
        ("Level::load(std::string)", "level.cpp", 1, 5),
        "Level::load(string)",
    ),
    (("init", "/src/net.c", 1, 4), "init (net.c)"),
    (("init", "/src/audio/start.c", 1, 3), "init (audio/start.c)"),
    (("init", "/src/video/start.c", 1, 2), "init (video/start.c)"),
    (
        ("<game::Pool<game::Shot> as game::Fill>::fill", "a.rs", 1, 1),
        "Pool::fill",
    ),
];

#[test]
fn each_function_has_a_label_of_its_own_which_finds_it() {
    let expected = HOLDERS.map(|(holder, label)| (label.to_owned(), holder.3.cast_signed()));
    let mut holders = HOLDERS.map(|(holder, _)| holder);
    for _ in ["as they are", "when they arrive the other way round"] {
        let run = run_with(&holders);
        assert_eq!(rows(&run, &Scope::default()), expected);
        for row in &expected {
            assert_eq!(
                rows(&run, &searching(&format!(" {} ", row.0))),
                std::slice::from_ref(row)
            );
        }
        holders.reverse();
    }
}

#[test]
fn other_spellings_and_files_are_found_too() {
    let run = run_with(&HOLDERS.map(|(holder, _)| holder));
    for (text, expected) in [
        ("navigation::diffuse {closure}", &[14][..]),
        ("Pool<Shot>::fill", &[1]),
        ("mixer::update", &[11, 10]),
        ("cache.rs", &[13, 12]),
        ("navigation.rs:7", &[14]),
        ("navigation.rs:8", &[]),
        ("audio/start.c", &[3]),
        ("load(*)", &[6, 5]),
        ("no tag", &[]),
    ] {
        let found: Vec<i64> = rows(&run, &searching(text))
            .iter()
            .map(|row| row.1)
            .collect();
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn a_namesake_is_filtered_by_its_key_and_a_function_in_several_files_stays_one() {
    let run = run_with(&[
        ("init", "a.c", 1, 400),
        ("init", "b.c", 1, 30),
        ("parse", "parse.y", 1, 2),
        ("parse", "parse.c", 1, 1),
    ]);
    let only = |function: &str| {
        rows(
            &run,
            &Scope {
                function: Some(function.into()),
                ..Scope::default()
            },
        )
    };
    assert_eq!(only("init (b.c)"), [("init (b.c)".to_owned(), 30)]);
    assert_eq!(only("init").len(), 2);
    assert_eq!(only("parse"), [("parse".to_owned(), 3)]);
}

/// Each row's label, line and change.
fn changes(base: &[Holder], after: &[Holder], scope: &Scope) -> Vec<(String, u32, i64)> {
    let query = DiffQuery {
        group: Grouping::Stack.into(),
        ..DiffQuery::default()
    };
    let diff = heap::diff((&run_with(base), scope), (&run_with(after), scope), &query).unwrap();
    diff.rows
        .into_iter()
        .map(|row| (row.label, row.blamed.unwrap().line, row.change))
        .collect()
}

#[test]
fn a_comparison_points_at_the_line_that_changed() {
    let at = |lines: &[(u32, u64)]| {
        Vec::from_iter(
            lines
                .iter()
                .map(|&(line, bytes)| ("load", "a.c", line, bytes)),
        )
    };
    for (base, after, line, change) in [
        (
            &[(9, 2000), (10, 5)][..],
            &[(9, 2000), (10, 50)][..],
            10,
            45,
        ),
        (&[(9, 2000)], &[(9, 2000), (10, 50)], 10, 50),
        // The function has moved down a line.
        (&[(9, 2000), (10, 5)], &[(10, 2001), (11, 50)], 11, 46),
        (&[(9, 2000)], &[(9, 50), (10, 2000)], 9, 50),
        (&[(9, 2000), (10, 50)], &[(9, 2000)], 10, -50),
    ] {
        assert_eq!(
            changes(&at(base), &at(after), &Scope::default()),
            [("load".to_owned(), line, change)]
        );
    }
}

#[test]
fn a_comparison_follows_names_across_files_and_ids() {
    let base = [
        ("moved", "old.c", 1, 7),
        ("init", "/build/1/a.c", 1, 10),
        ("load", "a.c", 2, 1),
    ];
    let after = [
        ("load", "a.c", 2, 3),
        ("moved", "new.c", 1, 7),
        ("init", "/build/2/b.c", 1, 5),
        ("init", "/build/2/a.c", 1, 10),
    ];
    let [init, load] = [("init (b.c)".to_owned(), 1, 5), ("load".to_owned(), 2, 2)];
    assert_eq!(
        changes(&base, &after, &Scope::default()),
        [init, load.clone()]
    );
    for (site, stack) in [(Some(1), None), (None, Some(FIRST_STACK))] {
        assert_eq!(
            changes(
                &base,
                &after,
                &Scope {
                    site,
                    stack,
                    ..Scope::default()
                }
            ),
            std::slice::from_ref(&load)
        );
    }
}
