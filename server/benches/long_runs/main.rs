//! Records long and large synthetic runs, then opens each in a fresh process and times every query.
//!
//! `cargo bench -p heapline-server --bench long_runs -- [write|read|live] [tenth|hour|blocks|turnover]... [only=QUESTION]`
//!
//! With `commands [only=WORDS]` it times whole commands instead.

mod beside;
mod commands;
mod generate;
mod live;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use fastrand::Rng;
use generate::Shape;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::*;
use heapline_server::query;
use heapline_server::run::{self, RunState, RunWriter, Target};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const HOUR: Shape = Shape {
    frames: 60 * 60 * 60,
    sites: 100_000,
    survivors_per_frame: 100,
    live_blocks: 500_000,
};
const RUNS: [(&str, Shape); 4] = [
    (
        "tenth",
        Shape {
            frames: HOUR.frames / 10,
            ..HOUR
        },
    ),
    ("hour", HOUR),
    (
        "blocks",
        Shape {
            frames: 60 * 200,
            survivors_per_frame: 1000,
            live_blocks: 10_000_000,
            ..HOUR
        },
    ),
    (
        "turnover",
        Shape {
            frames: 60 * 600,
            survivors_per_frame: 1000,
            live_blocks: 10_000_000,
            ..HOUR
        },
    ),
];
const ROUNDS: usize = 20;

fn main() -> Result<()> {
    if commands::run_as_heapline()? {
        return Ok(());
    }
    let words: Vec<String> = std::env::args().skip(1).collect();
    let has = |word: &str| words.iter().any(|given| given == word);
    let only = words.iter().find_map(|word| word.strip_prefix("only="));
    let only = only.unwrap_or("");
    if has("commands") {
        return commands::run(only);
    }
    let all = !RUNS.iter().any(|run| has(run.0));
    for (name, shape) in RUNS.into_iter().filter(|run| all || has(run.0)) {
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.heapline"));
        if has("write") {
            let spent = write(RunInfo::default(), shape, &path)?;
            let (frames, size) = (shape.frames, ByteSize(fs::metadata(path)?.len()));
            println!("{name}: {frames} frames took {spent:.1?} to ingest, into {size}");
        } else if has("live") {
            live::run(name, shape)?;
        } else if has("read") {
            read(name, &path, only)?;
        } else {
            // Each has a process of its own, so that its peak memory is its own.
            for step in ["write", "read"] {
                ensure!(
                    std::process::Command::new(std::env::current_exe()?)
                        .args([step, name])
                        .status()?
                        .success()
                );
            }
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Returns the time that the server's part took.
fn write(info: RunInfo, shape: Shape, path: &Path) -> Result<Duration> {
    let mut writer = RunWriter::create(info, Target::File(path.into()));
    let mut spent = Duration::ZERO;
    let totals = generate::run(shape, |record| {
        let start = Instant::now();
        writer.push(record.into()).expect("the stream is valid");
        spent += start.elapsed();
        true
    });
    ensure!(writer.run().read().model.totals(Default::default()) == totals);
    writer.finish()?;
    Ok(spent)
}

fn read(name: &str, path: &Path, only: &str) -> Result<()> {
    let start = Instant::now();
    let run = run::open_file(File::open(path)?, &|_, _| {})?;
    let (run, spent) = (run.read(), start.elapsed());
    let totals = run.model.totals(Default::default());
    let listed = query::heap::blocks(&run, &Scope::default(), &BlocksQuery::default())?;
    ensure!(
        run.is_complete()
            && (listed.count, listed.bytes) == (totals.live_blocks, totals.live_bytes)
    );
    println!(
        "{name}: opened in {spent:.2?} and {}, with {} live blocks",
        peak_memory(),
        listed.count
    );

    println!(
        "  {:<24}{:>28}{:>28}",
        "ms", "to the end: p50, p95, max", "in the past: p50, p95, max"
    );
    let mut dice = Rng::with_seed(2);
    let (mut present, mut past) = (Vec::new(), Vec::new());
    for (label, filter, question) in questions()
        .into_iter()
        .filter(|question| question.0.contains(only))
    {
        let mut columns = String::new();
        for (all, is_past) in [(&mut present, false), (&mut past, true)] {
            let times = (0..ROUNDS).map(|_| {
                time(
                    &run,
                    &random_range(&run, &filter, is_past, &mut dice),
                    &question,
                )
            });
            let mut times = times.collect::<Result<Vec<_>>>()?;
            all.extend(&times);
            columns += &percentiles(&mut times, 0);
        }
        println!("  {label:<24}{columns}");
    }
    println!(
        "  {:<24}{}{}",
        "all",
        percentiles(&mut present, 0),
        percentiles(&mut past, 0)
    );
    println!("{name}: {} at most, queries included", peak_memory());
    Ok(())
}

fn questions() -> Vec<(&'static str, Scope, Query)> {
    let sites = |metric: Metric, group: Grouping| {
        Query::Sites(SitesQuery {
            metric: metric.into(),
            group: group.into(),
            ..SitesQuery::default()
        })
    };
    let flame = |metric: Metric, inverted| {
        Query::Flame(FlameQuery {
            metric: metric.into(),
            inverted,
            ..FlameQuery::default()
        })
    };
    let all = Scope::default;
    let address = BlocksQuery {
        address: "0x7f0000123408".into(),
        ..BlocksQuery::default()
    };
    let statistics = || {
        Query::Statistics(StatisticsQuery {
            limit: 200,
            ..StatisticsQuery::default()
        })
    };
    let source = SourceQuery {
        file: "src/m17.rs".into(),
        line: 17,
        ..SourceQuery::default()
    };
    vec![
        (
            "timeline",
            all(),
            Query::Timeline(TimelineQuery { points: 1500 }),
        ),
        ("sites", all(), sites(Metric::LiveBytes, Grouping::Site)),
        (
            "growth by function",
            all(),
            sites(Metric::GrowthBytes, Grouping::Function),
        ),
        (
            "search",
            Scope {
                search: "module17".into(),
                ..all()
            },
            sites(Metric::Allocations, Grouping::Site),
        ),
        ("flame", all(), flame(Metric::AllocatedBytes, false)),
        (
            "inverted flame of peak",
            all(),
            flame(Metric::PeakBytes, true),
        ),
        (
            "retained",
            all(),
            sites(Metric::RetainedBytes, Grouping::Site),
        ),
        (
            "blocks of a site",
            Scope {
                site: Some(7),
                ..all()
            },
            Query::Blocks(BlocksQuery::default()),
        ),
        (
            "largest blocks",
            all(),
            Query::Blocks(BlocksQuery::default()),
        ),
        ("address", all(), Query::Blocks(address)),
        ("statistics", all(), statistics()),
        (
            "statistics of a site",
            Scope {
                site: Some(7),
                ..all()
            },
            statistics(),
        ),
        ("source", all(), Query::Source(source)),
        ("findings", all(), Query::Findings(FindingsQuery::default())),
        ("holders", all(), Query::Holders(HoldersQuery::default())),
        (
            "gains of holders",
            all(),
            Query::Holders(HoldersQuery {
                base: 1,
                ..HoldersQuery::default()
            }),
        ),
        (
            "unreachable",
            all(),
            sites(Metric::UnreachableBytes, Grouping::Site),
        ),
        (
            "resident",
            all(),
            Query::Resident(ResidentQuery {
                points: 400,
                limit: 20,
                stacks: true,
            }),
        ),
        ("waits", all(), Query::Waits(WaitsQuery::default())),
        (
            "call tree of waits",
            all(),
            Query::Cpu(CallTreeQuery {
                clock: TreeClock::Wait.into(),
                limit: 4000,
                ..CallTreeQuery::default()
            }),
        ),
        ("diff", all(), Query::Diff(DiffQuery::default())),
        (
            "differential flame",
            all(),
            Query::DiffFlame(DiffFlameQuery::default()),
        ),
        (
            "lanes",
            all(),
            Query::Lanes(LanesQuery {
                steps: 1500,
                ..LanesQuery::default()
            }),
        ),
        ("zones", all(), Query::Zones(ZonesQuery::default())),
        ("frames", all(), Query::Frames(FramesQuery::default())),
    ]
}

/// New times for each query, so that nothing is cached. No range ends before the first scan.
fn random_range(run: &RunState, filter: &Scope, is_past: bool, dice: &mut Rng) -> Scope {
    let end_ns = run.model.position.time_ns;
    let to_ns = if is_past {
        dice.u64(end_ns / 4..end_ns)
    } else {
        end_ns
    };
    Scope {
        from_ns: Some(dice.u64(..to_ns.max(1))),
        to_ns: Some(to_ns),
        ..filter.clone()
    }
}

fn time(run: &RunState, scope: &Scope, question: &Query) -> Result<Duration> {
    let start = Instant::now();
    // The base of a comparison is the same run, as it ended.
    let (base, side) = ((run, &Scope::default()), (run, scope));
    std::hint::black_box(match question {
        Query::Diff(diff) => answer::Kind::Diff(query::heap::diff(base, side, diff)?),
        Query::DiffFlame(diff) => {
            answer::Kind::DiffFlame(query::heap::diff_flame(base, side, diff)?)
        }
        Query::Source(source) => answer::Kind::Source(query::heap::source(
            run,
            scope,
            source,
            &Default::default(),
        )?),
        _ => query::answer(run, scope, question)?,
    });
    Ok(start.elapsed())
}

fn percentiles(times: &mut [Duration], decimals: usize) -> String {
    times.sort_unstable();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    format!(
        "{:>16.decimals$}{:>6.decimals$}{:>6.decimals$}",
        at(50),
        at(95),
        at(100)
    )
}

fn peak_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim()
            .strip_suffix(" kB")?
            .parse()
            .ok()
    });
    kib.map_or_else(
        || "unknown memory".into(),
        |kib| ByteSize::kib(kib).to_string(),
    )
}
