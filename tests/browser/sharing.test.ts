import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gunzipSync } from "node:zlib";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import {
  api,
  cellsOf,
  choose,
  command,
  download,
  exportPage,
  figuresOf,
  flameGraph,
  heapline,
  openFile,
  openPage,
  startPuppet,
  startServer,
  tableRows,
  temporaryFolder,
} from "./support";

const MARKUP = `</script><img src=x onerror="alert('1')"><!--]]>&amp`;

/** All that a page holds of its run. */
const unpacked = (html: string) =>
  gunzipSync(Buffer.from(/id="answers">([^<]*)</.exec(html)?.[1] ?? "", "base64")).toString();

function exportFolded(text: string, ...args: string[]) {
  const path = join(temporaryFolder(), "stacks.folded");
  writeFileSync(path, text);
  return command(["export", path, "--folded-metric", "live-bytes", ...args]);
}

/** The boxes of a picture, as the browser lays them out. */
const boxesOf = (page: Page) =>
  page.evaluate(() =>
    [...document.querySelectorAll("g")].map((group) => {
      const [box, label] = [group.querySelector("rect"), group.querySelector("text")].map((part) => part?.getBBox());
      return {
        title: group.querySelector("title")?.textContent ?? "",
        left: box?.x ?? 0,
        top: box?.y ?? 0,
        width: box?.width ?? 0,
        overflow: label && box ? label.x + label.width - box.x - box.width : 0,
      };
    }),
  );

test("a recording's page has its figures, and its source and command line only when asked", async () => {
  const file = join(temporaryFolder(), "run.heapline");
  const program = [join(dirname(heapline), "puppet"), "customer-4711"];
  command(["record", "-o", file, "--", ...program], `leak 700 ${MARKUP}\ncache 300 kept\nchurn 9000 scratch\n`);
  const html = command(["export", file, "--format", "html", "--metric", "live-bytes"]);
  const full = command(["export", file, "--format", "html", "--include", "source,command"]);
  for (const secret of ["customer-4711", "black_box(vec![0u8; bytes].leak())"]) {
    expect([html, unpacked(html), unpacked(full)].map((text) => text.includes(secret))).toEqual([false, false, true]);
  }

  const page = await openFile("run.html", html);
  await figuresOf(page, "plant_leak").toEqual(["700 B", "1"]);
  await tableRows(page).filter({ hasText: "plant_leak" }).click();
  await page.getByRole("complementary", { name: "Details" }).getByText(MARKUP).waitFor();
  await page.getByRole("list", { name: "Call stack" }).getByText("puppet::main").waitFor();
  await choose(page, "Show", "Allocated");
  await page.getByRole("searchbox").fill("PUPPET::ch?rn");
  await expect.poll(() => page.getByTestId("found").textContent()).toBe("8.79 KiB in the marked boxes");
  await expect.poll(() => page.url()).toContain("q=PUPPET");
  await page.reload();
  await figuresOf(page, "churn").toEqual(["8.79 KiB", "1"]);
  expect(await tableRows(page).count()).toBe(1);
  await page.getByRole("tab", { name: "Holders" }).click();
  await expect.poll(() => cellsOf(page, "plant_leak", "Holders")).toContain("700 B");

  const fullPage = await openFile("full.html", full);
  await fullPage.getByText("customer-4711").waitFor();
  await tableRows(fullPage).filter({ hasText: "plant_leak" }).click();
  await fullPage.getByRole("list", { name: "Source" }).getByText(".leak()").waitFor();

  const cut = await openFile("cut.html", html.replace(/(id="answers">.{400}).{400}/, "$1"));
  await cut.getByText("This file is damaged").waitFor();
});

test("the Export menu gives the range, the filters and the comparison that are on screen", async () => {
  const server = await startServer();
  const base = startPuppet(server);
  await base.tell("leak 100 wanted");
  await base.finish();
  const puppet = startPuppet(server);
  await puppet.tell("leak 400 wanted");
  await puppet.tell("cache 50 other");
  const page = await openPage(server.url);
  await figuresOf(page, "fill_cache").toEqual(["50 B", "1"]);
  await page.getByRole("button", { name: "Pause" }).click();
  await puppet.tell("leak 5000 wanted");
  await expect.poll(async () => (await api(server, "runs"))[0].live_bytes).toBe(5450);
  await page.getByRole("searchbox").fill("wanted");

  const part = await exportPage(page, "With the command line");
  await figuresOf(part, "plant_leak").toEqual(["400 B", "1"]);
  await part.getByText("Only sites with “wanted”").waitFor();
  await part.getByText(/debug\/puppet$/).waitFor();
  expect([await tableRows(part).count(), await part.getByTestId("live-bytes").textContent()]).toEqual([1, "450 B"]);

  await page.getByRole("button", { name: "Resume" }).click();
  await page.getByRole("tab", { name: "Compare" }).click();
  const compared = await exportPage(page);
  const changes = async () => (await cellsOf(compared, "plant_leak", "Changes")).slice(1);
  await expect.poll(changes).toEqual(["+5.18 KiB", "+5300%", "100 B", "5.27 KiB"]);

  await page.getByRole("button", { name: "Export" }).click();
  const svg = await download(page, () => page.getByRole("button", { name: /SVG.*compared/ }).click());
  const picture = await openFile(svg.name, svg.bytes);
  expect((await boxesOf(picture)).map(({ title }) => title)).toContain("puppet::plant_leak (+5.2 KiB)");
  await picture.getByText("Only the sites with text “wanted”.").waitFor();
});

test("a page of a process tree has the heap and the findings of all its processes", async () => {
  const file = join(temporaryFolder(), "tree.heapline");
  const script = 'echo flood 3072 a | "$0" customer-4711; echo flood 1024 a | "$0"; true';
  command(["record", "--follow", "-o", file, "--", "sh", "-c", script, join(dirname(heapline), "puppet")]);
  const html = command(["export", file, "--format", "html", "--search", "flood"]);
  expect(unpacked(html)).not.toContain("customer-4711");
  const page = await openFile("tree.html", html);
  await figuresOf(page, "flood").toEqual(["32.0 KiB", "4,096"]);
  await page.getByText(/The heap is the sum of \d runs/).waitFor();
  await page
    .getByText(/It is in process \d+ \(puppet\)/)
    .first()
    .waitFor();
});

test("a picture's boxes are as wide as their stacks weigh, and its names stay text", async () => {
  const odd = `${MARKUP}\u0001\uffffé`;
  const stacks = `main;load;${odd} 100\nmain;load 400\nmain;draw;${"W".repeat(100_000)} 250\nidle 250\n`;
  const page = await openFile("graph.svg", exportFolded(stacks, "--format", "svg"));
  const boxes = await boxesOf(page);
  const [all] = boxes;
  if (!all) throw new Error("the picture has no box");
  const percent = (pixels: number) => Math.round((100 * pixels) / all.width);
  const rows = [...new Set(boxes.map(({ top }) => top))];
  expect(
    boxes.map(({ title, left, top, width }) => [title, rows.indexOf(top), percent(left - all.left), percent(width)]),
  ).toEqual([
    ["all (1000 B, 100.0%)", 0, 0, 100],
    ["main (750 B, 75.0%)", 1, 0, 75],
    ["load (500 B, 50.0%)", 2, 0, 50],
    [`${MARKUP}  é (100 B, 10.0%)`, 3, 0, 10],
    ["draw (250 B, 25.0%)", 2, 50, 25],
    [`${"W".repeat(299)}… (250 B, 25.0%)`, 3, 50, 25],
    ["idle (250 B, 25.0%)", 1, 75, 25],
  ]);
  expect(boxes.filter(({ overflow }) => overflow > 0)).toEqual([]);
  expect(() => exportFolded(stacks, "--format", "svg", "--include", "source")).toThrow("only html");
});

test("a run of long names that do not compress still fits, with its total whole", async () => {
  const name = (seed: number) => createHash("shake256", { outputLength: 400 }).update(String(seed)).digest("hex");
  const stack = (index: number) => Array.from({ length: 30 }, (_, depth) => `f${name(index * 30 + depth)}`).join(";");
  const stacks = Array.from({ length: 128 }, (_, index) => `main;${stack(index)} 1024\n`).join("");
  const html = exportFolded(stacks, "--format", "html");
  expect(html.length).toBeLessThan(2e6);
  const page = await openFile("large.html", html);
  await page.getByText("To stay under 2 MB").waitFor();
  await page.getByRole("row", { name: "Total 128 sites 128 KiB" }).waitFor();
});

test("a page of CPU samples is searched, also in the sandbox of a bug tracker", async () => {
  const path = join(temporaryFolder(), "cpu.folded");
  writeFileSync(path, "main;parse;parse 30\nmain;draw;parse 10\nmain;draw 60\n");
  const html = command(["export", path, "--folded-metric", "cpu-samples", "--format", "html"]);
  const page = await openPage("about:blank", { offline: true });
  const headers = { "content-type": "text/html", "content-security-policy": "sandbox allow-scripts" };
  await page.route("**", (route) => route.fulfill({ body: html, headers }));
  await page.goto("http://127.0.0.1/attachment.html");
  await flameGraph(page).waitFor();
  await page.getByRole("searchbox").fill("parse");
  await expect.poll(() => page.getByTestId("found").textContent()).toBe("40.0% in the marked boxes");
});
