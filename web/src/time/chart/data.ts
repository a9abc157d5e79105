// The server's answer about what the lanes show, and ways to find things in its columns.
import type { Range } from "../../lib/range";
import type { AnswerOf } from "../../net/messages";
import type { ZonePlace } from "../state";

export type Chart = AnswerOf<"lanes">;
export type Lane = Chart["lanes"][number];
export type Spans = Lane["zones"][number];
export type Plot = Chart["plots"][number];
export type Frames = NonNullable<Chart["frames"]>;
type ZoneLabel = Chart["zones"][number];

/** Anything with these two columns, in order of time. */
interface Timed {
  startNs: ArrayLike<number>;
  durationNs: ArrayLike<number>;
}

/** A column of zeros is left empty. */
export const cell = (column: ArrayLike<number>, row: number) => (row < column.length ? (column[row] ?? 0) : 0);

export function rangeAt({ startNs, durationNs }: Timed, row: number): Range {
  return { start: cell(startNs, row), end: cell(startNs, row) + cell(durationNs, row) };
}

/** How many rows begin at or before `time`. */
export function countUpTo({ startNs }: Timed, time: number): number {
  let [low, high] = [0, startNs.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (cell(startNs, middle) <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The rows that may overlap `range`: from the first up to, but not including, the second. */
export const rowsIn = (timed: Timed, range: Range) =>
  [Math.max(countUpTo(timed, range.start) - 1, 0), countUpTo(timed, range.end)] as const;

/** The row at `time`, or else the nearest within `slack` of it. */
export function rowNear(timed: Timed | undefined, time: number, slack: number): number | undefined {
  if (!timed) return undefined;
  const next = countUpTo(timed, time);
  const before = next > 0 ? time - rangeAt(timed, next - 1).end : Infinity;
  const after = next < timed.startNs.length ? cell(timed.startNs, next) - time : Infinity;
  if (Math.min(before, after) > slack) return undefined;
  return before <= after ? next - 1 : next;
}

/** How much of `range` the spans cover; `undefined` if merged spans reach across its ends. */
export function coveredBy(spans: Spans | undefined, range: Range): number | undefined {
  if (!spans) return 0;
  let covered = 0;
  for (let [row, last] = rowsIn(spans, range); row < last; row++) {
    const { start, end } = rangeAt(spans, row);
    const inside = Math.max(Math.min(end, range.end) - Math.max(start, range.start), 0);
    if (inside > 0 && inside < end - start && cell(spans.more, row) > 0) return undefined;
    if (inside > 0) covered += inside - cell(spans.idleNs, row);
  }
  return covered;
}

/** One span of a lane's zones. */
export interface ZoneSpan {
  lane: Lane;
  depth: number;
  spans: Spans;
  row: number;
  label: ZoneLabel;
}

export function zoneSpan(chart: Chart, lane: Lane, depth: number, row: number): ZoneSpan | undefined {
  const spans = lane.zones[depth];
  const label = spans && chart.zones.find(({ zone }) => zone === spans.zone[row]);
  return label && { lane, depth, spans, row, label };
}

export const isOpen = ({ spans, row }: Pick<ZoneSpan, "spans" | "row">) =>
  spans.open && row === spans.startNs.length - 1;

/** The zone at `place` that ends at `end`, if the chart shows it on its own. */
export function findZone(chart: Chart, place: ZonePlace, end: number): ZoneSpan | undefined {
  const lane = chart.lanes.find(({ lane }) => lane === place.lane);
  const found = lane?.zones.map((spans, depth) => {
    const zone = zoneSpan(chart, lane, depth, countUpTo(spans, place.start) - 1);
    if (!zone || cell(spans.more, zone.row) > 0 || cell(spans.startNs, zone.row) !== place.start) return undefined;
    const same = place.depth === undefined ? rangeAt(spans, zone.row).end === end : place.depth === depth;
    return same ? zone : undefined;
  });
  return found?.findLast((zone) => zone);
}

/** One span of a lane's waits. */
export interface WaitSpan {
  lane: Lane;
  range: Range;
  /** How many others are merged with it. */
  more: number;
  label: Chart["waitLabels"][number];
}

export function waitNear(chart: Chart, lane: Lane, time: number, slack: number): WaitSpan | undefined {
  const [spans, row] = [lane.waits, rowNear(lane.waits, time, slack)];
  if (!spans || row === undefined) return undefined;
  const label = chart.waitLabels[cell(spans.zone, row)];
  return label && { lane, range: rangeAt(spans, row), more: cell(spans.more, row), label };
}

/** The wait that fills `range`, or the last piece of a long one that does, if the chart shows it on its own. */
export function findWait(chart: Chart, lane: Lane, range: Range): WaitSpan | undefined {
  const wait = waitNear(chart, lane, range.end - 1, 0);
  const isIt = wait?.more === 0 && (wait.range.start === range.start || wait.range.end === range.end);
  return isIt ? wait : undefined;
}
