import type { ComponentChildren } from "preact";
import { ABSENT, formatBytes, formatDuration } from "../lib/format";
import { span } from "../lib/range";
import { drawAllocated, drawAxis, drawChart, drawFrameTimes, drawHeap } from "../overview/charts";
import { describe } from "../overview/describe";
import { poolBytes } from "../overview/headlines";
import { type History, pointNear } from "../overview/points";
import { pool } from "../state/filters";
import type { Run } from "../state/runs";
import { pointedTime, savedRange, visible } from "../state/time";
import { Canvas, type Surface } from "../ui/Canvas";
import { hideTooltip, showTooltip } from "../ui/Tooltip";

const REACH_PIXELS = 4;

/** The dashboard's charts, for the one range that the page has. */
export function Charts({ run, history }: { run: Run; history: History }) {
  const { points } = history;
  const pointer = {
    onPointerMove(event: PointerEvent) {
      const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
      const perPixel = span(visible.value) / width;
      const time = visible.value.start + (event.clientX - left) * perPixel;
      const content = describe(history, time, pointNear(points, time, REACH_PIXELS * perPixel));
      pointedTime.value = time;
      if (content) showTooltip(event, content);
      else hideTooltip();
    },
    onPointerLeave() {
      pointedTime.value = undefined;
      hideTooltip();
    },
  };
  const row = (name: string, side: ComponentChildren, draw: (surface: Surface) => void) => (
    <div class={`chart ${name}`}>
      <div class="chart-side">{side}</div>
      <div class="chart-plot" data-testid={`${name}-chart`} {...pointer}>
        <Canvas draw={(surface) => drawChart(surface, history, name === "heap", () => draw(surface))} />
      </div>
    </div>
  );
  const legend = (key: string, label: string, figure: string) => (
    <p class="legend">
      <i class={`key ${key}`} /> {label} <b class="number">{figure}</b>
    </p>
  );
  const [shown, last, isPart] = [pool.value, points.at(-1), savedRange.value !== undefined];
  const isHeap = !shown?.name;
  const framed = isHeap && points.some(({ frames }) => frames > 0);
  const live = isPart ? last?.liveBytes : shown?.liveBytes;
  const rss = isPart ? last?.rssBytes : run.overview.rssBytes;
  const highest = isPart ? Math.max(0, ...points.map(({ highBytes }) => highBytes)) : shown?.peakBytes;
  const peak =
    points.some(({ highBytes }) => highBytes === history.peakBytes) && highest === history.peakBytes
      ? { bytes: highest, time: history.peakNs }
      : {};
  const allocated = points.reduce((sum, point) => sum + point.allocatedBytes, 0);
  return (
    <section class="overview" aria-label="The run over time">
      {shown?.liveBytes !== undefined &&
        row(
          "heap",
          <>
            <h2 class="heading clip">{isHeap ? "Live heap" : shown.name}</h2>
            <p class="headline number" title="At the end" data-testid="live-bytes">
              {live === undefined ? ABSENT : poolBytes(live)}
            </p>
            {!!highest && legend("peak", isPart ? "Highest" : "Peak", poolBytes(highest))}
            {isHeap && !!rss && legend("rss", "RSS", formatBytes(rss))}
          </>,
          (surface) => drawHeap(surface, history, true, peak),
        )}
      {framed &&
        row(
          "frames",
          legend("frames", "Worst frame", formatDuration(Math.max(...points.map(({ frameNs }) => frameNs)))),
          (surface) => drawFrameTimes(surface, history),
        )}
      {shown?.allocatedBytes !== undefined &&
        row("allocated", legend("allocated", "Allocated", poolBytes(allocated)), (surface) =>
          drawAllocated(surface, history, framed),
        )}
      <div class="chart axis">
        <div class="chart-side">
          <p class="subject clip">{isPart ? "In the range" : "The whole run"}</p>
        </div>
        <div class="chart-plot">
          <Canvas draw={(surface) => drawAxis(surface, history.thinnedUntilNs)} />
        </div>
      </div>
    </section>
  );
}
