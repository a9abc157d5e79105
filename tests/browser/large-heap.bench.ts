// The dashboard on a running program with 10 million live blocks. Needs release builds:
//   cargo build --release --workspace && cd web && HEAPLINE_BIN=../target/release/heapline npm run bench:large-heap
import { expect, test } from "vitest";
import { api, openPage, startPuppet, startServer, tableRows } from "./support";

const BLOCKS = 10_000_000;
const ANSWER_MUST_MS = 1000;
const TASK_MUST_MS = 200;

/** Runs in the page. The browser reports the tasks of 50 ms and more. */
function watchTasks() {
  const tasks = [];
  Object.assign(globalThis, { tasks });
  new PerformanceObserver((list) => tasks.push(...list.getEntries().map((task) => task.duration))).observe({
    type: "longtask",
  });
}

test("the dashboard stays responsive", async () => {
  const server = await startServer();
  const puppet = startPuppet(server, ["frames"]);
  const { address } = await puppet.tell(`flood ${BLOCKS} small`);
  await expect.poll(async () => (await api(server, "runs"))[0]?.live_bytes).toBe(8 * BLOCKS);
  const page = await openPage(`${server.url}#v=1&group=tag`);
  await tableRows(page).filter({ hasText: "small" }).waitFor();
  await page.evaluate(watchTasks);

  const time = async (what: string, act: () => Promise<unknown>, shown: RegExp) => {
    const began = performance.now();
    await act();
    await page.waitForFunction((source) => new RegExp(source).test(document.body.textContent), shown.source);
    const milliseconds = performance.now() - began;
    console.log(`${what}: ${milliseconds.toFixed(0)} ms`);
    expect.soft(milliseconds, what).toBeLessThan(ANSWER_MUST_MS);
  };
  const tab = (name: string) => () => page.getByRole("tab", { name }).click();
  const find = () => page.getByRole("searchbox", { name: "Find an address" }).fill(`0x${address.toString(16)}`);
  await time("a new leak in the table", () => puppet.tell("leak 4096 planted"), /planted/);
  await time("statistics", tab("Statistics"), /From 8 B to 4 KiB/);
  await time("the list of blocks", tab("Blocks"), /10.0 M live blocks, 76.3 MiB/);
  await time("a new leak in that list", () => puppet.tell(`leak ${1 << 20} planted`), /10.0 M live blocks, 77.3 MiB/);
  await time("a search for an address", find, /1 live block, 8 B/);

  const longest = Math.max(0, ...(await page.evaluate(() => globalThis.tasks)));
  console.log(`longest task in the page: ${longest ? longest.toFixed(0) : "under 50"} ms`);
  expect(longest).toBeLessThan(TASK_MUST_MS);
});
