// What can be asked about the heap, and the figures that answer it.

import { computed } from "@preact/signals";
import { type Figures, Metric } from "../generated/heapline/v1/view_pb";
import { formatBytes, formatCount, signed } from "../lib/format";
import type { Plain } from "../net/messages";
import { estimated } from "./estimates";
import { pool } from "./filters";
import { currentRun } from "./runs";
import { scope } from "./time";
import { textParam } from "./url";

export interface Measure {
  /** As in the address and the command line: `live-bytes`. */
  id: string;
  metric: Metric;
  field: Exclude<keyof Figures, `$${string}`>;
  label: string;
  hint: string;
  format(value: number): string;
}

function measure(metric: Metric, label: string, format: Measure["format"], hint: string): Measure {
  const id = Metric[metric].toLowerCase().replaceAll("_", "-");
  const field = id.replace(/-(.)/g, (_, letter) => letter.toUpperCase()) as Measure["field"];
  return { id, metric, field, label, hint, format: estimated(format) };
}

const perSecond = (format: Measure["format"]) => (value: number) => `${format(value)}/s`;

export const MEASURES = {
  liveBytes: measure(Metric.LIVE_BYTES, "Live", formatBytes, "Bytes live at the end of the range"),
  liveBlocks: measure(Metric.LIVE_BLOCKS, "Blocks", formatCount, "Blocks live at the end of the range"),
  allocatedBytes: measure(Metric.ALLOCATED_BYTES, "Allocated", formatBytes, "Bytes allocated in the range"),
  allocations: measure(Metric.ALLOCATIONS, "Allocations", formatCount, "Allocations made in the range"),
  peakBytes: measure(Metric.PEAK_BYTES, "At the peak", formatBytes, "Bytes held at the moment of the peak"),
  freedBytes: measure(Metric.FREED_BYTES, "Freed", formatBytes, "Bytes freed in the range"),
  frees: measure(Metric.FREES, "Frees", formatCount, "Blocks freed in the range"),
  growthBytes: measure(Metric.GROWTH_BYTES, "Growth", signed(formatBytes), "Live bytes at the end minus at the start"),
  growthBlocks: measure(Metric.GROWTH_BLOCKS, "Blocks ±", signed(formatCount), "The same for live blocks"),
  retainedBytes: measure(Metric.RETAINED_BYTES, "Retained", formatBytes, "Bytes born in the range and still live"),
  retainedBlocks: measure(Metric.RETAINED_BLOCKS, "Kept blocks", formatCount, "Blocks born in the range, still live"),
  churnedBytes: measure(Metric.CHURNED_BYTES, "Churned", formatBytes, "Bytes born in the range and freed again"),
  churnedBlocks: measure(Metric.CHURNED_BLOCKS, "Freed blocks", formatCount, "Blocks born in the range, then freed"),
  unreachableBytes: measure(Metric.UNREACHABLE_BYTES, "Lost", formatBytes, "Bytes that the last scan could not reach"),
  unreachableBlocks: measure(Metric.UNREACHABLE_BLOCKS, "Lost blocks", formatCount, "The same for blocks"),
  temporaries: measure(Metric.TEMPORARIES, "Temporaries", formatCount, "Freed by their thread's very next heap call"),
  reallocs: measure(Metric.REALLOCS, "Reallocs", formatCount, "Allocations that resized a block"),
  bytesPerSecond: measure(Metric.BYTES_PER_SECOND, "Rate", perSecond(formatBytes), "Bytes allocated per second"),
  allocationsPerSecond: measure(
    Metric.ALLOCATIONS_PER_SECOND,
    "Calls",
    perSecond(formatCount),
    "Allocations per second",
  ),
};

export const measureOf = (metric: Metric) =>
  Object.values(MEASURES).find((measure) => measure.metric === metric) ?? MEASURES.liveBytes;

export const figure = (figures: Plain<Figures> | undefined, { field }: Measure) => figures?.[field];

export interface Question {
  label: string;
  /** Says that the answer is empty. */
  nothing: string;
  /** In bytes, then as a count, as far as each makes sense. */
  measures: readonly Measure[];
  /** The table's other columns. */
  beside: readonly Measure[];
  /** It is about a moment, not a range. */
  moment?: boolean;
  /** It follows single blocks beyond the range. Only its own figures can sort the table. */
  survivors?: boolean;
  /** It is answered by a scan. Likewise. */
  scanned?: boolean;
}

const M = MEASURES;

/** What was born in the range either survives or is freed, so each part is shown beside the rest. */
function fate(label: string, nothing: string, measures: readonly Measure[], rest: Measure): Question {
  return { label, nothing, measures, beside: [rest, M.allocatedBytes], survivors: true };
}

export const QUESTIONS: readonly Question[] = [
  {
    label: "Live memory",
    nothing: "Nothing is live",
    measures: [M.liveBytes, M.liveBlocks],
    beside: [M.allocatedBytes, M.allocations, M.bytesPerSecond],
    moment: true,
  },
  {
    label: "Allocated",
    nothing: "Nothing was allocated",
    measures: [M.allocatedBytes, M.allocations],
    beside: [M.bytesPerSecond, M.allocationsPerSecond, M.liveBytes],
  },
  {
    label: "Growth",
    nothing: "Nothing grew or shrank",
    measures: [M.growthBytes, M.growthBlocks],
    beside: [M.liveBytes, M.allocatedBytes, M.freedBytes],
  },
  fate("Born and still live", "Nothing survives of what was born", [M.retainedBytes, M.retainedBlocks], M.churnedBytes),
  {
    label: "At the peak",
    nothing: "There is no peak",
    measures: [M.peakBytes],
    beside: [M.liveBytes, M.allocatedBytes, M.allocations],
    moment: true,
  },
  fate("Churned", "Nothing was both born and freed", [M.churnedBytes, M.churnedBlocks], M.retainedBytes),
  {
    label: "Freed",
    nothing: "Nothing was freed",
    measures: [M.freedBytes, M.frees],
    beside: [M.allocatedBytes, M.liveBytes],
  },
  {
    label: "Temporaries",
    nothing: "No temporaries",
    measures: [M.temporaries],
    beside: [M.allocations, M.allocationsPerSecond, M.allocatedBytes],
  },
  {
    label: "Reallocs",
    nothing: "No reallocs",
    measures: [M.reallocs],
    beside: [M.allocations, M.allocatedBytes, M.liveBytes],
  },
  {
    label: "Unreachable",
    nothing: "Nothing is unreachable",
    measures: [M.unreachableBytes, M.unreachableBlocks],
    beside: [M.liveBytes, M.allocations],
    moment: true,
    scanned: true,
  },
];

export const metricParam = textParam("metric");

const offered = computed(() => currentRun.value?.overview.metrics.join() ?? "");

/** Whether the open run's producer can supply the figure. */
export const isOffered = ({ metric }: Measure) => offered.value.split(",").includes(String(metric));

/** A program that has ended and freed nearly everything is better told by its peak than by its leaks. */
const usualMeasure = computed(() => {
  const { liveBytes = 0, peakBytes = 0 } = pool.value ?? {};
  return currentRun.value?.complete && !scope.value && liveBytes * 100 < peakBytes ? M.peakBytes : M.liveBytes;
});

/** The figure that the flame graph shows: the one in the address if the run has it. */
export const shownMeasure = computed(() => {
  const all = QUESTIONS.flatMap(({ measures }) => measures).filter(isOffered);
  const wanted = metricParam.value || usualMeasure.value.id;
  return all.find(({ id }) => id === wanted) ?? all[0] ?? M.liveBytes;
});

export const shownQuestion = computed(
  () => QUESTIONS.find(({ measures }) => measures.includes(shownMeasure.value)) as Question,
);
