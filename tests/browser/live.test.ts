import { expect, test } from "vitest";
import {
  api,
  cellsOf,
  choose,
  dragRange,
  figuresOf,
  openPage,
  startPuppet,
  startServer,
  tableRows,
  temporaryFolder,
} from "./support";

const MIB = 1 << 20;

test("a planted leak appears and grows, also across a pause and a reload", async () => {
  const server = await startServer();
  const page = await openPage(server.url);
  await page.getByText(`Listening on ${server.url.replace("http", "ws").slice(0, -1)}`).waitFor();

  const puppet = startPuppet(server, ["frames"]);
  await page.getByText("No allocations yet").waitFor();
  await puppet.tell(`leak ${MIB} textures`);
  await figuresOf(page, "puppet::plant_leak").toEqual(["1.00 MiB", "1"]);
  await puppet.tell(`leak ${2 * MIB} textures`);
  await puppet.tell(`churn ${8 * MIB} scratch`);
  await figuresOf(page, "puppet::plant_leak").toEqual(["3.00 MiB", "2"]);
  await figuresOf(page, "puppet::churn", 4).toEqual(["0 B", "0", "8.00 MiB", "1"]);
  await expect.poll(() => page.getByTestId("live-bytes").getAttribute("data-bytes")).toBe(String(3 * MIB));
  await page.getByRole("link", { name: "Peak 11.0 MiB" }).waitFor();

  await tableRows(page).filter({ hasText: "plant_leak" }).click();
  const stack = page.getByRole("list", { name: "Call stack" });
  await expect.poll(() => stack.textContent()).toMatch(/runtime frames.*plant_leakpuppet\.rs:\d+.*puppet::main/);

  await page.getByRole("button", { name: "Pause" }).click();
  await puppet.tell(`leak ${4 * MIB} textures`);
  const witness = await openPage(server.url);
  await figuresOf(witness, "plant_leak").toEqual(["7.00 MiB", "3"]);
  await page.reload();
  await figuresOf(page, "plant_leak").toEqual(["3.00 MiB", "2"]);
  await stack.waitFor();
  await page.keyboard.press("Space");
  await figuresOf(page, "plant_leak").toEqual(["7.00 MiB", "3"]);
});

test("a tab follows a program that restarts with its names in another order", async () => {
  const server = await startServer();
  const first = startPuppet(server);
  await first.tell("leak 100 apples");
  await first.tell("cache 200 pears");
  const page = await openPage(server.url);
  await figuresOf(page, "pears").toEqual(["200 B", "1"]);
  await tableRows(page).filter({ hasText: "apples" }).click();
  await first.finish();

  const second = startPuppet(server);
  await second.tell("cache 300 pears");
  await second.tell("leak 400 apples");
  await figuresOf(page, "plant_leakapples").toEqual(["400 B", "1"]);
  await figuresOf(page, "fill_cachepears").toEqual(["300 B", "1"]);
  // The selected site's id belongs to the first run, where it meant another stack.
  expect(await page.getByRole("complementary", { name: "Details" }).count()).toBe(0);

  await page.getByTitle("Runs", { exact: true }).click();
  const ended = page.getByRole("listitem").filter({ hasText: "Ended" });
  await ended.getByRole("button", { name: "Delete this run" }).click();
  await ended.getByRole("button", { name: "Delete for good" }).click();
  await page.getByRole("list", { name: "Runs" }).getByText("Deleted").waitFor();
  await expect.poll(async () => (await api(server, "runs")).length).toBe(1);
});

test("a sampled heap's figures are marked as estimates, and other pools' are not", async () => {
  const server = await startServer();
  const puppet = startPuppet(server, [], { HEAPLINE_HEAP: "sampled:1024" });
  await puppet.tell(`leak ${MIB} textures`);
  await puppet.tell("pool 64 Enemy");
  const page = await openPage(server.url);
  await figuresOf(page, "plant_leak").toEqual(["≈1.00 MiB", "≈1"]);
  await page.getByText("Estimated").waitFor();
  await page.getByRole("tab", { name: "Timeline" }).click();
  await page.getByRole("button", { name: "Allocations" }).click();
  await expect.poll(() => cellsOf(page, "plant_leak", "Allocations")).toContain("≈1.00 MiB");
  await page.getByRole("tab", { name: "Heap" }).click();
  await choose(page, "Pool", "scripts");
  await figuresOf(page, "Enemy").toEqual(["64 B", "1"]);

  // The pool has stood still for most of the run, which fills the chart once it has ended.
  await puppet.finish();
  await page.getByText("The whole run", { exact: true }).waitFor();
  await dragRange(page, 0.8, 0.9);
  await page.getByText("In the selection").waitFor();
  await page.getByRole("link", { name: "Peak by then 64 B" }).waitFor();
  expect(await page.getByTestId("live-bytes").getAttribute("data-bytes")).toBe("64");
});

test("rows keep their places under the pointer", async () => {
  const server = await startServer();
  const puppet = startPuppet(server);
  await puppet.tell("cache 500 big");
  await puppet.tell("leak 100 small");
  const page = await openPage(server.url);
  await figuresOf(page, "small").toEqual(["100 B", "1"]);
  const top = () => tableRows(page).first().textContent();

  await tableRows(page).first().hover();
  await puppet.tell("leak 900 small");
  await figuresOf(page, "small").toEqual(["1000 B", "2"]);
  expect(await top()).toContain("big");
  await page.mouse.move(0, 0);
  await expect.poll(top).toContain("small");
});

test("the page reconnects to a restarted server, which shows what it missed as a gap", async () => {
  const data = temporaryFolder();
  const server = await startServer(["serve"], { data });
  const puppet = startPuppet(server, ["frames", "tiny-stash"]);
  await puppet.tell("leak 100 before");
  const page = await openPage(server.url);
  await figuresOf(page, "before").toEqual(["100 B", "1"]);

  await server.kill();
  await page.getByText("Reconnecting").waitFor();
  for (let tag = 0; tag < 2000; tag++) await puppet.tell(`churn 10 filler ${tag}`);
  await puppet.tell("leak 200 meanwhile");
  await startServer(["serve"], { data, address: new URL(server.url).host });
  await choose(page, "Group by", "Tag");
  await figuresOf(page, "meanwhile").toEqual(["200 B", "1"]);
  expect((await cellsOf(page, "before")).slice(1, 3)).toEqual(["100 B", "1"]);
  await page.getByRole("button", { name: /1 gap/ }).click();
  await page.getByTestId("heap-chart").hover();
  await page.getByRole("tooltip").getByText("never arrived").waitFor();
});
