import { formatBytes, formatCount, formatDuration, formatInteger, formatTime, plural } from "../lib/format";
import { estimated } from "../state/estimates";
import { heapPeriods } from "../state/heap-periods";
import { Facts } from "../ui/Facts";
import { poolBytes } from "./headlines";
import type { History, Point } from "./points";

const poolBlocks = estimated((count) => plural(count, "block"));

/** The tooltip for a time on the charts. */
export function describe(history: History, time: number, point: Point | undefined) {
  const gap = history.gaps.find(({ fromNs, toNs }) => fromNs <= time && time <= toNs);
  if (gap) {
    return (
      <>
        <strong>Gap of {formatDuration(gap.toNs - gap.fromNs)}</strong>
        {plural(gap.lostSnapshots, "snapshot")} never arrived. What happened here is unknown; totals after it are exact.
      </>
    );
  }
  if (!point) return undefined;
  const period = heapPeriods.value.find(({ start, end }) => start <= time && time < end);
  const framed = point.frames > 0;
  const [count, bytes] = framed
    ? [point.frameAllocations, point.frameAllocatedBytes]
    : [point.allocations, point.allocatedBytes];
  return (
    <>
      <strong>
        {formatTime(point.endNs)}
        {framed && ` · Frame ${formatInteger(point.frame)}`}
        {point.frames > 1 && <span class="muted"> (slowest of {formatCount(point.frames)})</span>}
      </strong>
      <Facts
        rows={[
          framed && ["Frame time", formatDuration(point.frameNs)],
          [point.frames > 1 ? "Most in a frame" : "Allocated", `${poolBytes(bytes)} in ${poolBlocks(count)}`],
          ["Live", `${poolBytes(point.liveBytes)} in ${poolBlocks(point.liveBlocks)}`],
          point.highBytes > point.liveBytes && ["Highest", poolBytes(point.highBytes)],
          point.rssBytes > 0 && ["Process RSS", formatBytes(point.rssBytes)],
          period !== undefined && ["New blocks", period.label],
        ]}
      />
      {time < history.thinnedUntilNs && <span class="muted">Only coarse history is left here.</span>}
    </>
  );
}
