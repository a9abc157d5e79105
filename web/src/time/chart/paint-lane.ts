// One thread or track: its zones, above them its samples, marks and time off the CPU, and below them its waits.
import { formatDuration } from "../../lib/format";
import { clamp } from "../../lib/range";
import type { Surface } from "../../ui/Canvas";
import { fitName, fitText, textWidth } from "../../ui/paint";
import { cell, isOpen, rangeAt, rowsIn, type Spans } from "./data";
import { type LaneTrack, ROW_HEIGHT, STRIP_HEIGHT, waitsTop } from "./layout";
import type { Scale } from "./scale";
import { type Paint, plainPaint, Strips } from "./strips";

const NARROWEST_LABELLED = 22;

const NARROWEST_VEILED = 3;

/** The strips above the zones: CPU samples, and time off the CPU. */
const UPPER_STRIPS = [
  { top: STRIP_HEIGHT - 10, height: 4 },
  { top: STRIP_HEIGHT - 4, height: 2 },
];

/** By zone id. */
export interface ZoneStyles {
  paint: Paint;
  /** A zone is dim if it does not match the search. */
  labels: Map<number, ZoneStyle>;
  /** By the index of the wait's label. */
  waits: { paint: Paint; labels: readonly ZoneStyle[] };
}

interface ZoneStyle {
  name: string;
  dim: boolean;
}

export function paintLane(surface: Surface, scale: Scale, track: LaneTrack, top: number, styles: ZoneStyles) {
  const { lane, rows } = track;
  const { context, colours } = surface;
  const depthAt = (y: number) => clamp((y - top - STRIP_HEIGHT) / ROW_HEIGHT, 0, rows);
  const first = Math.floor(depthAt(0));
  const shown = lane.zones.slice(first, Math.ceil(depthAt(surface.height)));
  const topOf = (index: number) => top + STRIP_HEIGHT + (first + index) * ROW_HEIGHT;
  const edges = (spans: Spans, row: number) => {
    const { start, end } = rangeAt(spans, row);
    return [Math.max(scale.x(start), 0), Math.min(scale.x(end), scale.width)] as const;
  };
  const unmerged = (spans: Spans, found: number[]) => found.filter((row) => cell(spans.more, row) === 0);

  const strips = new Strips(scale, UPPER_STRIPS.length + shown.length);
  if (lane.samples) strips.add(0, lane.samples, plainPaint(colours.good, "full"));
  const offCpu = (spans: Spans | undefined, paint: Paint) =>
    spans ? unmerged(spans, strips.add(1, spans, paint, NARROWEST_VEILED)).map((row) => edges(spans, row)) : [];
  const veils = [
    ...offCpu(lane.waiting, plainPaint(colours.faint, "palest")),
    ...offCpu(lane.preempted, plainPaint(colours.warning)),
  ];
  const labelled = shown.map((spans, index) =>
    unmerged(spans, strips.add(UPPER_STRIPS.length + index, spans, styles.paint, NARROWEST_LABELLED)),
  );
  strips.paint(context, (strip) => {
    const upper = UPPER_STRIPS[strip];
    return upper
      ? { ...upper, top: top + upper.top }
      : { top: topOf(strip - UPPER_STRIPS.length), height: ROW_HEIGHT - 1 };
  });

  // Zones are paler where their thread was off the CPU.
  context.fillStyle = colours.panel;
  context.globalAlpha = 0.5;
  for (const [left, right] of veils) {
    context.fillRect(Math.round(left), top + STRIP_HEIGHT, Math.round(right) - Math.round(left), rows * ROW_HEIGHT);
  }
  context.globalAlpha = 1;

  shown.forEach((spans, index) => {
    for (const row of labelled[index] ?? []) {
      const style = styles.labels.get(cell(spans.zone, row));
      const figure = formatDuration(cell(spans.durationNs, row)) + (isOpen({ spans, row }) ? " so far" : "");
      if (style) paintLabel(surface, style, figure, ...edges(spans, row), topOf(index));
    }
  });
  const [waits, y] = [lane.waits, top + waitsTop(track)];
  if (waits) {
    const strip = new Strips(scale, 1);
    const wide = unmerged(waits, strip.add(0, waits, styles.waits.paint, NARROWEST_LABELLED));
    strip.paint(context, () => ({ top: y, height: ROW_HEIGHT - 1 }));
    for (const row of wide) {
      const style = styles.waits.labels[cell(waits.zone, row)];
      if (style) paintLabel(surface, style, formatDuration(cell(waits.durationNs, row)), ...edges(waits, row), y);
    }
  }
  if (lane.marks) paintMarks(surface, scale, lane.marks, top);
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
  const name = fitName(style.name, room);
  context.fillStyle = style.dim ? colours.faint : colours.text;
  context.fillText(name, left + 4, y + ROW_HEIGHT / 2);
  if (textWidth(name) + textWidth(figure) + 8 > room) return;
  context.globalAlpha = 0.68;
  context.fillText(figure, left + 11 + textWidth(name), y + ROW_HEIGHT / 2);
  context.globalAlpha = 1;
}

function paintMarks({ context, colours }: Surface, scale: Scale, marks: Spans, top: number) {
  const y = top + 6.5;
  for (let [row, last] = rowsIn(marks, scale.range); row < last; row++) {
    const left = scale.x(cell(marks.startNs, row));
    if (left < -1) continue;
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
  }
}
