import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import {
  api,
  choose,
  download,
  drop,
  figuresOf,
  openPage,
  startPuppet,
  startServer,
  tableRows,
  temporaryFolder,
} from "./support";

test("a run is exported, saved, and opens again when dropped on another server's page", async () => {
  const server = await startServer();
  const puppet = startPuppet(server);
  await puppet.tell("leak 777 kept");
  const page = await openPage(server.url);
  await figuresOf(page, "plant_leak").toEqual(["777 B", "1"]);

  await page.getByRole("button", { name: "Export" }).click();
  const folded = await download(page, () => page.getByRole("button", { name: "Folded stacks live bytes" }).click());
  expect(folded.bytes.toString()).toMatch(/puppet::main;puppet::plant_leak.* 777\n/);
  const saved = await download(page, () => page.getByRole("link", { name: "Save" }).click());
  expect(saved.name).toMatch(/^puppet.*\.heapline$/);

  await page.goto((await startServer()).url);
  await page.getByText("Waiting for a program").waitFor();
  await drop(page, "noise.bin", Buffer.from([0, 1, 2, 3, 255, 254]));
  await expect.poll(() => page.getByRole("alert").textContent()).toMatch(/^(?!Reading).*noise\.bin/);
  await drop(page, saved.name, saved.bytes);
  await figuresOf(page, "plant_leak").toEqual(["777 B", "1"]);
});

test("markup, quotes and a 100 KB symbol stay text, and figures that a file lacks are not shown", async () => {
  const markup = `<img src=x onerror="alert('1')"><b>&amp`;
  const huge = `huge_${"x".repeat(100_000)}`;
  const server = await startServer();
  const body = `main;${markup} 300\nmain;${huge} 200\nmain;=cmd() 100\n`;
  const query = new URLSearchParams({ name: `${markup}.folded`, folded_metric: "live-bytes" });
  expect((await fetch(`${server.url}api/imports?${query}`, { method: "POST", body })).status).toBe(200);
  const page = await openPage(server.url);

  await figuresOf(page, "huge_xxx", 9).toEqual(["200 B"]);
  expect(await page.getByRole("combobox", { name: "Show" }).textContent()).toBe("Live memory");
  expect(await page.getByTestId("heap-chart").count()).toBe(0);
  const details = page.getByRole("complementary", { name: "Details" });
  for (const [row, name] of [markup, "huge_xxx", "=cmd()"].entries()) {
    await tableRows(page).nth(row).click();
    await expect.poll(() => details.textContent()).toContain(name);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(1280);
  }
  await page.getByRole("application").hover({ position: { x: 50, y: 50 } });
  await expect.poll(() => page.getByRole("tooltip").textContent()).toContain(markup);

  await choose(page, "Group by", "Function");
  await tableRows(page).filter({ hasText: "huge_xxx" }).dblclick();
  await expect.poll(() => tableRows(page).count()).toBe(1);
  expect(await page.locator("img[src=x], b:text('&')").count()).toBe(0);
});

test("a dropped file is still there after a restart", async () => {
  const data = temporaryFolder();
  const server = await startServer(["serve"], { data });
  const page = await openPage(server.url);
  await page.getByText("Waiting for a program").waitFor();
  await drop(page, "kept.heapline", readFileSync(new URL("../fixtures/v1/recording.heapline", import.meta.url)));
  // The caller comes with a second answer.
  await tableRows(page).first().getByText("via hosts::leak").waitFor();
  const before = await tableRows(page).first().textContent();

  await server.kill();
  await startServer(["serve"], { data, address: new URL(server.url).host });
  await page.reload();
  await expect.poll(() => tableRows(page).first().textContent()).toBe(before);
  await page.getByTitle("Runs").click();
  await page.getByRole("list", { name: "Runs" }).getByText("kept.heapline").waitFor();
});

test("two clicks on a trash button ask about a run, and close one file", async () => {
  const server = await startServer();
  const puppet = startPuppet(server);
  await puppet.tell("leak 1 kept");
  await puppet.finish();
  for (const name of ["a", "b", "c"])
    await fetch(`${server.url}api/imports?name=${name}`, { method: "POST", body: "main 1\n" });
  const files = async () => (await api(server, "runs")).map((run: { file: string }) => run.file);
  const page = await openPage(server.url);
  await page.getByTitle("Runs").click();

  await page.getByRole("button", { name: "Delete this run" }).dblclick({ delay: 50 });
  await page.getByRole("button", { name: "Delete for good" }).waitFor();
  await page.getByRole("button", { name: "Close (the file stays)" }).first().click();
  await page.getByText("3 runs").waitFor();
  await page.mouse.down();
  await page.mouse.up();
  await page.getByText("Closed").waitFor();
  expect(await files()).toEqual(["b", "a", ""]);
});
