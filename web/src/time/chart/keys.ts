// Stepping from the selected zone or frame to its neighbours.
import { type Range, span } from "../../lib/range";
import { selection, show, visible } from "../../state/time";
import { reveal, selectRange, selectZone } from "../state";
import { type Chart, cell, countUpTo, rangeAt, type ZoneSpan } from "./data";

/** Pans just enough, unless `range` is too long for the screen. */
function keepInSight(range: Range) {
  const screen = visible.peek();
  const margin = span(screen) * 0.1;
  if (span(range) > span(screen) - 2 * margin) return reveal(range);
  const shift = Math.max(range.end + margin - screen.end, 0) + Math.min(range.start - margin - screen.start, 0);
  if (shift !== 0) show({ start: screen.start + shift, end: screen.end + shift });
}

function goToZone({ lane }: ZoneSpan, depth: number, row: number) {
  const spans = lane.zones[depth];
  if (!spans || row < 0 || row >= spans.startNs.length) return;
  const range = rangeAt(spans, row);
  if (cell(spans.more, row) > 0) return reveal(range);
  selectZone({ lane: lane.lane, start: range.start, depth }, span(range));
  keepInSight(range);
}

/** Selects the next or previous zone of the selected zone's row, or else frame. */
export function stepSideways(chart: Chart, zone: ZoneSpan | undefined, direction: 1 | -1) {
  if (zone) return goToZone(zone, zone.depth, zone.row + direction);
  const { frames } = chart;
  const from = selection.peek()?.start ?? (visible.peek().start + visible.peek().end) / 2;
  const row = frames ? countUpTo(frames, direction > 0 ? from : from - 1) - (direction > 0 ? 0 : 1) : -1;
  if (!frames || row < 0 || row >= frames.startNs.length) return;
  selectRange(rangeAt(frames, row));
  keepInSight(rangeAt(frames, row));
}
