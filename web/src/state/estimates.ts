// A sampled heap's figures are estimates, and say so. Other pools are always exact.
import { computed } from "@preact/signals";
import { pool } from "./filters";
import { currentRun } from "./runs";

type Format = (value: number) => string;

const isHeapSampled = computed(() => Boolean(currentRun.value?.heapSampleBytes));
const isPoolSampled = computed(() => isHeapSampled.value && !pool.value?.name);

const marking = (isSampled: typeof isHeapSampled) => (format: Format) => (value: number) =>
  (isSampled.value && value !== 0 ? "≈" : "") + format(value);

/** Makes a format mark the shown pool's figures. */
export const estimated = marking(isPoolSampled);

/** The same for figures that are the heap's whichever pool is shown, such as what a zone allocated. */
export const heapEstimated = marking(isHeapSampled);
