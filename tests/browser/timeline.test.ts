// The demo's hitch, found and explained by clicking; and the switches of a running program.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { api, cellsOf, choose, openPage, type Server, startServer, tableRows, temporaryFolder } from "./support";

const SPEEDSCOPE = new URL("../../web/node_modules/speedscope/dist/release/index.html", import.meta.url).href;
const HITCH = "rebuild flow field";

async function startDemo() {
  const server = await startServer(["demo", "--no-open"]);
  await expect.poll(() => api(server, "runs")).toHaveLength(1);
  const [{ id }] = await api(server, "runs");
  return { server, ask: (question: string) => api(server, `runs/${id}${question}`), id: id as string };
}

const button = (page: Page, name: string | RegExp) => page.getByRole("button", { name, exact: true });
const firstRow = (page: Page, table: string) => expect.poll(() => tableRows(page, table).first().textContent());

async function exportTrace(server: Server, id: string, toNs: number): Promise<string> {
  const file = join(temporaryFolder(), "trace.json");
  const response = await fetch(`${server.url}api/runs/${id}/export?format=chrome&to_ns=${toNs}`);
  writeFileSync(file, Buffer.from(await response.arrayBuffer()));
  return file;
}

test("a click on the demo's hitch shows what ran and what it allocated", async () => {
  const { server, ask, id } = await startDemo();
  const hitches = async () => (await ask("/zones?filter=rebuild")).zones;
  await expect.poll(hitches).toMatchObject([{ name: HITCH, open: 0 }]);
  const [hitch] = await hitches();
  const middle = hitch.longest_start_ns + Math.round(hitch.max_ns / 2);
  await expect.poll(async () => (await ask(`/frames?to_ns=${middle}`)).last_frame).toBeDefined();
  const frame = (await ask(`/frames?to_ns=${middle}`)).last_frame;

  // A fixed stretch on screen tells where the bar is.
  const shownNs = frame.start_ns + frame.duration_ns;
  const page = await openPage(`${server.url}#v=1&run=${id}&zoom=0-${shownNs / 1e6}`);
  await page.getByRole("tab", { name: "Timeline" }).click();
  const bars = page.getByTestId("frames-chart");
  const width = (await bars.boundingBox())?.width ?? 0;
  const position = { x: (width * middle) / shownNs, y: 20 };
  await expect
    .poll(async () => {
      await bars.hover({ position });
      return page.getByRole("tooltip").allTextContents();
    })
    .toEqual([expect.stringContaining(`Frame ${frame.index}`)]);
  await bars.click({ position });
  const summary = page.getByTestId("summary");
  await expect.poll(() => summary.textContent()).toMatch(new RegExp(`^Frame ${frame.index}.*× the target`));
  await expect.poll(async () => (await cellsOf(page, HITCH, "Zone statistics"))[1]).toBe("1");

  // The lanes have zoomed to the frame. The zone is in the third row of the first thread.
  await page.keyboard.press("f");
  const lanes = page.getByTestId("lanes");
  const onZone = {
    x: width * (0.5 + (middle - frame.start_ns - frame.duration_ns / 2) / frame.duration_ns / 1.2),
    y: 61,
  };
  await expect
    .poll(async () => {
      await lanes.hover({ position: onZone });
      return page.getByRole("tooltip").allTextContents();
    })
    .toEqual([expect.stringMatching(/^rebuild flow fieldnavigation\.rs/)]);
  await lanes.click({ position: onZone });
  await expect.poll(() => summary.textContent()).toMatch(/^rebuild flow field.*Allocated.*Threadmain/);
  await button(page, "Allocations").click();
  // On a busy machine it makes so few passes that another site comes first.
  await expect
    .poll(() => tableRows(page, "Allocations").allTextContents())
    .toContainEqual(expect.stringMatching(/diffuse.*in rebuild flow field/));

  await button(page, "CPU").click();
  await button(page, "Flat").click();
  await page.getByRole("searchbox", { name: "Filter, with * and ?" }).fill("NAVIGATION*flow_field");
  await firstRow(page, "Call tree").toContain("rebuild_flow_field");
  await page.reload();
  await expect.poll(() => summary.textContent()).toMatch(/^rebuild flow field/);

  const speedscope = await openPage(SPEEDSCOPE);
  const warnings: string[] = [];
  speedscope.on("console", (message) => message.type() === "warning" && warnings.push(message.text()));
  await speedscope.locator("input[type=file]").setInputFiles(await exportTrace(server, id, shownNs));
  await speedscope.getByText("Sandwich").click();
  const row = speedscope.locator("tr").filter({ hasText: HITCH });
  const [, milliseconds] = /^([\d.]+)ms/.exec((await row.textContent()) ?? "") ?? [];
  const [{ total_ns }] = (await ask(`/zones?filter=rebuild&to_ns=${shownNs}`)).zones;
  expect(Number(milliseconds)).toBeCloseTo(total_ns / 1e6, 1);
  // The graphics driver's remarks are about the machine, not about the trace.
  expect(warnings.filter((warning) => !warning.includes("GL Driver Message"))).toEqual([]);
});

test("the page switches a running program's zones and sampler, and reshapes its call tree", async () => {
  const { server, ask } = await startDemo();
  const capture = async () => (await ask("")).capture;
  const page = await openPage(`${server.url}#v=1&view=timeline`);
  const zones = page.getByRole("switch", { name: "Zones" });
  await zones.click();
  await expect.poll(() => zones.getAttribute("aria-checked")).toBe("false");
  const { frames } = await capture();
  await expect.poll(async () => (await capture()).frames).toBeGreaterThan(frames + 20);
  expect((await ask("/zones?last_ns=100000000&filter=update")).zones).toEqual([]);
  await zones.click();
  await expect.poll(async () => (await ask("/zones?last_ns=500000000&filter=update")).zones).toHaveLength(1);

  await page.getByRole("tab", { name: "CPU" }).click();
  await button(page, /^Sampling at/).click();
  await button(page, "Sample for 1 s").click();
  await button(page, "Sampler stopped").waitFor();
  await expect.poll(() => page.getByTestId("sample-counts").textContent()).toMatch(/periods of .* since .* too deep/);

  await choose(page, "Split by", "Thread, then processor");
  const main = tableRows(page, "Call tree").filter({ hasText: /main \(\d+\)/ });
  await main.click();
  await page.keyboard.press("x");
  await expect.poll(() => main.textContent()).toContain("Flattened");
  await page.getByRole("searchbox").fill("demo::play");
  const levels = () => tableRows(page, "Call tree").filter({ hasText: "play" }).first().getAttribute("aria-level");
  await expect.poll(levels).toBe("3");

  const { samples } = await ask("/cpu");
  await button(page, "Sampler stopped").click();
  await button(page, /^Continue/).click();
  await expect.poll(async () => (await ask("/cpu")).samples).toBeGreaterThan(samples);
});
