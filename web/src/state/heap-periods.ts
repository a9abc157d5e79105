// How the heap was recorded over time. A block keeps the mode that it was born in.
import { computed } from "@preact/signals";
import { HeapMode } from "../generated/heapline/v1/heap_period_pb";
import { pool } from "./filters";
import { currentRun } from "./runs";

export const HEAP_MODES = [
  { mode: HeapMode.EXACT, name: "exact", label: "Exact", blocks: "Every block is recorded" },
  { mode: HeapMode.SAMPLED, name: "sampled", label: "Sampled", blocks: "A few blocks stand for the rest" },
  { mode: HeapMode.OFF, name: "off", label: "Off", blocks: "No new block is recorded" },
] as const;

export const describeMode = (mode: HeapMode | undefined) => HEAP_MODES.find((known) => known.mode === mode);

/** Empty unless the heap is the pool on show, and has been switched. */
export const heapPeriods = computed(() => {
  const periods = currentRun.value?.overview.capture?.heapPeriods ?? [];
  if (periods.length < 2 || pool.value?.name) return [];
  return periods.flatMap(({ fromNs, mode }, index) => {
    const known = describeMode(mode);
    return known ? [{ ...known, start: fromNs, end: periods[index + 1]?.fromNs ?? Number.POSITIVE_INFINITY }] : [];
  });
});
