// One thread or track: its zones, and above them its samples, marks and time off the CPU.
import { formatDuration } from "../../lib/format";
import { clamp } from "../../lib/range";
import type { Surface } from "../../ui/Canvas";
import { fitName, fitText, textWidth } from "../../ui/paint";
import { cell, rangeAt, rowsIn, type Spans } from "./data";
import { type LaneTrack, ROW_HEIGHT, STRIP_HEIGHT } from "./layout";
import { Boxes, type Scale } from "./scale";
import { pixelsOf, Strips } from "./strips";

const NARROWEST_LABELLED = 22;

export interface ZoneStyle {
  name: string;
  shades: Uint32Array;
  /** It does not match the search. */
  dim: boolean;
}

/** Calls `visit` with the edges of each span on screen, which is at least a pixel wide. */
function eachSpan(spans: Spans, scale: Scale, visit: (row: number, left: number, right: number) => void) {
  for (let [row, last] = rowsIn(spans, scale.range); row < last; row++) {
    const start = cell(spans.startNs, row);
    const left = scale.x(start);
    const right = Math.max(scale.x(start + cell(spans.durationNs, row)), left + 1);
    if (right > 0) visit(row, left, right);
  }
}

const density = (spans: Spans, row: number) => 1 - cell(spans.idleNs, row) / (cell(spans.durationNs, row) || 1);

export function paintLane(
  surface: Surface,
  scale: Scale,
  track: LaneTrack,
  top: number,
  styles: Map<number, ZoneStyle>,
) {
  const labels: (() => void)[] = [];
  const depthAt = (y: number) => clamp((y - top - STRIP_HEIGHT) / ROW_HEIGHT, 0, track.rows);
  const first = Math.floor(depthAt(0));
  const shown = track.lane.zones.slice(first, Math.ceil(depthAt(surface.height)));
  const [strips, stripsTop] = [new Strips(scale.width, shown.length), top + STRIP_HEIGHT + first * ROW_HEIGHT];
  shown.forEach((spans, strip) => {
    const y = stripsTop + strip * ROW_HEIGHT;
    for (const row of addZones(strips, strip, spans, scale, styles)) {
      const { start, end } = rangeAt(spans, row);
      const open = spans.open && row === spans.startNs.length - 1;
      const [style, figure] = [
        styles.get(cell(spans.zone, row)),
        formatDuration(end - start) + (open ? " so far" : ""),
      ];
      const [left, right] = [Math.max(scale.x(start), 0), Math.min(scale.x(end), scale.width)];
      if (style) labels.push(() => paintLabel(surface, style, figure, left, right, y));
    }
  });
  strips.paint(surface.context, stripsTop, ROW_HEIGHT - 1);
  paintOffCpu(surface, scale, track, top);
  for (const label of labels) label();
  paintSamples(surface, scale, track, top);
  paintMarks(surface, scale, track, top);
}

/** Returns the rows that have room for a label. This runs for every span on screen, so it takes no callback. */
function addZones(strips: Strips, strip: number, spans: Spans, scale: Scale, styles: Map<number, ZoneStyle>): number[] {
  const { startNs, durationNs, idleNs, zone } = spans;
  const labelled: number[] = [];
  for (let [row, last] = rowsIn(spans, scale.range); row < last; row++) {
    const start = startNs[row] ?? 0;
    const duration = durationNs[row] ?? 0;
    const left = scale.x(start);
    const right = Math.max(scale.x(start + duration), left + 1);
    const style = styles.get((zone[row] ?? 0) | 0);
    if (!style || right <= 0) continue;
    const idle = idleNs.length > 0 ? (idleNs[row] ?? 0) : 0;
    // A hairline parts a zone from its neighbour, if it can spare one.
    strips.add(strip, style.shades, 1 - idle / (duration || 1), left, right - left > 4 ? right - 1 : right);
    if (right - left >= NARROWEST_LABELLED && cell(spans.more, row) === 0) labelled.push(row);
  }
  return labelled;
}

function paintLabel(
  { context, colours }: Surface,
  style: ZoneStyle,
  figure: string,
  left: number,
  right: number,
  y: number,
) {
  const room = right - left - 9;
  const name = style.name.includes("::") ? fitName(style.name, room) : fitText(style.name, room);
  context.fillStyle = style.dim ? colours.faint : colours.text;
  context.fillText(name, left + 4, y + ROW_HEIGHT / 2);
  if (textWidth(name) + textWidth(figure) + 8 > room) return;
  context.globalAlpha = 0.68;
  context.fillText(figure, left + 11 + textWidth(name), y + ROW_HEIGHT / 2);
  context.globalAlpha = 1;
}

/** A bar in the strip, and a veil over the zones that were waiting. */
function paintOffCpu({ context, colours }: Surface, scale: Scale, { lane, rows }: LaneTrack, top: number) {
  const bars = new Strips(scale.width, 1);
  const veils = new Boxes();
  for (const [spans, fill] of [
    [lane.waiting, colours.faint],
    [lane.preempted, colours.warning],
  ] as const) {
    if (!spans) continue;
    const shades = pixelsOf(fill);
    eachSpan(spans, scale, (row, left, right) => {
      bars.add(0, shades, spans === lane.waiting ? 0 : density(spans, row), left, right);
      if (right - left > 3 && cell(spans.more, row) === 0) veils.add(colours.panel, 0, left, right, top + STRIP_HEIGHT);
    });
  }
  bars.paint(context, top + STRIP_HEIGHT - 4, 2);
  veils.paint(context, rows * ROW_HEIGHT);
}

function paintSamples({ context, colours }: Surface, scale: Scale, { lane: { samples } }: LaneTrack, top: number) {
  if (!samples) return;
  const [ticks, shades] = [new Strips(scale.width, 1), pixelsOf(colours.good)];
  eachSpan(samples, scale, (_, left, right) => ticks.add(0, shades, 1, left, right + 0.5));
  ticks.paint(context, top + STRIP_HEIGHT - 10, 4);
}

function paintMarks({ context, colours }: Surface, scale: Scale, { lane: { marks } }: LaneTrack, top: number) {
  if (!marks) return;
  const y = top + 6.5;
  eachSpan(marks, scale, (row, left) => {
    const next = row + 1 < marks.startNs.length ? scale.x(cell(marks.startNs, row + 1)) : scale.width;
    const more = cell(marks.more, row);
    const text = next - left < 60 ? "" : fitText((marks.text[row] ?? "") + (more ? ` +${more}` : ""), next - left - 22);
    if (text) {
      context.fillStyle = colours.panel;
      context.fillRect(left, y - 6, textWidth(text) + 12, 11);
      context.fillStyle = colours.muted;
      context.fillText(text, left + 8, y);
    }
    context.fillStyle = colours.accent;
    context.beginPath();
    context.moveTo(left, y - 5);
    context.lineTo(left + 4, y);
    context.lineTo(left, y + 5);
    context.lineTo(left - 4, y);
    context.fill();
  });
}
