import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ABSENT, formatBytes, formatCount, formatDuration, formatInteger, formatTime, plural } from "../lib/format";
import { type Range, span } from "../lib/range";
import { useCommands } from "../state/commands";
import { estimated, liveAt, pickingLiveAt, pool } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import {
  extent,
  followedSeconds,
  isZoomed,
  pausedAt,
  scope,
  select,
  selection,
  show,
  targetFps,
  visible,
} from "../state/time";
import { flagParam, linkTo } from "../state/url";
import { Canvas, type Surface } from "../ui/Canvas";
import { Facts } from "../ui/Facts";
import { hideTooltip, showTooltip } from "../ui/Tooltip";
import { useTimeGestures } from "../ui/time-gestures";
import {
  barOf,
  drawAllocated,
  drawAxis,
  drawChart,
  drawFrameTimes,
  drawHeap,
  type History,
  type Point,
} from "./charts";
import "./overview.css";

const PIXELS_PER_POINT = 4;

const poolBytes = estimated(formatBytes);
const hideRss = flagParam("hide.rss");

/** While the whole run or its latest seconds are on screen the question stays the same, and the server pushes. */
function rangeOnScreen(run: Run) {
  const { start, end } = visible.value;
  if (isZoomed.value || pausedAt.value !== undefined) {
    return { fromNs: start, toNs: Math.min(end, extent.value.end) };
  }
  return run.live && followedSeconds.value > 0 ? { lastNs: end - start } : {};
}

/** The point at `time`, or a much slower frame within `reach` of it: a hitch may be one pixel wide. */
function pointNear(points: readonly Point[], time: number, reach: number): Point | undefined {
  const within = (range: Range, slack: number) => range.start - slack <= time && time <= range.end + slack;
  const under =
    points.find((point) => point.frames > 0 && within(barOf(point), 0)) ??
    points.find((point) => within(barOf(point), 0));
  const near = points.filter((point) => within(barOf(point), reach));
  return near.reduce((best, point) => (point.frameNs > 1.5 * (best?.frameNs ?? 0) ? point : best), under);
}

const rangeOf = (point: Point): Range =>
  point.frames > 0 ? { start: point.frameStartNs, end: point.frameStartNs + point.frameNs } : barOf(point);

/** Heap figures resolve to cuts, so a selection grows to the nearest ones. */
function snapToCuts(range: Range, points: readonly Point[]): Range {
  const holding = (time: number) => points.find((point) => point.startNs <= time && time <= point.endNs);
  return { start: holding(range.start)?.startNs ?? range.start, end: holding(range.end)?.endNs ?? range.end };
}

function describe(history: History, time: number, point: Point | undefined) {
  const gap = history.gaps.find(({ fromNs, toNs }) => fromNs <= time && time <= toNs);
  if (gap) {
    return (
      <>
        <strong>Gap of {formatDuration(gap.toNs - gap.fromNs)}</strong>
        {plural(gap.lostSnapshots, "snapshot")} never arrived. What happened here is unknown; totals after it are exact.
      </>
    );
  }
  if (!point) return undefined;
  const framed = point.frames > 0;
  const [count, bytes] = framed
    ? [point.frameAllocations, point.frameAllocatedBytes]
    : [point.allocations, point.allocatedBytes];
  return (
    <>
      <strong>
        {formatTime(point.endNs)}
        {framed && ` · Frame ${formatInteger(point.frame)}`}
        {point.frames > 1 && <span class="muted"> (slowest of {formatCount(point.frames)})</span>}
      </strong>
      <Facts
        rows={[
          framed && ["Frame time", formatDuration(point.frameNs)],
          [point.frames > 1 ? "Most in a frame" : "Allocated", `${poolBytes(bytes)} in ${plural(count, "block")}`],
          ["Live", `${poolBytes(point.liveBytes)} in ${plural(point.liveBlocks, "block")}`],
          point.highBytes > point.liveBytes && ["Highest", poolBytes(point.highBytes)],
          point.rssBytes > 0 && ["Process RSS", formatBytes(point.rssBytes)],
        ]}
      />
      {time < history.thinnedUntilNs && <span class="muted">Only coarse history is left here.</span>}
    </>
  );
}

/** The figures beside the charts: of the range, the last second of a live run, or the whole of an ended one. */
function useHeadlines(run: Run) {
  const range = scope.value;
  const asked = range ? { fromNs: range.start, toNs: range.end } : run.live ? { lastNs: 1e9 } : {};
  const { answer } = useQuery(
    "timeline",
    { points: 1 },
    { scope: { ...asked, pool: pool.value?.name }, intervalMs: 500 },
  );
  const { answer: peakThen } = useQuery("peak", range && pool.value?.peakBytes !== undefined ? {} : undefined, {
    scope: { toNs: range?.end, pool: pool.value?.name },
    intervalMs: 500,
  });
  const points = answer?.points ?? [];
  const length = answer ? answer.toNs - answer.fromNs : 0;
  const allocated = points.reduce((sum, point) => sum + point.allocatedBytes, 0);
  const slowest = Math.max(...points.map((point) => point.frameNs), 0);
  const rate = length > 0 ? `${poolBytes((allocated * 1e9) / length)}/s` : ABSENT;
  return {
    live: range ? points.at(-1)?.liveBytes : pool.value?.liveBytes,
    // Up to the end of the range, as in the question "At the peak".
    peak: range
      ? { bytes: peakThen?.bytes, time: peakThen?.moments[0]?.timeNs }
      : { bytes: pool.value?.peakBytes, time: pool.value?.peakNs },
    rss: range ? points.at(-1)?.rssBytes : run.overview.rssBytes,
    slowest: slowest ? formatDuration(slowest) : ABSENT,
    allocated: selection.value ? poolBytes(allocated) : rate,
  };
}

/** What is missing from the history. Each click on the gaps zooms to the next one. */
function Losses({ run }: { run: Run }) {
  const { gaps, thinnedUntilNs } = run.overview;
  const showGap = () => {
    const { start, end } = visible.value;
    const gap = (isZoomed.value && gaps.find(({ fromNs }) => fromNs > (start + end) / 2)) || gaps[0];
    if (!gap) return;
    const margin = gap.toNs - gap.fromNs;
    show({ start: gap.fromNs - margin / 2, end: gap.toNs + margin / 2 });
  };
  return (
    <>
      {gaps.length > 0 && (
        <button type="button" class="legend" title="Snapshots were lost. Click to see where." onClick={showGap}>
          <i class="key gap" /> {plural(gaps.length, "gap")}
        </button>
      )}
      {thinnedUntilNs > 0 && (
        <p
          class="legend"
          title={`To stay within the disk cap, only coarse history is kept before ${formatTime(thinnedUntilNs, 1e9)}.`}
        >
          <i class="key thinned" /> Thinned
        </p>
      )}
    </>
  );
}

const bytesOrAbsent = (bytes: number | undefined, format = poolBytes) => (bytes === undefined ? ABSENT : format(bytes));

/** The run over time, above every view. Dragging here selects the range that all of them answer for. */
export function Overview({ run }: { run: Run }) {
  const [width, setWidth] = useState(1000);
  const shownPool = pool.value;
  const { answer: history } = useQuery(
    "timeline",
    { points: Math.ceil(width / PIXELS_PER_POINT) },
    { scope: { ...rangeOnScreen(run), pool: shownPool?.name } },
  );
  const headlines = useHeadlines(run);
  const points = history?.points ?? [];
  const near = (time: number) => pointNear(points, time, (span(visible.value) / width) * 4);

  const gestures = useTimeGestures({
    snap: (range) => snapToCuts(range, points),
    onHover(time, event) {
      const content = history && describe(history, time, near(time));
      if (content) showTooltip(event, content);
      else hideTooltip();
    },
    onClick(time, event) {
      const point = near(time);
      if (pickingLiveAt.value) {
        pickingLiveAt.value = false;
        liveAt.set(point?.endNs ?? time);
        // A click within the selection may be half of a double click, which fits it.
      } else if (!selection.value || time < selection.value.start || time > selection.value.end) {
        select(point && rangeOf(point));
      } else if (event.pointerType === "touch") select(undefined);
    },
  });

  const moveEdge = (edge: "start" | "end") => {
    const { start, end } = visible.value;
    const shown = { start, end: Math.min(end, extent.value.end) };
    const range = { ...(selection.value ?? shown) };
    const step = Math.max(span(shown) / 20, 1);
    range[edge] = Math.round(range[edge] + (edge === "start" ? step : -step));
    if (span(range) > 0) select(range);
  };
  useCommands("Time", [
    { keys: ["["], label: "Start the selection later", run: () => moveEdge("start") },
    { keys: ["]"], label: "End the selection earlier", run: () => moveEdge("end") },
  ]);

  const row = (name: string, side: ComponentChildren, draw: (surface: Surface, history: History) => void) => (
    <div class={`chart ${name}`}>
      <div class="chart-side">{side}</div>
      <div class="chart-plot" data-testid={`${name}-chart`} {...gestures}>
        <Canvas
          draw={(surface) => drawChart(surface, history, name === "heap", () => history && draw(surface, history))}
        />
      </div>
    </div>
  );
  const isHeap = !shownPool?.name;
  const framed = run.frames > 0 && isHeap;
  const hasRss = isHeap && run.overview.rssBytes !== undefined;
  return (
    <section class={pickingLiveAt.value ? "overview picking" : "overview"} aria-label="The run over time">
      {shownPool?.liveBytes !== undefined &&
        row(
          "heap",
          <>
            <h2 class="heading clip">{isHeap ? "Live heap" : shownPool.name}</h2>
            <p class="headline number" data-testid="live-bytes" data-bytes={headlines.live}>
              {bytesOrAbsent(headlines.live)}
            </p>
            <a class="legend" href={linkTo({ view: undefined, metric: "peak-bytes" })} title="Show what made the peak">
              <i class="key peak" /> Peak <b class="number">{bytesOrAbsent(headlines.peak.bytes)}</b>
            </a>
            {hasRss && (
              <button
                type="button"
                class="legend"
                title="The process's resident memory. Click to show or hide its line."
                aria-pressed={!hideRss.value}
                onClick={() => hideRss.set(!hideRss.value)}
              >
                <i class="key rss" /> RSS <b class="number">{bytesOrAbsent(headlines.rss || undefined, formatBytes)}</b>
              </button>
            )}
          </>,
          (surface, history) => drawHeap(surface, history, !hideRss.value, headlines.peak),
        )}
      {framed &&
        row(
          "frames",
          <p
            class="legend"
            title={`The slowest frame of the range, or of a live run's last second. The dashed line is ${targetFps.value} fps.`}
          >
            <i class="key frames" /> Worst frame <b class="number">{headlines.slowest}</b>
          </p>,
          drawFrameTimes,
        )}
      {shownPool?.allocatedBytes !== undefined &&
        row(
          "allocated",
          <p class="legend" title={`Bars show the bytes allocated per ${framed ? "frame" : "second"}`}>
            <i class="key allocated" /> Allocated <b class="number">{headlines.allocated}</b>
          </p>,
          (surface, history) => drawAllocated(surface, history, framed),
        )}
      <div class="chart axis">
        <div class="chart-side">
          <Losses run={run} />
        </div>
        <div class="chart-plot" {...gestures}>
          <Canvas draw={(surface) => drawAxis(surface, run.overview.thinnedUntilNs)} onResize={setWidth} />
        </div>
      </div>
    </section>
  );
}
