import { formatDuration, formatInteger } from "../../lib/format";
import { frameVerdict } from "../../lib/frames";
import type { Surface } from "../../ui/Canvas";
import { textWidth } from "../../ui/paint";
import { cell, type Frames, rangeAt, rowsIn } from "./data";
import { FRAMES_HEIGHT } from "./layout";
import { Bars, type Scale } from "./scale";

/** Narrower frames get no line through the lanes and no box of their own. */
const NARROWEST_OUTLINED = 14;

/** A line through the lanes where each frame begins. Returns whether the frames were wide enough for any. */
export function paintFrameLines({ context, colours, height }: Surface, scale: Scale, frames: Frames): boolean {
  let drawn = false;
  context.fillStyle = colours.border;
  for (let [row, last] = rowsIn(frames, scale.range); row < last; row++) {
    if (cell(frames.durationNs, row) * scale.pixelsPerNs < 3 * NARROWEST_OUTLINED) continue;
    const { start, end } = rangeAt(frames, row);
    for (const time of [start, end]) context.fillRect(Math.round(scale.x(time)) - 1, 0, 1, height);
    drawn = true;
  }
  return drawn;
}

/** The row of frames. A slow one is taller or labelled too, so that colour is not the only sign. */
export function paintFrames({ context, colours }: Surface, scale: Scale, frames: Frames, targetFps: number) {
  const ticks = { good: [] as number[], warning: [] as number[], danger: [] as number[] };
  const heights = { good: 4, warning: 10, danger: FRAMES_HEIGHT - 6 };
  for (let [row, last] = rowsIn(frames, scale.range); row < last; row++) {
    const { start, end } = rangeAt(frames, row);
    const [left, right] = [scale.x(start), scale.x(end)];
    const verdict = frameVerdict(end - start, targetFps);
    if ((end - start) * scale.pixelsPerNs < NARROWEST_OUTLINED) {
      const width = right - left > 4 ? right - left - 1 : Math.max(right - left, cell(frames.more, row) ? 3 : 1.5);
      ticks[verdict].push(left, left + width);
      continue;
    }
    context.fillStyle = colours[verdict];
    context.globalAlpha = verdict === "good" ? 0.2 : 0.3;
    context.fillRect(left, 3, right - left - 1, FRAMES_HEIGHT - 6);
    context.globalAlpha = 1;
    context.fillRect(left, FRAMES_HEIGHT - 5, right - left - 1, 2);
    const [from, to] = [Math.max(left, 0), Math.min(right, scale.width)];
    const time = formatDuration(end - start);
    const label = [`Frame ${formatInteger(cell(frames.index, row))} · ${time}`, time].find(
      (text) => textWidth(text) + 10 < to - from,
    );
    context.fillStyle = colours.text;
    if (label) context.fillText(label, from + 5, FRAMES_HEIGHT / 2 - 0.5);
  }
  for (const verdict of ["good", "warning", "danger"] as const) {
    const [bars, edges] = [new Bars(context), ticks[verdict]];
    context.fillStyle = colours[verdict];
    for (let at = 0; at < edges.length; at += 2) {
      bars.add(cell(edges, at), cell(edges, at + 1), FRAMES_HEIGHT - 3 - heights[verdict], FRAMES_HEIGHT - 3);
    }
    bars.flush();
  }
}
