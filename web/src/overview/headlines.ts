// The figures beside the charts. They are about the selection, or else about what the charts show.

import { ABSENT, formatBytes, formatDuration } from "../lib/format";
import { type Range, span } from "../lib/range";
import { estimated } from "../state/estimates";
import { pool } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { extent, followedSeconds, following, isZoomed, pausedAt, scopeOf, selection, visible } from "../state/time";
import { type History, type Point, rangeOf } from "./points";

const INTERVAL_MS = 250;
const FEW_POINTS = 50;

export const poolBytes = estimated(formatBytes);

const overlaps = (a: Range, b: Range) => a.start < b.end && b.start < a.end;

/** In words, what the figures are about. Heap figures come in whole snapshots, which a zone may not fill. */
function subject(points: readonly Point[]): string {
  const range = selection.value;
  const covered = (points.at(-1)?.endNs ?? 0) - (points[0]?.startNs ?? 0);
  if (range) return covered > span(range) * 1.01 ? "Around the selection" : "In the selection";
  if (isZoomed.value || (followedSeconds.value > 0 && span(visible.value) < extent.value.end)) return "On screen";
  return pausedAt.value !== undefined ? "Up to the pause" : following.value ? "The run so far" : "The whole run";
}

export function useHeadlines(run: Run, history: History | undefined) {
  const range = selection.value;
  const name = pool.value?.name;
  const selected = useQuery("timeline", range && { points: 1 }, {
    scope: { ...scopeOf(range), pool: name },
    intervalMs: INTERVAL_MS,
  });
  // A long frame may end after a short range, and so after its points.
  const narrow = range ?? (isZoomed.value && (history?.points.length ?? 0) < FEW_POINTS ? visible.value : undefined);
  const frames = useQuery("frames", narrow && run.overview.capture?.frames ? { limit: 1 } : undefined, {
    scope: scopeOf(narrow),
    intervalMs: INTERVAL_MS,
  }).answer;
  const answer = range ? selected.answer : history;
  const about = range ?? visible.value;
  const points = answer?.points.filter(({ startNs }) => !isZoomed.value || startNs < about.end) ?? [];
  const isPresent = !range && !isZoomed.value && pausedAt.value === undefined;
  // A pool has no points while it stands still, and then holds what it did before.
  const stoodStill = !isPresent && answer !== undefined && points.length === 0;
  const before = useQuery("timeline", stoodStill ? { points: 1 } : undefined, {
    scope: { toNs: answer?.toNs, pool: name },
    intervalMs: INTERVAL_MS,
  }).answer;
  const last = stoodStill ? before?.points.at(-1) : points.at(-1);
  const peakUntil = isPresent ? undefined : last?.endNs;
  const peakThen = useQuery("peak", peakUntil === undefined || pool.value?.peakBytes === undefined ? undefined : {}, {
    scope: { toNs: peakUntil, pool: name },
    intervalMs: INTERVAL_MS,
  }).answer;

  const slowest = [...points, ...(history?.points ?? [])].reduce(
    (most, point) => (overlaps(rangeOf(point), about) ? Math.max(most, point.frameNs) : most),
    Math.max(frames?.slowest[0]?.durationNs ?? 0, frames?.lastFrame?.durationNs ?? 0),
  );
  const allocated = points.reduce((sum, point) => sum + point.allocatedBytes, 0);
  const length =
    Math.max(points.at(-1)?.endNs ?? 0, answer?.toNs ?? 0) - Math.min(points[0]?.startNs ?? 0, answer?.fromNs ?? 0);
  const rate = length > 0 ? `${poolBytes((allocated * 1e9) / length)}/s` : ABSENT;
  return {
    subject: subject(points),
    isPresent,
    live: isPresent ? pool.value?.liveBytes : last?.liveBytes,
    // Up to the end of the range, as in the question "At the peak".
    peak: isPresent
      ? { bytes: pool.value?.peakBytes, time: pool.value?.peakNs }
      : { bytes: peakThen?.bytes, time: peakThen?.moments[0]?.timeNs },
    rss: isPresent ? run.overview.rssBytes : points.at(-1)?.rssBytes,
    slowest: slowest ? formatDuration(slowest) : ABSENT,
    allocated: range && answer ? poolBytes(allocated) : rate,
  };
}
