//! Every view and export of one range gives the zones, frames, counters and gauges that the program had there.

use crate::process::heapline;
use crate::queries::{run_of, saved_and_opened};
use crate::views::{exported, opened};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_server::formats::export::Format;
use heapline_server::query::time;
use heapline_server::run::RunState;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const CUT_NS: u64 = 1_000_000;
const NAMES: [&str; 5] = ["draws", "level", "queue", "update", "main"];

/// What the program did between two cuts.
#[derive(Clone, Debug)]
struct Step {
    ends_frame: bool,
    draws: Option<u8>,
    /// What `level` and `queue` were set to.
    gauges: [Vec<u8>; 2],
    /// Its zone begins a tenth of the way in.
    zone_ns: Option<u64>,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let gauge = |odds| prop_oneof![odds => Just(Vec::new()), 1 => vec(any::<u8>(), 1..4)];
    let step = (
        prop::bool::weighted(0.7),
        any::<Option<u8>>(),
        gauge(150),
        gauge(1),
        prop::option::of(1000..800_000u64),
    );
    let step = step.prop_map(|(ends_frame, draws, level, queue, zone_ns)| Step {
        ends_frame,
        draws,
        gauges: [level, queue],
        zone_ns,
    });
    // The longer runs have several summaries.
    vec(step, 5..700).prop_map(|mut steps| {
        steps[0].gauges[0].push(7);
        steps.last_mut().unwrap().ends_frame = true;
        steps
    })
}

fn records(steps: &[Step]) -> Vec<Record> {
    let tables = Tables {
        first_name: 1,
        names: NAMES.map(String::from).into(),
        first_zone: 1,
        zones: vec![ZoneDescriptor {
            name: 4,
            ..ZoneDescriptor::default()
        }],
        ..Tables::default()
    };
    let mut kinds = vec![Kind::Run(RunInfo::default()), Kind::Tables(tables)];
    let (mut frame, mut frame_start_ns) = (0, 0);
    for (number, step) in (0..).zip(steps) {
        let (start_ns, end_ns) = (number * CUT_NS, (number + 1) * CUT_NS);
        let draws = step.draws.map(|draws| CounterValue {
            name: 1,
            frame,
            value: draws.into(),
            ..CounterValue::default()
        });
        let gauges = (2..).zip(&step.gauges).filter_map(|(name, values)| {
            let values: Vec<f64> = values.iter().map(|&value| value.into()).collect();
            let [min, max, sum] = extremes_and_sum(&values);
            let count = values.len() as u64;
            let given = (count > 1).then_some(GaugeValues {
                count,
                sum,
                min,
                max,
            });
            Some(CounterValue {
                name,
                gauge: true,
                frame,
                value: *values.last()?,
                given,
            })
        });
        let zones = step.zone_ns.map(|duration_ns| Zones {
            zone: vec![1],
            start_ns_delta: vec![(start_ns + CUT_NS / 10) as i64],
            duration_ns: vec![duration_ns],
            ..Zones::default()
        });
        kinds.push(Kind::Snapshot(Snapshot {
            number,
            start_ns,
            end_ns,
            frame,
            frame_start_ns,
            ends_frame: step.ends_frame,
            counters: draws.into_iter().chain(gauges).collect(),
            lanes: vec![Lane {
                id: 1,
                name: 5,
                zones,
                ..Lane::default()
            }],
            ..Snapshot::default()
        }));
        if step.ends_frame {
            (frame, frame_start_ns) = (frame + 1, end_ns);
        }
    }
    kinds
        .into_iter()
        .chain([Kind::End(End {})])
        .map(Record::from)
        .collect()
}

fn extremes_and_sum(values: &[f64]) -> [f64; 3] {
    let all = || values.iter().copied();
    [
        all().fold(f64::MAX, f64::min),
        all().fold(f64::MIN, f64::max),
        all().sum(),
    ]
}

fn row(name: &str, values: &[f64], last: Option<f64>) -> CounterStatistics {
    let [min, max, sum] = extremes_and_sum(values);
    let (gauge, mean) = (last.is_some(), sum / values.len() as f64);
    CounterStatistics {
        name: name.into(),
        gauge,
        sum: (!gauge).then_some(sum),
        mean,
        min,
        max,
        last,
    }
}

fn draws_in(frame: &[Step]) -> f64 {
    frame
        .iter()
        .map(|step| f64::from(step.draws.unwrap_or(0)))
        .sum()
}

fn given(steps: &[Step], gauge: usize) -> Vec<f64> {
    steps
        .iter()
        .flat_map(|step| &step.gauges[gauge])
        .map(|&value| value.into())
        .collect()
}

/// Of the whole frames from step `first` on.
fn counters_of(steps: &[Step], first: usize) -> Vec<CounterStatistics> {
    let inside = &steps[first..];
    let sums: Vec<f64> = inside
        .split_inclusive(|step| step.ends_frame)
        .map(draws_in)
        .collect();
    let draws = inside
        .iter()
        .any(|step| step.draws.is_some())
        .then(|| row("draws", &sums, None));
    let gauges = (0..2).filter_map(|gauge| {
        let (last, mut values) = (*given(steps, gauge).last()?, given(inside, gauge));
        if values.is_empty() {
            values.push(last);
        }
        Some(row(NAMES[1 + gauge], &values, Some(last)))
    });
    draws.into_iter().chain(gauges).collect()
}

/// Reading JSON may change a mean's last digit.
fn rounded(mut counters: Vec<CounterStatistics>) -> Vec<CounterStatistics> {
    counters
        .iter_mut()
        .for_each(|row| row.mean = (row.mean * 1e6).round() / 1e6);
    counters
}

fn summary(counters: Vec<CounterStatistics>, frames: &Value, zones: &Value) -> Value {
    let zone = |key: &str| zones[0][key].as_u64().unwrap_or(0);
    json!([
        rounded(counters),
        [frames["count"], frames["total_ns"], frames["max_ns"]],
        [zone("count"), zone("total_ns")]
    ])
}

fn tables(run: &RunState, scope: &Scope) -> Value {
    summary(
        time::counters(run, scope).unwrap().counters,
        &json!(time::frames(run, scope, &FramesQuery::default()).unwrap()),
        &json!(
            time::zones(run, scope, &ZonesQuery::default())
                .unwrap()
                .zones
        ),
    )
}

fn reported(run: &RunState, scope: &Scope) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    run.save().write(&file).unwrap();
    let range = [
        format!("--from={}ns", scope.from_ns()),
        format!("--to={}ns", scope.to_ns()),
    ];
    let output = heapline()
        .args(["report", "--json"])
        .arg(file.path())
        .args(range)
        .output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let counters: Vec<CounterStatistics> =
        serde_json::from_value(report["counters"].clone()).unwrap();
    summary(counters, &report["frame_times"], &report["zones"])
}

fn check_csv(csv: &str, steps: &[Step], first: usize) {
    let mut lines = csv.lines().map(|line| line.split(',').skip(1));
    let names: Vec<&str> = lines.next().unwrap().collect();
    assert!(
        names
            .iter()
            .eq(counters_of(steps, first).iter().map(|row| &row.name))
    );
    let mut end = first;
    for frame in steps[first..].split_inclusive(|step| step.ends_frame) {
        end += frame.len();
        let gauge = |gauge| given(&steps[..end], gauge).pop().unwrap_or(0.0);
        let expected = [draws_in(frame), gauge(0), gauge(1)];
        for (name, cell) in names.iter().zip(lines.next().unwrap()) {
            let column = NAMES.iter().position(|known| known == name).unwrap();
            assert_eq!(cell.parse(), Ok(expected[column]), "{name} at step {end}");
        }
    }
    assert_eq!(lines.count(), 2);
}

/// The range ends between zones.
fn check(steps: &[Step], asked: std::ops::RangeInclusive<usize>) {
    let (from, to) = (*asked.start(), *asked.end());
    let scope = Scope {
        from_ns: Some(from as u64 * CUT_NS + CUT_NS / 20),
        to_ns: Some((to as u64 + 1) * CUT_NS - CUT_NS / 20),
        ..Scope::default()
    };
    let first = steps[..from]
        .iter()
        .rposition(|step| step.ends_frame)
        .map_or(0, |at| at + 1);
    let end = to + 1 + steps[to..].iter().position(|step| step.ends_frame).unwrap();
    let frames = || {
        steps[first..end]
            .split_inclusive(|step| step.ends_frame)
            .map(|frame| frame.len() as u64 * CUT_NS)
    };
    let zones = || steps[asked.clone()].iter().filter_map(|step| step.zone_ns);
    let expected = json!([
        rounded(counters_of(&steps[..end], first)),
        [frames().count(), frames().sum::<u64>(), frames().max()],
        [zones().count(), zones().sum::<u64>()],
    ]);

    let run = saved_and_opened(&run_of(&records(steps))).read();
    let export = |run: &RunState, format| exported(run, &scope, format, Metric::LiveBytes).0;
    let clip = opened(&export(&run, Format::Heapline)).read();
    assert_eq!(reported(&run, &scope), expected, "the report");
    for (run, what) in [(&run, "the run"), (&clip, "the clip")] {
        assert_eq!(tables(run, &scope), expected, "{what}");
        check_csv(
            str::from_utf8(&export(run, Format::Csv)).unwrap(),
            &steps[..end],
            first,
        );
        for format in [Format::Chrome, Format::EasyProfiler] {
            let again = opened(&export(run, format)).read();
            assert_eq!(
                tables(&again, &Scope::default()),
                expected,
                "{what} as {format:?}"
            );
        }
    }
    assert_eq!(
        tables(&clip, &Scope::default())[0],
        expected[0],
        "the whole clip"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), failure_persistence: None, max_shrink_iters: 30, cases: 32, ..Default::default() })]

    #[test]
    fn all_views_of_time_agree(steps in steps(), ends in any::<[prop::sample::Index; 2]>()) {
        let [a, b] = ends.map(|end| end.index(steps.len()));
        check(&steps, a.min(b)..=a.max(b));
    }
}
