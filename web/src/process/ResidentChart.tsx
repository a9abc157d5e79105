import type { MemoryLimit, Resident } from "../generated/heapline/v1/view_pb";
import { ABSENT, formatBytes, formatDuration, formatTime } from "../lib/format";
import type { Plain } from "../net/messages";
import { byteStep, drawChart, label, timeScale } from "../overview/charts";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { palette } from "../state/theme";
import { extent, followedSeconds, isZoomed, pausedAt, scopeOf, select, visible } from "../state/time";
import { Canvas, type Surface } from "../ui/Canvas";
import { textWidth } from "../ui/paint";
import { showTooltip } from "../ui/Tooltip";
import { useTimeGestures } from "../ui/time-gestures";
import { partColour, partName } from "./parts";

type Answer = Plain<Resident>;

const POINTS = 400;
const HEADROOM = 14;
/** A limit further above the resident set than this would flatten it. */
const LIMIT_IN_SIGHT = 2;

const totalAt = ({ parts }: Answer, point: number) =>
  parts.reduce((sum, part) => sum + (part.historyBytes[point] ?? 0), 0);

function drawStack(surface: Surface, history: Answer) {
  const { context, width, height, colours } = surface;
  const [x, times] = [timeScale(width), history.historyNs];
  const highest = Math.max(...times.map((_, point) => totalAt(history, point)), 1);
  const limit = history.limit?.limitBytes ?? Infinity;
  const top = limit <= highest * LIMIT_IN_SIGHT ? Math.max(limit, highest) : highest;
  const y = (bytes: number) => height - (bytes / top) * (height - HEADROOM);
  // The last reading holds until the end, and one that is all that a short run has fills the screen.
  const [left, right] = [x(times.length > 1 ? (times[0] ?? 0) : 0), x(Math.min(extent.value.end, visible.value.end))];
  let levels = times.map((_, point) => totalAt(history, point));
  for (const part of history.parts.toReversed()) {
    context.beginPath();
    context.moveTo(left, height);
    context.lineTo(left, y(levels[0] ?? 0));
    for (const [point, time] of times.entries()) context.lineTo(x(time), y(levels[point] ?? 0));
    context.lineTo(right, y(levels.at(-1) ?? 0));
    context.lineTo(right, height);
    context.fillStyle = partColour(part, colours);
    context.fill();
    levels = levels.map((level, point) => level - (part.historyBytes[point] ?? 0));
  }
  const step = byteStep(top / 4);
  for (let level = step; level < top * 1.02; level += step) {
    context.globalAlpha = 0.14;
    context.fillStyle = colours.text;
    context.fillRect(0, Math.round(y(level)), width, 1);
    context.globalAlpha = 1;
    label(surface, formatBytes(level).replace(/\.0+ /, " "), 5, y(level), colours.muted);
  }
  if (limit > top) return;
  context.fillStyle = colours.danger;
  for (let dash = 0; dash < width; dash += 8) context.fillRect(dash, Math.round(y(limit)), 5, 1);
  const text = `Limit ${formatBytes(limit)}`;
  label(surface, text, width - textWidth(text) - 6, y(limit) - 7, colours.danger);
}

function Reading({ history, time }: { history: Answer; time: number }) {
  const distances = history.historyNs.map((at) => Math.abs(at - time));
  const point = distances.indexOf(Math.min(...distances));
  return (
    <>
      <strong>
        {formatBytes(totalAt(history, point))} at {formatTime(history.historyNs[point] ?? 0)}
      </strong>
      <dl class="facts">
        {history.parts.toReversed().map((part) => (
          <div key={part.name}>
            <dt class="part-key">
              <i class="swatch" style={{ color: partColour(part, palette.value) }} /> {partName(part)}
            </dt>
            <dd class="number">{formatBytes(part.historyBytes[point] ?? 0)}</dd>
          </div>
        ))}
      </dl>
    </>
  );
}

function Limit({ limit }: { limit: Plain<MemoryLimit> }) {
  return (
    <div data-testid="memory-limit">
      <p class="legend" title="The memory limit of the process's cgroup">
        Limit <b class="number">{formatBytes(limit.limitBytes)}</b>
      </p>
      <p class="legend" title="By all the processes of the cgroup, without the file cache">
        Used <b class="number">{formatBytes(limit.usedBytes)}</b>
      </p>
      {limit.secondsLeft !== undefined && (
        <p class="legend time-left" title={`At ${formatBytes(limit.bytesPerSecond ?? 0)} a second`}>
          Full in <b class="number">{formatDuration(limit.secondsLeft * 1e9)}</b>
        </p>
      )}
    </div>
  );
}

/** The parts over the time on screen, beside the figures of `shown`. */
export function ResidentChart({ run, shown }: { run: Run; shown: Answer | undefined }) {
  const { start, end } = visible.value;
  const isStill = isZoomed.value || pausedAt.value !== undefined;
  const latest = run.live && followedSeconds.value > 0 ? { lastNs: end - start } : {};
  const scope = isStill ? scopeOf({ start, end: Math.max(start, Math.min(end, extent.value.end)) }) : latest;
  const history = useQuery("resident", { points: POINTS, limit: 1 }, { scope, intervalMs: 250 }).answer;
  const gestures = useTimeGestures({
    onHover: (time, event) => history && showTooltip(event, <Reading history={history} time={time} />),
    onClick: (time) => select({ start: 0, end: Math.max(Math.min(time, extent.value.end), 1) }),
  });
  return (
    <section class="chart resident-chart" aria-label="The resident set over time">
      <div class="chart-side">
        <h2 class="heading">Resident set</h2>
        <p class="headline number" data-testid="resident-bytes" data-bytes={shown?.totalBytes}>
          {shown ? formatBytes(shown.totalBytes) : ABSENT}
        </p>
        <p class="legend" title="Readings are taken as often as their cost allows">
          Read at <b class="number">{shown ? formatTime(shown.timeNs) : ABSENT}</b>
        </p>
        <p class="legend" title={shown && `The highest reading in the range, at ${formatTime(shown.highestNs)}`}>
          Highest <b class="number">{shown ? formatBytes(shown.highestBytes) : ABSENT}</b>
        </p>
        {shown?.limit && <Limit limit={shown.limit} />}
      </div>
      <div class="chart-plot" data-testid="resident-chart" {...gestures}>
        <Canvas
          draw={(surface) => drawChart(surface, undefined, false, () => history && drawStack(surface, history))}
        />
      </div>
    </section>
  );
}
