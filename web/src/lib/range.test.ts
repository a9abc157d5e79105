import { expect, test } from "vitest";
import { scaleAround, slideInto, timeTicks } from "./range";

test("zooming keeps the anchor in place", () => {
  expect(scaleAround({ start: 0, end: 100 }, 80, 0.5)).toEqual({ start: 40, end: 90 });
});

test("a range slides into its bounds before it shrinks", () => {
  expect(slideInto({ start: 90, end: 120 }, { start: 0, end: 100 })).toEqual({ start: 70, end: 100 });
  expect(slideInto({ start: -50, end: 120 }, { start: 0, end: 100 })).toEqual({ start: 0, end: 100 });
});

test("ticks fall on round seconds and minutes", () => {
  expect(timeTicks({ start: 0.5e9, end: 7e9 }, 4).times).toEqual([2e9, 4e9, 6e9]);
  expect(timeTicks({ start: 0, end: 3600e9 }, 10).step).toBe(600e9);
});
