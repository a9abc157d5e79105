import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ABSENT, formatBytes } from "../lib/format";
import { type Range, span } from "../lib/range";
import { liveAt, pickingLiveAt, pool } from "../state/filters";
import type { Run } from "../state/runs";
import { select, selection, targetFps, visible } from "../state/time";
import { flagParam, linkTo } from "../state/url";
import { Canvas, type Surface } from "../ui/Canvas";
import { hideTooltip, showTooltip } from "../ui/Tooltip";
import { useTimeGestures } from "../ui/time-gestures";
import { drawAllocated, drawAxis, drawChart, drawFrameTimes, drawHeap } from "./charts";
import { describe } from "./describe";
import { poolBytes, useHeadlines } from "./headlines";
import { Losses } from "./Losses";
import { type History, pointNear, rangeOf, snapToCuts } from "./points";
import { CURSOR_STEPS, useCursor } from "./use-cursor";
import { useHistory } from "./use-history";
import "./overview.css";

/** How near the pointer must come to a slow frame. */
const REACH_PIXELS = 4;

const hideRss = flagParam("hide.rss");

const bytesOrAbsent = (bytes: number | undefined, format = poolBytes) => (bytes === undefined ? ABSENT : format(bytes));

/** The run over time, above every view. Dragging here selects the range that all of them answer for. */
export function Overview({ run }: { run: Run }) {
  const [width, setWidth] = useState(1000);
  const shownPool = pool.value;
  const history = useHistory(run, width);
  const headlines = useHeadlines(run, history);
  const points = history?.points ?? [];
  /** `reach` is a share of the screen. */
  const near = (time: number, reach: number) => pointNear(points, time, span(visible.value) * reach);
  const snap = (range: Range) => snapToCuts(range, points);
  const tell = (time: number, reach: number, at: { clientX: number; clientY: number }) => {
    const content = history && describe(history, time, near(time, reach));
    if (content) showTooltip(at, content);
    else hideTooltip();
  };
  const choose = (time: number, reach: number) => {
    const point = near(time, reach);
    if (pickingLiveAt.value) liveAt.set(point?.endNs ?? time);
    else select(point && rangeOf(point));
    pickingLiveAt.value = false;
  };

  const gestures = useTimeGestures({
    snap,
    onHover: (time, event) => tell(time, REACH_PIXELS / width, event),
    onClick(time, event) {
      // A click within the selection may be half of a double click, which fits it.
      const isInside = selection.value && selection.value.start <= time && time <= selection.value.end;
      if (pickingLiveAt.value || !isInside) choose(time, REACH_PIXELS / width);
      else if (event.pointerType === "touch") select(undefined);
    },
  });
  // The cursor reaches half a step each way, so that it passes over no slow frame.
  const cursor = useCursor({
    snap,
    onMove: (time, at) => tell(time, 0.5 / CURSOR_STEPS, at),
    onEnter: (time) => choose(time, 0.5 / CURSOR_STEPS),
  });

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
  const heapTitle = run.overview.blindSpots.length > 0 ? "Live heap (partial)" : "Live heap";
  const framed = run.frames > 0 && isHeap;
  const hasRss = isHeap && run.overview.rssBytes !== undefined;
  return (
    <section
      class={pickingLiveAt.value ? "overview picking" : "overview"}
      role="application"
      aria-label="The run over time"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys move a cursor.
      tabIndex={0}
      data-panel
      {...cursor}
    >
      {shownPool?.liveBytes !== undefined &&
        row(
          "heap",
          <>
            <h2 class="heading clip">{isHeap ? heapTitle : shownPool.name}</h2>
            <p
              class="headline number"
              title={headlines.isPresent ? undefined : "At the end of the range"}
              data-testid="live-bytes"
              data-bytes={headlines.live}
            >
              {bytesOrAbsent(headlines.live)}
            </p>
            <a class="legend" href={linkTo({ view: undefined, metric: "peak-bytes" })} title="Show what made the peak">
              <i class="key peak" /> {headlines.isPresent ? "Peak" : "Peak by then"}{" "}
              <b class="number">{bytesOrAbsent(headlines.peak.bytes)}</b>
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
            title={`The slowest frame in the range, or reaching into it. The dashed line is ${targetFps.value} fps.`}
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
      <div class="losses">
        <Losses run={run} />
      </div>
      <div class="chart axis">
        <div class="chart-side">
          <p class="subject clip" title="What the figures above are about" data-testid="subject">
            {headlines.subject}
          </p>
        </div>
        <div class="chart-plot" {...gestures}>
          <Canvas draw={(surface) => drawAxis(surface, run.overview.thinnedUntilNs)} onResize={setWidth} />
        </div>
      </div>
    </section>
  );
}
