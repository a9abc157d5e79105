// Stepping from the selected zone or frame to its neighbours.
import { type Range, span } from "../../lib/range";
import { selection, show, visible } from "../../state/time";
import { reveal, selectRange, selectZone } from "../state";
import { type Chart, cell, countUpTo, type Lane, rangeAt, rowNear, rowsIn, type ZoneSpan } from "./data";

/** Pans just enough, unless `range` is too long for the screen. */
function keepInSight(range: Range) {
  const screen = visible.peek();
  const margin = span(screen) * 0.1;
  if (span(range) > span(screen) - 2 * margin) return reveal(range);
  const shift = Math.max(range.end + margin - screen.end, 0) + Math.min(range.start - margin - screen.start, 0);
  if (shift !== 0) show({ start: screen.start + shift, end: screen.end + shift });
}

function goToZone(lane: Lane, depth: number, row: number) {
  const spans = lane.zones[depth];
  if (!spans || row < 0 || row >= spans.startNs.length) return;
  const range = rangeAt(spans, row);
  if (cell(spans.more, row) > 0) return reveal(range);
  selectZone({ lane: lane.lane, start: range.start, depth }, span(range));
  keepInSight(range);
}

/** Selects the next or previous zone of the selected zone's row, or else frame. */
export function stepSideways(chart: Chart, zone: ZoneSpan | undefined, direction: 1 | -1) {
  if (zone) return goToZone(zone.lane, zone.depth, zone.row + direction);
  const { frames } = chart;
  const from = selection.peek()?.start ?? (visible.peek().start + visible.peek().end) / 2;
  const row = frames ? countUpTo(frames, direction > 0 ? from : from - 1) - (direction > 0 ? 0 : 1) : -1;
  if (!frames || row < 0 || row >= frames.startNs.length) return;
  selectRange(rangeAt(frames, row));
  keepInSight(rangeAt(frames, row));
}

/** Goes to the zone of that row which covers the most of `range`, if any touches it. */
function goToLargest(lane: Lane, depth: number, range: Range): boolean {
  const spans = lane.zones[depth];
  if (!spans) return false;
  let [best, most] = [-1, 0];
  for (let [row, last] = rowsIn(spans, range); row < last; row++) {
    const { start, end } = rangeAt(spans, row);
    const covered = Math.min(end, range.end) - Math.max(start, range.start);
    if (covered > most) [best, most] = [row, covered];
  }
  goToZone(lane, depth, best);
  return best >= 0;
}

/** Goes to the nearest lane above or below that has a zone in the selection, or else on screen. */
export function stepAcrossLanes({ lanes }: Chart, zone: ZoneSpan | undefined, direction: 1 | -1): boolean {
  const at = lanes.findIndex(({ lane }) => lane === zone?.lane.lane);
  const others = direction > 0 ? lanes.slice(at + 1) : lanes.slice(0, Math.max(at, 0)).reverse();
  return [selection.peek(), visible.peek()].some(
    (range) => range && others.some((lane) => goToLargest(lane, 0, range)),
  );
}

/** Down goes into the largest nested zone, up to the enclosing one; then on to the next lane, or up to the frame. */
export function stepVertically(chart: Chart, zone: ZoneSpan | undefined, direction: 1 | -1) {
  const range = zone && rangeAt(zone.spans, zone.row);
  if (range && goToLargest(zone.lane, zone.depth + direction, range)) return;
  if (stepAcrossLanes(chart, zone, direction) || direction > 0 || !range) return;
  const frame = rowNear(chart.frames, (range.start + range.end) / 2, 0);
  if (chart.frames && frame !== undefined) selectRange(rangeAt(chart.frames, frame));
}
