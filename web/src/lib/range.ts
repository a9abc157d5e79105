/** A stretch of a run, in nanoseconds since it began. */
export interface Range {
  start: number;
  end: number;
}

export const span = (range: Range) => range.end - range.start;

export const clamp = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

/** Slides `range` into `bounds`, and shrinks it only if it is longer. */
export function slideInto(range: Range, bounds: Range): Range {
  const length = Math.min(span(range), span(bounds));
  const start = clamp(range.start, bounds.start, bounds.end - length);
  return { start, end: start + length };
}

/** Scales `range` by `factor`, keeping the time `anchor` where it is on screen. */
export function scaleAround(range: Range, anchor: number, factor: number): Range {
  return { start: anchor - (anchor - range.start) * factor, end: anchor + (range.end - anchor) * factor };
}

/** The smallest of 1, 2 and 5 times a power of ten that is at least `least`. */
export function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(least));
  return ([1, 2, 5].find((step) => step * power >= least) ?? 10) * power;
}

const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200].map((s) => s * 1e9);

/** Round times within `range`, about `count` of them at most. */
export function timeTicks(range: Range, count: number): { step: number; times: number[] } {
  const least = Math.max(span(range) / Math.max(count, 1), 1);
  const day = 86_400e9;
  const step = least <= 10e9 ? roundStep(least) : (CLOCK_STEPS.find((s) => s >= least) ?? Math.ceil(least / day) * day);
  const times = [];
  for (let index = Math.ceil(range.start / step); index * step <= range.end; index++) times.push(index * step);
  return { step, times };
}
