// The lines that lead from a wait to the thread that ended it.
import { WaitKind } from "../../generated/heapline/v1/wait_pb";
import type { Surface } from "../../ui/Canvas";
import { type Chart, cell, rangeAt, rowsIn, type WaitSpan } from "./data";
import { type LaneTrack, ROW_HEIGHT, STRIP_HEIGHT, waitsTop } from "./layout";
import type { Scale } from "./scale";

/** Narrower waits for a lock have no line, and other kinds have one only while they are selected. */
const NARROWEST_LINKED = 6;

export function paintLinks(
  { context, colours }: Surface,
  scale: Scale,
  chart: Chart,
  tracks: readonly LaneTrack[],
  { scroll, wait }: { scroll: number; wait?: WaitSpan },
) {
  for (const track of tracks) {
    const { waits } = track.lane;
    if (!waits) continue;
    for (let [row, last] = rowsIn(waits, scale.range); row < last; row++) {
      const label = chart.waitLabels[cell(waits.zone, row)];
      if (label?.enderLane === undefined || cell(waits.more, row) > 0) continue;
      const { start, end } = rangeAt(waits, row);
      const isSelected = wait?.lane.lane === track.lane.lane && wait.range.start === start;
      const isWide = (end - start) * scale.pixelsPerNs >= NARROWEST_LINKED;
      const ender =
        (isSelected || (isWide && label.kind === WaitKind.LOCK)) &&
        tracks.find(({ lane }) => lane.lane === label.enderLane);
      if (!ender || ender === track) continue;
      const [x, from] = [Math.round(scale.x(end)) - 0.5, ender.top + STRIP_HEIGHT / 2 - scroll];
      const direction = ender.top < track.top ? 1 : -1;
      const to = track.top + waitsTop(track) + (direction > 0 ? 0 : ROW_HEIGHT - 1) - scroll;
      context.strokeStyle = context.fillStyle = label.kind === WaitKind.LOCK ? colours.danger : colours.text;
      context.lineWidth = isSelected ? 2 : 1;
      context.beginPath();
      context.moveTo(x, from);
      context.lineTo(x, to - 5 * direction);
      context.stroke();
      context.beginPath();
      context.arc(x, from, 3, 0, 2 * Math.PI);
      context.moveTo(x, to);
      context.lineTo(x - 4, to - 7 * direction);
      context.lineTo(x + 4, to - 7 * direction);
      context.fill();
    }
  }
}
