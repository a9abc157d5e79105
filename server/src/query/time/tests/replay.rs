//! Holds every query against the plain lists of a random history.

use super::Run;
use super::history::{COUNTER, GAUGE, History, LANES, Random};
use crate::model::program::{Id, NameId, StackId};
use crate::model::time::Interval;
use crate::query::time::Names;
use heapline_proto::columns::cell;
use heapline_proto::v1::{CallTreeQuery, FramesQuery, LanesQuery, ThreadsQuery, ZonesQuery};
use heapline_proto::v1::{TreeShape as Shape, TreeSplit as Split};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Checks ranges of many random runs, each reopened from checkpoints along the way.
fn check(agrees: impl Fn(&Run, &History, Interval, &mut Random)) {
    for seed in 0..25 {
        println!("seed {seed}");
        let mut random = Random(fastrand::Rng::with_seed(seed));
        let history = History::new(&mut random);
        let mut run = Run::new();
        for snapshot in &history.snapshots {
            run.apply(snapshot);
            if random.one_in(30) {
                run.reopen();
            }
        }
        agrees(
            &run,
            &history,
            Interval::new(0, history.end_ns + 1),
            &mut random,
        );
        for _ in 0..5 {
            let start_ns = random.below(history.end_ns);
            let length_ns = 1 + if random.one_in(2) {
                random.length(20)
            } else {
                random.below(history.end_ns)
            };
            agrees(
                &run,
                &history,
                Interval::new(start_ns, start_ns + length_ns),
                &mut random,
            );
        }
    }
}

fn assert_quantiles(mut durations: Vec<u64>, [median, p99, max]: [u64; 3], approximate: bool) {
    durations.sort_unstable();
    for (answer, percent) in [(median, 50), (p99, 99), (max, 100)] {
        let exact = durations[(durations.len() * percent).div_ceil(100) - 1];
        let slack = if approximate && percent < 100 {
            exact / 64
        } else {
            0
        };
        assert!(
            answer.abs_diff(exact) <= slack,
            "{percent}%: {answer} for {exact}"
        );
    }
}

#[test]
fn zone_statistics() {
    check(|run, history, range, _| {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (lane, zone) in history
            .zones
            .iter()
            .filter(|(_, zone)| range.contains(zone.start_ns))
        {
            by_name
                .entry(run.name(NameId(run.descriptors[zone.descriptor as usize].name)))
                .or_default()
                .push((*lane, zone));
        }
        let table = run.data().zones(range, &ZonesQuery::default()).unwrap();
        assert_eq!(table.zones.len(), by_name.len());
        assert!(table.zones.is_sorted_by_key(|row| Reverse(row.total_ns)));
        for row in table.zones {
            let zones = &by_name[row.name.as_str()];
            let durations: Vec<u64> = zones.iter().map(|(_, zone)| zone.duration_ns).collect();
            assert_eq!(
                (row.count, row.total_ns),
                (zones.len() as u64, durations.iter().sum())
            );
            assert_eq!(
                row.total_ns - row.self_ns,
                zones.iter().map(|(_, zone)| zone.children_ns).sum::<u64>()
            );
            assert_eq!(
                row.allocated_bytes,
                Some(zones.iter().map(|(_, zone)| zone.allocated_bytes).sum())
            );
            assert_quantiles(
                durations,
                [row.median_ns, row.p99_ns, row.max_ns],
                row.approximate,
            );
            let longest = (row.longest_lane as usize, row.longest_start_ns, row.max_ns);
            assert!(
                zones
                    .iter()
                    .any(|(lane, zone)| (*lane, zone.start_ns, zone.duration_ns) == longest)
            );
        }
    });
}

#[test]
fn frame_statistics() {
    check(|run, history, range, _| {
        let mut frames: Vec<_> = history
            .frames
            .iter()
            .filter(|frame| range.contains(frame.start_ns))
            .collect();
        frames.sort_by_key(|frame| Reverse(frame.duration_ns));
        let answer = run.data().frames(range, &FramesQuery { limit: 7 }).unwrap();
        assert_eq!(answer.count, frames.len() as u64);
        assert_eq!(
            answer.overhead_ns,
            frames.iter().map(|frame| frame.overhead_ns).sum::<u64>()
        );
        let slowest = frames
            .iter()
            .take(7)
            .map(|frame| (frame.index, frame.start_ns, frame.duration_ns));
        assert!(slowest.eq(answer.slowest.iter().map(|frame| (
            frame.index,
            frame.start_ns,
            frame.duration_ns
        ))));
        let last = history
            .frames
            .iter()
            .find(|frame| frame.start_ns + frame.duration_ns >= range.end_ns);
        assert_eq!(
            answer.last_frame.map(|frame| frame.index),
            last.map(|frame| frame.index)
        );
        if !frames.is_empty() {
            let durations = frames.iter().map(|frame| frame.duration_ns).collect();
            assert_quantiles(
                durations,
                [answer.median_ns, answer.p99_ns, answer.max_ns],
                answer.approximate,
            );
        }
    });
}

#[test]
fn counters_and_gauges() {
    check(|run, history, range, _| {
        let table = run.data().counters(range).unwrap();
        let row = |name| {
            table
                .counters
                .iter()
                .find(|row| row.name == run.name(NameId(name)))
        };

        let frames = history
            .frames
            .iter()
            .filter(|frame| range.contains(frame.start_ns));
        let sums: Vec<f64> = frames.map(|frame| frame.counted).collect();
        let sum: f64 = sums.iter().sum();
        let (min, max) = (
            sums.iter().copied().fold(f64::MAX, f64::min),
            sums.iter().copied().fold(0.0, f64::max),
        );
        let expected = (sum > 0.0).then_some((Some(sum), sum / sums.len() as f64, min, max));
        assert_eq!(
            row(COUNTER).map(|row| (row.sum, row.mean, row.min, row.max)),
            expected
        );

        let last = history
            .gauge
            .iter()
            .rfind(|(time_ns, _)| *time_ns < range.end_ns)
            .map(|(_, value)| *value);
        assert_eq!(row(GAUGE).and_then(|row| row.last), last);
    });
}

#[test]
fn waits() {
    check(|run, history, range, _| {
        // By lane and stack: the time in the range, the number of those that ended in it, and the time that has an ender.
        let mut expected = BTreeMap::<_, [u64; 3]>::new();
        for wait in &history.waits {
            let end_ns = wait.times.end.min(range.end_ns);
            let inside_ns = end_ns.saturating_sub(wait.times.start.max(range.start_ns));
            let ended = u64::from(wait.has_ended && wait.times.end <= range.end_ns);
            if inside_ns > 0 {
                let sums = expected.entry((wait.lane, wait.stack)).or_default();
                let is_credited = wait.has_ended && wait.last_piece_ns < range.end_ns;
                *sums = [
                    sums[0] + inside_ns,
                    sums[1] + ended,
                    sums[2] + u64::from(is_credited) * inside_ns,
                ];
            }
        }
        let mut found = BTreeMap::<_, [u64; 3]>::new();
        for ((lane, cause), sum) in run.data().wait_sums(range).unwrap().0.by_cause {
            let sums = found.entry((lane.row(), cause.stack.0)).or_default();
            sums[0] += sum.wait_ns;
            sums[1] += sum.count;
            sums[2] += (sum.wait_ns + sum.earlier_ns) * u64::from(cause.ender_thread != 0);
        }
        assert_eq!(found, expected);

        let query = CallTreeQuery {
            clock: heapline_proto::v1::TreeClock::Wait.into(),
            ..CallTreeQuery::default()
        };
        let tree = run.data().call_tree(range, &query).unwrap();
        let leaves = tree.nodes.iter().filter(|node| node.name == "[other]");
        let total_ns: u64 = expected.values().map(|sums| sums[0]).sum();
        assert_eq!(
            (tree.samples, leaves.map(|node| node.self_samples).sum()),
            (total_ns, total_ns)
        );
    });
}

#[test]
fn thread_times() {
    check(|run, history, range, _| {
        let table = run
            .data()
            .threads(range, &ThreadsQuery { lane: None })
            .unwrap();
        let inside = |start: u64, length: u64| {
            (start + length)
                .min(range.end_ns)
                .saturating_sub(start.max(range.start_ns))
        };
        for lane in 0..LANES {
            let outermost = history
                .zones
                .iter()
                .filter(|(of, zone)| *of == lane && zone.depth == 0);
            let off_cpu = |preempted| {
                let stretches = history
                    .stretches
                    .iter()
                    .filter(|stretch| (stretch.0, stretch.3) == (lane, preempted));
                stretches
                    .map(|stretch| inside(stretch.1, stretch.2))
                    .sum::<u64>()
            };
            let samples = history
                .samples
                .iter()
                .filter(|sample| sample.lane == lane && range.contains(sample.time_ns));
            let expected = [
                outermost
                    .map(|(_, zone)| inside(zone.start_ns, zone.duration_ns))
                    .sum(),
                off_cpu(false),
                off_cpu(true),
                samples.map(|sample| sample.periods).sum(),
            ];
            let row = table.threads.iter().find(|row| row.lane as usize == lane);
            let answer = row.map(|row| {
                [
                    row.zone_ns,
                    row.waiting_ns(),
                    row.preempted_ns(),
                    row.samples,
                ]
            });
            assert_eq!(answer.unwrap_or_default(), expected);
        }
    });
}

#[test]
fn timelines() {
    check(|run, history, range, random| {
        let steps = 1 + random.length(12) as u32;
        let timeline = run
            .data()
            .lanes(
                range,
                &LanesQuery {
                    steps,
                    ..Default::default()
                },
            )
            .unwrap();
        let step_ns = timeline.resolution_ns;
        assert!(
            step_ns * u64::from(steps) >= range.length_ns()
                && (step_ns / 2) * u64::from(steps) < range.length_ns()
        );

        // Each step of each row: how many zones begin in it, their time, and their bytes.
        let mut expected = BTreeMap::<_, [u64; 3]>::new();
        let mut long = BTreeSet::new();
        let steps_shown = Interval::new(timeline.from_ns, timeline.to_ns);
        for (lane, zone) in &history.zones {
            if steps_shown.contains(zone.start_ns) {
                let sums = expected
                    .entry((*lane, zone.depth as usize, zone.start_ns / step_ns))
                    .or_default();
                *sums = [
                    sums[0] + 1,
                    sums[1] + zone.duration_ns,
                    sums[2] + zone.allocated_bytes,
                ];
            }
            if zone.duration_ns >= step_ns && range.touches(zone.start_ns, zone.end_ns()) {
                long.insert((
                    *lane,
                    zone.start_ns,
                    zone.duration_ns,
                    zone.descriptor,
                    zone.depth as usize,
                ));
            }
        }
        let mut drawn = BTreeMap::<_, [u64; 3]>::new();
        for lane in &timeline.lanes {
            for (depth, row) in lane.zones.iter().enumerate() {
                assert!(row.start_ns.is_sorted() && row.start_ns.len() <= 2 * (steps as usize + 4));
                for (index, &start_ns) in row.start_ns.iter().enumerate() {
                    let [duration, more, idle, bytes] = [
                        &row.duration_ns,
                        &row.more,
                        &row.idle_ns,
                        &row.allocated_bytes,
                    ]
                    .map(|column| cell(column, index) as u64);
                    if steps_shown.contains(start_ns as u64) {
                        let sums = drawn
                            .entry((lane.lane as usize, depth, start_ns as u64 / step_ns))
                            .or_default();
                        *sums = [
                            sums[0] + 1 + more,
                            sums[1] + duration - idle,
                            sums[2] + bytes,
                        ];
                    }
                    if more == 0 {
                        long.remove(&(
                            lane.lane as usize,
                            start_ns as u64,
                            duration,
                            row.zone[index],
                            depth,
                        ));
                    }
                }
            }
        }
        assert_eq!(drawn, expected);
        assert!(long.is_empty(), "not drawn on their own: {long:?}");

        let mut slowest = BTreeMap::<u64, u64>::new();
        for frame in history
            .frames
            .iter()
            .filter(|frame| steps_shown.contains(frame.start_ns))
        {
            let longest = slowest.entry(frame.start_ns / step_ns).or_default();
            *longest = frame.duration_ns.max(*longest);
        }
        let bars = timeline.frames.unwrap();
        let bars = bars
            .start_ns
            .iter()
            .zip(&bars.duration_ns)
            .filter(|(start, _)| steps_shown.contains(**start as u64));
        assert_eq!(
            bars.map(|(&start, &length)| (start as u64 / step_ns, length as u64))
                .collect::<BTreeMap<_, _>>(),
            slowest
        );
    });
}

/// Total and self samples by path, worked out one sample at a time.
fn naive_tree(
    run: &Run,
    history: &History,
    range: Interval,
    query: &CallTreeQuery,
) -> BTreeMap<Vec<String>, (u64, u64)> {
    let restart = history
        .snapshots
        .iter()
        .rfind(|cut| cut.samples_restarted)
        .filter(|cut| cut.start_ns < range.end_ns);
    let first = restart.map_or(0, |cut| cut.number);
    let mut tree = BTreeMap::<_, (u64, u64)>::new();
    for sample in history
        .samples
        .iter()
        .filter(|sample| range.contains(sample.time_ns) && sample.snapshot >= first)
    {
        let thread = format!("n{} ({})", 10 + sample.lane, 100 + sample.lane);
        let processor = ["unknown processor", "processor 0", "processor 1"]
            [sample.processor as usize]
            .to_owned();
        let mut prefix = match query.split() {
            Split::None => vec![],
            Split::Thread => vec![thread],
            Split::Processor => vec![processor],
            Split::ThreadProcessor => vec![thread, processor],
            Split::ProcessorThread => vec![processor, thread],
        };
        let mut paths: BTreeSet<_> = (1..=prefix.len())
            .map(|length| prefix[..length].to_vec())
            .collect();
        let mut functions = Vec::new();
        let root = run.stack_functions(StackId(sample.stack), &mut functions);
        let cut = ["[too deep]", "[unwind failed]", "[not stored]"].get(root.row().wrapping_sub(1));
        let names = functions
            .iter()
            .map(|&id| run.names[id as usize].as_str())
            .chain(cut.copied());
        let mut names: Vec<_> = names.enumerate().collect();
        if query.shape() != Shape::BottomUp {
            names.reverse();
        }
        for (from_leaf, name) in names {
            let path = [&prefix[..], &[name.to_owned()]].concat();
            tree.entry(path.clone()).or_default().1 +=
                if from_leaf == 0 { sample.periods } else { 0 };
            if query.shape() != Shape::Flat && !prefix.contains(&query.flatten) {
                prefix = path.clone();
            }
            paths.insert(path);
        }
        paths
            .into_iter()
            .for_each(|path| tree.entry(path).or_default().0 += sample.periods);
    }
    tree
}

#[test]
fn call_trees() {
    check(|run, history, range, random| {
        let query = CallTreeQuery {
            runtime: true,
            shape: random.below(3) as i32,
            split: random.below(5) as i32,
            filter: ["", "n3"][random.below(2) as usize].to_owned(),
            min_percent: random.length(5) as f64,
            flatten: ["", "n4"][random.below(2) as usize].to_owned(),
            ..Default::default()
        };
        let answer = run.data().call_tree(range, &query).unwrap();
        let whole = naive_tree(run, history, range, &query);
        assert_eq!(
            answer.samples,
            whole.values().map(|(_, own)| own).sum::<u64>()
        );
        let passes = |path: &[String], samples: u64| {
            path.last().unwrap().contains(&query.filter)
                && 100 * samples >= query.min_percent as u64 * answer.samples
        };
        let mut expected = whole.clone();
        expected.retain(|path, _| {
            whole
                .iter()
                .any(|(below, (samples, _))| below.starts_with(path) && passes(below, *samples))
        });

        let mut path: Vec<(String, u64)> = Vec::new();
        let mut listed = BTreeMap::new();
        for node in answer.nodes {
            let sibling = path.drain(node.depth as usize..).next();
            assert!(
                sibling.is_none_or(|(_, samples)| samples >= node.samples),
                "heaviest first"
            );
            path.push((node.name, node.samples));
            let names: Vec<_> = path.iter().map(|(name, _)| name.clone()).collect();
            assert_eq!(
                listed.insert(names, (node.samples, node.self_samples)),
                None
            );
        }
        assert_eq!(listed, expected, "{query:?}");

        let limited = CallTreeQuery {
            limit: 1 + random.below(12) as u32,
            ..query
        };
        let heaviest = |mut weights: Vec<u64>| {
            weights.sort_by_key(|&weight| std::cmp::Reverse(weight));
            weights.truncate(limited.limit as usize);
            weights
        };
        let nodes = run.data().call_tree(range, &limited).unwrap().nodes;
        assert_eq!(
            heaviest(nodes.iter().map(|node| node.samples).collect()),
            heaviest(expected.values().map(|&(samples, _)| samples).collect()),
            "{limited:?}"
        );
    });
}
