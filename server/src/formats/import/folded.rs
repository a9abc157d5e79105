//! Folded stacks: frames joined by `;`, root first, then a space and a count.

use super::builder::{Builder, Heap, ImportedFigures, ImportedSite, Timeline, WHOLE_STACK};
use super::input::{Input, Result, bad, text};
use heapline_proto::v1::{BlindSpotKind, Figure};
use std::collections::BTreeMap;

/// What the counts in a file of folded stacks measure. The file itself cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoldedMetric {
    CpuSamples,
    LiveBytes,
    LiveBlocks,
    Allocations,
    AllocatedBytes,
    PeakBytes,
}

impl FoldedMetric {
    /// As in `game.live-bytes.folded.txt`, which is how the dashboard names its export.
    pub(in crate::formats) fn in_name(file_name: &str) -> Option<Self> {
        let metric = |part| clap::ValueEnum::from_str(part, true).ok();
        file_name.split('.').find_map(metric)
    }
}

/// The dashboard knows this warning by its first sentence, and offers the choice.
const NO_METRIC: &str = "The file does not say what it counts. It is shown as CPU samples, unless --folded-metric or a \
                         part of its name, as in game.live-bytes.txt, says otherwise.";

/// Text with this many bad lines before its first stack is something else.
const BAD_LINES_AT_START: u64 = 1_000;

pub(super) fn read(
    input: &mut Input,
    builder: &mut Builder,
    metric: Option<FoldedMetric>,
) -> Result<()> {
    let mut counts: BTreeMap<u32, i64> = BTreeMap::new();
    let (mut good, mut bad, mut first_bad) = (0, 0, 0);
    // By root, such as a thread's name: its doubtful lines, and whether it has others.
    let mut roots: BTreeMap<Option<u32>, (u64, bool)> = BTreeMap::new();
    let (mut bytes, mut doubtful) = (Vec::new(), 0);
    while let Some(ended) = input.next_line(&mut bytes)? {
        let line = text(bytes.trim_ascii());
        // After a cut, the last count may have lost digits.
        if line.is_empty() || line.starts_with('#') || (input.cut && !ended) {
            continue;
        }
        let Some((frames, count)) = split(&line) else {
            first_bad = if bad == 0 { input.line } else { first_bad };
            bad += 1;
            if good == 0 && bad > BAD_LINES_AT_START {
                break;
            }
            continue;
        };
        good += 1;
        let is_doubtful = metric.is_none() && !looks_like_code(frames);
        doubtful += u64::from(is_doubtful);
        if doubtful > BAD_LINES_AT_START && doubtful == good {
            break;
        }
        let (mut stack, mut root) = (WHOLE_STACK, None);
        for frame in frames.split(';').filter(|frame| !frame.is_empty()) {
            let location = builder.tables.function(frame)?;
            stack = builder.tables.stack(stack, location)?;
            root.get_or_insert(stack);
        }
        let (lines, has_others) = roots.entry(root).or_default();
        *lines += u64::from(is_doubtful);
        *has_others |= !is_doubtful;
        let total = counts.entry(stack).or_default();
        match count
            .parse()
            .ok()
            .and_then(|count| total.checked_add(count))
        {
            Some(sum) => *total = sum,
            None => bad!("the count does not fit in 63 bits"),
        }
    }
    doubtful = roots
        .values()
        .filter(|(_, has_others)| !has_others)
        .map(|(lines, _)| lines)
        .sum();
    // Any prose has a few lines that happen to end in a number, and a log may have nothing else.
    if good == 0 || bad > 3 * (good - doubtful) || 2 * doubtful > good {
        input.line = first_bad.max(1);
        let hint = if doubtful > 0 {
            ". If it does hold folded stacks, say what they count with --folded-metric"
        } else {
            ""
        };
        bad!("{}{hint}", super::UNKNOWN);
    }
    if metric.is_none() {
        builder.warn(NO_METRIC.into());
    }
    let metric = metric.unwrap_or(FoldedMetric::CpuSamples);
    let skipped = format!(
        "Lines skipped that are not a stack and a whole number: {bad}, from line {first_bad}."
    );
    match (bad, metric) {
        (0, _) => {}
        (_, FoldedMetric::CpuSamples) => builder.warn(skipped),
        _ => builder.misses(BlindSpotKind::LostEvents, skipped)?,
    }
    builder.run.producer = "folded stacks".into();
    builder.lacks(&[Figure::Time, Figure::ZoneAllocations]);
    if metric == FoldedMetric::CpuSamples {
        send_samples(counts, builder)
    } else {
        send_heap(counts, metric, builder)
    }
}

/// Frames may contain spaces, so the count follows the last one.
fn split(line: &str) -> Option<(&str, &str)> {
    let (frames, count) = line.rsplit_once([' ', '\t'])?;
    count
        .bytes()
        .all(|byte| byte.is_ascii_digit())
        .then_some((frames.trim_end(), count))
}

/// Whether this is more likely a stack than a sentence or a row of figures.
fn looks_like_code(frames: &str) -> bool {
    let root = frames.split(';').next().unwrap_or(frames);
    let is_time_of_day = |text: &[u8]| {
        (text.iter().zip(b"00:00:00"))
            .all(|(&byte, &form)| byte == form || form == b'0' && byte.is_ascii_digit())
    };
    if root.as_bytes().windows(8).any(is_time_of_day) || !frames.contains(char::is_alphabetic) {
        return false;
    }
    // Prose has a space after its semicolons.
    if frames
        .split(';')
        .skip(1)
        .any(|frame| !frame.starts_with(' '))
    {
        return true;
    }
    // One name, perhaps with a signature or a place in brackets.
    let (name, rest) = root.split_once([' ', '\t']).unwrap_or((root, ""));
    let is_field = name.ends_with([':', ',']) || name.contains('=');
    root.contains("::") || !is_field && (rest.is_empty() || root.ends_with([')', ']', '>']))
}

fn send_samples(counts: BTreeMap<u32, i64>, builder: &mut Builder) -> Result<()> {
    builder.lacks(&[Figure::Heap]);
    let mut timeline = Timeline::default();
    let lane = timeline.thread(0, "all threads");
    for (stack, count) in counts {
        timeline.sample(lane, 0, stack, count as u64)?;
    }
    timeline.send(builder)
}

fn send_heap(
    counts: BTreeMap<u32, i64>,
    metric: FoldedMetric,
    builder: &mut Builder,
) -> Result<()> {
    use Figure::{
        AllocatedBytes, AllocationCounts, Allocations, Blocks, Lifetimes, Live, LiveBlocks,
        LiveBytes, Peak, Reallocs, Sizes, Temporaries,
    };
    builder.lacks(&[Blocks, Temporaries, Reallocs, Sizes, Lifetimes]);
    builder.lacks(match metric {
        FoldedMetric::LiveBytes => &[Allocations, Peak, LiveBlocks],
        FoldedMetric::LiveBlocks => &[Allocations, Peak, LiveBytes],
        FoldedMetric::Allocations => &[Live, Peak, AllocatedBytes],
        FoldedMetric::AllocatedBytes => &[Live, Peak, AllocationCounts],
        FoldedMetric::PeakBytes | FoldedMetric::CpuSamples => &[Allocations, Live],
    });
    let mut heap = Heap::default();
    for (stack, count) in counts {
        let mut figures = ImportedFigures::default();
        match metric {
            FoldedMetric::Allocations => figures.allocations = count as u64,
            FoldedMetric::AllocatedBytes => figures.allocated_bytes = count as u64,
            FoldedMetric::LiveBlocks => figures.live_blocks = count,
            _ => figures.live_bytes = count,
        }
        heap.add(
            builder.tables.site(ImportedSite {
                stack,
                ..ImportedSite::default()
            })?,
            figures,
        )?;
    }
    if metric == FoldedMetric::PeakBytes {
        heap.note_peak();
    }
    builder.snapshot(heap.cut())
}
