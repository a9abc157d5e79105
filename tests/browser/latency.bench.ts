// Allocation to pixel: from just before a program allocates until the browser has finished a frame whose flame
// graph and table both show the new total.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { figuresOf, openPage, startPuppet, startServer } from "./support";

const SAMPLES = 150;
const MUST_MS = 150;

/** Runs in the page. Notes when each number of bytes was first drawn on a canvas and first listed in a table. */
function watchPixels() {
  const shown = { drawn: {}, listed: {} };
  Object.assign(globalThis, { shown });
  // The next frame begins only after the one with the change was rendered.
  const note = (times, text) =>
    requestAnimationFrame(() => {
      times[text] ??= performance.timeOrigin + performance.now();
    });
  const fillText = CanvasRenderingContext2D.prototype.fillText;
  CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
    if (this.canvas.closest(".flame") && !(text in shown.drawn)) note(shown.drawn, text);
    fillText.call(this, text, ...place);
  };
  new MutationObserver(() => {
    const text = document.querySelector(".table-body .figure")?.textContent;
    if (!(text in shown.listed)) requestAnimationFrame(() => note(shown.listed, text));
  }).observe(document.body, { subtree: true, characterData: true, childList: true });
}

test.each([
  ["a game at 60 frames a second", ["frames"]],
  ["a service without frames", []],
])("%s", async (name, args) => {
  const server = await startServer();
  const puppet = startPuppet(server, args);
  await puppet.tell("leak 1 probe");
  const page = await openPage(server.url);
  await figuresOf(page, "plant_leak").toEqual(["1 B", "1"]);
  await page.evaluate(watchPixels);

  const allocated = [];
  for (let sample = 0; sample < SAMPLES; sample++) {
    // Uneven steps, so that allocations fall at every phase of the cuts and the updates.
    await sleep(170 + ((sample * 37) % 53));
    allocated.push((await puppet.tell("leak 1 probe")).time);
  }
  await figuresOf(page, "plant_leak", 1).toEqual([`${SAMPLES + 1} B`]);
  await sleep(200);
  const { drawn, listed } = await page.evaluate(() => globalThis.shown);
  // A total that was skipped first shows as part of a later one.
  const firstShown = (times, bytes) =>
    times[`${bytes} B`] ?? (bytes > SAMPLES ? Infinity : firstShown(times, bytes + 1));
  const latencies = allocated
    .map((time, sample) => Math.max(firstShown(drawn, sample + 2), firstShown(listed, sample + 2)) - time)
    .sort((a, b) => a - b);
  const percentile = (share: number) => Math.round(latencies[Math.ceil(share * SAMPLES) - 1]);
  console.log(`${name}: median ${percentile(0.5)} ms, p95 ${percentile(0.95)} ms, most ${percentile(1)} ms`);
  expect(percentile(0.95)).toBeLessThanOrEqual(MUST_MS);
});
