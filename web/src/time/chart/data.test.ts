import { expect, test } from "vitest";
import { coveredBy, rowNear, rowsIn, type Spans } from "./data";

const spans = { startNs: [10, 30, 60], durationNs: [10, 20, 20], more: [0, 0, 3], idleNs: [0, 0, 5] } as Spans;

test("rows are found by time", () => {
  expect(rowsIn(spans, { start: 35, end: 55 })).toEqual([1, 2]);
  expect([5, 8, 15, 22, 25, 28, 82, 83].map((time) => rowNear(spans, time, 2))).toEqual([
    undefined,
    0,
    0,
    0,
    undefined,
    1,
    2,
    undefined,
  ]);
});

test("time off the CPU is cut to a zone, and unknown where merged stretches reach across its ends", () => {
  expect(coveredBy(spans, { start: 15, end: 40 })).toBe(15);
  expect(coveredBy(spans, { start: 0, end: 80 })).toBe(45);
  expect(coveredBy(spans, { start: 0, end: 70 })).toBeUndefined();
});
