import { expect, test } from "vitest";
import { windowFor } from "./window";

test("the window serves small pans, and is renewed before its edge comes on screen", () => {
  let window = windowFor({ start: 5e9, end: 6e9 }, 1000);
  let renewals = 0;
  for (let start = 5e9; start < 7e9; start += 1e7) {
    const next = windowFor({ start, end: start + 1e9 }, 1000, window);
    if (next !== window) renewals++;
    window = next;
    expect([window.start < start, window.end > start + 1e9, window.step]).toEqual([true, true, 2 ** 21]);
  }
  expect(renewals).toBe(5);
});
