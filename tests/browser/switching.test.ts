import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { api, figuresOf, heapline, openPage, startPuppet, startServer, temporaryFolder } from "./support";

test("the heap is switched from off to exact and to sampled, and the page says what its figures cover", async () => {
  const server = await startServer();
  const puppet = startPuppet(server, [], { HEAPLINE_HEAP: "off" });
  const page = await openPage(server.url);
  const turn = async (from: string, item: RegExp, to: string) => {
    await page.getByRole("button", { name: `Heap: ${from}` }).click();
    await page.getByRole("button", { name: item }).click();
    await page.getByRole("button", { name: `Heap: ${to}` }).waitFor();
  };
  await puppet.tell("leak 999 unseen");
  await turn("off", /^Exact for 1 minute/, "exact");
  await puppet.tell("leak 1000 seen");
  await figuresOf(page, "plant_leak", 1).toEqual(["1000 B"]);
  await expect.poll(() => page.getByTestId("blind-spots").textContent()).toContain("The heap was off until");
  await page.getByTestId("heap-chart").hover({ position: { x: 2, y: 40 } });
  await expect.poll(() => page.getByRole("tooltip").textContent()).toContain("New blocksOff");

  await turn("exact", /^Sampled/, "sampled");
  await page.getByText("≈ Estimated").waitFor();
  const [{ id }] = await api(server, "runs");
  const { heap_periods } = (await api(server, `runs/${id}`)).capture;
  expect(heap_periods.map(({ mode }: { mode: string }) => mode)).toEqual(["off", "exact", "sampled"]);
});

test("a run says what killed its program", async () => {
  const file = join(temporaryFolder(), "run.heapline");
  spawnSync(heapline, ["record", "-o", file, "--", "sh", "-c", "kill -KILL $$"]);
  const page = await openPage((await startServer(["open", "--no-open", file])).url);
  await page.getByText("Killed by SIGKILL").waitFor();
});
