// What the tooltip says about the thing under the pointer.

import type { ComponentChildren } from "preact";
import { abridge, fileName, formatBytes, formatDuration, formatInteger, formatTime, plural } from "../../lib/format";
import { span } from "../../lib/range";
import { heapEstimated } from "../../state/estimates";
import { Facts } from "../../ui/Facts";
import { endedBy, kindLabel } from "../waits/kinds";
import {
  cell,
  countUpTo,
  coveredBy,
  type Frames,
  isOpen,
  type Lane,
  type Plot,
  rangeAt,
  rowNear,
  type WaitSpan,
  type ZoneSpan,
} from "./data";
import { describePlot } from "./layout";

const countBlocks = (count: number) => plural(count, "block");

/** A row of `Facts`, or nothing if nothing was allocated. */
export const allocatedFact = (blocks: number, bytes: number) =>
  blocks > 0 &&
  (["Allocated", `${heapEstimated(formatBytes)(bytes)} in ${heapEstimated(countBlocks)(blocks)}`] as const);

/** A row of `Facts`, or nothing for a time that is zero or unknown. */
export const timeFact = (label: string, ns: number | undefined) =>
  ns ? ([label, formatDuration(ns)] as const) : undefined;

export function zoneTip(zone: ZoneSpan) {
  const { lane, spans, row, label } = zone;
  const range = rangeAt(spans, row);
  const more = cell(spans.more, row);
  const busy = span(range) - cell(spans.idleNs, row);
  return (
    <>
      <strong>{more ? `${formatInteger(more + 1)} zones` : abridge(label.name)}</strong>
      {more ? (
        <code>Click to zoom in</code>
      ) : (
        label.file && <code>{`${abridge(fileName(label.file))}:${label.line}`}</code>
      )}
      <Facts
        rows={[
          more > 0 && ["Longest", abridge(label.name, 60)],
          [isOpen(zone) ? "Still open, for" : label.gcPause && !more ? "GC pause" : "Time", formatDuration(busy)],
          ["Self", formatDuration(busy - cell(spans.childrenNs, row))],
          !more && timeFact("Waiting", coveredBy(lane.waiting, range)),
          !more && timeFact("Preempted", coveredBy(lane.preempted, range)),
          allocatedFact(cell(spans.allocations, row), cell(spans.allocatedBytes, row)),
        ]}
      />
    </>
  );
}

export function waitTip({ range, more, label }: WaitSpan) {
  const name = abridge(label.function || "[no stack]", more ? 60 : undefined);
  const ender = [label.enderFunction, label.enderThread].filter(Boolean).map((part) => abridge(part, 60));
  return (
    <>
      <strong>{more ? `${formatInteger(more + 1)} waits` : name}</strong>
      {more > 0 && <code>Click to zoom in</code>}
      <Facts
        rows={[
          more > 0
            ? ["Longest", `${name} (${kindLabel(label.kind)})`]
            : [`Waiting: ${kindLabel(label.kind)}`, formatDuration(span(range))],
          !more && ender.length > 0 && [endedBy(label.kind), ender.join(" on ")],
        ]}
      />
    </>
  );
}

export function frameTip(frames: Frames, row: number) {
  const more = cell(frames.more, row);
  return (
    <>
      <strong>Frame {formatInteger(cell(frames.index, row))}</strong>
      {more > 0 && <code>The slowest of {formatInteger(more + 1)} here</code>}
      <Facts
        rows={[
          ["Time", formatDuration(cell(frames.durationNs, row))],
          allocatedFact(cell(frames.allocations, row), cell(frames.allocatedBytes, row)),
          timeFact("GC pauses", cell(frames.gcNs, row)),
          timeFact("Profiler overhead", cell(frames.overheadNs, row)),
        ]}
      />
    </>
  );
}

/** About the strip above a lane's zones. */
export function stripTip(lane: Lane, time: number, slack: number): ComponentChildren {
  const mark = rowNear(lane.marks, time, 2 * slack);
  if (lane.marks && mark !== undefined) {
    const more = cell(lane.marks.more, mark);
    return (
      <>
        <strong>{lane.marks.text[mark]}</strong>
        <code>{`${formatTime(cell(lane.marks.startNs, mark), slack)}${more ? `, and ${plural(more, "more event")}` : ""}`}</code>
      </>
    );
  }
  const rows = (
    [
      ["Preempted", lane.preempted],
      ["Waiting", lane.waiting],
    ] as const
  ).map(([label, spans]) => {
    const row = rowNear(spans, time, slack / 2);
    if (!spans || row === undefined) return undefined;
    const times = cell(spans.more, row) + 1;
    const total = formatDuration(cell(spans.durationNs, row) - cell(spans.idleNs, row));
    return [label, times > 1 ? `${total} in ${formatInteger(times)} stretches` : total] as const;
  });
  const sample = rowNear(lane.samples, time, slack);
  const samples =
    lane.samples && sample !== undefined && (["CPU samples", cell(lane.samples.more, sample) + 1] as const);
  return samples || rows.some(Boolean) ? <Facts rows={[...rows, samples]} /> : undefined;
}

export function plotTip(plot: Plot, time: number, slack: number, hasFrames: boolean): ComponentChildren {
  const { title, note, format, holds } = describePlot(plot, hasFrames);
  const near = rowNear(plot, time, slack / 2);
  const row = near ?? (holds ? countUpTo(plot, time) - 1 : -1);
  if (row < 0) return undefined;
  const [low, high] = near === undefined ? [plot.last, plot.last] : [plot.min, plot.max];
  const [from, to] = [format(cell(low, row)), format(cell(high, row))];
  return <Facts rows={[[`${abridge(title, 80)}, ${note}`, from === to ? to : `${from} – ${to}`]]} />;
}
