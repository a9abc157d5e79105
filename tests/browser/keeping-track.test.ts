import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { api, drop, figuresOf, openPage, startPuppet, startServer, tableRows, temporaryFolder } from "./support";

const upload = async (url: string, name: string, body: string) =>
  (await (await fetch(`${url}api/imports?name=${name}&folded_metric=live-bytes`, { method: "POST", body })).json()).id;

test("a link to a missing run or base says so, and deleting the last run brings back the steps", async () => {
  const server = await startServer(["serve", "--no-open"]);
  const page = await openPage(`${server.url}#v=1&run=0123&q=mesh`);
  await page.getByRole("heading", { name: "There is no such run" }).waitFor();
  expect(page.url()).toContain("run=0123&q=mesh");

  const id = await upload(server.url, "only", "main;mesh 1\n");
  await page.goto(`${server.url}#v=1&run=${id}&view=compare&compare.base=4567`);
  await page.getByText('there is no run "4567"').waitFor();

  await page.getByTitle("Runs", { exact: true }).click();
  await page.getByRole("button", { name: "Close (the file stays)" }).click();
  await page.getByText("heapline = { path").waitFor();
  await page.getByRole("button", { name: "C and C++" }).click();
  await page.getByText("heapline run -- ./program").waitFor();
  await page.getByRole("button", { name: "Python" }).click();
  await page.getByText("heapline run -- python3 script.py").waitFor();
});

test("while the server is down each action gives the cause, and a fresh one finds the page where it was", async () => {
  const server = await startServer();
  await startPuppet(server).tell("leak 100 kept");
  const page = await openPage(`${server.url}#v=1&q=kept`);
  await figuresOf(page, "plant_leak").toEqual(["100 B", "1"]);
  const address = page.url();
  await server.kill();
  await page.getByText("Reconnecting").waitFor();

  await page.getByRole("link", { name: "Save" }).click();
  await page.getByText("Could not save: the server does not answer").waitFor();
  await drop(page, "a.folded", "main 1\n");
  await page.getByText("Could not open a.folded: the server does not answer").waitFor();
  await page.getByRole("button", { name: "Export" }).click();
  await page.getByRole("button", { name: "Web page" }).click();
  await page.getByText("Could not export: the server does not answer").waitFor();

  const fresh = await startServer(["serve"], { address: new URL(server.url).host });
  await expect.poll(async () => (await api(fresh, "runs")).length).toBe(1);
  await page.getByText("Live", { exact: true }).first().waitFor();
  await page.getByText("Reconnecting").waitFor({ state: "hidden" });
  await figuresOf(page, "plant_leak").toEqual(["100 B", "1"]);
  expect(page.url()).toBe(address);
});

test("a program connects to a server that has a saved copy of its run", async () => {
  const server = await startServer();
  const puppet = startPuppet(server);
  await puppet.tell("leak 100 kept");
  await expect.poll(async () => (await api(server, "runs"))[0]?.live_bytes).toBe(100);
  const [{ id }] = await api(server, "runs");
  const copy = join(temporaryFolder(), "copy.heapline");
  writeFileSync(copy, Buffer.from(await (await fetch(`${server.url}api/runs/${id}/recording`)).arrayBuffer()));
  await server.kill();
  await puppet.tell("leak 20 kept");

  const fresh = await startServer(["open", copy, "--no-open"], { address: new URL(server.url).host });
  await figuresOf(await openPage(`${fresh.url}#v=1&run=${id}`), "plant_leak").toEqual(["120 B", "2"]);
  expect(await api(fresh, "runs")).toMatchObject([
    { file: "copy.heapline", live_bytes: 100 },
    { id, live: true },
  ]);
});

test("a dropped file and another program open without the filters of the last", async () => {
  const server = await startServer();
  await startPuppet(server).tell("leak 100 kept");
  await upload(server.url, "first", "main;in_first 5\n");
  const page = await openPage(`${server.url}#v=1&q=plant&only.tag=kept`);
  await figuresOf(page, "plant_leak").toEqual(["100 B", "1"]);
  await page.getByTitle("Runs", { exact: true }).click();
  await page.getByRole("list", { name: "Runs" }).getByRole("button", { name: "first" }).click();
  await figuresOf(page, "in_first", 1).toEqual(["5 B"]);

  await page.goto(`${page.url()}&q=in_first&cpu.q=in_first`);
  await drop(page, "second.folded", "main;in_second 7\n");
  await page.getByText("in_second").first().waitFor();
  expect(page.url()).not.toContain("in_first");
});

test("a pause freezes the findings and the scan, and leaves every control of a small window in view", async () => {
  const server = await startServer(["demo", "--no-open"]);
  const run = async () => (await api(server, "runs"))[0];
  const scan = async (number: number) => {
    const request = { method: "POST", headers: { "content-type": "application/json" }, body: '{"scan":true}' };
    await fetch(`${server.url}api/runs/${(await run()).id}/capture`, request);
    await expect.poll(async () => (await api(server, `runs/${(await run()).id}`)).scan?.number).toBe(number);
  };
  const page = await openPage(server.url, { viewport: { width: 800, height: 600 } });
  const findings = page.getByRole("complementary", { name: "Findings" });
  await findings.getByText("Allocates every frame").first().waitFor();
  await scan(1);
  const { duration_ns: pausedNs, frames } = await run();
  await page.goto("about:blank");
  await page.goto(`${server.url}#v=1&paused=${pausedNs / 1e6}`);
  await findings.getByText("Allocates every frame").first().waitFor();
  const before = await findings.getByRole("list").textContent();
  await expect.poll(async () => (await run()).frames).toBeGreaterThan(frames + 90);
  await scan(2);
  expect(await findings.getByRole("list").textContent()).toBe(before);
  await page.getByRole("tab", { name: "Holders" }).click();
  await tableRows(page, "Holders").first().waitFor();
  expect(await page.getByRole("combobox", { name: "Scan" }).locator(":checked").textContent()).toMatch(/^1\D/);

  await page.goto(`${page.url()}&range=200-400&zoom=100-500`);
  for (const tab of await page.getByRole("tab").all()) {
    await tab.click();
    const outside = await page
      .locator(":is(.top-bar, .tabs, .toolbar) :is(button, a, select, input):visible")
      .evaluateAll((controls) =>
        controls
          .filter((control) => {
            const { left, right, bottom } = control.getBoundingClientRect();
            return left < 0 || right > innerWidth || bottom > innerHeight;
          })
          .map((control) => control.outerHTML),
      );
    expect(outside).toEqual([]);
  }
});
