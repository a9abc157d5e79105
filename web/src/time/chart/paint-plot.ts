import type { Surface } from "../../ui/Canvas";
import { textWidth } from "../../ui/paint";
import { cell, rangeAt, rowsIn } from "./data";
import { describePlot, type PlotTrack } from "./layout";
import { Bars, type Scale } from "./scale";

const PADDING = 5;

/** Scaled to what is on screen. Where points were merged, their extremes are drawn. `end` is the run's. */
export function paintPlot(surface: Surface, scale: Scale, { plot, height }: PlotTrack, top: number, end: number) {
  const { context, colours } = surface;
  const { colour, format, holds } = describePlot(plot, true);
  let [first, last] = rowsIn(plot, scale.range);
  if (!holds && first < last && rangeAt(plot, first).end < scale.range.start) first++;
  if (first >= last) return;
  let [low, high] = holds ? [Infinity, -Infinity] : [0, 0];
  for (let row = first; row < last; row++) {
    low = Math.min(low, cell(plot.min, row));
    high = Math.max(high, cell(plot.max, row));
  }
  const bottom = top + height - PADDING;
  const y = (value: number) =>
    bottom - (height - 2 * PADDING) * (high > low ? (value - low) / (high - low) : holds ? 0.5 : 0);
  context.fillStyle = colours[colour];

  // Rectangles between whole pixels cost far less than one path of them all.
  const bars = new Bars(context);
  context.globalAlpha = holds ? 0.16 : 0.62;
  const line = new Path2D();
  const base = holds ? top + height - 1 : y(0);
  for (let row = first; row < last; row++) {
    const start = cell(plot.startNs, row);
    const left = scale.x(start);
    const right = scale.x(start + cell(plot.durationNs, row));
    const most = y(cell(plot.max, row));
    if (!holds) {
      bars.add(
        left,
        right - left > 4 ? right - 1 : right,
        Math.min(most, base - 1),
        Math.max(y(cell(plot.min, row)), base),
      );
      continue;
    }
    const until = scale.x(row + 1 < plot.startNs.length ? cell(plot.startNs, row + 1) : Math.max(end, start));
    const level = y(cell(plot.last, row));
    bars.add(left, until, level, base);
    if (level - most > 1) bars.add(left, right, most, level);
    line.lineTo(left, level);
    line.lineTo(Math.max(until, left + 1), level);
  }
  bars.flush();
  context.globalAlpha = 1;
  context.strokeStyle = colours[colour];
  context.lineWidth = 1.25;
  context.stroke(line);

  const [from, to] = [format(low), format(high)];
  const caption = from === to ? to : low === 0 ? `up to ${to}` : `${from} – ${to}`;
  context.fillStyle = colours.panel;
  context.globalAlpha = 0.72;
  context.fillRect(0, top + 2, textWidth(caption) + 10, 14);
  context.globalAlpha = 1;
  context.fillStyle = colours.muted;
  context.fillText(caption, 5, top + 9.5);
}
