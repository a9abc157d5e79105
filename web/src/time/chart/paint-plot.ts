import type { Surface } from "../../ui/Canvas";
import { textWidth } from "../../ui/paint";
import { cell, rangeAt, rowsIn } from "./data";
import { describePlot, type PlotTrack } from "./layout";
import { Boxes, type Scale } from "./scale";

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
  const fill = (left: number, from: number, width: number, to: number) =>
    context.fillRect(Math.round(left), from, Math.max(Math.round(left + width) - Math.round(left), 1), to - from);
  context.globalAlpha = holds ? 0.16 : 0.62;
  const line = new Path2D();
  const base = holds ? top + height - 1 : y(0);
  for (let row = first; row < last; row++) {
    const { start, end: pointEnd } = rangeAt(plot, row);
    const left = scale.x(start);
    const until = !holds
      ? pointEnd
      : row + 1 < plot.startNs.length
        ? cell(plot.startNs, row + 1)
        : Math.max(end, start);
    const width = Math.max(scale.x(until) - left, 1);
    const [least, most, level] = [y(cell(plot.min, row)), y(cell(plot.max, row)), y(cell(plot.last, row))];
    if (holds) {
      fill(left, level, width, base);
      if (level - most > 1) fill(left, most, scale.x(pointEnd) - left, level);
      line.lineTo(left, level);
      line.lineTo(left + width, level);
    } else {
      fill(left, Math.min(most, base - 1), width > 4 ? width - 1 : width, Math.max(least, base));
    }
  }
  context.globalAlpha = 1;
  context.strokeStyle = colours[colour];
  context.lineWidth = 1.25;
  context.stroke(line);

  const [from, to] = [format(low), format(high)];
  const caption = from === to ? to : low === 0 ? `up to ${to}` : `${from} – ${to}`;
  const plate = new Boxes();
  plate.add(colours.panel, 0.5, 0, textWidth(caption) + 10, top + 2);
  plate.paint(context, 14);
  context.fillStyle = colours.muted;
  context.fillText(caption, 5, top + 9.5);
}
