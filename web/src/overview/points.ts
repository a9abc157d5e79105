// Finding things among the points of a pool's history.
import type { Timeline } from "../generated/heapline/v1/view_pb";
import type { Range } from "../lib/range";
import type { Plain } from "../net/messages";

export type History = Plain<Timeline>;
export type Point = History["points"][number];

/** What a point's bar spans. A long frame began before the point that it ended in. */
export const barOf = ({ frames, frameStartNs, startNs, endNs }: Point): Range => ({
  start: frames > 0 ? Math.min(frameStartNs, startNs) : startNs,
  end: endNs,
});

/** The point at `time`, or a much slower frame within `reach` of it: a hitch may be one pixel wide. */
export function pointNear(points: readonly Point[], time: number, reach: number): Point | undefined {
  const within = (range: Range, slack: number) => range.start - slack <= time && time <= range.end + slack;
  const under =
    points.find((point) => point.frames > 0 && within(barOf(point), 0)) ??
    points.find((point) => within(barOf(point), 0));
  const near = points.filter((point) => within(barOf(point), reach));
  return near.reduce((best, point) => (point.frameNs > 1.5 * (best?.frameNs ?? 0) ? point : best), under);
}

export const rangeOf = (point: Point): Range =>
  point.frames > 0 ? { start: point.frameStartNs, end: point.frameStartNs + point.frameNs } : barOf(point);

/** Heap figures resolve to cuts, so a selection grows to the nearest ones. */
export function snapToCuts(range: Range, points: readonly Point[]): Range {
  const holding = (time: number) => points.find((point) => point.startNs <= time && time <= point.endNs);
  return { start: holding(range.start)?.startNs ?? range.start, end: holding(range.end)?.endNs ?? range.end };
}
