// One range gives the same figures in every view and export.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { api, cellsOf, openPage, type Server, startPuppet, startServer, tableRows, temporaryFolder } from "./support";

const button = (page: Page, name: string | RegExp) => page.getByRole("button", { name, exact: true });

async function firstRun(server: Server) {
  await expect.poll(() => api(server, "runs")).toHaveLength(1);
  const [{ id }] = await api(server, "runs");
  return { id: id as string, ask: (question: string) => api(server, `runs/${id}${question}`) };
}

async function exportAs(page: Page, name: RegExp) {
  await page.getByRole("button", { name: "Export" }).click();
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name }).click();
  return readFileSync(await (await download).path(), "utf8");
}

test("a zone's allocations and counters are the same in the timeline, the heap and the exports", async () => {
  const server = await startServer(["demo", "--no-open"]);
  const { id, ask } = await firstRun(server);
  await expect.poll(async () => (await ask("")).run.frames).toBeGreaterThan(30);
  const { duration_ns: pausedNs, frames } = (await ask("")).run;
  const [zone] = (await ask(`/zones?filter=build draw list&from_ns=1000000&to_ns=${pausedNs - 20e6}`)).zones;
  const range = [zone.longest_start_ns, zone.longest_start_ns + zone.max_ns].map((ns) => ns / 1e6).join("-");
  const page = await openPage(`${server.url}#v=1&run=${id}&view=timeline&range=${range}&paused=${pausedNs / 1e6}`);

  await button(page, "Counters").click();
  await page.getByRole("columnheader", { name: "Counted by the frame" }).waitFor();
  expect(await tableRows(page, "Counters").count()).toBeGreaterThan(0);
  const csv = (await exportAs(page, /^CSV/)).trim().split("\n");
  expect([csv.length, csv[2]?.split(",")[1]]).toEqual([4, "=SUM(B2:B2)"]);
  await page.getByText(/^The export covers/).waitFor();

  await button(page, "Allocations").click();
  const row = tableRows(page, "Allocations").filter({ hasText: "in build draw list" }).first();
  const [, blocks, bytes] = await row.waitFor().then(() => row.getByRole("gridcell").allTextContents());
  const total = await page.locator(".totals").getByRole("gridcell").nth(1).textContent();
  await row.dblclick();
  const tile = (name: string) => page.locator(".tiles > div").filter({ hasText: name }).locator("dd").textContent();
  expect([await tile("Allocations"), await tile("Allocated")]).toEqual([blocks, bytes]);
  expect(await page.evaluate(() => document.activeElement?.getAttribute("aria-label"))).toBe("Sites");

  await button(page, "Count").click();
  const folded = (await exportAs(page, /^Folded stacks allocations/)).trim().split("\n");
  const sum = folded.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
  expect(sum.toLocaleString("en-US")).toBe(total);

  // The program has gone on meanwhile. The pause may have fallen inside a long frame.
  await page.goto(`${server.url}#v=1&run=${id}&paused=${pausedNs / 1e6}`);
  await expect.poll(async () => (await ask("")).run.frames).toBeGreaterThan(frames + 5);
  const rows = (await exportAs(page, /^CSV/)).trim().split("\n").length - 3;
  expect([frames, frames + 1]).toContain(rows);
});

test("a site's live blocks are listed whenever they were born", async () => {
  const server = await startServer();
  const puppet = startPuppet(server);
  await puppet.tell("flood 1000 early");
  const { id, ask } = await firstRun(server);
  await expect.poll(async () => (await ask("/sites?tag=early")).total.live_blocks).toBe(1000);
  const fromNs = (await ask("")).run.duration_ns;
  await expect.poll(async () => (await ask("")).run.duration_ns).toBeGreaterThan(fromNs + 200e6);
  const page = await openPage(`${server.url}#v=1&run=${id}&range=${fromNs / 1e6}-${fromNs / 1e6 + 150}`);
  await tableRows(page).filter({ hasText: "flood" }).first().click();
  await page.getByRole("link", { name: "Live blocks" }).click();
  await expect.poll(() => page.getByTestId("block-count").textContent()).toMatch(/^1,000 live blocks/);
  await button(page, "Born in the range").click();
  await expect.poll(() => page.getByTestId("block-count").textContent()).toMatch(/^0 live blocks/);
});

test("a long figure is shown whole", async () => {
  const trace = join(temporaryFolder(), "trace.json");
  const value = { ph: "C", name: "bytes sent", pid: 1, tid: 1, args: { value: 246_913_578_024_600 } };
  writeFileSync(trace, JSON.stringify([0, 1000].map((ts) => ({ ...value, ts }))));
  const server = await startServer(["open", "--no-open", trace]);
  const page = await openPage(`${server.url}#v=1&view=timeline&timeline.panel=counters`);
  await expect.poll(() => cellsOf(page, "bytes sent", "Counters")).toContain("246,913,578,024,600");
  const overhangs = await tableRows(page, "Counters")
    .locator(".figure")
    .evaluateAll((cells) =>
      cells.map((cell) => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        return cell.getBoundingClientRect().left - text.getBoundingClientRect().left;
      }),
    );
  expect(Math.max(...overhangs)).toBeLessThanOrEqual(0);
});
