import { expect, test } from "vitest";
import { asSentence, formatBytes, formatCount, formatDuration, formatPercent, formatTime } from "./format";

test("bytes carry into the next unit instead of rounding up to 1024", () => {
  const bytes = [0, 1023, 1024, 10_235, 1_048_575, -1536, 5 * 2 ** 30];
  expect(bytes.map(formatBytes)).toEqual([
    "0 B",
    "1023 B",
    "1.00 KiB",
    "10.0 KiB",
    "1.00 MiB",
    "−1.50 KiB",
    "5.00 GiB",
  ]);
});

test("counts keep every digit up to a million", () => {
  expect([999_999, 1_234_567, -12].map(formatCount)).toEqual(["999,999", "1.23 M", "−12"]);
});

test("durations", () => {
  const durations = [999, 16_666_667, 59.96e9, 3725e9, 90_000e9];
  expect(durations.map(formatDuration)).toEqual(["999 ns", "16.7 ms", "1 min 0 s", "1 h 2 min", "1 d 1 h"]);
});

test("a moment has as many decimals as its resolution needs", () => {
  expect(formatTime(59.999e9, 1e7)).toBe("1:00.00");
  expect(formatTime(3_725_000_500_000, 5e5)).toBe("1:02:05.0005");
  expect(formatTime(5e9, 1e9)).toBe("0:05");
});

test("each clause of a reason becomes a sentence", () => {
  expect(asSentence("raise kernel.perf_event_mlock_kb. many ended")).toBe(
    "Raise kernel.perf_event_mlock_kb. Many ended.",
  );
});

test("a small share is not shown as none", () => {
  expect([formatPercent(1, 1e6), formatPercent(0, 5), formatPercent(1, 0)]).toEqual(["<0.1%", "0.0%", "—"]);
});
