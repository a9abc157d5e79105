// Draws a pool's points against the time on screen.

import { formatBytes, formatTime, plural } from "../lib/format";
import { frameVerdict } from "../lib/frames";
import { clamp, type Range, roundStep, span, timeTicks } from "../lib/range";
import { estimated } from "../state/estimates";
import { liveAt } from "../state/filters";
import { heapPeriods } from "../state/heap-periods";
import { extent, isZoomed, pointedTime, selection, targetFps, visible } from "../state/time";
import type { Surface } from "../ui/Canvas";
import { hatch, textWidth } from "../ui/paint";
import { barOf, type History, type Point } from "./points";

/** Room above the heap curve for the peak's label. */
const HEADROOM = 20;
const LEAST_HEAP_SHARE = 0.7;

export function timeScale(width: number) {
  const range = visible.value;
  return (time: number) => ((time - range.start) / span(range)) * width;
}

const ticks = (width: number) => timeTicks(visible.value, width / 96);

function verticalLine({ context, height }: Surface, x: number, colour: string) {
  context.fillStyle = colour;
  context.fillRect(Math.round(x), 0, 1, height);
}

export function label({ context, colours }: Surface, text: string, x: number, y: number, colour: string) {
  context.lineWidth = 3;
  context.lineJoin = "round";
  context.strokeStyle = colours.panel;
  context.strokeText(text, x, y);
  context.fillStyle = colour;
  context.fillText(text, x, y);
}

/** What every chart has: ticks below `content`, and gaps, the selection and the pointer above it. */
export function drawChart(surface: Surface, history: History | undefined, labelled: boolean, content: () => void) {
  const { context, width, height, colours } = surface;
  const x = timeScale(width);
  for (const time of ticks(width).times) verticalLine(surface, x(time), colours.grid);
  content();
  const edge = (time: number) => clamp(x(time), -4, width + 4);
  for (const gap of history?.gaps ?? []) {
    hatch(surface, edge(gap.fromNs), edge(gap.toNs), labelled ? `${plural(gap.lostSnapshots, "snapshot")} lost` : "");
  }
  const range = selection.value;
  if (range) {
    context.globalAlpha = 0.55;
    context.fillStyle = colours.panel;
    context.fillRect(0, 0, edge(range.start), height);
    context.fillRect(edge(range.end), 0, width, height);
    context.globalAlpha = 1;
    context.fillStyle = colours.selected;
    context.fillRect(edge(range.start), 0, edge(range.end) - edge(range.start), height);
    verticalLine(surface, x(range.start) - 1, colours.accent);
    verticalLine(surface, x(range.end), colours.accent);
  }
  if (range && liveAt.value !== undefined && liveAt.value > range.end) {
    verticalLine(surface, x(liveAt.value), colours.accent);
    if (labelled) label(surface, "Still live here", x(liveAt.value) + 5, height - 9, colours.accent);
  }
  if (pointedTime.value !== undefined) verticalLine(surface, Math.min(x(pointedTime.value), width - 1), colours.muted);
}

/** The runs of points that no gap divides. */
function stretches({ points, gaps }: History): Point[][] {
  const result: Point[][] = [];
  points.forEach((point, index) => {
    const before = points[index - 1];
    const broken = before && gaps.some((gap) => gap.fromNs < point.endNs && gap.toNs > before.endNs);
    if (!before || broken) result.push([]);
    result.at(-1)?.push(point);
  });
  return result;
}

export function byteStep(least: number) {
  const unit = 1024 ** Math.max(Math.floor(Math.log2(least) / 10), 0);
  const step = Math.max(roundStep(least / unit), 1);
  return (step >= 1000 ? 1024 : step) * unit;
}

/** A strip along the chart's foot names each period of a heap that has been switched. */
function drawPeriods(surface: Surface) {
  const { context, width, height, colours } = surface;
  const x = timeScale(width);
  for (const { name, label: text, start, end } of heapPeriods.value) {
    const [left, right] = [Math.max(x(start), 0), Math.min(x(Math.min(end, extent.value.end)), width)];
    if (right <= left) continue;
    if (name === "off") hatch(surface, left, right);
    if (x(start) > 0) verticalLine(surface, left, colours.faint);
    context.fillStyle = { exact: colours.heap, sampled: colours.warning, off: colours.muted }[name];
    context.fillRect(left, height - 3, Math.max(right - left, 1), 3);
    if (textWidth(text) + 10 < right - left) label(surface, text, left + 5, height - 11, colours.muted);
  }
}

export function drawHeap(
  surface: Surface,
  history: History,
  withRss: boolean,
  peak: { bytes?: number; time?: number },
) {
  const { context, width, height, colours } = surface;
  const x = timeScale(width);
  const heapTop = Math.max(...history.points.map((point) => point.highBytes), 16);
  const rssTop = withRss ? Math.max(...history.points.map((point) => point.rssBytes), heapTop) : heapTop;
  // A much larger RSS gets a scale of its own, or it would flatten the heap's curve.
  const top = Math.min(rssTop, heapTop / LEAST_HEAP_SHARE);
  const headroom = rssTop > heapTop * 1.2 ? 8 : HEADROOM;
  const y = (bytes: number) => height - 1 - (bytes / top) * (height - 1 - headroom);
  const step = byteStep(top / 4);
  const levels = [1, 2, 3]
    .map((index) => index * step)
    .filter((level) => y(level) > 8 && (top === rssTop || level <= heapTop * 1.1));
  context.fillStyle = colours.grid;
  for (const level of levels) context.fillRect(0, Math.round(y(level)), width, 1);

  const fill = context.createLinearGradient(0, 0, 0, height);
  fill.addColorStop(0, `color-mix(in srgb, ${colours.heap} 38%, transparent)`);
  fill.addColorStop(1, `color-mix(in srgb, ${colours.heap} 8%, transparent)`);
  context.lineJoin = "round";
  const all = stretches(history);
  for (const points of all) {
    const first = points[0];
    if (!first) continue;
    const [live, high, rss] = [new Path2D(), new Path2D(), new Path2D()];
    let level = first.startNs === 0 ? first.lowBytes : first.liveBytes;
    let end = 0;
    for (const point of points) {
      // A pool has points only where it changed, and holds its level between them.
      live.lineTo(x(point.startNs), y(level));
      live.lineTo(x(point.endNs), y(point.liveBytes));
      const [left, right] = [x(point.startNs), x(point.endNs)];
      const band = y(point.lowBytes) - y(point.highBytes);
      if (band > 0.5) high.rect(left, y(point.highBytes), right - left, band);
      if (point.rssBytes) rss.lineTo(point === first ? left : right, y((point.rssBytes * top) / rssTop));
      level = point.liveBytes;
      end = point.endNs;
    }
    if (points === all.at(-1)) end = Math.max(end, Math.min(history.toNs, extent.value.end));
    live.lineTo(x(end), y(level));
    const area = new Path2D(live);
    area.lineTo(x(end), height);
    area.lineTo(x(first.startNs), height);
    context.fillStyle = fill;
    context.fill(area);
    context.globalAlpha = 0.3;
    context.fillStyle = colours.heap;
    context.fill(high);
    context.globalAlpha = 1;
    context.lineWidth = 1.25;
    context.strokeStyle = colours.rss;
    context.setLineDash([4, 3]);
    if (withRss) context.stroke(rss);
    context.setLineDash([]);
    context.lineWidth = 1.6;
    context.strokeStyle = colours.heap;
    context.stroke(live);
  }
  drawPeriods(surface);
  for (const level of levels) label(surface, formatBytes(level).replace(/\.0+ /, " "), 5, y(level), colours.muted);
  const middle = history.points[history.points.length >> 1];
  if (top < rssTop && middle?.rssBytes) {
    const text = "RSS, on its own scale";
    const left = Math.min(x(middle.endNs) - textWidth(text) / 2, width - textWidth(text) - 6);
    const level = y((middle.rssBytes * top) / rssTop);
    context.fillStyle = colours.panel;
    context.fillRect(left - 6, level - 6, textWidth(text) + 12, 12);
    label(surface, text, left, level, colours.rss);
  }

  const { time: peakNs, bytes: peakBytes } = peak;
  if (peakNs === undefined || !peakBytes || x(peakNs) < 0 || x(peakNs) > width) return;
  const [left, tip] = [clamp(x(peakNs), 4, width - 4), y(peakBytes) - 3];
  const text = `Peak ${estimated(formatBytes)(peakBytes)}`;
  const flipped = left + textWidth(text) + 12 > width;
  label(surface, text, flipped ? left - 8 - textWidth(text) : left + 8, tip - 7, colours.peak);
  context.fill(new Path2D(`M${left} ${tip}l-4 -7h8z`));
}

function drawBars(surface: Surface, bars: { range: Range; share: number; colour: string }[]) {
  const { context, width, height } = surface;
  const x = timeScale(width);
  for (const { range, share, colour } of bars) {
    const [left, right] = [Math.round(Math.max(x(range.start), -2)), Math.round(Math.min(x(range.end), width + 2))];
    const size = Math.max(Math.min(share, 1) * (height - 4), share > 0 ? 1 : 0);
    context.fillStyle = colour;
    context.fillRect(left, height - size, right - left > 2 ? right - left - 1 : Math.max(right - left, 1), size);
  }
}

export function drawFrameTimes(surface: Surface, { points }: History) {
  const { context, width, height, colours } = surface;
  const budget = 1e9 / clamp(targetFps.value, 1, 10_000);
  const framed = points.filter((point) => point.frames > 0);
  // One huge hitch must not flatten every other frame.
  const top = clamp(Math.max(...framed.map((point) => point.frameNs)), budget * 1.5, budget * 4);
  const colour = (ns: number) => colours[frameVerdict(ns, 1e9 / budget)];
  const bar = (point: Point) => ({ range: barOf(point), share: point.frameNs / top, colour: colour(point.frameNs) });
  drawBars(surface, framed.map(bar));
  const level = Math.round(height - (budget / top) * (height - 4)) - 1;
  context.globalAlpha = 0.5;
  context.fillStyle = colours.faint;
  for (let x = 0; x < width; x += 6) context.fillRect(x, level, 3, 1);
  context.globalAlpha = 1;
}

const bytesPerSecond = (point: Point) => (point.allocatedBytes * 1e9) / (point.endNs - point.startNs || 1);

/** Bytes per frame, or per second in a program without frames. */
export function drawAllocated(surface: Surface, { points }: History, framed: boolean) {
  const shown = framed ? points.filter((point) => point.frames > 0) : points;
  const value = (point: Point) => (framed ? point.frameAllocatedBytes : bytesPerSecond(point));
  const top = Math.max(...shown.map(value), 1);
  // The square root keeps steady churn in sight beside a burst, such as loading.
  const share = (point: Point) => Math.sqrt(value(point) / top);
  drawBars(
    surface,
    shown.map((point) => ({ range: barOf(point), share: share(point), colour: surface.colours.churn })),
  );
}

export function drawAxis(surface: Surface, thinnedUntil: number) {
  const { context, width, height, colours } = surface;
  const x = timeScale(width);
  if (thinnedUntil > 0) {
    context.globalAlpha = 0.18;
    context.fillStyle = colours.warning;
    context.fillRect(0, 0, clamp(x(thinnedUntil), 0, width), height);
    context.globalAlpha = 1;
  }
  const { step, times } = ticks(width);
  for (const time of times) {
    const text = formatTime(time, Math.min(step, 1e9));
    context.fillStyle = colours.border;
    context.fillRect(Math.round(x(time)), 0, 1, 5);
    context.fillStyle = colours.faint;
    if (x(time) + textWidth(text) + 4 < width) context.fillText(text, x(time) + 4, 10);
  }
  if (!isZoomed.value) return;
  // Where the screen lies in the whole run.
  const share = (time: number) => (time / extent.value.end) * width;
  const length = Math.max(share(span(visible.value)), 6);
  context.fillStyle = colours.border;
  context.fillRect(0, height - 2, width, 2);
  context.fillStyle = colours.accent;
  context.fillRect(Math.min(share(visible.value.start), width - length), height - 2, length, 2);
}
