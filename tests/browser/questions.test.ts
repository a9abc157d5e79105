import { expect, test } from "vitest";
import { api, cellsOf, choose, figuresOf, flameGraph, openPage, startPuppet, startServer, tableRows } from "./support";

/** Three acts, each in snapshots of its own; `cuts` are the times between them, in milliseconds. */
async function recordHistory() {
  const server = await startServer();
  const puppet = startPuppet(server);
  const settled = async (liveBytes: number) => {
    await expect.poll(async () => (await api(server, "runs"))[0]?.live_bytes).toBe(liveBytes);
    return (await api(server, "runs"))[0].duration_ns / 1e6;
  };
  const { address } = await puppet.tell("leak 100 early");
  const cuts = [await settled(100)];
  for (const command of ["cache 300 cached", "churn 500 scratch", "leak 20 late", "pool 64 Enemy"]) {
    await puppet.tell(command);
  }
  cuts.push(await settled(420));
  await puppet.tell("evict");
  await puppet.finish();
  await settled(120);
  return { server, address, range: cuts.join("-") };
}

test("each question gives the known figures", async () => {
  const { server, address, range } = await recordHistory();
  const page = await openPage(`${server.url}#v=1&group=tag`);
  await choose(page, "Show", "Leaked at the end");
  await figuresOf(page, "early").toEqual(["100 B", "1"]);
  await figuresOf(page, "cached").toEqual(["0 B", "0"]);

  await page.getByRole("link", { name: "Peak 900 B" }).click();
  await figuresOf(page, "scratch", 1).toEqual(["500 B"]);
  await page.getByText(/Peak reached in process \d+at .* by puppet::churn/).waitFor();
  await choose(page, "Show", "Temporaries");
  await figuresOf(page, "scratch", 1).toEqual(["1"]);

  await page.goto(`${server.url}#v=1&group=tag&range=${range}&metric=growth-bytes`);
  await figuresOf(page, "cached").toEqual(["+300 B", "+1"]);
  await expect.poll(() => tableRows(page).allTextContents()).toHaveLength(2);
  await choose(page, "Show", "Born and still live");
  await expect.poll(() => tableRows(page).allTextContents()).toEqual([expect.stringMatching(/^late.*20 B/)]);
  await page.getByRole("button", { name: "Range's end" }).click();
  await figuresOf(page, "cached").toEqual(["300 B", "1"]);
  await page.goBack();
  await expect.poll(() => tableRows(page).count()).toBe(1);

  await page.goto(`${server.url}#v=1&group=type`);
  await choose(page, "Pool", "scripts");
  await figuresOf(page, "Enemy").toEqual(["64 B", "1"]);

  await page.goto(`${server.url}#v=1&view=blocks`);
  await page.getByText("2 live blocks, 120 B").waitFor();
  await page.getByRole("searchbox", { name: "Find an address" }).fill(`0x${(address + 99n).toString(16)}`);
  await page.getByText("1 live block, 100 B").waitFor();
  expect((await cellsOf(page, "plant_leak", "Live blocks"))[0]).toBe(`0x${address.toString(16)}`);

  await page.getByRole("tab", { name: "Statistics" }).click();
  const card = (name: string) => expect.poll(() => page.getByRole("region", { name }).textContent());
  await card("Allocations by size").toMatch(/4 blocks.*From 20 B to 500 B/);
  await card("Leaks by size").toMatch(/2 blocks, 120 BFrom 20 B to 100 B/);
});

test("the keyboard alone searches, walks the table and the flame graph, and finds the help", async () => {
  const { server } = await recordHistory();
  const page = await openPage(server.url);
  await figuresOf(page, "early").toEqual(["100 B", "1"]);
  const details = page.getByRole("complementary", { name: "Details" });

  await page.keyboard.press("Control+f");
  await page.keyboard.type("no such thing");
  await page.getByText("Nothing matches").waitFor();
  await page.keyboard.press("Control+a");
  await page.keyboard.type("FILL_cache");
  await expect.poll(() => tableRows(page).count()).toBe(1);
  await page.keyboard.press("Enter");
  await details.getByRole("heading", { name: "puppet::fill_cache" }).waitFor();
  for (let times = 0; times < 3; times++) await page.keyboard.press("Escape");
  await details.waitFor({ state: "detached" });
  await expect.poll(() => tableRows(page).count()).toBe(4);

  await flameGraph(page).focus();
  for (let times = 0; times < 5; times++) await page.keyboard.press("ArrowDown");
  await details.getByRole("heading", { name: "puppet::plant_leak" }).waitFor();
  await page.keyboard.press("ArrowUp");
  await details.getByRole("heading", { name: "puppet::main" }).waitFor();

  await page.getByRole("treegrid").focus();
  await page.keyboard.press("ArrowDown");
  await details.getByText("early").waitFor();
  await page.keyboard.press("ArrowDown");
  await details.getByText("late", { exact: true }).waitFor();

  await page.keyboard.press("?");
  await page.getByRole("dialog").getByText("Fit the selection").waitFor();
});

test("a run is compared with the one before it", async () => {
  const { server } = await recordHistory();
  const puppet = startPuppet(server);
  await puppet.tell("leak 1000 early");
  await expect.poll(async () => (await api(server, "runs"))[0].live_bytes).toBe(1000);
  const page = await openPage(server.url);
  await page.getByRole("tab", { name: "Compare" }).click();
  const figures = async () => (await cellsOf(page, "plant_leak", "Changes")).slice(1);
  await expect.poll(figures).toEqual(["+880 B", "+733%", "120 B", "1000 B"]);
  await flameGraph(page).hover({ position: { x: 50, y: 28 } });
  await expect.poll(() => page.getByRole("tooltip").textContent()).toContain("Change+880 BBase120 BThis run1000 B");
});
