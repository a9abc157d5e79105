import { type Range, span } from "./range";

/** A step is between this many pixels and twice as many. */
const STEP_PIXELS = 1.5;
/** In screens: how far beyond the visible range to ask, and how near to the edge to ask again. */
const MARGIN = 0.45;
const LEAST_MARGIN = 0.1;

/** The stretch that is asked for: more than is on screen, so that panning seldom waits. */
export interface Window extends Range {
  step: number;
}

/** Keeps `held` for as long as it serves `visible`. */
export function windowFor(visible: Range, pixels: number, held?: Window): Window {
  const length = span(visible);
  const step = 2 ** Math.max(Math.ceil(Math.log2((length * STEP_PIXELS) / pixels)), 0);
  const around = (share: number) => ({
    start: Math.max(Math.floor((visible.start - length * share) / step) * step, 0),
    end: Math.ceil((visible.end + length * share) / step) * step,
  });
  const needed = around(LEAST_MARGIN);
  if (held?.step === step && held.start <= needed.start && held.end >= needed.end) return held;
  return { ...around(MARGIN), step };
}
