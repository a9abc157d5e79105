import { useRef } from "preact/hooks";
import { span } from "../lib/range";
import { type Window, windowFor } from "../lib/window";
import type { Scope } from "../net/messages";
import { pool } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { extent, followedSeconds, isZoomed, pausedAt, visible } from "../state/time";
import { barOf, type History } from "./points";

const PIXELS_PER_POINT = 4;
const MOST_POINTS = 5000;
const LONG_FRAME_NS = 1e9;

/** The shown pool's points that are on a screen `width` pixels wide. */
export function useHistory(run: Run, width: number): History | undefined {
  const held = useRef<Window | undefined>(undefined);
  const { start, end } = visible.value;
  const toNs = Math.min(end, extent.value.end);
  let points = Math.ceil(width / PIXELS_PER_POINT);
  // While the whole run or its latest seconds are on screen the question stays the same, and the server pushes.
  let scope: Scope = run.live && followedSeconds.value > 0 ? { lastNs: end - start } : {};
  if (isZoomed.value) {
    held.current = windowFor(visible.value, width / 2, held.current);
    // A frame belongs to the point that it ends in, which may lie far beyond a close zoom.
    const beyond = end - start < LONG_FRAME_NS / 4 ? LONG_FRAME_NS : 0;
    const asked = { start: held.current.start, end: held.current.end + beyond };
    scope = { fromNs: asked.start, toNs: Math.min(asked.end, extent.value.end) };
    // Rounded, so that panning does not change the question.
    points = Math.min(Math.ceil((points * span(asked)) / (end - start) / 50) * 50, MOST_POINTS);
  } else if (pausedAt.value !== undefined) scope = { fromNs: start, toNs };
  const { answer } = useQuery("timeline", { points }, { scope: { ...scope, pool: pool.value?.name } });
  if (!answer || !isZoomed.value) return answer;
  const onScreen = answer.points.filter((point) => point.endNs > start && barOf(point).start < end);
  return { ...answer, points: onScreen, fromNs: Math.max(answer.fromNs, start), toNs: Math.min(answer.toNs, toNs) };
}
